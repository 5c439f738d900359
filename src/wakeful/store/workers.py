"""Which workers are alive."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import bindparam, delete, select

from wakeful.core.codec import encode
from wakeful.store.query import Query, Tx, insert_into, update_of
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
_ADD, _SAVE = insert_into(workers), update_of(workers)
_SINCE = Query(
    lambda: select(_w.body).where(_w.checked_in_at >= bindparam("since")).order_by(_w.id)
)
_LEAVE = Query(lambda: delete(workers).where(_w.id == bindparam("id")))


def check_in(tx: Tx, worker: WorkerInfo, seen_at: float) -> None:
    tx.put(_SAVE, _ADD, id=worker.id, checked_in_at=seen_at, seen_at=None, body=encode(worker))


def seen_since(tx: Tx, since: float) -> list[WorkerInfo]:
    return [_decode(body) for (body,) in tx.all(_SINCE, since=since)]


def leave(tx: Tx, worker: str) -> None:
    tx.run(_LEAVE, id=worker)
