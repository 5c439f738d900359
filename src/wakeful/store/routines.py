"""Routines, with their backlogs and the baselines of their watches."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.json import Decoder
from sqlalchemy import ColumnElement, Select, bindparam, case, delete, func, select

from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode
from wakeful.core.errors import NotFoundError, suggest
from wakeful.routines.cron import check_cron
from wakeful.routines.schedule import next_opening
from wakeful.routines.spec import RoutineSpec, Schedule
from wakeful.routines.state import DAMAGED as DAMAGED
from wakeful.routines.state import Routine, State
from wakeful.routines.times import check_zone
from wakeful.routines.triggers import read_source
from wakeful.routines.watches import Baseline
from wakeful.store.query import ALL_ROWS, Query, Row, Tx, insert_into, update_of, upsert_into
from wakeful.store.tables import backlog, baselines, literal, routines

EVERY_REPLICA = "*"
LIVE = ("active", "paused")

Place = tuple[float, str]
FIRST_PAGE: Place = (0.0, "")

_specs, _states = Decoder(RoutineSpec), Decoder(State)
_r = routines.c


def _rows() -> Select[Any, Any, Any, Any, Any, Any]:
    return select(_r.name, _r.conversation, _r.kind, _r.scope, _r.spec, _r.state)


_THIS = _r.name == bindparam("name")
_GET = Query(lambda: _rows().where(_THIS))
_NAMES = Query(lambda: select(_r.name).limit(1000))
_ADD, _REPLACE = insert_into(routines), update_of(routines)
_SET_STATE = update_of(routines, "status", "due_at", "deadline", "trouble", "alerts", "state")
_SET_ASIDE = update_of(routines, "status", "due_at", "deadline", "trouble")


def _earliest(*first: ColumnElement[int]) -> Query:
    return Query(
        lambda: (
            _rows()
            .add_columns(_r.due_at)
            .where(_r.conversation == bindparam("conversation"), _r.due_at.is_not(None))
            .order_by(*first, _r.due_at)
            .limit(1)
        )
    )


_FIRST_DUE, _GOAL_OR_FIRST_DUE = (
    _earliest(),
    _earliest(case((_r.kind == literal("goal"), 0), else_=1)),
)
_OVERDUE = Query(
    lambda: (
        _rows()
        .add_columns(_r.deadline)
        .where(
            _r.deadline.between(bindparam("since"), bindparam("now")),
            (_r.deadline > bindparam("since")) | (_r.name > bindparam("after")),
        )
        .order_by(_r.deadline, _r.name)  # by name alone, it would read every routine
        .limit(bindparam("limit"))
    )
)
_OVER_BUDGET = Query(
    lambda: (
        _rows()
        .where(
            _r.name > bindparam("after"),
            _r.due_at > bindparam("now"),
            _r.state.like('%"reason":"budget"%'),
        )
        .order_by(_r.name)
        .limit(bindparam("limit"))
    )
)
_NEXT_OVERDUE = Query(lambda: select(func.min(_r.deadline)).where(_r.deadline > bindparam("now")))
_REPLICATED = Query(
    lambda: _rows().where(_r.replica.is_not(None), _r.status.in_(LIVE)),
    side_by_side=True,  # whoever acts on one reads it again first
)
_WITH_SOURCE = Query(
    lambda: select(_r.name).where(_r.source == bindparam("source")).limit(1),
    side_by_side=True,  # a source is set only under the exclusive lock
)
_COUNTS = Query(lambda: select(_r.status, func.count()).group_by(_r.status))
_REMOVE = Query(lambda: delete(routines).where(_THIS))
_OPTIONS = Query(lambda: select(_r.options).where(_THIS))
_SET_OPTIONS = update_of(routines, "options")


def get(tx: Tx, name: str) -> Routine | None:
    row = tx.first(_GET, name=name)
    return _load(row) if row else None


def require(tx: Tx, name: str, scope: str | None = None) -> Routine:
    """Return the routine, or raise `NotFoundError`. Given a scope, no other's routine exists."""
    if name.isprintable() and (found := get(tx, name)) and scope in (None, found.spec.scope):
        return found
    hint = suggest(name[:100], (row[0] for row in tx.all(_NAMES))) if scope is None else ""
    raise NotFoundError(f"There is no routine named {name[:100]!r}.{hint}")


