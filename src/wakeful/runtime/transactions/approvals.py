"""Ending the waits of held calls: with an answer, at their time-out, or by giving up."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.base import Answer
from wakeful.core.durations import format_duration
from wakeful.core.events import ApprovalAnswered
from wakeful.store import approvals, turns
from wakeful.store.approvals import ApprovalStatus, StoredApproval
from wakeful.store.query import Tx
from wakeful.store.turns import StoredTurn


def answer(tx: Tx, approval: StoredApproval, status: ApprovalStatus, given: Answer) -> None:
    """Record an answer. The turn can go on once its last call has one."""
    approvals.save(tx, replace(approval, status=status, answer=given))
    if approval.call.kind != "event":
        where = {"conversation": approval.conversation, "turn": approval.turn}
        event = ApprovalAnswered(approval.id, status, routine=approval.routine, tick=approval.tick)
        tx.events.append(replace(event, **where))
    turn = turns.get(tx, approval.turn)
    assert turn
    if still_open := approvals.open_in_turn(tx, turn.id):
        turns.save(tx, replace(turn, resume_at=min(each.expires_at for each in still_open)))
    else:
        turns.save(tx, replace(turn, parked=None, resume_at=None))


def give_result(tx: Tx, approval: StoredApproval, result: str) -> None:
    """Record a question's answer or an event's result, which the call then returns."""
    answer(tx, approval, "answered", Answer(approved=True, result=result))


def refuse(tx: Tx, approval: StoredApproval, status: ApprovalStatus, reason: str) -> None:
    """End a wait without an approval or a result. The model is shown the reason."""
    if approval.call.kind == "question":
        reason = f"The question was not answered. {reason}".strip()
    elif approval.call.kind == "event":
        reason = f"This call was started, and its result is not known. {reason}"
    answer(tx, approval, status, Answer(approved=False, reason=reason))


def answer_all(tx: Tx, turn: StoredTurn, status: ApprovalStatus, reason: str) -> None:
    """Refuse each of the turn's calls that still waits."""
    for approval in approvals.open_in_turn(tx, turn.id):
        refuse(tx, approval, status, reason)


def expire(tx: Tx, turn: StoredTurn) -> None:
    """Refuse those of the turn's calls whose time is up."""
    for approval in approvals.open_in_turn(tx, turn.id):
        if approval.expires_at > tx.now:
            continue
        reason = "Nobody answered in time."
        if approval.call.kind == "event":
            waited = format_duration(approval.expires_at - approval.asked_at)
            reason = f"The wait for it timed out after {waited}."
        refuse(tx, approval, "expired", reason)
