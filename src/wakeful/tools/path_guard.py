"""Which paths the file tools may touch, and which they must ask about."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from wakeful.core.protection import protected_in
from wakeful.core.worktree import worktree_around
from wakeful.tools.base import ToolError
from wakeful.tools.patterns import locate, path_is

_SECRET_FILE = re.compile(
    r"\.env.*|id_(rsa|dsa|ecdsa|ed25519).*(?<!\.pub)|.*\.(env|pem|key|p12|pfx|ppk|jks|keystore)"
    r"|\.(netrc|npmrc|pypirc|pgpass|git-credentials)",
    re.DOTALL,
)
_SECRET_FOLDER = re.compile(
    r"/(\.(ssh|aws|azure|gnupg|kube|docker|password-store|envs)|\.config/(gcloud|gh))(/|$)"
)
# /proc holds the worker's own environment, and a service often starts in the root folder.
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev")
_DATABASE_SIDE_FILE = re.compile(r"-(wal|shm|journal)$")


class PathGuard:
    """The working directory, less Wakeful's home and any database that is open."""

    def __init__(
        self, directory: str, home: Path, guarded: Sequence[str], protect: Sequence[str] = ()
    ) -> None:
        self.directory = directory
        self._home = os.path.realpath(home)
        self.guarded = guarded
        self._protect = protect
        self._worktree = worktree_around(directory, home)  # which lies in the home, and is open

    def resolve(self, path: str) -> Path:
        """Return where the path really leads, or raise a ToolError if that is out of bounds."""
        if not os.path.isdir(self.directory):
            raise ToolError(f"The working directory {self.directory} is missing.")
        try:
            real = Path(locate(path, self.directory)[1])
        except ValueError as error:
            raise ToolError(f"{path!r} is not a path: {error}.") from error
        if not real.is_relative_to(os.path.realpath(self.directory)):
            raise ToolError(f"{path} is outside the working directory, {self.directory}.")
        if self.is_closed(str(real)):
            owners = "Wakeful, the system or an open database"
            raise ToolError(f"{path} belongs to {owners}, and is closed to tools.")
        return real

    def refuse_protected(self, path: str) -> None:
        """Raise a ToolError if the path is protected, as it is written or where it leads."""
        root = os.path.realpath(self.directory)
        is_protected = protected_in(self.directory, self._protect)
        if any(is_protected(os.path.relpath(each, root)) for each in locate(path, self.directory)):
            raise ToolError(f"{path} is protected, and must not change. If it is wrong, say why.")

    def is_closed(self, real: str) -> bool:
        # In any case, since some file systems ignore it.
        inside = f"{real.casefold()}/".startswith
        in_worktree = self._worktree and f"{real}/".startswith(f"{self._worktree}/")
        folders = () if in_worktree else (self._home, *_SYSTEM_FOLDERS)
        return any(inside(f"{each.casefold()}/") for each in folders) or _is_open_database(real)

    def reason_to_ask(self, path: str, *, writing: bool, patterns: Sequence[str]) -> str | None:
        """Return why a person should see this first, unless one of the user's patterns names it."""
        try:
            spellings = locate(path, self.directory)
        except ValueError:
            return None  # `resolve` refuses it
        for danger in filter(None, (self._danger(each, writing) for each in spellings)):
            # `src/*` fits `src/.env`, but its author was not thinking of that file.
            if not any(
                path_is(pattern, path, self.directory)
                and danger in (self._danger(e, writing) for e in locate(pattern, self.directory))
                for pattern in patterns
            ):
                return f"{path} {danger}"
        return None

    def _danger(self, absolute: str, writing: bool) -> str | None:
        if holds_secrets(absolute):
            return "may hold secrets"
        if not writing:
            return None
        folded = absolute.casefold()
        if ".git" in PurePath(folded).parts:
            return "is part of Git's own data, which can run commands"
        guarded = (name for each in self.guarded for name in locate(each, self.directory))
        return "holds the agent's own orders" if folded in map(str.casefold, guarded) else None


def _is_open_database(real: str) -> bool:
    """Return whether SQLite keeps a log beside the file, as it does while a database is open.

    Even reading one is unsafe: closing any handle on a file drops this process's locks on it.
    """
    return os.path.lexists(f"{_DATABASE_SIDE_FILE.sub('', real)}-wal")


def holds_secrets(absolute: str) -> bool:
    """Return whether the file's name suggests that it holds secrets."""
    folded = absolute.casefold()
    return bool(_SECRET_FILE.fullmatch(os.path.basename(folded)) or _SECRET_FOLDER.search(folded))