def find(
    tx: Tx, *, after: str = "", limit: int | None = None, live: bool = False, **equal: str | None
) -> list[Routine]:
    """Return routines by name.

    Filters are columns: conversation, kind, scope, parent, origin, source or status.
    """
    given = {column: value for column, value in equal.items() if value is not None}
    rows = tx.all(_find_query(tuple(given), live), after=after, limit=limit or ALL_ROWS, **given)
    return [_load(row) for row in rows]


@lru_cache
def _find_query(columns: tuple[str, ...], live: bool) -> Query:
    filters = [_r[column] == bindparam(column) for column in columns]
    if live:
        filters.append(_r.status.in_(LIVE))
    return Query(
        lambda: (
            _rows()
            .where(_r.name > bindparam("after"), *filters)
            .order_by(_r.name)
            .limit(bindparam("limit"))
        )
    )


def is_source(tx: Tx, source: str) -> bool:
    """Return whether any routine has that source. Unlike `find`, it keeps a write narrow."""
    return tx.first(_WITH_SOURCE, source=source) is not None


def first_due(tx: Tx, conversation: str) -> tuple[Routine, float] | None:
    """Return a goal that is due, else the routine due first; and when."""
    row = tx.first(_GOAL_OR_FIRST_DUE, conversation=conversation)
    if row and row[2] == "goal" and row[-1] > tx.now:
        row = tx.first(_FIRST_DUE, conversation=conversation)
    return (_load(row), row[-1]) if row else None


def past_their_time(tx: Tx, after: Place, limit: int) -> tuple[list[Routine], Place | None]:
    """Return a page of overdue routines, oldest first, and where the next page begins."""
    rows = tx.all(_OVERDUE, now=tx.now, since=after[0], after=after[1], limit=limit)
    return [_load(row) for row in rows], (rows[-1][-1], rows[-1][0]) if len(rows) == limit else None


def over_budget(tx: Tx, after: str, limit: int) -> list[Routine]:
    """Return a page, by name, of the sleeping routines whose last tick found a budget spent."""
    return [_load(row) for row in tx.all(_OVER_BUDGET, after=after, now=tx.now, limit=limit)]


def next_overdue(tx: Tx) -> float | None:
    at: float | None = tx.value(_NEXT_OVERDUE, now=tx.now)
    return at


def replicated(tx: Tx) -> list[Routine]:
    """Return the routines that run on each replica, and their children."""
    return [_load(row) for row in tx.all(_REPLICATED)]


def count_by_status(tx: Tx) -> dict[str, int]:
    return dict(tx.all(_COUNTS))


def put(tx: Tx, routine: Routine, given: Mapping[str, Any] | None) -> None:
    spec = routine.spec
    tx.put(
        _REPLACE,
        _ADD,
        conversation=spec.conversation,
        kind=spec.kind,
        scope=spec.scope,
        parent=spec.parent,
        origin=spec.origin,
        replica=EVERY_REPLICA if spec.per_replica else spec.replica,
        source=spec.schedule.source,
        spec=encode(spec),
        options=None if given is None else encode(given),
        **_state_columns(routine),
    )


def save_state(tx: Tx, routine: Routine) -> None:
    tx.run(_SET_STATE, **_state_columns(routine))


def set_aside(tx: Tx, name: str) -> None:
    """Keep a damaged routine from waking, and leave its row for a person to mend."""
    tx.run(_SET_ASIDE, name=name, status="paused", due_at=None, deadline=None, trouble="paused")


def remove(tx: Tx, name: str) -> None:
    """Delete a routine. Its ticks, turns, backlog and baseline go with it."""
    tx.run(_REMOVE, name=name)


