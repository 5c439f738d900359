"""What the file tools need, beyond the path guard, to keep to a sandbox's limits."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wakeful.core.sandbox import reserved
from wakeful.core.sandbox.layout import is_within
from wakeful.tools.base import ToolError


def refuse_reserved(real: Path, directory: str, *, writing: bool) -> None:
    """Raise ToolError for a path in the workspace that a sandboxed command could not touch."""
    root = os.path.realpath(directory)

    def is_among(paths: set[str]) -> bool:
        inside = (each for each in paths if is_within(each, [root]) and each != root)
        return is_within(str(real).casefold(), map(str.casefold, inside))

    name = real.relative_to(root)
    if is_among(reserved.hidden()):
        raise ToolError(f"{name} belongs to Wakeful, and is closed to tools.")
    if writing and (".git" in map(str.casefold, name.parts) or is_among(reserved.read_only())):
        raise ToolError(f"{name} is read-only in the sandbox, since programs outside rely on it.")


@contextmanager
def pinned(real: Path, *, make_folders: bool = False) -> Iterator[Path]:
    """Give a path to the same file through its open folder, which was reached through no link.

    A background process could otherwise swap a folder for a link after the path was checked.
    Only Linux has such paths.
    """
    if sys.platform != "linux":
        yield real
        return
    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", flags)
    try:
        for name in real.parent.parts[1:]:
            if make_folders:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, flags, dir_fd=folder)
            os.close(parent)
        yield Path(f"/proc/self/fd/{folder}", real.name)
    finally:
        os.close(folder)
