"""The rows that a chat shows, a page at a time and newest first, and the list of all chats."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from msgspec.json import Decoder
from sqlalchemy import ColumnElement, Table, bindparam, func, select

from wakeful.core.messages import Message
from wakeful.store import inbox as inbox_store
from wakeful.store.outbox import Report
from wakeful.store.query import Query, Tx
from wakeful.store.tables import conversations, entries, inbox, reports

T = TypeVar("T")


class Dated(NamedTuple, Generic[T]):
    number: int  # later rows of its table have higher ones
    at: float
    value: T
    turn: str | None = None


def _page(table: Table, *where: ColumnElement[bool]) -> Query:
    c = table.c
    columns = [c.id, c.at, c.body, *([c.turn] if "turn" in c else [])]
    return Query(
        lambda: (
            select(*columns)
            .where(c.conversation == bindparam("of"), c.id < bindparam("before"), *where)
            .order_by(c.id.desc())
            .limit(bindparam("limit"))
        )
    )


_message: Decoder[Message] = Decoder(Message)
_report, _item = Decoder(Report), Decoder(inbox_store.Item)
_c, _e, _i = conversations.c, entries.c, inbox.c
_MESSAGES = _page(entries, _e.turn.is_not(None))
_REPORTS = _page(reports)
_ITEMS = _page(inbox)
_WAITING = _page(inbox, _i.turn.is_(None))
_TURNLESS = _page(inbox, _i.turn == inbox_store.NO_TURN)
_KEYS = Query(
    lambda: (
        select(_i.key)
        .where(_i.conversation == bindparam("of"))
        .order_by(_i.id.desc())
        .limit(bindparam("limit"))
    )
)
_LAST_OF_TURN = Query(lambda: select(func.max(_e.id)).where(_e.turn == bindparam("of")))
_CONVERSATIONS = Query(
    lambda: (
        select(_c.id)
        .where(func.lower(_c.id).like(func.lower(bindparam("pattern")), escape="/"))
        .order_by(_c.used_at.desc(), _c.id)
        .limit(bindparam("limit"))
        .offset(bindparam("skip"))
    )
)


def messages(tx: Tx, conversation: str, before: int, limit: int) -> list[Dated[Message]]:
    """Return what was said in turns, whether or not it is still in the context."""
    return _read(tx, _MESSAGES, _message, conversation, before, limit)


def reports_in(tx: Tx, conversation: str, before: int, limit: int) -> list[Dated[Report]]:
    return _read(tx, _REPORTS, _report, conversation, before, limit)


def items(tx: Tx, conversation: str, before: int, limit: int) -> list[Dated[inbox_store.Item]]:
    return _read(tx, _ITEMS, _item, conversation, before, limit)


def waiting(tx: Tx, conversation: str, before: int, limit: int) -> list[Dated[inbox_store.Item]]:
    return _read(tx, _WAITING, _item, conversation, before, limit)


def turnless(tx: Tx, conversation: str, before: int, limit: int) -> list[Dated[inbox_store.Item]]:
    """Return the items that no turn will take: commands, and messages that were dropped."""
    return _read(tx, _TURNLESS, _item, conversation, before, limit)


def newest_keys(tx: Tx, conversation: str, limit: int) -> list[str]:
    return [key for (key,) in tx.all(_KEYS, of=conversation, limit=limit)]


def last_number(tx: Tx, turn: str) -> int:
    """Return the number of a turn's last message."""
    return int(tx.value(_LAST_OF_TURN, of=turn) or 0)


def search_conversations(tx: Tx, text: str, *, skip: int, limit: int) -> list[str]:
    """Return the ids that hold the text. The conversation last written to comes first."""
    escaped = "".join(f"/{c}" if c in "/%_" else c for c in text)
    rows = tx.all(_CONVERSATIONS, pattern=f"%{escaped}%", skip=skip, limit=limit)
    return [name for (name,) in rows]


def _read(
    tx: Tx, query: Query, decoder: Decoder[T], conversation: str, before: int, limit: int
) -> list[Dated[T]]:
    rows = tx.all(query, of=conversation, before=before, limit=limit)
    return [Dated(number, at, decoder.decode(body), *turn) for number, at, body, *turn in rows]
