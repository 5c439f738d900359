"""The transactions that end a turn, or park it to be taken up later."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.base import Answer, TurnResult
from wakeful.core.codec import encode, new_id
from wakeful.core.errors import Failure
from wakeful.core.events import ApprovalAnswered, ApprovalRequested, TurnEnded
from wakeful.core.text import clip
from wakeful.routines import transitions
from wakeful.routines.outcomes import Outcome, read_tick
from wakeful.routines.state import Change, Evidence, ReportDraft, Routine, Tick, Trouble
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime import trouble
from wakeful.runtime.services import Services
from wakeful.runtime.tick.begin import person_context
from wakeful.runtime.transactions import limits, records
from wakeful.runtime.transactions.agenda import poke
from wakeful.store import approvals, conversations, inbox, ledger, routines, ticks, turns
from wakeful.store.approvals import ApprovalStatus, StoredApproval
from wakeful.store.outbox import WaitingCall
from wakeful.store.query import Tx
from wakeful.store.turns import StoredTurn


def failed(failure: Failure) -> TurnResult:
    return TurnResult(outcome="failed", reason=failure.kind, error=failure)


def close(tx: Tx, turn: StoredTurn, evidence: Evidence) -> None:
    """End the turn for good. For a tick this is the commit."""
    if turn.attempts:
        answer_all(tx, turn, "void", "The turn has ended.")
    ended = replace(turn, ended_at=tx.now, result=evidence.result)
    turns.save(tx, replace(ended, parked=None, watched=None, unjudged=None))
    if ticking := _tick_of(tx, turn):
        _commit_tick(tx, turn, *ticking, evidence)
    elif turn.kind != "tick":
        _end_for_person(tx, turn, evidence.result)


def _commit_tick(
    tx: Tx, turn: StoredTurn, routine: Routine, tick: Tick, evidence: Evidence
) -> None:
    spec, result = routine.spec, evidence.result
    evidence.declared = turn.declared
    if result.reason == "budget":
        context = TurnContext.of(spec, tick.number)
        evidence.spent = limits.spent_budget(tx, context, limits.balances(tx, context))
    records.commit(tx, routine, transitions.finish(routine, _costed(tx, tick), evidence, tx.now))

    if spec.conversation != turn.conversation:  # it was moved, and could not be due there until now
        poke(tx, spec.conversation)

    outcome = read_tick(spec, evidence)
    if outcome.succeeded and turn.backlog_item is not None:
        routines.use_up(tx, turn.backlog_item)
    if outcome.succeeded and turn.watched is not None:
        routines.set_baseline(tx, spec.name, turn.watched)
    unanswered = not result.steps and result.outcome != "cancelled"
    if unanswered or (spec.kind == "heartbeat" and outcome.kind == "quiet"):
        turns.leave_out(tx, turn.id)


def _end_for_person(tx: Tx, turn: StoredTurn, result: TurnResult) -> None:
    context = context_of_turn(tx, turn)
    # Sent from here, so that whoever sees the end also finds it in the store.
    end = TurnEnded(
        result.outcome, result.reason, result.text, result.usage, result.cost_usd, result.error
    )
    tx.events.append(records.labelled(end, context, turn.id))
    if result.outcome == "awaiting_approval":
        return
    for declared in turn.declared:
        records.issue(tx, context, "result", declared.text, outcome=result.outcome)
    if not turn.deliver or result.outcome == "cancelled":
        return
    if result.text.strip():
        records.issue(tx, context, "result", result.text, outcome=result.outcome)
    if result.outcome != "completed" or not result.text.strip():
        cause = result.error.message if result.error else result.reason or "the reply was empty"
        records.issue(tx, context, "notice", f"No full answer: {cause}", outcome=result.outcome)


def interrupt(tx: Tx, turn: StoredTurn, reason: str) -> None:
    """End a turn that no worker is running."""
    so_far = turn.result or TurnResult(outcome="cancelled")
    result = replace(so_far, outcome="cancelled", reason=reason, error=None, held=())
    close(tx, turn, Evidence(result=result))


def context_of_turn(tx: Tx, turn: StoredTurn) -> TurnContext:
    if turn.routine:
        return TurnContext.of(routines.require(tx, turn.routine).spec, turn.tick)
    conversation = conversations.get(tx, turn.conversation)
    assert conversation
    return person_context(conversation, turn.agent)


# Waiting for the provider, the network or a quota


def try_later(
    services: Services, tx: Tx, turn: StoredTurn, evidence: Evidence, account: str
) -> bool:
    """Park a tick whose own call, or whose judge's, may succeed later. False if it has to end."""
    result, failure = evidence.result, evidence.judge_failure or evidence.result.error
    if failure is None or not trouble.may_pass(failure) or not (ticking := _tick_of(tx, turn)):
        return False
    routine, tick = ticking
    spell = turn.trouble
    if (
        spell is None
        or spell.steps != result.steps
        or bool(turn.unjudged) != bool(evidence.judge_failure)
    ):
        spell = Trouble(tx.now, result.steps)
    whose = None if evidence.judge_failure else account
    plan = trouble.plan_retry(services, tx, routine, tick, spell, failure, account=whose)
    if plan is None:
        return False
    spell, outcome, until = plan
    turn = replace(turn, trouble=spell, unjudged=evidence if evidence.judge_failure else None)
    turn = _parked(tx, replace(turn, parked="waiting", resume_at=until), result)
    records.commit(tx, routine, transitions.park(routine, tick, outcome, tx.now, until))
    if routine.state.status != "active" and not tick.fired:
        give_up_slot(tx, turn, turn.resume_at)
    make_way(tx, turn.conversation)
    return True


