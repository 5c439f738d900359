"""Running git so that it starts no other program, whatever a repository or its files say.

Wakeful runs git outside the sandbox, on files that an agent wrote. So hooks, filters, the file
system monitor and all transports are off. Callers keep to commands that enter no nested repository.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from wakeful.core.errors import WakefulError
from wakeful.core.sandbox.programs import SYSTEM_PATH

_TIMEOUT = 600.0
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.untrackedCache": "false",
    "core.splitIndex": "false",
    "core.sparseCheckout": "false",
    "core.ignoreStat": "false",
    "core.safecrlf": "false",
    "core.quotePath": "false",
    "core.fsync": "committed",
    "submodule.recurse": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")


class GitError(WakefulError):
    """Git is missing, or a git command failed."""


@dataclass(frozen=True)
class Git:
    """Runs git commands in one folder. Its methods block.

    A command runs to its end even if the worker is killed, so it leaves none of git's lock files.
    """

    folder: str
    variables: Mapping[str, str] = field(default_factory=dict)
    lock: int | None = None  # a locked descriptor, which each command holds until it ends

    def run(self, *arguments: str, stdin: str = "") -> str:
        """Return a command's output, less the last newline. Raises GitError if it fails."""
        done = self._run(arguments, self._settings, stdin)
        if done.returncode:
            cause = " ".join(done.stderr.decode(errors="replace").split())[-1000:]
            raise GitError(f"git {arguments[0]} failed in {self.folder}: {cause}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """Return a command's output, or None if it fails, as git does to say no."""
        done = self._run(arguments, self._settings)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def fields(self, command: str, *arguments: str) -> list[str]:
        """Return the NUL-separated fields of a command's output."""
        return self.run(command, "-z", *arguments).split("\0")[:-1]

    @cached_property
    def _settings(self) -> dict[str, str]:
        """Return the config overrides, with one for each filter, since no switch covers all."""
        listed = self._run(("config", "-z", "--name-only", "--get-regexp", r"^filter\."), _SETTINGS)
        keys = os.fsdecode(listed.stdout).split("\0")[:-1]
        off = {"clean": "", "smudge": "", "process": "", "required": "false"}
        filters = {key.rpartition(".")[0] for key in keys}
        return _SETTINGS | {f"{each}.{key}": off[key] for each in filters for key in off}

    def _run(
        self, arguments: tuple[str, ...], settings: Mapping[str, str], stdin: str = ""
    ) -> subprocess.CompletedProcess[bytes]:
        env = {k: v for k, v in os.environ.items() if k[:4] != "GIT_" or k in _KEPT_VARIABLES}
        # A relative entry, or one such as a project's .venv/bin, could hold an agent's `git`.
        env["PATH"] = os.pathsep.join([SYSTEM_PATH, *filter(os.path.isabs, os.get_exec_path())])
        env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "none", **self.variables}
        env["GIT_CONFIG_COUNT"] = str(len(settings))
        for index, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        try:
            return subprocess.run(
                # A git older than 2.31 would ignore the settings above, and refuses this flag.
                ["git", "--config-env=gc.auto=GIT_OPTIONAL_LOCKS", "-C", self.folder, *arguments],
                input=os.fsencode(stdin),
                capture_output=True,
                env=env,
                timeout=_TIMEOUT,
                start_new_session=True,
                pass_fds=() if self.lock is None else (self.lock,),
                check=False,
            )
        except FileNotFoundError:
            raise GitError("A worktree needs git 2.31 or later, and there is no git.") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} took too long in {self.folder}.") from None
