"""The conversations that are due, by lane and by scope. `routines.fairness` puts them in order."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, select

from wakeful.routines.fairness import Due, Lane, Scope
from wakeful.routines.requirements import Capabilities
from wakeful.store.conversations import within_reach
from wakeful.store.query import Query, Tx
from wakeful.store.tables import conversations


class Depth(NamedTuple):
    waiting: int
    lateness: float  # of the one that has been due longest


_c = conversations.c
_DEPTH = Query(lambda: select(func.count(), func.min(_c.wake_at)).where(*_is_due()))


def _is_due() -> list[ColumnElement[bool]]:
    return [_c.lane == bindparam("lane"), _c.wake_at <= bindparam("now")]


def longest_due(tx: Tx, can: Capabilities, lane: Lane, limit: int) -> list[Due]:
    """Return the first of a lane's due conversations that this worker can run."""
    return [Due(*row) for row in tx.all(_longest_query(can), lane=lane, now=tx.now, limit=limit)]


def scopes(tx: Tx, can: Capabilities, lane: Lane) -> list[tuple[Scope, float, int]]:
    """Return each scope with due work, since when, and how much. It reads all that is due."""
    return tx.all(_scopes_query(can), lane=lane, now=tx.now)


def of_scope(tx: Tx, can: Capabilities, lane: Lane, scope: Scope, limit: int) -> list[Due]:
    """Return those of a scope's due conversations that have waited or missed longest."""
    named = {} if scope is None else {"scope": scope}
    rows = tx.all(_scope_query(can, bool(named)), lane=lane, now=tx.now, limit=limit, **named)
    return [Due(*row) for row in rows]


def depth(tx: Tx, lane: Lane) -> Depth:
    ((count, first),) = tx.all(_DEPTH, lane=lane, now=tx.now)
    return Depth(count, tx.now - first if count else 0.0)


@lru_cache(maxsize=8)
def _longest_query(can: Capabilities) -> Query:
    due = select(_c.id, _c.scope, func.coalesce(_c.waiting_since, _c.wake_at))
    due = due.where(*_is_due(), *within_reach(can))
    return Query(lambda: due.order_by(_c.wake_at).limit(bindparam("limit")))


@lru_cache(maxsize=8)
def _scopes_query(can: Capabilities) -> Query:
    each = select(_c.scope, func.min(func.coalesce(_c.waiting_since, _c.wake_at)), func.count())
    return Query(lambda: each.where(*_is_due(), *within_reach(can)).group_by(_c.scope))


@lru_cache(maxsize=16)
def _scope_query(can: Capabilities, is_named: bool) -> Query:
    due = select(_c.id, _c.scope, _c.waiting_since).where(
        _c.lane == bindparam("lane"),
        _c.scope == bindparam("scope") if is_named else _c.scope.is_(None),
        _c.waiting_since <= bindparam("now"),
        # As an expression, so that no planner prefers the index by time and sorts the whole lane.
        func.coalesce(_c.wake_at, _c.waiting_since) <= bindparam("now"),
        *within_reach(can),
    )
    return Query(lambda: due.order_by(_c.waiting_since).limit(bindparam("limit")))
