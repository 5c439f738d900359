"""Reports, and one row for each destination that a report has to reach.

A destination's sends go out in order, so only its *head*, the oldest that is pending, may be tried.
A worker finds sends by `try_at`, which each new one has. `hold_back` clears it for those behind a
head, so that no search reads them again, and a send that ends sets it for the next.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import ColumnElement, Select, bindparam, case, func, null, select, tuple_, update

from wakeful.core.codec import encode, well_formed
from wakeful.store.parts import Part
from wakeful.store.query import Query, Row, Tx, insert_into, update_of
from wakeful.store.tables import literal, outbox, reports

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
    output: Any = None  # of a result, if its agent has an output schema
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


class DueSend(NamedTuple):
    id: int
    destination: str
    try_at: float
    head: int  # of its destination


_PAGE = 64
_decode = Decoder(Report).decode
_o, _r = outbox.c, reports.c
_ADD_REPORT, _ADD_SEND = insert_into(reports), insert_into(outbox)
_SAVE = update_of(outbox, "try_at", "status", "attempts", "due_at", "queued_at", "error")
_PENDING = _o.status == literal("pending")


def _head(destination: ColumnElement[str], after: ColumnElement[int]) -> ColumnElement[int]:
    other = outbox.alias("other").c
    # Given `destination =`, PostgreSQL may walk the primary key through all that was ever sent.
    is_same = (other.destination >= destination) & (other.destination <= destination)
    later = select(other.id).where(other.status == literal("pending"), is_same, other.id > after)
    first = later.order_by(other.destination, other.id)
    return first.limit(1).scalar_subquery()


def _release(which: ColumnElement[bool]) -> Query:
    # Not before now, so that a destination with a long queue takes turns with the others.
    at = case((_o.due_at > bindparam("now"), _o.due_at), else_=bindparam("now"))
    held = update(outbox).where(which, _PENDING, _o.try_at.is_(None))
    return Query(lambda: held.values(try_at=at), side_by_side=True)


def _of_kind(retries: bool) -> ColumnElement[bool]:
    return _o.attempts > literal(0) if retries else _o.attempts == literal(0)


@lru_cache
def _due_query(retries: bool) -> Query:
    is_later = tuple_(_o.try_at, _o.id) > tuple_(bindparam("at"), bindparam("after"))
    return Query(
        lambda: (
            select(_o.id, _o.destination, _o.try_at, _head(_o.destination, literal(0)))
            .where(_of_kind(retries), _o.try_at <= bindparam("now"), is_later)
            .order_by(_o.try_at, _o.id)
            .limit(_PAGE)
        )
    )


@lru_cache
def _next_query(retries: bool) -> Query:
    later = _of_kind(retries), _o.try_at > bindparam("now")
    return Query(lambda: select(func.min(_o.try_at)).where(*later))


# Both run with the earlier send's row locked, so no send is held back by one that has ended.
_RELEASE_NEXT = _release(_o.id == _head(bindparam("to"), bindparam("after")))
_HOLD_BACK = Query(
    lambda: (
        update(outbox)
        .where(_o.try_at.is_not(None), _o.destination == bindparam("to"))
        .where(_o.id > bindparam("after"))
        .values(try_at=null())
    ),
    side_by_side=True,
)
_RELEASE_HEADS = _release(_o.id == _head(_o.destination, literal(0)))
_FAILING = Query(lambda: _sends().where(_of_kind(True), _o.try_at > 0, _o.error != "").limit(1))
_OLDEST = Query(lambda: select(func.min(_o.queued_at)).where(_o.try_at.is_not(None)))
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
        fresh |= {"try_at": tx.now, "parts_sent": 0}
        tx.run(_ADD_SEND, report=report.id, destination=destination, error=None, **fresh)
        tx.topics.add(TOPIC)


def fold(text: str) -> str:
    """Return the text as searches compare it: in one case, with single spaces."""
    return " ".join(well_formed(text).replace("\0", " ").casefold().split())


def due(tx: Tx, *, retries: bool) -> Iterator[DueSend]:
    """Yield the first tries, or the retries, whose time has come, longest due first."""
    at, after = -1.0, 0
    while True:
        page = tx.all(_due_query(retries), now=tx.now, at=at, after=after)
        yield from map(DueSend._make, page)
        if len(page) < _PAGE:
            return
        after, _, at, _ = page[-1]


def expect_due(tx: Tx) -> None:
    """Have the first reads of `due` and `next_try` share a round trip."""
    for retries in (False, True):
        tx.expect(lambda tx, kind: next(due(tx, retries=kind), None), retries)
        tx.expect(next_try, retries=retries)


def next_try(tx: Tx, *, retries: bool) -> float | None:
    at: float | None = tx.value(_next_query(retries), now=tx.now)
    return at


def hold_back(tx: Tx, head: int) -> None:
    """Leave the sends behind this one out of `due` until their turn comes."""
    if (send := get(tx, head)) and send.status == "pending":
        tx.run(_HOLD_BACK, to=send.destination, after=head)


def release_heads(tx: Tx) -> None:
    """Let each destination's oldest send be tried. Call it after deleting pending sends."""
    tx.run(_RELEASE_HEADS, now=tx.now)
    tx.topics.add(TOPIC)


def failing(tx: Tx) -> Send | None:
    """Return a send that has failed and will be tried again, if there is one."""
    row = tx.first(_FAILING)
    return _load(row) if row else None


def oldest_queued_at(tx: Tx) -> float | None:
    at: float | None = tx.value(_OLDEST)
    return at


def get(tx: Tx, send: int) -> Send | None:
    row = tx.first(_GET, id=send)
    return _load(row) if row else None


def save(tx: Tx, send: Send) -> None:
    is_pending = send.status == "pending"
    tx.run(_SAVE, try_at=send.due_at if is_pending else None, **send._asdict())
    if not is_pending:
        tx.run(_RELEASE_NEXT, to=send.destination, after=send.id, now=tx.now)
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
