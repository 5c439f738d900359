"""The events that wait for a routine's ticks. A row stays until a tick has succeeded with it."""

from __future__ import annotations

import msgspec
from sqlalchemy import bindparam, delete, func, select, update

from wakeful.core.codec import encode
from wakeful.routines.triggers import Payload
from wakeful.store.query import Query, Row, Tx, insert_into
from wakeful.store.tables import literal, payloads

_NO_TICK_YET = 0

_p = payloads.c
_OF_ROUTINE = _p.routine == bindparam("name")
_THIS = _OF_ROUTINE & (_p.id == bindparam("key"))
_OF_TICK = _OF_ROUTINE & (_p.tick == bindparam("number"))
_COLUMNS = (_p.id, _p.heading, _p.body, _p.tick, _p.failures)
_ADD = insert_into(payloads)
_OLDEST = Query(
    lambda: select(*_COLUMNS).where(_OF_ROUTINE).order_by(_p.id).limit(bindparam("limit"))
)
_TAKEN = Query(lambda: select(*_COLUMNS).where(_OF_TICK).order_by(_p.id))
_COUNT = Query(lambda: select(func.count(_p.id)).where(_OF_TICK))
_TAKE = Query(lambda: update(payloads).where(_THIS).values(tick=bindparam("number")))
_FAIL = Query(lambda: update(payloads).where(_OF_TICK).values(failures=_p.failures + literal(1)))
_REMOVE = Query(lambda: delete(payloads).where(_THIS))
_USE_UP = Query(lambda: delete(payloads).where(_OF_TICK))


def add(tx: Tx, name: str, text: str, *, heading: str, is_checked: bool) -> None:
    tick = _NO_TICK_YET if is_checked else None
    tx.run(_ADD, routine=name, heading=heading, body=encode(text), tick=tick, failures=0)


def oldest(tx: Tx, name: str, limit: int) -> list[Payload]:
    return [_load(row) for row in tx.all(_OLDEST, name=name, limit=limit)]


def give_to_tick(tx: Tx, name: str, payload: Payload, number: int) -> None:
    tx.run(_TAKE, name=name, key=payload.id, number=number)


def count_failure(tx: Tx, name: str, number: int) -> list[Payload]:
    """Count a failure against each of a tick's payloads, and return them."""
    tx.run(_FAIL, name=name, number=number)
    return [_load(row) for row in tx.all(_TAKEN, name=name, number=number)]


def use_up(tx: Tx, name: str, number: int) -> int:
    """Delete a tick's payloads, and return how many there were."""
    count = int(tx.value(_COUNT, name=name, number=number))
    tx.run(_USE_UP, name=name, number=number)
    return count


def remove(tx: Tx, name: str, payload: Payload) -> None:
    tx.run(_REMOVE, name=name, key=payload.id)


def _load(row: Row) -> Payload:
    key, heading, body, tick, failures = row
    return Payload(key, heading, msgspec.json.decode(body, type=str), tick is not None, failures)
