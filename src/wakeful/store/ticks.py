"""Ticks: one row for each waking of a routine."""

from __future__ import annotations

from msgspec.json import Decoder
from sqlalchemy import bindparam, null, select, update

from wakeful.core.codec import encode
from wakeful.routines.state import Tick
from wakeful.store.query import ALL_ROWS, Query, Tx, insert_into, update_of
from wakeful.store.tables import ticks

_LAST = 2**62
_decode = Decoder(Tick).decode
_t = ticks.c
_OF_ROUTINE = _t.routine == bindparam("routine")
_ADD, _SAVE = insert_into(ticks), update_of(ticks, "outcome", "ended_at", "body")
_GET = Query(lambda: select(_t.body).where(_OF_ROUTINE, _t.number == bindparam("number")))
_NEWEST = Query(
    lambda: (
        select(_t.body)
        .where(_OF_ROUTINE, _t.number < bindparam("before"), _t.number > bindparam("after"))
        .order_by(_t.number.desc())
        .limit(bindparam("limit"))
    )
)
_FREE_SLOTS = Query(
    lambda: (
        update(ticks)
        .where(_t.routine == bindparam("name"), _t.slot >= bindparam("since"))
        .values(slot=null())
    )
)


def add(tx: Tx, tick: Tick) -> None:
    tx.run(_ADD, slot=None if tick.fired else tick.due_at, **_columns(tick))


def save(tx: Tx, tick: Tick) -> None:
    tx.run(_SAVE, **_columns(tick))


def free_slots(tx: Tx, routine: str, *, since: float) -> None:
    """Let the slots from that time on be taken again. The ticks that took them stay in the log."""
    tx.run(_FREE_SLOTS, name=routine, since=since)


def get(tx: Tx, routine: str, number: int) -> Tick | None:
    body = tx.value(_GET, routine=routine, number=number)
    return None if body is None else _decode(body)


def newest(
    tx: Tx, routine: str, limit: int | None, *, before: int | None = None, after: int = 0
) -> list[Tick]:
    """Return the newest ticks between those numbers, oldest first."""
    bounds = {"before": _LAST if before is None else min(before, _LAST), "after": after}
    rows = tx.all(_NEWEST, routine=routine, limit=min(limit or ALL_ROWS, ALL_ROWS), **bounds)
    return [_decode(body) for (body,) in reversed(rows)]


def _columns(tick: Tick) -> dict[str, object]:
    return {
        "routine": tick.routine,
        "number": tick.number,
        "outcome": tick.outcome,
        "ended_at": tick.ended_at,
        "body": encode(tick),
    }
