"""The files that this process itself runs or trusts. No sandbox may change them.

They can lie in a workspace, where a command could otherwise get code run outside the sandbox.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from wakeful.core.settings import home_folder

_DATABASE_SUFFIXES = ("", "-wal", "-shm")
_hidden: set[str] = set()
_read_only: set[str] = set()


def hide_store(home: Path, database: str) -> None:
    """Hide a runtime's home and SQLite store from every sandbox that this process starts."""
    _hidden.add(os.path.realpath(home))
    if "://" not in database:
        real = os.path.realpath(os.path.expanduser(database))
        _hidden.update(real + suffix for suffix in _DATABASE_SUFFIXES)


def keep_read_only(path: str | os.PathLike[str]) -> None:
    """Keep every sandbox that this process starts from changing this file."""
    _read_only.add(os.path.realpath(os.path.expanduser(path)))


def hidden() -> set[str]:
    """Return the real paths that no sandbox may read."""
    return {os.path.realpath(home_folder()), *_hidden}


def read_only() -> set[str]:
    """Return the real paths that no sandbox may write, this Python and Wakeful among them."""
    code = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[2]))
    return {*map(os.path.realpath, code), *_read_only}
