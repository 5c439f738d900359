"""Which workers are alive."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import bindparam, delete, select

from wakeful.core.codec import encode
from wakeful.store.parts import Part
from wakeful.store.query import Query, Tx, upsert_into
from wakeful.store.tables import workers


class WorkerInfo(Struct, frozen=True, kw_only=True):
    id: str
    name: str | None
    host: str
    pid: int
    driver: str
    conversation: str | None  # set when it drives only that one, as a foreground command does
    agents: tuple[str, ...] = ()  # those it was given; with none, it runs the command line's
    running: int
    started_at: datetime
    seen_at: datetime


_decode = Decoder(WorkerInfo).decode
_w = workers.c
_CHECK_IN = upsert_into(workers)
_SINCE = Query(
    lambda: select(_w.body).where(_w.checked_in_at >= bindparam("since")).order_by(_w.id),
    side_by_side=True,  # a check-in a moment later would change the answer as well
)
_LEAVE = Query(lambda: delete(workers).where(_w.id == bindparam("id")))


def part(worker: str) -> Part:
    return Part("worker", worker)


def check_in(tx: Tx, worker: WorkerInfo, seen_at: float) -> None:
    tx.run(_CHECK_IN, id=worker.id, checked_in_at=seen_at, seen_at=None, body=encode(worker))


def seen_since(tx: Tx, since: float) -> list[WorkerInfo]:
    return [_decode(body) for (body,) in tx.all(_SINCE, since=since)]


def leave(tx: Tx, worker: str) -> None:
    tx.run(_LEAVE, id=worker)
