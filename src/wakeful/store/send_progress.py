"""How many parts of a report have reached a destination."""

from __future__ import annotations

from typing import NamedTuple

from sqlalchemy import bindparam, select, update

from wakeful.store.query import Query, Tx
from wakeful.store.tables import outbox


class Progress(NamedTuple):
    send: int
    attempt: int
    parts_sent: int


_o = outbox.c
_FIND = Query(
    lambda: (
        select(_o.id, _o.attempts, _o.parts_sent)
        .where(
            _o.report == bindparam("report"),
            _o.destination == bindparam("destination"),
            _o.status == "pending",
        )
        .order_by(_o.id)
    )
)
_SAVE = Query(
    lambda: (
        update(outbox)
        .where(
            _o.id == bindparam("send"), _o.attempts == bindparam("attempt"), _o.status == "pending"
        )
        .values(parts_sent=bindparam("sent"), due_at=bindparam("until"), try_at=bindparam("until"))
    )
)


def find(tx: Tx, report: str, destination: str) -> Progress | None:
    row = tx.first(_FIND, report=report, destination=destination)
    return Progress(row[0], row[1], row[2] or 0) if row else None


def save(tx: Tx, progress: Progress, lease_until: float) -> bool:
    """Store the progress and renew the send's lease. Returns False if the attempt has lost it."""
    send, attempt, sent = progress
    return bool(tx.count(_SAVE, send=send, attempt=attempt, sent=sent, until=lease_until))
