"""What people are told when a turn is parked for held calls."""

from __future__ import annotations

from collections.abc import Sequence

from wakeful.agents.base import TurnResult
from wakeful.core.codec import encode
from wakeful.core.events import ApprovalRequested
from wakeful.core.text import clip
from wakeful.routines.outcomes import Outcome
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.transactions import records
from wakeful.store.approvals import StoredApproval
from wakeful.store.outbox import WaitingCall
from wakeful.store.query import Tx


def send(tx: Tx, context: TurnContext, held: Sequence[StoredApproval]) -> None:
    """Issue one report for the approvals, and one for each question. Events need no person.

    A question's report is the question alone, since its reader may be an application's customer.
    """
    to_approve = []
    for each in held:
        call = each.call
        if call.kind == "event":
            continue
        asked = ApprovalRequested(each.id, call.tool, call.arguments, call.reason)
        tx.events.append(records.labelled(asked, context, each.turn))
        waiting = WaitingCall(each.id, call.tool, call.arguments, call.diff)
        if call.wait:
            _issue(tx, context, "question", call.wait.subject, [waiting])
        else:
            to_approve.append(waiting)
    if to_approve:
        _issue(tx, context, "approval", _approval_text(context, to_approve), to_approve)


def outcome(result: TurnResult) -> Outcome:
    """Return the provisional outcome of a tick that is parked with this result."""
    subjects: dict[str, list[str]] = {"approval": [], "question": [], "event": []}
    for call in result.held:
        subjects[call.kind].append(call.wait.subject if call.wait else call.tool)
    if tools := subjects["approval"]:
        detail = f"It asks to call {', '.join(tools)}."
        return Outcome("awaiting_approval", "awaiting_approval", detail)
    if questions := subjects["question"]:
        detail = f"It asks: {clip(' '.join(questions), 500)}"
        return Outcome("awaiting_approval", "awaiting_answer", detail)
    return Outcome("waiting", "awaiting_event", f"It waits for {', '.join(subjects['event'])}.")


def _issue(tx: Tx, context: TurnContext, kind: str, text: str, calls: list[WaitingCall]) -> None:
    records.issue(tx, context, kind, text, outcome="awaiting_approval", calls=calls)


def _approval_text(context: TurnContext, calls: list[WaitingCall]) -> str:
    lines = [f"{context.routine or context.conversation} asks for approval:"]
    for call in calls:
        shown = f"\n{call.diff}" if call.diff else f" {encode(call.arguments)}"
        lines.append(f"{call.tool}{clip(shown, 1500)}")
        lines.append(f"  wakeful approve {call.id}, or wakeful reject {call.id}")
    return "\n".join(lines)