def options(tx: Tx, name: str) -> dict[str, Any] | None:
    """Return the routine options that its user gave, in their stored form."""
    body = tx.value(_OPTIONS, name=name)
    return None if body is None else dict(json.loads(body))


def save_options(tx: Tx, name: str, given: Mapping[str, Any]) -> None:
    tx.run(_SET_OPTIONS, name=name, options=encode(given))


def _state_columns(routine: Routine) -> dict[str, Any]:
    return {
        "name": routine.spec.name,
        "status": routine.state.status,
        "due_at": routine.due_at,
        "deadline": routine.overdue_at,
        "trouble": routine.trouble,
        "alerts": len(routine.open_alerts) or None,
        "state": encode(routine.state),
    }


def _load(row: Row) -> Routine:
    try:
        routine = Routine(_specs.decode(row[4]), _states.decode(row[5]))
        _check_schedule(routine.spec.schedule)
    except (msgspec.DecodeError, TypeError, ValueError, KeyError) as error:
        return _stand_in(row, error)
    return routine


@lru_cache(maxsize=1024)
def _check_schedule(schedule: Schedule) -> None:
    """Raise here what a schedule would otherwise raise in the middle of a tick."""
    check_zone(schedule.tz)
    next_opening(schedule, 0)
    if schedule.source:
        read_source(schedule.source)
    if schedule.cron:
        check_cron(schedule.cron)


def _stand_in(row: Row, error: Exception) -> Routine:
    """Return a placeholder for a row that cannot be read, so that it stops nothing else."""
    name, conversation, kind, scope = row[:4]
    spec = RoutineSpec(
        name=name,
        kind=kind,
        prompt="",
        schedule=Schedule(mode="once", tz="UTC"),
        agent=AgentSpec(),
        conversation=conversation,
        scope=scope,
    )
    detail = f"Its stored form cannot be read ({error}). Remove it and create it again."
    return Routine(spec, State(status="paused", reason=DAMAGED, detail=detail, started_at=0))


# Backlogs and baselines

_OF_ROUTINE = backlog.c.routine == bindparam("routine")
_PUSH = insert_into(backlog)
_OLDEST = Query(
    lambda: select(backlog.c.id, backlog.c.body).where(_OF_ROUTINE).order_by(backlog.c.id).limit(1)
)
_BACKLOG_SIZE = Query(lambda: select(func.count()).where(_OF_ROUTINE))
_USE_UP = Query(lambda: delete(backlog).where(_OF_ROUTINE, backlog.c.id == bindparam("id")))
_OF_WATCH = baselines.c.routine == bindparam("routine")
_BASELINE = Query(lambda: select(baselines.c.body).where(_OF_WATCH))
_FORGET_BASELINE = Query(lambda: delete(baselines).where(_OF_WATCH))
_SET_BASELINE = upsert_into(baselines)
_read_baseline = msgspec.json.Decoder(Baseline | str).decode  # 0.1.0 stored the text alone


def push(tx: Tx, name: str, text: str) -> None:
    tx.run(_PUSH, routine=name, body=encode(text))


def backlog_size(tx: Tx, name: str) -> int:
    return int(tx.value(_BACKLOG_SIZE, routine=name))


def oldest_item(tx: Tx, name: str) -> tuple[int, str] | None:
    row = tx.first(_OLDEST, routine=name)
    return (row[0], msgspec.json.decode(row[1])) if row else None


def use_up(tx: Tx, name: str, item: int) -> None:
    tx.run(_USE_UP, routine=name, id=item)


def baseline(tx: Tx, name: str) -> Baseline:
    body = tx.value(_BASELINE, routine=name)
    found = Baseline() if body is None else _read_baseline(body)
    return Baseline(released=found) if isinstance(found, str) else found


def set_baseline(tx: Tx, name: str, baseline: Baseline) -> None:
    if baseline == Baseline():
        tx.run(_FORGET_BASELINE, routine=name)
    else:
        tx.run(_SET_BASELINE, routine=name, body=encode(baseline))
