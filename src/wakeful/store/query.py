"""Statements, and the transaction that runs them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, Concatenate, NamedTuple, ParamSpec

from sqlalchemy import Dialect, Insert, Table, Update, bindparam, insert, update
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.elements import ClauseElement

from wakeful.core.clock import Clock
from wakeful.core.events import Event

P = ParamSpec("P")
Row = tuple[Any, ...]

ALL_ROWS = 2**31 - 1  # as a limit
LAST_ID = 2**62


class Rerun(BaseException):
    """The transaction cannot go on as it was begun, so the store runs its function again.

    A narrow write is run under the exclusive lock, and a read with the feed's horizon.
    """


class Compiled(NamedTuple):
    sql: str
    constants: dict[str, Any]
    # Puts the parameters in the driver's form. SQLite binds a tuple much faster than a mapping.
    arrange: Callable[[dict[str, Any]], Any]


class Query:
    """A statement that is built when first used, and compiled once for each kind of database.

    A tick runs dozens of statements, and going straight to the driver makes each several times
    cheaper. No column has a type that SQLAlchemy would have to convert.

    `side_by_side` lets a narrow write run it whatever rows it uses: see `parts`. Whoever sets it
    must make sure that it stays right while other conversations commit.
    """

    def __init__(self, build: Callable[[], ClauseElement], *, side_by_side: bool = False) -> None:
        self._build, self.side_by_side = build, side_by_side
        self._compiled: dict[str, Compiled] = {}

    @cached_property
    def statement(self) -> ClauseElement:
        return self._build()

    @cached_property
    def is_plain_write(self) -> bool:
        """Whether it changes only its own table. A delete may cascade."""
        return isinstance(self.statement, Insert | Update)

    def compile(self, dialect: Dialect) -> Compiled:
        if (found := self._compiled.get(dialect.name)) is None:
            found = self._compiled[dialect.name] = self._compile(dialect)
        return found

    def _compile(self, dialect: Dialect) -> Compiled:
        compiled = self.statement.compile(dialect=dialect)
        assert isinstance(compiled, SQLCompiler)
        given = compiled.construct_expanded_state(
            {name: None for name, bind in compiled.binds.items() if bind.required}
        )
        constants = {k: v for k, v in given.parameters.items() if v is not None}
        arrange = _in_order(given.positiontup or ()) if dialect.positional else dict
        return Compiled(given.statement, constants, arrange)


def _in_order(names: Sequence[str]) -> Callable[[dict[str, Any]], Row]:
    if len(names) > 1:  # of a single name, `itemgetter` gives no tuple
        return itemgetter(*names)
    return lambda values: (values[names[0]],) if names else ()


def insert_into(table: Table, *, returns_id: bool = False) -> Query:
    """Return a query that inserts a row from parameters named after its columns.

    SQLite makes a temporary table for a `RETURNING` clause, so ask for the id only if it is used.
    """
    serial = table.autoincrement_column
    values: dict[str, Any] = {c.name: bindparam(c.name) for c in table.c if c is not serial}
    if returns_id:
        return Query(lambda: insert(table).values(values).returning(table.c.id))
    return Query(lambda: insert(table).values(values).inline())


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


def upsert_into(table: Table) -> Query:
    """Return a query that inserts a row, or replaces the one that has its primary key."""
    values: dict[str, Any] = {column.name: bindparam(column.name) for column in table.c}
    return _Upsert(lambda: insert(table).values(values))


class _Upsert(Query):
    """An insert with `ON CONFLICT DO UPDATE`.

    Both databases spell the clause alike, but SQLAlchemy has a construct for each.
    """

    def _compile(self, dialect: Dialect) -> Compiled:
        plain = super()._compile(dialect)
        assert isinstance(self.statement, Insert)
        columns = self.statement.table.c
        keys = ", ".join(f'"{c.name}"' for c in columns if c.primary_key)
        rest = [f'"{c.name}" = excluded."{c.name}"' for c in columns if not c.primary_key]
        action = f"UPDATE SET {', '.join(rest)}" if rest else "NOTHING"
        return plain._replace(sql=f"{plain.sql} ON CONFLICT ({keys}) DO {action}")


class Tx:
    """One unit of work in a transaction. It runs on the store's thread, so it cannot await."""

    def __init__(self, cursor: Any, dialect: Dialect, clock: Clock) -> None:
        self.now = clock.now()
        self.shown: list[Event] = []  # stored with the work; this process has seen them already
        self.events: list[Event] = []  # stored with the work, and shown once it has committed
        self.topics: set[str] = set()  # whose listeners are woken once it has committed
        self._cursor, self._dialect, self._clock = cursor, dialect, clock
        self._began_at = time.time()

    @property
    def real_now(self) -> float:
        """The time by the database server, since the clocks of workers may disagree."""
        return self._began_at

    @property
    def lease_now(self) -> float:
        return self.real_now if type(self._clock) is Clock else self.now

    @property
    def feed_horizon(self) -> int:
        """The id up to which the feed is complete: no event with a lower id is yet to commit."""
        return LAST_ID

    def run(self, query: Query, **parameters: object) -> None:
        """Run a statement whose result is not needed. Its error may be raised by a later one."""
        self._rows(query, parameters)

    def count(self, query: Query, **parameters: object) -> int:
        """Run a statement, and return how many rows it changed."""
        return len(self._rows(query, parameters)) or max(int(self._cursor.rowcount), 0)

    def all(self, query: Query, **parameters: object) -> list[Row]:
        return self._rows(query, parameters)

    def first(self, query: Query, **parameters: object) -> Row | None:
        rows = self._rows(query, parameters)
        return rows[0] if rows else None

    def value(self, query: Query, **parameters: object) -> Any:
        rows = self._rows(query, parameters)
        return rows[0][0] if rows else None

    def put(self, change: Query, add: Query, **parameters: object) -> None:
        """Update a row, or insert it. `upsert_into` does the same in one statement."""
        if not self.count(change, **parameters):
            self.run(add, **parameters)

    def expect(
        self, read: Callable[Concatenate[Tx, P], object], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Say that `read` will be called, so that its first query can share a round trip.

        This changes no result. It does nothing on a database that has no round trips.
        """

    def lock(self, query: Query, **parameters: object) -> None:
        """Run a `FOR UPDATE` query if this is a narrow write. Any other write is alone already."""

    def own(self, kind: str, key: object) -> None:
        """Let a narrow write use the rows of a key that it has locked, or knows to be its own."""

    def _rows(self, query: Query, parameters: dict[str, Any]) -> list[Row]:
        sql, constants, arrange = query.compile(self._dialect)
        rows: list[Row] = self._cursor.execute(sql, arrange(constants | parameters)).fetchall()
        return rows
