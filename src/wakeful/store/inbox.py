"""What people have asked of a conversation, in order, until a turn takes it.

A slash command that was typed in the dashboard is kept here too, with its reply. No turn takes it.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import bindparam, select, update

from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode
from wakeful.core.messages import Message
from wakeful.store.query import Query, Tx, insert_into
from wakeful.store.tables import inbox

NO_TURN = ""  # it was dropped, or needed none


class Item(Struct, frozen=True, kw_only=True, omit_defaults=True):
    key: str
    kind: Literal["message", "compaction", "replacement", "command"]
    messages: tuple[Message, ...] = ()
    agent: AgentSpec | None = None  # whose policy it runs under
    deliver: bool = False
    reply: str | None = None  # a command's, once it has run
    is_refused: bool = False  # then the reply says why


_decode = Decoder(Item).decode
_i = inbox.c
_ADD = insert_into(inbox)
_WAITING = Query(
    lambda: (
        select(_i.body).where(_i.conversation == bindparam("of"), _i.turn.is_(None)).order_by(_i.id)
    )
)
_TURN_OF = Query(lambda: select(_i.turn).where(_i.key == bindparam("of")))
_GET = Query(lambda: select(_i.body).where(_i.key == bindparam("of")))
_TAKE = Query(
    lambda: (
        update(inbox)
        .where(_i.key == bindparam("of"), _i.turn.is_(None))
        .values(turn=bindparam("turn"))
    )
)
_REWRITE = Query(
    lambda: update(inbox).where(_i.key == bindparam("of")).values(body=bindparam("body"))
)


def add(tx: Tx, conversation: str, item: Item) -> None:
    """Add an item, unless its key is known, which makes it a redelivery."""
    if not tx.all(_TURN_OF, of=item.key):
        body = encode(item)
        tx.run(_ADD, key=item.key, conversation=conversation, turn=None, at=tx.now, body=body)


def put_command(tx: Tx, conversation: str, item: Item) -> None:
    """Store a command. One whose key is known is replaced, and keeps its place."""
    body = encode(item)
    if not tx.count(_REWRITE, of=item.key, body=body):
        tx.run(_ADD, key=item.key, conversation=conversation, turn=NO_TURN, at=tx.now, body=body)


def get(tx: Tx, key: str) -> Item | None:
    body = tx.value(_GET, of=key)
    return None if body is None else _decode(body)


def waiting(tx: Tx, conversation: str) -> list[Item]:
    return [_decode(body) for (body,) in tx.all(_WAITING, of=conversation)]


def take(tx: Tx, key: str, turn: str) -> None:
    tx.run(_TAKE, of=key, turn=turn)


def turn_of(tx: Tx, key: str) -> str | None:
    """Return the turn that took the item, or None while it waits."""
    row = tx.first(_TURN_OF, of=key)
    return row[0] if row else NO_TURN
