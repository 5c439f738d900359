"""The conversations that are due, by lane and by scope. `routines.fairness` puts them in order."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, select

from wakeful.routines.fairness import Due, Lane, Scope
from wakeful.routines.requirements import Capabilities
from wakeful.store.conversations import within_reach
from wakeful.store.query import Query, Tx
from wakeful.store.tables import SCOPE_OR_EMPTY, conversations, literal


class Depth(NamedTuple):
    waiting: int
    lateness: float  # of the one that has been due longest


_c = conversations.c


def longest_due(tx: Tx, can: Capabilities, lane: Lane, limit: int) -> list[Due]:
    """Return the first of a lane's due conversations that this worker can run."""
    return [Due(*row) for row in tx.all(_longest_query(can, lane), now=tx.now, limit=limit)]


def scopes(tx: Tx, can: Capabilities, lane: Lane) -> list[tuple[Scope, float, int]]:
    """Return each scope that has due work, with since when and how much. It reads all of it."""
    return tx.all(_scopes_query(can, lane), now=tx.now)


def of_scope(tx: Tx, can: Capabilities, lane: Lane, scope: Scope, limit: int) -> list[Due]:
    """Return those of a scope's due conversations that have waited or missed longest."""
    rows = tx.all(_scope_query(can, lane), scope=scope or "", now=tx.now, limit=limit)
    return [Due(*row) for row in rows]


def depth(tx: Tx, lane: Lane) -> Depth:
    ((count, first),) = tx.all(_depth_query(lane), now=tx.now)
    return Depth(count, tx.now - first if count else 0.0)


def _is_due(lane: Lane) -> list[ColumnElement[bool]]:
    # As a constant, so that PostgreSQL plans for an empty lane and a full one apart.
    return [_c.lane == literal(lane), _c.wake_at <= bindparam("now")]


@lru_cache
def _depth_query(lane: Lane) -> Query:
    return Query(lambda: select(func.count(), func.min(_c.wake_at)).where(*_is_due(lane)))


@lru_cache(maxsize=24)
def _longest_query(can: Capabilities, lane: Lane) -> Query:
    due = select(_c.id, _c.scope, _c.waiting_since).where(*_is_due(lane), *within_reach(can))
    return Query(lambda: due.order_by(_c.wake_at).limit(bindparam("limit")))


@lru_cache(maxsize=24)
def _scopes_query(can: Capabilities, lane: Lane) -> Query:
    each = select(_c.scope, func.min(_c.waiting_since), func.count())
    return Query(lambda: each.where(*_is_due(lane), *within_reach(can)).group_by(_c.scope))


@lru_cache(maxsize=24)
def _scope_query(can: Capabilities, lane: Lane) -> Query:
    due = select(_c.id, _c.scope, _c.waiting_since).where(
        _c.lane == literal(lane),
        bindparam("scope") == SCOPE_OR_EMPTY,
        _c.waiting_since <= bindparam("now"),
        # As an expression, so that no planner prefers the index by time and sorts the whole lane.
        func.coalesce(_c.wake_at, _c.waiting_since) <= bindparam("now"),
        *within_reach(can),
    )
    return Query(lambda: due.order_by(_c.waiting_since).limit(bindparam("limit")))
