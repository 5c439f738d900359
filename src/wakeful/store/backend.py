"""The little in which one database differs from another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from sqlalchemy import Dialect

from wakeful.core.errors import StoreError


class Backend(ABC):
    """Connections are the driver's own, in autocommit mode. Each stays on one thread."""

    location: str  # safe to show
    dialect: Dialect
    errors: tuple[type[Exception], ...]

    @abstractmethod
    def connect(self, *, create: bool) -> Any | None:
        """A connection to a store at the newest revision; None if there is none yet."""

    @abstractmethod
    def begin(self, cursor: Any, *, write: bool) -> float | None:
        """Start a transaction: a snapshot, or the only writer's. Gives the server's time."""

    @abstractmethod
    def changed_elsewhere(self, connection: Any) -> bool:
        """Whether another connection has committed since this was last asked."""

    def commit(self, cursor: Any, *, announce: bool) -> None:
        """`announce` says that other processes may be waiting for what was written."""
        cursor.execute("COMMIT")

    def is_disconnect(self, error: Exception) -> bool:
        return False

    @abstractmethod
    def explain(self, error: Exception) -> StoreError: ...


def backend_for(location: str) -> Backend:
    if location.startswith(("postgresql:", "postgresql+psycopg:", "postgres:")):
        from wakeful.store.postgres import Postgres

        return Postgres(location)
    from wakeful.store.sqlite import Sqlite

    return Sqlite(location)
