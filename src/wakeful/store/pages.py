"""Searches, and pages that go back in time."""

from __future__ import annotations

from msgspec.json import Decoder
from sqlalchemy import bindparam, case, func, select

from wakeful.core.messages import Message
from wakeful.store.query import Query, Tx
from wakeful.store.status import needs_person
from wakeful.store.tables import conversations, entries, events, literal, outbox, reports, routines

_message: Decoder[Message] = Decoder(Message)
_r, _c, _e = routines.c, conversations.c, entries.c

_UNDELIVERED = (
    select(reports.c.routine)
    .join_from(outbox, reports, outbox.c.report == reports.c.key)
    .where(outbox.c.status == literal("dead"), reports.c.routine.is_not(None))
)
_WITH_DEAD_LETTERS = Query(_UNDELIVERED.distinct)
_SEARCH = Query(
    lambda: (
        select(_r.name)
        .where(
            _r.status.like(bindparam("status")),
            func.lower(_r.name).like(bindparam("pattern"), escape="/")
            | func.lower(_r.scope).like(bindparam("pattern"), escape="/"),
        )
        .order_by(
            case(
                (needs_person() | _r.alerts.is_not(None) | _r.name.in_(_UNDELIVERED), 0),
                (_r.status.in_([literal("active"), literal("paused")]), 1),
                else_=2,
            ),
            _r.name,
        )
        .limit(bindparam("limit"))
        .offset(bindparam("skip"))
    )
)
_CONVERSATIONS = Query(
    lambda: (
        select(_c.id).where(_c.id > bindparam("after")).order_by(_c.id).limit(bindparam("limit"))
    )
)
_MESSAGES = Query(
    lambda: (
        select(_e.id, _e.body)
        .where(
            _e.conversation == bindparam("of"), _e.turn.is_not(None), _e.id < bindparam("before")
        )
        .order_by(_e.id.desc())
        .limit(bindparam("limit"))
    )
)
_OLDEST_BATCH = Query(lambda: select(func.min(events.c.id)))
_BATCH_BEFORE = Query(
    lambda: (
        select(events.c.id)
        .where(events.c.at < bindparam("at"))
        .order_by(events.c.id.desc())
        .limit(1)
    )
)


def search_routines(tx: Tx, text: str, status: str | None, *, skip: int, limit: int) -> list[str]:
    """Return the names of the routines whose name or scope holds the text.

    Those in trouble come first, and those that have ended last.
    """
    escaped = "".join(f"/{c}" if c in "/%_" else c for c in text.lower())
    rows = tx.all(_SEARCH, pattern=f"%{escaped}%", status=status or "%", skip=skip, limit=limit)
    return [name for (name,) in rows]


def with_dead_letters(tx: Tx) -> set[str]:
    """Return the names of the routines that have a report that could not be sent."""
    return {name for (name,) in tx.all(_WITH_DEAD_LETTERS)}


def conversation_ids(tx: Tx, after: str, limit: int) -> list[str]:
    return [name for (name,) in tx.all(_CONVERSATIONS, after=after, limit=limit)]


def messages_before(
    tx: Tx, conversation: str, before: int, limit: int
) -> list[tuple[int, Message]]:
    """Return the newest messages before that number, oldest first, each with its number."""
    rows = tx.all(_MESSAGES, of=conversation, before=before, limit=limit)
    return [(number, _message.decode(body)) for number, body in reversed(rows)]


def oldest_batch(tx: Tx) -> int:
    return int(tx.value(_OLDEST_BATCH) or 0)


def batch_before(tx: Tx, at: float) -> int:
    """Return the id after which the feed holds all that has happened since that time."""
    return int(tx.value(_BATCH_BEFORE, at=at) or 0)
