"""Statements, and the transaction that runs them."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import Dialect, Table, bindparam, insert, update
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.elements import ClauseElement

from wakeful.core.clock import Clock
from wakeful.core.events import Event

Row = tuple[Any, ...]

ALL_ROWS = 2**31 - 1  # as a limit


class Query:
    """A statement that is built when first used, and compiled once for each kind of database.

    A tick runs dozens of statements, and going straight to the driver makes each several times
    cheaper. No column has a type that SQLAlchemy would have to convert.
    """

    def __init__(self, build: Callable[[], ClauseElement]) -> None:
        self._build = build
        self._compiled: dict[str, tuple[str, dict[str, Any]]] = {}

    def compile(self, dialect: Dialect) -> tuple[str, dict[str, Any]]:
        if dialect.name not in self._compiled:
            compiled = self._build().compile(dialect=dialect)
            assert isinstance(compiled, SQLCompiler)
            given = compiled.construct_expanded_state(
                {name: None for name, bind in compiled.binds.items() if bind.required}
            )
            constants = {k: v for k, v in given.parameters.items() if v is not None}
            self._compiled[dialect.name] = given.statement, constants
        return self._compiled[dialect.name]


def insert_into(table: Table) -> Query:
    """Return a query that inserts a row from parameters named after its columns, and gives a serial
    id.
    """
    serial = table.autoincrement_column
    values: dict[str, Any] = {c.name: bindparam(c.name) for c in table.c if c is not serial}
    if serial is None:
        return Query(lambda: insert(table).values(values))
    return Query(lambda: insert(table).values(values).returning(serial))


def update_of(table: Table, *columns: str) -> Query:
    """Return a query that sets those columns, or all, of the row with the given primary key."""
    names = columns or [column.name for column in table.c if not column.primary_key]
    return Query(
        lambda: (
            update(table)
            .where(*(key == bindparam(key.name) for key in table.primary_key))
            .values({name: bindparam(name) for name in names})
        )
    )


class Tx:
    """One unit of work in a transaction. It runs on the store's thread, so it cannot await."""

    def __init__(
        self, cursor: Any, dialect: Dialect, clock: Clock, server_time: float | None = None
    ) -> None:
        self.now = clock.now()
        # Machines may disagree about the time, so whether a worker lives is the server's to say.
        self.real_now = server_time or time.time()
        self.lease_now = self.real_now if type(clock) is Clock else self.now
        self.events: list[Event] = []  # stored with the work, and shown once it has committed
        self.topics: set[str] = set()  # whose listeners are woken once it has committed
        self._cursor, self._dialect = cursor, dialect

    def run(self, query: Query, **parameters: object) -> int:
        """Run a statement, and return how many rows it changed."""
        sql, constants = query.compile(self._dialect)
        self._cursor.execute(sql, constants | parameters)
        if self._cursor.description:
            return len(self._cursor.fetchall())
        return int(self._cursor.rowcount)

    def all(self, query: Query, **parameters: object) -> list[Row]:
        sql, constants = query.compile(self._dialect)
        rows: list[Row] = self._cursor.execute(sql, constants | parameters).fetchall()
        return rows

    def first(self, query: Query, **parameters: object) -> Row | None:
        rows = self.all(query, **parameters)
        return rows[0] if rows else None

    def value(self, query: Query, **parameters: object) -> Any:
        rows = self.all(query, **parameters)
        return rows[0][0] if rows else None

    def put(self, change: Query, add: Query, **parameters: object) -> None:
        """Update a row, or insert it. Writers take turns, so nothing can come between."""
        if not self.run(change, **parameters):
            self.run(add, **parameters)
