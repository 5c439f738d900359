"""The calls for which turns are parked (approvals, questions and events), and their answers."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import bindparam, select

from wakeful.agents.base import Answer, HeldCall
from wakeful.core.codec import encode
from wakeful.store.query import Query, Tx, insert_into, update_of
from wakeful.store.tables import approvals

ApprovalStatus = Literal["pending", "approved", "answered", "rejected", "expired", "void"]


class StoredApproval(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    conversation: str
    turn: str
    routine: str | None
    tick: int | None
    scope: str | None
    call: HeldCall
    asked_at: float
    expires_at: float
    status: ApprovalStatus = "pending"
    answer: Answer | None = None

    @property
    def event_key(self) -> str | None:
        wait = self.call.wait
        return wait.subject if wait and wait.kind == "event" else None


_decode = Decoder(StoredApproval).decode
_a = approvals.c
_ADD, _SAVE = insert_into(approvals), update_of(approvals, "status", "body")
_GET = Query(lambda: select(_a.body).where(_a.id == bindparam("id")))
_OF_TURN = Query(lambda: select(_a.body).where(_a.turn == bindparam("turn")))
_PENDING = Query(
    lambda: (
        select(_a.body)
        .where(_a.status == "pending", _a.expires_at > bindparam("now"), _a.event_key.is_(None))
        .order_by(_a.asked_at, _a.id)
    )
)
_FOR_EVENT = Query(
    lambda: (
        select(_a.body)
        .where(
            _a.event_key == bindparam("key"),
            _a.status == "pending",
            _a.expires_at > bindparam("now"),
        )
        .order_by(_a.asked_at, _a.id)
    )
)


def add(tx: Tx, approval: StoredApproval) -> None:
    columns = {each.name: getattr(approval, each.name) for each in _a if each is not _a.body}
    tx.run(_ADD, **columns, body=encode(approval))


def save(tx: Tx, approval: StoredApproval) -> None:
    tx.run(_SAVE, id=approval.id, status=approval.status, body=encode(approval))


def get(tx: Tx, approval: str) -> StoredApproval | None:
    body = tx.value(_GET, id=approval)
    return None if body is None else _decode(body)


def of_turn(tx: Tx, turn: str) -> list[StoredApproval]:
    return [_decode(body) for (body,) in tx.all(_OF_TURN, turn=turn)]


def open_in_turn(tx: Tx, turn: str) -> list[StoredApproval]:
    """Return the turn's calls that have no answer, whether or not their time is up."""
    return [each for each in of_turn(tx, turn) if each.status == "pending"]


def for_event(tx: Tx, key: str) -> list[StoredApproval]:
    """Return the calls of every scope that wait for this event, oldest first."""
    return [_decode(body) for (body,) in tx.all(_FOR_EVENT, key=key, now=tx.now)]


def pending(tx: Tx) -> list[StoredApproval]:
    """Return the approvals and questions that can still be answered, oldest first."""
    return [_decode(body) for (body,) in tx.all(_PENDING, now=tx.now)]
