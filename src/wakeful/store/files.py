"""The SQLite store as a file: checking it and copying it, each on a connection of its own."""

from __future__ import annotations

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from wakeful.core.errors import ConflictError, StoreError, UsageError

_LOCK_WAIT = 20.0


def parts(store: Path) -> list[Path]:
    """Return the files that hold the store's data at present."""
    named = (store.with_name(store.name + ending) for ending in ("", "-wal", "-shm"))
    return [path for path in named if path.exists()]


def faults(store: Path) -> list[str]:
    """Return what SQLite's integrity check finds. It reads the whole file."""
    try:
        with closing(_open(store)) as connection:
            found = [row[0] for row in connection.execute("PRAGMA integrity_check(5)")]
    except sqlite3.Error as error:
        return [str(error)]
    return [] if found == ["ok"] else found


def copy(store: Path, target: Path) -> None:
    """Copy one snapshot to a new file that only its owner can read. Writers are not held up."""
    if not store.exists():
        raise UsageError(f"There is no store at {store} yet, so there is nothing to back up.")
    try:
        os.close(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        raise ConflictError(f"{target} exists, and a backup never overwrites.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot write {target}: {cause}.") from None
    try:
        with closing(_open(store)) as source, closing(_open(target)) as destination:
            source.backup(destination)
        problem = "; ".join(faults(target))
    except sqlite3.Error as error:
        problem = str(error)
    if problem:
        for path in parts(target):
            path.unlink()
        raise StoreError(f"The backup of {store} failed, and was not kept: {problem}.")


def _open(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", _LOCK_WAIT, uri=True)
