"""The folder and environment in which an agent's and a probe's commands run."""

from __future__ import annotations

import os
import re
import shutil
from asyncio.subprocess import Process
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Annotated

from msgspec import Struct, field
from msgspec.structs import force_setattr

from wakeful.core.errors import UsageError
from wakeful.core.options import PATH, SWITCH, WORD, Option, as_list, check_text, list_of
from wakeful.core.process import ProcessResult, guarded, run_command
from wakeful.core.sandbox.hosts import Host
from wakeful.core.settings import secret_names
from wakeful.core.text import expand_variables

_SECRET = re.compile(
    r"(ANTHROPIC|AZURE|AZURE_OPENAI|CEREBRAS|CO|COHERE|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE|GROK|GROQ"
    r"|MISTRAL|MOONSHOTAI|OLLAMA|OPENAI|OPENROUTER|PYDANTIC_AI_GATEWAY|TOGETHER|XAI)_API_KEY"
    r"|ANTHROPIC_AUTH_TOKEN|AWS_BEARER_TOKEN_BEDROCK|AZURE_OPENAI_AD_TOKEN|HF_TOKEN"
    r"|OPENAI_ADMIN_KEY|(ANTHROPIC|OPENAI)_CUSTOM_HEADERS|TELEGRAM_TOKEN|\w+_BOT_TOKEN"
    r"|WAKEFUL_\w*(TOKEN|SECRET|KEY|NOTIFY|DESTINATIONS|PING)"
)
_ADDRESS = re.compile(r"WAKEFUL_\w+|\w+_BASE_URL|OLLAMA_HOST")  # a secret only with a password
_PASSWORD_IN_URL = re.compile(r"://[^/]*:.*@|password=")
_SEARCH_PATH = replace(WORD, pin=lambda text, _: expand_variables(text, os.environ))
_HOST = replace(
    WORD,
    check=lambda value: Host.parse(check_text(value)),
    pin=lambda text, _: str(Host.parse(text)),
)
_flag = partial(Option, group="Workspace", frontends=("flag",))


def _option(name: str, metavar: str, help: str) -> Option:
    kind = _SEARCH_PATH if name == "path" else PATH
    return Option(kind, metavar, help, "Workspace", name=name, frontends=())


class Workspace(Struct, frozen=True, omit_defaults=True):
    """Where an agent works. Every command of an agent or a probe starts through this class.

    Args:
        path: The folder.
        search_path: The PATH of its commands, if not this process's.
        virtual_env: The virtual environment of its commands.
        sandbox: Confine commands, file tools and `fetch` to the folder, with no network.
        net: The hosts that the sandbox may reach, each as `HOST`, `*.DOMAIN` or `HOST:PORT`.
        worktree: Give each routine a git worktree and a branch of its own.
        protect: Globs of the paths that the agent must not change.
    """

    path: Annotated[str, _option("directory", "FOLDER", "The folder that it works in.")] = field(
        name="directory"
    )
    search_path: Annotated[str | None, _option("path", "PATH", "The PATH of its commands.")] = (
        field(default=None, name="path")
    )
    virtual_env: Annotated[
        str | None, _option("virtual_env", "FOLDER", "The virtual environment of its commands.")
    ] = None
    sandbox: Annotated[
        bool, _flag(SWITCH, "", "Confine commands to the folder, and run them without asking.")
    ] = False
    net: Annotated[
        Sequence[str], _flag(list_of(_HOST), "HOST", "Let the sandbox reach this host.")
    ] = ()
    worktree: Annotated[
        bool, _flag(SWITCH, "", "Work in a git worktree, on the branch wakeful/NAME.")
    ] = False
    protect: Annotated[
        Sequence[str], _flag(list_of(WORD), "GLOB", "Paths that the agent must not change.")
    ] = ()

    def __post_init__(self) -> None:
        # Python callers give Path objects, relative paths, lists and single strings.
        force_setattr(self, "path", os.path.abspath(os.path.expanduser(self.path)))
        force_setattr(self, "protect", tuple(map(os.fspath, as_list(self.protect))))
        force_setattr(self, "net", tuple(as_list(self.net)))

    @classmethod
    def here(cls) -> Workspace:
        """Return this process's own folder, PATH and virtual environment."""
        return cls(os.getcwd(), os.environ.get("PATH"), os.environ.get("VIRTUAL_ENV"))

    @property
    def shell(self) -> str:
        """The path of the shell that runs commands: bash where there is one, else sh."""
        return shutil.which("bash", path=os.defpath) or "/bin/sh"

    @property
    def shell_name(self) -> str:
        """`bash` or `sh`."""
        return os.path.basename(self.shell)

    def describe_sandbox(self) -> str:
        """Return the sandbox's limits in one line, or "" if there is no sandbox."""
        if not self.sandbox:
            return ""
        network = f"reach only {', '.join(self.net)}" if self.net else "have no network"
        return (
            "Commands run in a sandbox: they can write only in the working directory and $TMPDIR, "
            f"cannot read the home folder, and {network}."
        )

    async def run(
        self,
        command: str,
        *,
        tick: str,
        timeout: float | None,
        stdin: str | None = None,
        on_output: Callable[[str], None] | None = None,
        keep_secrets: bool = False,
    ) -> ProcessResult:
        """Run a shell command to its end. When this returns, its whole process tree has ended."""
        env = self.environment(tick=tick, keep_secrets=keep_secrets)
        return await run_command(
            command, cwd=self.path, env=env, timeout=timeout, stdin=stdin, on_output=on_output
        )

    def start(
        self,
        command: str | Sequence[str],
        *,
        tick: str,
        keep_secrets: bool = False,
        env: Mapping[str, str] | None = None,
        folder: str = "",
        limit: int = 2**16,
    ) -> AbstractAsyncContextManager[Process]:
        """Start a command to talk to through pipes. Its process tree ends with the block."""
        whole = self.environment(tick=tick, keep_secrets=keep_secrets) | dict(env or {})
        cwd = os.path.join(self.path, os.path.expanduser(folder))
        return guarded(command, cwd=cwd, env=whole, limit=limit)

    def environment(self, *, tick: str, keep_secrets: bool = False) -> dict[str, str]:
        """Return this process's environment as a child that works for a tick should see it."""
        if self.sandbox:
            raise UsageError("There is no working sandbox.")
        env = dict(os.environ)
        if not keep_secrets:
            hidden = secret_names()
            env = {k: v for k, v in env.items() if k not in hidden and not _is_secret(k, v)}
        if self.search_path is not None:
            env["PATH"] = self.search_path
            env.pop("VIRTUAL_ENV", None)  # the worker's own would contradict that PATH
        if self.virtual_env:
            env["VIRTUAL_ENV"] = self.virtual_env
        return env | {"WAKEFUL_TICK": tick}


def _is_secret(name: str, value: str) -> bool:
    has_password = _ADDRESS.fullmatch(name) and _PASSWORD_IN_URL.search(value)
    return bool(has_password or _SECRET.fullmatch(name))
