"""Turns, and the journal of their steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace
from sqlalchemy import bindparam, select, update

from wakeful.agents.base import TurnResult
from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode
from wakeful.core.messages import Message, in_request_order
from wakeful.routines.state import Evidence, ToolReport, Trouble
from wakeful.routines.watches import Watched
from wakeful.store.query import Query, Row, Tx, insert_into, update_of
from wakeful.store.tables import entries, literal, turns


class Retry(Struct, frozen=True):
    """A model call that has failed, and is made again at a time."""

    at: float
    error: str


class StoredTurn(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    conversation: str
    kind: Literal["tick", "message", "compaction"]
    started_at: float
    ended_at: float | None = None
    result: TurnResult | None = None  # once it has ended or is parked
    declared: tuple[ToolReport, ...] = ()
    retry: Retry | None = None  # the newest, which may be over
    cut_off: str = ""  # the text of a response that was streaming when the turn ended

    parked: Literal["awaiting_approval", "waiting"] | None = None
    resume_at: float | None = None  # when the approval expires, or the wait is over
    attempts: int = 0  # how often it has been parked

    # A person's turn
    agent: AgentSpec | None = None
    deliver: bool = False  # nobody is watching, so the reply leaves through the outbox

    # A tick's turn
    routine: str | None = None
    tick: int | None = None
    task: str | None = None  # from the backlog
    backlog_item: int | None = None
    payloads: tuple[str, ...] = ()  # the events that it was shown
    watched: Watched | str | None = None  # 0.1.0 stored the text alone
    unchecked: TurnResult | None = None  # its first answer, if that failed the check
    trouble: Trouble | None = None  # the last that parked it
    unjudged: Evidence | None = None  # all but the verdict, while it waits for the judge


class OpenTurn(NamedTuple):
    turn: StoredTurn
    checkpoint: str | None
    recoveries: int


_turn = Decoder(StoredTurn).decode
_message: Decoder[Message] = Decoder(Message)
_t, _e = turns.c, entries.c
_ADD, _SAVE = insert_into(turns), update_of(turns, "body", "parked", "resume_at")
_END = update_of(turns, "body", "parked", "resume_at", "ended_at", "checkpoint")
_GET = Query(lambda: select(_t.body, _t.parked, _t.resume_at).where(_t.id == bindparam("id")))
_OPEN = Query(
    lambda: select(_t.body, _t.parked, _t.resume_at, _t.checkpoint, _t.recoveries).where(
        _t.conversation == bindparam("conversation"), _t.ended_at.is_(None)
    )
)
_CHECKPOINT = update_of(turns, "checkpoint")
_PROGRESS = update_of(turns, "checkpoint", "recoveries")
_RECOVERIES = update_of(turns, "recoveries")

_OF_CONVERSATION = _e.conversation == bindparam("of")
_IN_CONTEXT = _e.in_context == literal(1)
_OF_TURN = _e.turn == bindparam("of")
_APPEND = insert_into(entries)
_CONTEXT = Query(lambda: select(_e.body).where(_OF_CONVERSATION, _IN_CONTEXT).order_by(_e.id))
_TRANSCRIPT = Query(lambda: select(_e.body).where(_OF_TURN).order_by(_e.id))
_HISTORY = Query(
    lambda: (
        select(_e.body)
        .where(_OF_CONVERSATION, _e.turn.is_not(None))
        .order_by(_e.id.desc())
        .limit(bindparam("limit"))
    )
)
_CLEAR = Query(lambda: update(entries).where(_OF_CONVERSATION, _IN_CONTEXT).values(in_context=0))
_LEAVE_OUT = Query(lambda: update(entries).where(_OF_TURN).values(in_context=0))


def add(tx: Tx, turn: StoredTurn) -> None:
    keys = {"conversation": turn.conversation, "routine": turn.routine}
    tx.run(_ADD, **keys, ended_at=None, checkpoint=None, recoveries=0, **_columns(turn))


def save(tx: Tx, turn: StoredTurn) -> None:
    if turn.ended_at is None:
        tx.run(_SAVE, **_columns(turn))
    else:
        tx.run(_END, **_columns(turn), ended_at=turn.ended_at, checkpoint=None)


def get(tx: Tx, turn: str) -> StoredTurn | None:
    row = tx.first(_GET, id=turn)
    return _load(row) if row else None


def unfinished(tx: Tx, conversation: str) -> OpenTurn | None:
    row = tx.first(_OPEN, conversation=conversation)
    return OpenTurn(_load(row), row[3], row[4]) if row else None


def set_checkpoint(tx: Tx, turn: str, checkpoint: str | None, *, progress: bool) -> None:
    if progress:
        tx.run(_PROGRESS, id=turn, checkpoint=checkpoint, recoveries=0)
    else:
        tx.run(_CHECKPOINT, id=turn, checkpoint=checkpoint)


def set_recoveries(tx: Tx, turn: str, count: int) -> None:
    tx.run(_RECOVERIES, id=turn, recoveries=count)


def append(tx: Tx, conversation: str, turn: str | None, messages: Sequence[Message]) -> None:
    for message in messages:
        body = encode(message)
        tx.run(_APPEND, conversation=conversation, turn=turn, in_context=1, at=tx.now, body=body)


def replace_context(tx: Tx, conversation: str, messages: Sequence[Message]) -> None:
    """Replace a conversation's context. The old messages stay in the transcripts."""
    tx.run(_CLEAR, of=conversation)
    append(tx, conversation, None, messages)


def leave_out(tx: Tx, turn: str) -> None:
    """Keep a turn out of later prompts."""
    tx.run(_LEAVE_OUT, of=turn)


def context(tx: Tx, conversation: str) -> list[Message]:
    """Return what the model is shown."""
    return in_request_order(_message.decode(body) for (body,) in tx.all(_CONTEXT, of=conversation))


def transcript(tx: Tx, turn: str) -> list[Message]:
    return in_request_order(_message.decode(body) for (body,) in tx.all(_TRANSCRIPT, of=turn))


def history(tx: Tx, conversation: str, limit: int) -> list[Message]:
    """Return the newest of all that was said, whether or not it is still in the context."""
    rows = tx.all(_HISTORY, of=conversation, limit=limit)
    return in_request_order(_message.decode(body) for (body,) in reversed(rows))


def _columns(turn: StoredTurn) -> dict[str, object]:
    body = encode(replace(turn, parked=None, resume_at=None))
    return {"id": turn.id, "body": body, "parked": turn.parked, "resume_at": turn.resume_at}


def _load(row: Row) -> StoredTurn:
    return replace(_turn(row[0]), parked=row[1], resume_at=row[2])
