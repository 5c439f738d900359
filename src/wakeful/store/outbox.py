"""Reports, and one row for each destination that a report has to reach."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import Select, bindparam, func, select

from wakeful.core.codec import encode, well_formed
from wakeful.store.parts import Part
from wakeful.store.query import Query, Row, Tx, insert_into, update_of
from wakeful.store.tables import outbox, reports

TOPIC = "outbox"


class WaitingCall(Struct, frozen=True, omit_defaults=True):
    id: str  # what `approve`, `reject` and `answer` take
    tool: str
    arguments: dict[str, Any]
    diff: str | None = None  # for a write to a file


class Report(Struct, frozen=True, kw_only=True):
    """Something for a person to read. Its JSON is a webhook's body."""

    id: str  # the same on every attempt to send it
    kind: str  # result, approval, question or notice
    source: str
    routine: str | None
    tick: int | None
    conversation: str
    scope: str | None
    outcome: str | None
    text: str
    calls: tuple[WaitingCall, ...] = ()
    created_at: datetime
    how_to_ask: str | None = None  # the command that puts a question to the routine's agent


class Send(NamedTuple):
    id: int
    destination: str
    status: str
    attempts: int
    due_at: float
    queued_at: float
    error: str | None
    report: Report


_decode = Decoder(Report).decode
_o, _r = outbox.c, reports.c
_ADD_REPORT, _ADD_SEND = insert_into(reports), insert_into(outbox)
_SAVE = update_of(outbox, "status", "attempts", "due_at", "queued_at", "error")
_HEADS = Query(
    lambda: select(_o.id, _o.destination, _o.due_at).where(
        _o.id.in_(select(func.min(_o.id)).where(_o.status == "pending").group_by(_o.destination))
    )
)
_COUNTS = Query(
    lambda: (
        select(_o.status, func.count())
        .where(_o.status.in_(("pending", "dead")))
        .group_by(_o.status)
    )
)


def _sends() -> Select[*tuple[Any, ...]]:
    own = (_o[name] for name in Send._fields[:-1])
    return select(*own, _r.body).join_from(outbox, reports, _o.report == _r.key)


# A narrow write that changes the send has locked it, and a report never changes.
_GET = Query(lambda: _sends().where(_o.id == bindparam("id")), side_by_side=True)


def part(send: int) -> Part:
    return Part("send", send)


def add(tx: Tx, report: Report, destinations: Iterable[str]) -> None:
    keys = {"conversation": report.conversation, "routine": report.routine, "scope": report.scope}
    content = {"body": encode(report), "folded": fold(report.text), "read_at": None}
    tx.run(_ADD_REPORT, key=report.id, at=tx.now, **content, **keys)
    for destination in destinations:
        fresh = {"status": "pending", "attempts": 0, "due_at": tx.now, "queued_at": tx.now}
        tx.run(_ADD_SEND, report=report.id, destination=destination, error=None, **fresh)
        tx.topics.add(TOPIC)


def fold(text: str) -> str:
    """Return the text as searches compare it: in one case, with single spaces."""
    return " ".join(well_formed(text).replace("\0", " ").casefold().split())


def heads(tx: Tx) -> list[tuple[int, str, float]]:
    """Return for each destination, the id of its oldest unsent row, and when that may be tried."""
    return [(row[0], row[1], row[2]) for row in tx.all(_HEADS)]


def get(tx: Tx, send: int) -> Send | None:
    row = tx.first(_GET, id=send)
    return _load(row) if row else None


def save(tx: Tx, send: Send) -> None:
    tx.run(_SAVE, **send._asdict())
    tx.topics.add(TOPIC)


def unsent_counts(tx: Tx) -> dict[str, int]:
    return {"pending": 0, "dead": 0} | dict(tx.all(_COUNTS))


def find_sends(tx: Tx, limit: int, **equal: str | None) -> list[Send]:
    """Return the newest sends, oldest first.

    Filters: status, report, routine, conversation, scope.
    """
    given = {column: value for column, value in equal.items() if value is not None}
    return [
        _load(row) for row in reversed(tx.all(_sends_query(tuple(given)), limit=limit, **given))
    ]


@lru_cache
def _sends_query(columns: tuple[str, ...]) -> Query:
    filters = [(_o if name in _o else _r)[name] == bindparam(name) for name in columns]
    return Query(lambda: _sends().where(*filters).order_by(_o.id.desc()).limit(bindparam("limit")))


def _load(row: Row) -> Send:
    return Send._make([*row[:-1], _decode(row[-1])])
