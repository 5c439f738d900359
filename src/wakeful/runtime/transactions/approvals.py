"""Recording the answers to calls that wait for approval."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.base import Answer
from wakeful.core.events import ApprovalAnswered
from wakeful.store import approvals, turns
from wakeful.store.approvals import ApprovalStatus, StoredApproval
from wakeful.store.query import Tx
from wakeful.store.turns import StoredTurn


def answer(tx: Tx, approval: StoredApproval, status: ApprovalStatus, given: Answer) -> None:
    """Record an answer. The turn can go on once its last call has one."""
    approvals.save(tx, replace(approval, status=status, answer=given))
    where = {"conversation": approval.conversation, "turn": approval.turn}
    answered = ApprovalAnswered(approval.id, status, routine=approval.routine, tick=approval.tick)
    tx.events.append(replace(answered, **where))
    if all(each.status != "pending" for each in approvals.of_turn(tx, approval.turn)):
        turn = turns.get(tx, approval.turn)
        assert turn
        turns.save(tx, replace(turn, parked=None, resume_at=None))


def answer_all(tx: Tx, turn: StoredTurn, status: ApprovalStatus, reason: str) -> None:
    for approval in approvals.of_turn(tx, turn.id):
        if approval.status == "pending":
            answer(tx, approval, status, Answer(approved=False, reason=reason))
