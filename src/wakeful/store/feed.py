"""Recent events, kept so that other processes can watch and a reader can pick up again."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, func, select

from wakeful.core.codec import encode
from wakeful.core.events import Event
from wakeful.store.query import Query, Tx, insert_into
from wakeful.store.tables import events

TOPIC = "events"

_IS_COMPLETE = events.c.id <= bindparam("horizon")
_ADD = insert_into(events)
_NEWEST = Query(lambda: select(func.max(events.c.id)).where(_IS_COMPLETE))
_OLDEST_AT = Query(lambda: select(events.c.at).order_by(events.c.id).limit(1))
_AFTER = Query(
    lambda: (
        select(events.c.id, events.c.body)
        .where(
            events.c.id > bindparam("after"), events.c.worker != bindparam("worker"), _IS_COMPLETE
        )
        .order_by(events.c.id)
        .limit(200)
    )
)
_FORGET = Query(lambda: delete(events).where(events.c.at < bindparam("before")))


class Batch(NamedTuple):
    id: int
    events: list[Event]


def append(tx: Tx, worker: str, batch: Sequence[Event]) -> None:
    """Add a batch of events. Only the store calls this, as the last statement of a write."""
    tx.run(_ADD, at=tx.now, worker=worker, body=encode(batch))
    tx.topics.add(TOPIC)


def newest(tx: Tx) -> int:
    return int(tx.value(_NEWEST, horizon=tx.feed_horizon) or 0)


def age(tx: Tx) -> float:
    """Return the age of the oldest event."""
    return float(tx.now - (tx.value(_OLDEST_AT) or tx.now))


def after(tx: Tx, batch_id: int, *, but: str = "") -> list[Batch]:
    rows = tx.all(_AFTER, after=batch_id, worker=but, horizon=tx.feed_horizon)
    return [Batch(row_id, _read(body)) for row_id, body in rows]


def forget(tx: Tx, before: float) -> None:
    tx.run(_FORGET, before=before)


def _read(body: str) -> list[Event]:
    kinds = _kinds()
    known = [each for each in msgspec.json.decode(body) if each["type"] in kinds]
    # A newer worker may send types that this one has never heard of.
    return [msgspec.convert(each, kinds[each["type"]]) for each in known]


@functools.cache
def _kinds() -> dict[object, type[Event]]:
    return {kind.__struct_config__.tag: kind for kind in Event.__subclasses__()}
