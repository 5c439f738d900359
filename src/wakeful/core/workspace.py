"""The folder and environment in which an agent's and a probe's commands run."""

from __future__ import annotations

import os
import re
from asyncio.subprocess import Process
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Annotated

from msgspec import Struct, field

from wakeful.core.options import PATH, WORD, Option
from wakeful.core.process import ProcessResult, guarded, run_command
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


def _option(name: str, metavar: str, help: str) -> Option:
    kind = _SEARCH_PATH if name == "path" else PATH
    return Option(kind, metavar, help, "Workspace", name=name, frontends=())


class Workspace(Struct, frozen=True, omit_defaults=True):
    """Where a routine works. Every command of an agent or a probe starts through this class."""

    path: Annotated[str, _option("directory", "FOLDER", "The folder that it works in.")] = field(
        name="directory"
    )
    search_path: Annotated[str | None, _option("path", "PATH", "The PATH of its commands.")] = (
        field(default=None, name="path")
    )
    virtual_env: Annotated[
        str | None, _option("virtual_env", "FOLDER", "The virtual environment of its commands.")
    ] = None

    @classmethod
    def here(cls) -> Workspace:
        """Return this process's own folder, PATH and virtual environment."""
        return cls(os.getcwd(), os.environ.get("PATH"), os.environ.get("VIRTUAL_ENV"))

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
