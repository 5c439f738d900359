"""The interface that each database implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import Dialect

from wakeful.core.clock import Clock
from wakeful.core.errors import StoreError
from wakeful.store.parts import Part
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
    is_concurrent = False  # whether narrow writes can run side by side
    poll: float | None = None  # how often to ask `changed_elsewhere`
    patience = 0.0  # how long a transaction waits to begin while the server is away

    @abstractmethod
    def connect(self, *, create: bool) -> Any | None:
        """Return a connection to a store at the newest revision; None if there is none yet."""

    def cursor(self, connection: Any) -> Any:
        """Return what the methods below take as `cursor`. It lasts as long as the connection."""
        return connection.cursor()

    @abstractmethod
    def begin_read(self, cursor: Any, clock: Clock, *, of_feed: bool) -> Tx:
        """Take a snapshot. `of_feed` says that the work needs `Tx.feed_horizon`."""

    @abstractmethod
    def begin_write(self, cursor: Any, clock: Clock) -> Callable[[], Tx]:
        """Take the exclusive lock, and return what makes a `Tx` for each job of the batch."""

    def begin_narrow(
        self, cursor: Any, clock: Clock, part: Part, expect: Callable[[Tx], object] | None
    ) -> Tx:
        """Lock one part of the store, and in the same round trip read what is expected."""
        return self.begin_write(cursor, clock)()

    def finish(self, cursor: Any) -> None:  # noqa: B027
        """Wait for the statements that are queued, and raise the first error."""

    def before_events(self, cursor: Any) -> None:  # noqa: B027
        """Called just before a write adds its row to the feed."""

    def roll_back(self, cursor: Any, *, to_savepoint: bool) -> None:
        cursor.execute("ROLLBACK TO SAVEPOINT job" if to_savepoint else "ROLLBACK")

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
        """Call `heard` from a thread on others' commits. Return a function that stops this."""
        return lambda: None

    def is_disconnect(self, error: Exception) -> bool:
        return False

    def is_deadlock(self, error: Exception) -> bool:
        return False

    @abstractmethod
    def identity(self, tx: Tx) -> str:
        """Return an id that every process on this store shares, and a copy of it does not."""

    @abstractmethod
    def explain(self, error: Exception) -> StoreError: ...
