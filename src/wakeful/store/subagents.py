"""The sub-agents of stored turns, and the journal of each."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import bindparam, func, select, update

from wakeful.agents.base import TurnResult
from wakeful.core.codec import encode
from wakeful.core.messages import Message, in_request_order
from wakeful.store.query import Query, Tx, insert_into, update_of
from wakeful.store.tables import literal, subagent_entries, subagents, turns


class StoredSubagent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    turn: str
    parent: str | None  # the sub-agent that called it, if the stored turn itself did not
    name: str
    task: str
    routine: str | None
    tick: int | None
    started_at: float
    ended_at: float | None = None
    result: TurnResult | None = None  # once it has ended, or while it waits


_decode = Decoder(StoredSubagent).decode
_message: Decoder[Message] = Decoder(Message)
_s, _e = subagents.c, subagent_entries.c
_ADD, _SAVE = insert_into(subagents), update_of(subagents, "body")
_CHECKPOINT = update_of(subagents, "checkpoint")
_GET = Query(lambda: select(_s.body, _s.checkpoint).where(_s.id == bindparam("id")))
_COUNT = Query(lambda: select(func.count()).where(_s.turn == bindparam("turn")))
_OF_ROUTINE = Query(
    lambda: (
        select(_s.body, turns.c.ended_at)
        .join_from(subagents, turns, _s.turn == turns.c.id)
        .where(turns.c.routine == bindparam("routine"))
        .order_by(turns.c.ended_at.desc().nulls_first(), _s.id)
        .limit(bindparam("limit"))
    )
)

_OF_SUBAGENT = _e.subagent == bindparam("of")
_APPEND = insert_into(subagent_entries)
_CLEAR = Query(lambda: update(subagent_entries).where(_OF_SUBAGENT).values(in_context=0))
_CONTEXT = Query(
    lambda: select(_e.body).where(_OF_SUBAGENT, _e.in_context == literal(1)).order_by(_e.id)
)
_TRANSCRIPT = Query(
    lambda: select(_e.body).where(_OF_SUBAGENT, _e.in_transcript == literal(1)).order_by(_e.id)
)


def add(tx: Tx, subagent: StoredSubagent) -> None:
    tx.run(_ADD, id=subagent.id, turn=subagent.turn, checkpoint=None, body=encode(subagent))


def save(tx: Tx, subagent: StoredSubagent) -> None:
    tx.run(_SAVE, id=subagent.id, body=encode(subagent))


def get(tx: Tx, id: str) -> tuple[StoredSubagent, str | None] | None:
    """Return a sub-agent and its checkpoint."""
    row = tx.first(_GET, id=id)
    return (_decode(row[0]), row[1]) if row else None


def count(tx: Tx, turn: str) -> int:
    return int(tx.value(_COUNT, turn=turn))


def of_routine(tx: Tx, routine: str, limit: int) -> list[tuple[StoredSubagent, float | None]]:
    """Return the sub-agents of a routine's latest ticks, each with when its stored turn ended."""
    return [(_decode(body), at) for body, at in tx.all(_OF_ROUTINE, routine=routine, limit=limit)]


def set_checkpoint(tx: Tx, id: str, checkpoint: str) -> None:
    tx.run(_CHECKPOINT, id=id, checkpoint=checkpoint)


def append(tx: Tx, id: str, messages: Sequence[Message], *, in_transcript: bool = True) -> None:
    for message in messages:
        flags = {"in_context": 1, "in_transcript": int(in_transcript)}
        tx.run(_APPEND, subagent=id, body=encode(message), **flags)


def replace_context(tx: Tx, id: str, messages: Sequence[Message]) -> None:
    """Replace a sub-agent's context with these messages. The old one stays in the transcript."""
    tx.run(_CLEAR, of=id)
    append(tx, id, messages, in_transcript=False)


def context(tx: Tx, id: str) -> list[Message]:
    return in_request_order(_message.decode(body) for (body,) in tx.all(_CONTEXT, of=id))


def transcript(tx: Tx, id: str) -> list[Message]:
    return in_request_order(_message.decode(body) for (body,) in tx.all(_TRANSCRIPT, of=id))
