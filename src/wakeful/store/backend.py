"""The interface that each database implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import Dialect

from wakeful.core.errors import StoreError
from wakeful.store.query import Tx

Heard = Callable[[Collection[str] | None], None]  # given the topics, or None for all of them


class Backend(ABC):
    """One kind of database.

    Connections are the driver's own, in autocommit mode, each on one thread.

    The defaults suit a database in a file, which is never away and cannot call back.
    """

    location: str  # safe to show
    dialect: Dialect
    errors: tuple[type[Exception], ...]
    batch = 256  # the most writes in one commit
    poll: float | None = None  # how often to ask `changed_elsewhere`
    patience = 0.0  # how long a transaction waits to begin while the server is away

    @abstractmethod
    def connect(self, *, create: bool) -> Any | None:
        """Return a connection to a store at the newest revision; None if there is none yet."""

    @abstractmethod
    def begin(self, cursor: Any, *, write: bool) -> float | None:
        """Start a transaction: a snapshot, or the only writer's. Gives the server's time."""

    def savepoint(self, cursor: Any, *, first: bool) -> None:
        """Keep what has been written so far, and set the savepoint `job` here."""
        if not first:
            cursor.execute("RELEASE SAVEPOINT job")
        cursor.execute("SAVEPOINT job")

    def commit(self, cursor: Any, topics: Collection[str] | None) -> None:
        """Commit, and wake the processes that wait for these topics, or with None for any."""
        cursor.execute("COMMIT")

    def end_read(self, cursor: Any) -> None:
        cursor.execute("ROLLBACK")

    def changed_elsewhere(self, connection: Any) -> bool:
        """Return whether another connection has committed since this was last asked."""
        return False

    def listen(self, heard: Heard) -> Callable[[], None]:
        """Pass on other processes' commits from a thread, until what this gives is called."""
        return lambda: None

    def is_disconnect(self, error: Exception) -> bool:
        return False

    @abstractmethod
    def identity(self, tx: Tx) -> str:
        """Return an id that is the same for every process on this store, and different for a copy
        of it.
        """

    @abstractmethod
    def explain(self, error: Exception) -> StoreError: ...