def give_up_slot(tx: Tx, turn: StoredTurn, until: float | None) -> None:
    """End a waiting tick as skipped, and have its routine try afresh at that time.

    One that waits only for its judge has done its work, so it is committed without a verdict.
    """
    if turn.unjudged:
        close(tx, turn, turn.unjudged)
        return
    turns.save(tx, replace(turn, ended_at=tx.now, parked=None, watched=None))
    if ticking := _tick_of(tx, turn):
        routine, tick = ticking[0], _costed(tx, ticking[1])
        reason, detail = tick.reason or "waiting", tick.detail
        skipped = transitions.skip(routine, tick, reason, tx.now, detail=detail, until=until)
        state = replace(skipped.state, payloads=turn.payloads + skipped.state.payloads)
        if turn.result and turn.result.calls:
            state = replace(state, half_done=True)
        else:
            turns.leave_out(tx, turn.id)
        owed = tuple(ReportDraft("result", each.text) for each in turn.declared)
        records.commit(tx, routine, Change(state, skipped.tick, owed))


def make_way(tx: Tx, conversation: str) -> None:
    """A person's message does not wait behind a turn that is itself waiting."""
    unfinished = turns.unfinished(tx, conversation)
    if unfinished is None or not unfinished.turn.parked:
        return
    if not any(item.kind == "message" for item in inbox.waiting(tx, conversation)):
        return
    if unfinished.turn.parked == "waiting":
        give_up_slot(tx, unfinished.turn, unfinished.turn.resume_at)
    else:
        answer_all(tx, unfinished.turn, "rejected", "The person sent a new message instead.")


# Waiting for a person


def await_approval(tx: Tx, turn: StoredTurn, result: TurnResult, expiry: float) -> None:
    context, expires_at = context_of_turn(tx, turn), tx.now + expiry
    turn = _parked(tx, replace(turn, parked="awaiting_approval", resume_at=expires_at), result)
    calls = []
    for held in result.held:
        approval = StoredApproval(
            id=new_id("ask", 5),
            conversation=turn.conversation,
            turn=turn.id,
            routine=turn.routine,
            tick=turn.tick,
            scope=context.scope,
            call=held,
            asked_at=tx.now,
            expires_at=expires_at,
        )
        approvals.add(tx, approval)
        calls.append(WaitingCall(approval.id, held.tool, held.arguments))
        asked = ApprovalRequested(approval.id, held.tool, held.arguments, held.reason)
        tx.events.append(records.labelled(asked, context, turn.id))
    text = _request_text(context, calls)
    records.issue(tx, context, "approval", text, outcome="awaiting_approval", calls=calls)
    if ticking := _tick_of(tx, turn):
        routine, tick = ticking[0], _costed(tx, ticking[1])
        detail = f"It asks to call {', '.join(call.tool for call in calls)}."
        outcome = Outcome("awaiting_approval", "awaiting_approval", detail)
        records.commit(tx, routine, transitions.park(routine, tick, outcome, tx.now, None))
    else:
        _end_for_person(tx, turn, result)
    make_way(tx, turn.conversation)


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


def _request_text(context: TurnContext, calls: list[WaitingCall]) -> str:
    lines = [f"{context.routine or context.conversation} asks for approval:"]
    for call in calls:
        lines.append(f"{call.tool} {clip(encode(call.arguments), 1500)}")
        lines.append(f"  wakeful approve {call.id}, or wakeful reject {call.id}")
    return "\n".join(lines)


def _parked(tx: Tx, turn: StoredTurn, result: TurnResult) -> StoredTurn:
    turn = replace(turn, attempts=turn.attempts + 1, result=result)
    turns.save(tx, turn)
    return turn


def _tick_of(tx: Tx, turn: StoredTurn) -> tuple[Routine, Tick] | None:
    """The routine as it is now, which may not be as it was when the tick began."""
    routine = routines.get(tx, turn.routine) if turn.routine else None
    if routine is None or routine.state.reason == routines.DAMAGED:
        return None
    tick = ticks.get(tx, routine.spec.name, turn.tick or 0)
    return (routine, tick) if tick else None


def _costed(tx: Tx, tick: Tick) -> Tick:
    """With all that its turn spent, the judge and the summaries included."""
    charges = ledger.of_turn(tx, tick.turn or "")
    costs = [charge.usd for charge in charges if charge.usd is not None]
    return replace(
        tick,
        input_tokens=sum(charge.input_tokens for charge in charges),
        output_tokens=sum(charge.output_tokens for charge in charges),
        cost_usd=sum(costs) if len(costs) == len(charges) else None,
        estimated=any(charge.status == "estimated" for charge in charges),
    )
