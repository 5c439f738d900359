"""The store as one SQLite file."""

from __future__ import annotations

import os
import socket
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import NullPool, create_engine
from sqlalchemy.dialects import sqlite

from wakeful.core.clock import Clock
from wakeful.core.errors import StoreError, UsageError
from wakeful.core.logs import log
from wakeful.core.text import mask
from wakeful.store import files, schema
from wakeful.store.backend import Backend
from wakeful.store.query import Tx
from wakeful.store.tables import REVISION

_LOCK_WAIT = 20.0
DIALECT = sqlite.dialect(paramstyle="qmark")


class _Connection(sqlite3.Connection):
    file: tuple[int, int] | None = None  # which file it has open, whatever the path names by now


class _ReplacedError(sqlite3.OperationalError):
    """The store's path now names another file, or none.

    SQLite itself would go on in the old one.
    """


class Sqlite(Backend):
    dialect = DIALECT
    errors = (sqlite3.Error, OSError)
    poll = 0.25

    def __init__(self, location: str) -> None:
        path = location.removeprefix("sqlite:///")
        if "://" in path or path == ":memory:":
            raise UsageError(f"The store {mask(location)} is neither a file nor a postgresql URL.")
        self.path = Path(path).expanduser().absolute()
        self.location = str(self.path)
        self._version: int | None = None
        self._has_existed = False

    def connect(self, *, create: bool) -> sqlite3.Connection | None:
        had_existed = self._has_existed  # read first, since another thread may be creating it
        if not self.path.exists():
            if had_existed:  # starting afresh is for a person to decide
                raise StoreError(f"The store {self.location} was removed while it was in use.")
            if not create:
                return None
            self._create()
        # SQLite would take an emptied file for a new store, and a new store is never empty.
        if self.path.stat().st_size == 0:
            raise self._damaged("the file is empty")
        connection = self._open(self.path)
        connection.execute("PRAGMA foreign_keys=ON")  # a migration's own connection has them off
        connection.execute("PRAGMA temp_store=MEMORY")  # or savepoints spill to a temporary file
        connection.file, self._has_existed = self._file(), True
        try:
            if (revision := self._revision(connection)) != REVISION:
                schema.check_revision(revision, self.location)
                self._upgrade()
        except BaseException:
            connection.close()
            raise
        return connection

    def begin_read(self, cursor: Any, clock: Clock, *, of_feed: bool) -> Tx:
        self._check_file(cursor.connection)
        return Tx(cursor.execute("BEGIN"), DIALECT, clock)

    def begin_write(self, cursor: Any, clock: Clock) -> Callable[[], Tx]:
        self._check_file(cursor.connection)
        cursor.execute("BEGIN IMMEDIATE")
        return lambda: Tx(cursor, DIALECT, clock)

    def changed_elsewhere(self, connection: Any) -> bool:
        self._check_file(connection)
        last, self._version = self._version, connection.execute("PRAGMA data_version").fetchone()[0]
        return bool(last != self._version)

    def is_disconnect(self, error: Exception) -> bool:
        return isinstance(error, _ReplacedError)

    def identity(self, tx: Tx) -> str:
        return f"{socket.gethostname()} {self.path.resolve()}"

    def explain(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return self._damaged(str(error))
        if code.startswith("SQLITE_BUSY"):
            return StoreError(f"The store {self.location} is locked by another process.")
        return StoreError(f"The store {self.location} cannot be used: {error}.")

    def _damaged(self, cause: str) -> StoreError:
        return StoreError(
            f"The store {self.location} is damaged ({cause}), and was left untouched. "
            "Restore a backup, or move it away to start afresh."
        )

    def _file(self) -> tuple[int, int] | None:
        try:
            found = os.stat(self.location)
        except FileNotFoundError:
            return None
        return (found.st_dev, found.st_ino) if found.st_size else None

    def _check_file(self, connection: _Connection) -> None:
        if connection.file != self._file():
            raise _ReplacedError("it was replaced")

    def _open(self, path: Path) -> _Connection:
        connection = sqlite3.connect(
            path, _LOCK_WAIT, isolation_level=None, factory=_Connection, cached_statements=256
        )
        connection.execute("PRAGMA synchronous=FULL")
        return connection

    def _revision(self, connection: sqlite3.Connection) -> str | None:
        listed = "SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'"
        if not connection.execute(listed).fetchall():
            raise StoreError(f"{self.location} is a database, but not a Wakeful store.")
        rows = connection.execute("SELECT version_num FROM alembic_version").fetchall()
        return rows[0][0] if rows else None

    def _create(self) -> None:
        """Create the store beside its path and link it into place, so that it appears whole."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(".new", self.path.name, self.path.parent)
        os.close(descriptor)
        try:
            with closing(self._open(Path(draft))) as connection:
                _fill(connection)
                connection.execute("PRAGMA journal_mode=WAL")
            with suppress(FileExistsError):  # another process was quicker
                os.link(draft, self.path)
        finally:
            os.unlink(draft)

    def _upgrade(self) -> None:
        engine = create_engine(
            "sqlite://", creator=lambda: self._open(self.path), poolclass=NullPool
        )
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            # Read again under the lock, since another process may have been quicker.
            revision = connection.exec_driver_sql(
                "SELECT version_num FROM alembic_version"
            ).scalar()
            if revision != REVISION:
                self._back_up(str(revision))
                schema.upgrade(connection)

    def _back_up(self, revision: str) -> None:
        """Copy the store as it is before a migration, so that the old release can go on with it."""
        target = self.path.with_name(f"{self.path.name}.{revision}.bak")
        draft = target.with_name(f"{target.name}.new")
        draft.unlink(missing_ok=True)
        try:
            files.copy(self.path, draft)
        except UsageError as error:
            raise StoreError(f"The store was not upgraded, for lack of a backup. {error}") from None
        draft.replace(target)
        log.warning("Upgrading the store's format. It is backed up to %s.", target)


def empty_store() -> sqlite3.Connection:
    """Return an empty store in memory, which answers reads so that they do not create a file."""
    connection = sqlite3.connect(":memory:", isolation_level=None)
    _fill(connection)
    return connection


def _fill(connection: sqlite3.Connection) -> None:
    connection.executescript(";".join(["BEGIN", *schema.creation_statements(DIALECT), "COMMIT"]))
