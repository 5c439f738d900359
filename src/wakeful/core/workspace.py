"""The folder and environment in which an agent's and a probe's commands run."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from msgspec import Struct, field, structs
from msgspec.structs import force_setattr

from wakeful.core.background import Job, JobResult, process_scope
from wakeful.core.errors import UsageError
from wakeful.core.options import PATH, SWITCH, WORD, Option, as_list, check_text, list_of
from wakeful.core.process import ProcessResult, Sink, guarded, run_command
from wakeful.core.protection import protected_in
from wakeful.core.sandbox import discovery, toolchain, variables
from wakeful.core.sandbox.hosts import Host
from wakeful.core.sandbox.programs import SYSTEM_PATH
from wakeful.core.settings import secret_names
from wakeful.core.text import expand_variables
from wakeful.core.threads import in_thread
from wakeful.core.worktree import Worktree

if TYPE_CHECKING:
    from wakeful.core.sandbox.launch import Sandbox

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
# Nobody is there to close an editor or type a password, so a command that wants either fails.
_UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "false"),
    "GIT_TERMINAL_PROMPT": "0",
}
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
    linked: Worktree | None = None  # set when a routine is created; `path` is then inside it

    def __post_init__(self) -> None:
        # Python callers give Path objects, relative paths, lists and single strings.
        force_setattr(self, "path", os.path.abspath(os.path.expanduser(self.path)))
        force_setattr(self, "protect", tuple(map(os.fspath, as_list(self.protect))))
        force_setattr(self, "net", tuple(as_list(self.net)))

    @classmethod
    def here(cls) -> Workspace:
        """Return this process's own folder, PATH and virtual environment."""
        return cls(os.getcwd(), os.environ.get("PATH"), os.environ.get("VIRTUAL_ENV"))

    def unlinked(self) -> Workspace:
        """Return the workspace as it was given, with the checkout's folder for a worktree's."""
        return structs.replace(self, path=self.linked.source, linked=None) if self.linked else self

    def refuse_unlinked(self) -> None:
        """Raise UsageError if it asks for a worktree and has none, as outside a routine."""
        if self.worktree and not self.linked:
            raise UsageError("Only a routine can have a `worktree`. For one turn: wakeful at now")

    @property
    def shell(self) -> str:
        """The path of the shell that runs commands: bash where there is one, else sh."""
        return shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh"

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
            f"cannot read the home folder or change .git (so do not commit), and {network}."
        )

    def check_limits(self) -> None:
        """Raise UsageError for limits that would look as if they were in force, and are not."""
        if self.sandbox:
            discovery.check_folder(self.path)
        elif self.net:
            raise UsageError("`net` limits only a sandbox. Add --sandbox, or leave --net out.")

    async def check_sandbox(self) -> None:
        """Raise UsageError if a sandbox is asked for and cannot be had here."""
        self.check_limits()
        if self.sandbox:
            from wakeful.core.sandbox.canary import require_sandbox

            await require_sandbox()

    def refuse_link_outside(self, path: str) -> None:
        """Raise UsageError if a link that a sandboxed agent could have made leads a path outside.

        Call it before this process reads a file of the user's choice for the model.
        """
        if self.sandbox and discovery.leads_outside(os.path.join(self.path, path), self.path):
            raise UsageError(f"{path} is not read, since a link leads it out of the sandbox.")

    async def run(
        self,
        command: str,
        *,
        tick: str,
        timeout: float | None,
        stdin: str | None = None,
        on_output: Callable[[str], None] | None = None,
        on_bytes: tuple[Sink, Sink] | None = None,
        keep_secrets: bool = False,
    ) -> ProcessResult:
        """Run a command that the user wrote. When this returns, its whole process tree has ended.

        In a sandbox it shares the tick's network, but not the agent's temporary and home folders,
        in which the agent could leave settings that change a test run.
        """
        env = self.environment(tick=tick, keep_secrets=keep_secrets)
        argv = self._through_shell(command)
        async with AsyncExitStack() as stack:
            if self.sandbox:
                from wakeful.core.sandbox.launch import private_folder

                scope = await stack.enter_async_context(process_scope())
                shared = await scope.share(self, self._open_sandbox)
                temporary = await stack.enter_async_context(private_folder())
                sandbox = await self._showing(replace(shared, temporary=temporary), command)
                env = variables.passed_on(env, command=command, keys=keep_secrets)
                argv, env = sandbox.confine(argv, env, self.path)
            return await run_command(
                argv,
                cwd=self.path,
                env=env,
                timeout=timeout,
                stdin=stdin,
                on_output=on_output,
                on_bytes=on_bytes,
            )

    async def run_for_agent(self, command: str, *, tick: str, timeout: float) -> JobResult:
        """Run a command that the model wrote. What it leaves running lasts until the tick ends."""
        async with process_scope() as scope:
            job = Job(self._through_shell(command))
            argv, env = job.argv, self.environment(tick=tick)
            if self.sandbox:
                sandbox = await scope.share(self, self._open_sandbox)
                argv, env = sandbox.confine(argv, variables.passed_on(env), self.path)
            return await scope.run(job, argv, cwd=self.path, env=env, timeout=timeout)

    @asynccontextmanager
    async def start(
        self,
        command: str | Sequence[str],
        *,
        tick: str,
        keep_secrets: bool = False,
        env: Mapping[str, str] | None = None,
        folder: str = "",
        limit: int = 2**16,
    ) -> AsyncIterator[Process]:
        """Start a command to talk to through pipes. Its process tree ends with the block.

        It gets a sandbox of its own, since an MCP server outlasts the tick.
        """
        whole = self.environment(tick=tick, keep_secrets=keep_secrets)
        cwd = os.path.join(self.path, os.path.expanduser(folder))
        argv = self._through_shell(command) if isinstance(command, str) else command
        async with AsyncExitStack() as stack:
            if self.sandbox:
                text = command if isinstance(command, str) else shlex.join(command)
                sandbox = await stack.enter_async_context(self._open_sandbox())
                sandbox = await self._showing(sandbox, text)
                whole = variables.passed_on(whole, command=text, keys=keep_secrets)
                argv, whole = sandbox.confine(argv, {**whole, **(env or {})}, cwd)
            else:
                whole |= env or {}
            yield await stack.enter_async_context(guarded(argv, cwd=cwd, env=whole, limit=limit))

    def environment(self, *, tick: str, keep_secrets: bool = False) -> dict[str, str]:
        """Return this process's environment as a child that works for a tick should see it."""
        env = dict(os.environ)
        if not keep_secrets:
            hidden = secret_names()
            env = {k: v for k, v in env.items() if k not in hidden and not _is_secret(k, v)}
        if self.search_path is not None:
            env["PATH"] = self.search_path
            env.pop("VIRTUAL_ENV", None)  # the worker's own would contradict that PATH
        if self.virtual_env:
            env["VIRTUAL_ENV"] = self.virtual_env
        if self.linked:
            env |= self.linked.python_variables(env.get("PYTHONPATH"))
        if self.sandbox:
            env = toolchain.locations(env, os.path.expanduser("~")) | env
        return env | _UNATTENDED | {"WAKEFUL_TICK": tick}

    def _through_shell(self, command: str) -> list[str]:
        # Without --norc, bash reads ~/.bashrc when it takes itself to be started by sshd.
        return [self.shell, *(["--norc"] if self.shell_name == "bash" else []), "-c", command]

    @asynccontextmanager
    async def _open_sandbox(self) -> AsyncIterator[Sandbox]:
        from wakeful.core.sandbox.launch import open_sandbox

        await self.check_sandbox()
        is_protected = protected_in(self.path, self.protect)
        env = self.environment(tick="")
        layout = await in_thread(
            lambda: discovery.discover(self.path, env, is_protected, in_worktree=self.worktree)
        )
        async with open_sandbox(layout, self.net) as sandbox:
            yield sandbox

    async def _showing(self, sandbox: Sandbox, command: str) -> Sandbox:
        """Return the sandbox, with the files that the user's command names made readable."""
        layout = await in_thread(lambda: discovery.with_files(sandbox.layout, self.path, command))
        return replace(sandbox, layout=layout)


def _is_secret(name: str, value: str) -> bool:
    has_password = _ADDRESS.fullmatch(name) and _PASSWORD_IN_URL.search(value)
    return bool(has_password or _SECRET.fullmatch(name))
