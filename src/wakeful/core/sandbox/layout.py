"""Which paths a sandbox shows, and with what access."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Literal

from msgspec import Struct

Access = Literal["write", "read", "hidden", "hidden_file"]


class Layout(Struct, frozen=True):
    """The access to each real path. The nearest listed folder decides for what lies below it.

    What no entry covers is out of reach.
    """

    access: Mapping[str, Access]
    links: Mapping[str, str] = {}  # symbolic links on the way to those paths, and their targets

    def access_to(self, path: str) -> Access | None:
        """Return the access that the path or its nearest listed folder has."""
        nearest = (self.access.get(each) for each in (path, *parents(path)))
        return next(filter(None, nearest), None)

    def outermost_first(self) -> list[tuple[str, Access]]:
        """Return the entries in an order in which a later one overrides those that hold it."""
        return sorted(self.access.items(), key=lambda entry: PurePath(entry[0]).parts)

    def pinned_folders(self) -> list[str]:
        """Return the writable folders that hold a restricted path, and so must not be renamed."""
        restricted = (path for path, access in self.access.items() if access != "write")
        folders = {folder for path in restricted for folder in parents(path)} - self.access.keys()
        return sorted(each for each in folders if self.access_to(each) == "write")


def parents(path: str) -> list[str]:
    """Return the folders that hold an absolute path, nearest first."""
    return [str(each) for each in PurePath(path).parents]


def is_within(path: str, folders: Iterable[str]) -> bool:
    """Return whether the path is one of the folders, or lies below one."""
    return any(f"{path}/".startswith(f"{each.rstrip('/')}/") for each in folders)
