"""A transaction on PostgreSQL, which waits for the server only when it needs a result."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Concatenate, NamedTuple, ParamSpec

from sqlalchemy import Dialect

from wakeful.core.clock import Clock
from wakeful.store import parts
from wakeful.store.parts import Part, Reach
from wakeful.store.pipeline import Pipeline, Result
from wakeful.store.query import LAST_ID, Query, Rerun, Row, Tx

P = ParamSpec("P")

_reach = lru_cache(maxsize=1024)(parts.reach)


class _Expected(BaseException):
    """Ends a function that `expect` has called, at its first read."""


class _Read(NamedTuple):
    reach: Reach
    result: Result


class PostgresTx(Tx):
    """A transaction that queues its writes, and sends them with the next read or the commit.

    Nobody else can change the rows that a transaction may use, so a read is kept and given again
    until the transaction itself writes to one of its tables.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        dialect: Dialect,
        clock: Clock,
        began: Result,
        horizon: Result | int | None = LAST_ID,
    ) -> None:
        super().__init__(pipeline, dialect, clock)
        self._pipeline, self._began, self._horizon = pipeline, began, horizon
        self._reads: dict[tuple[object, ...], _Read] = {}
        self._is_expecting = False

    @property
    def real_now(self) -> float:
        return float(self._pipeline.rows(self._began)[0][0])

    @property
    def feed_horizon(self) -> int:
        if self._horizon is None:
            raise Rerun("it reads the feed")
        if isinstance(self._horizon, int):
            return self._horizon
        return int(self._pipeline.rows(self._horizon)[0][0] or 0)

    def run(self, query: Query, **parameters: object) -> None:
        self._queue(query, parameters)

    def count(self, query: Query, **parameters: object) -> int:
        return self._pipeline.outcome(self._queue(query, parameters)).command_tuples or 0

    def expect(
        self, read: Callable[Concatenate[Tx, P], object], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        was_expecting, self._is_expecting = self._is_expecting, True
        try:
            with suppress(_Expected):
                read(self, *args, **kwargs)
        finally:
            self._is_expecting = was_expecting

    def _rows(self, query: Query, parameters: dict[str, Any]) -> list[Row]:
        return list(self._pipeline.rows(self._queue(query, parameters)))

    def _queue(self, query: Query, parameters: dict[str, Any]) -> Result:
        reach = _reach(query)
        if not reach.is_read:
            if self._is_expecting:
                raise _Expected
            self._check(query, reach, parameters)
            self._forget(reach.tables if query.is_plain_write else None)
            return self._send(query, parameters)
        key = (query, *parameters.items())
        if key not in self._reads:
            self._reads[key] = _Read(reach, self._send(query, parameters))
        self._check(query, reach, parameters)
        if self._is_expecting:
            raise _Expected
        return self._reads[key].result

    def _send(self, query: Query, parameters: dict[str, Any]) -> Result:
        sql, constants, _ = query.compile(self._dialect)
        return self._pipeline.queue(sql, constants | parameters)

    def _forget(self, tables: frozenset[str] | None) -> None:
        """Drop the reads of those tables, or with None of all."""
        for key, read in list(self._reads.items()):
            if not (tables and tables.isdisjoint(read.reach.tables)):
                del self._reads[key]

    def _check(self, query: Query, reach: Reach, parameters: dict[str, Any]) -> None:
        """Raise `Rerun` if this transaction may not run the statement."""


class NarrowTx(PostgresTx):
    """A write that holds one `Part`, and raises `Rerun` before it uses any other part's rows."""

    def __init__(
        self, pipeline: Pipeline, dialect: Dialect, clock: Clock, began: Result, part: Part
    ) -> None:
        super().__init__(pipeline, dialect, clock, began, horizon=None)
        self._part, self._own = part, {part}
        self._owners: dict[Part, Result] = {}
        self._locks: set[tuple[object, ...]] = set()
        row, locked = parts.row_query(part.kind), parts.lock_query(part.kind)
        self._reads[row, ("id", part.key)] = _Read(
            _reach(row), self._send(locked, {"id": part.key})
        )

    def lock(self, query: Query, **parameters: object) -> None:
        if (key := (query, *parameters.items())) not in self._locks:
            self._locks.add(key)
            self._send(query, parameters)
            # What was read of rows that others may change is from before the lock.
            self._reads = {k: r for k, r in self._reads.items() if not _is_side_by_side(k[0])}

    def own(self, kind: str, key: object) -> None:
        self._own.add(Part(kind, key))

    def _check(self, query: Query, reach: Reach, parameters: dict[str, Any]) -> None:
        if reach.needs is None:
            if not self._is_expecting:
                raise Rerun(f"it runs {' '.join(query.compile(self._dialect).sql.split())[:120]}")
            return
        for kind, name in reach.needs:
            used = Part(kind, parameters[name])
            if used.key is not None and used not in self._own:
                self._check_owner(used)
        self._own.update(Part(kind, parameters[name]) for kind, name in reach.makes)

    def _check_owner(self, used: Part) -> None:
        query = parts.owner_query(used.kind) if self._part.kind == "conversation" else None
        if query and used not in self._owners:
            self._owners[used] = self._send(query, {"key": used.key})
        if self._is_expecting:
            return
        if query is None or self._pipeline.rows(self._owners[used]) not in ([], [self._part[1:]]):
            raise Rerun(f"it uses the {used.kind} {used.key}")
        self._own.add(used)


def _is_side_by_side(query: object) -> bool:
    return isinstance(query, Query) and query.side_by_side
