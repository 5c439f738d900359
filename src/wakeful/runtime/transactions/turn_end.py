"""Ending a turn. For a tick, this is the commit of its outcome, next state and reports."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.base import TurnResult
from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import machine_zone
from wakeful.core.errors import Failure
from wakeful.core.events import TurnEnded
from wakeful.routines import endings, sending, transitions
from wakeful.routines.outcomes import read_tick
from wakeful.routines.state import Evidence, Routine, Tick
from wakeful.routines.turn_context import TurnContext
from wakeful.routines.watches import as_watched
from wakeful.routines.wording import reason_words
from wakeful.runtime.transactions import limits, records, triggers
from wakeful.runtime.transactions.agenda import poke
from wakeful.runtime.transactions.approvals import answer_all
from wakeful.store import attachments, conversations, ledger, routines, ticks, turns
from wakeful.store.conversations import Conversation
from wakeful.store.query import Tx
from wakeful.store.turns import StoredTurn

_MAX_RECOVERIES = 3


def failed(failure: Failure) -> TurnResult:
    return TurnResult(outcome="failed", reason=failure.kind, error=failure)


def close(tx: Tx, turn: StoredTurn, evidence: Evidence) -> None:
    """End the turn. For a tick, this is the commit."""
    if turn.attempts:
        answer_all(tx, turn, "void", "The turn has ended.")
    ended = replace(turn, ended_at=tx.now, result=evidence.result)
    turns.save(tx, replace(ended, parked=None, watched=None, unjudged=None))
    if ticking := tick_of(tx, turn):
        _commit_tick(tx, turn, *ticking, evidence)
    elif turn.kind != "tick":
        end_for_person(tx, turn, evidence.result)
    if any(each.files for each in turn.declared):
        attachments.drop_unsent(tx, turn.id)


def _commit_tick(
    tx: Tx, turn: StoredTurn, routine: Routine, tick: Tick, evidence: Evidence
) -> None:
    spec, result = routine.spec, evidence.result
    evidence.declared = turn.declared
    if result.reason == "budget":
        context = TurnContext.of(spec, tick.number)
        evidence.spent = limits.spent_budget(tx, context, limits.balances(tx, context))
    outcome = read_tick(spec, evidence)
    routine = triggers.settle(tx, routine, tick, outcome, evidence)
    change = transitions.finish(routine, with_costs(tx, tick), evidence, tx.now)
    has_followers = triggers.has_followers(tx, spec)
    records.commit(tx, routine, change)
    if has_followers:
        triggers.pass_on(tx, spec, change)

    if spec.conversation != turn.conversation:  # it was moved, and could not be due there until now
        poke(tx, spec.conversation)

    if outcome.succeeded and turn.backlog_item is not None:
        routines.use_up(tx, spec.name, turn.backlog_item)
    # Without a verdict the change stays unseen, or every later tick would be skipped unjudged.
    if outcome.succeeded and turn.watched is not None and not endings.is_undecided(spec, evidence):
        routines.set_baseline(tx, spec.name, as_watched(turn.watched).baseline)
    unanswered = not result.steps and result.outcome != "cancelled"
    if unanswered or sending.is_left_out(routine, outcome, change):
        turns.leave_out(tx, turn.id)


def end_for_person(tx: Tx, turn: StoredTurn, result: TurnResult) -> None:
    context = context_of_turn(tx, turn)
    # Sent from here, so that whoever sees the end also finds it in the store.
    end = TurnEnded(
        result.outcome,
        result.reason,
        result.text,
        result.usage,
        result.cost_usd,
        result.error,
        result.output,
    )
    tx.events.append(records.labelled(end, context, turn.id))
    if result.outcome == "awaiting_approval":
        return
    for declared in turn.declared:
        report = records.issue(tx, context, "result", declared.text, outcome=result.outcome)
        if declared.files:
            attachments.hand_over(tx, turn.id, declared.call_id, report)
    if not turn.deliver or result.outcome == "cancelled":
        return
    if result.text.strip():
        records.issue(
            tx, context, "result", result.text, outcome=result.outcome, output=result.output
        )
    if result.outcome != "completed" or not result.text.strip():
        cause = (
            result.error.message if result.error else reason_words(result.reason or "empty_reply")
        )
        records.issue(tx, context, "notice", f"No full answer: {cause}", outcome=result.outcome)


def interrupt(tx: Tx, turn: StoredTurn, reason: str) -> None:
    """End a turn that no worker is running."""
    so_far = turn.result or TurnResult(outcome="cancelled")
    result = replace(so_far, outcome="cancelled", reason=reason, error=None, held=())
    close(tx, turn, Evidence(result=result))


def take_over(tx: Tx, found: Conversation) -> None:
    """Free a lease that its worker never released, and count a recovery of its unfinished turn.

    The turn is left to be resumed, unless it was cancelled or has been recovered too often.
    """
    ledger.charge_left_open(tx, found.id)
    conversations.free(tx, found.id)
    tx.topics.add(conversations.STEERING)  # it may only be slow, and must stop
    unfinished = turns.unfinished(tx, found.id)
    if unfinished and found.cancel:
        interrupt(tx, unfinished.turn, found.cancel)
    elif unfinished is None or unfinished.turn.parked:
        return
    elif unfinished.recoveries < _MAX_RECOVERIES:
        turns.set_recoveries(tx, unfinished.turn.id, unfinished.recoveries + 1)
    else:
        cause = f"It was recovered {_MAX_RECOVERIES} times without getting any further."
        result = replace(failed(Failure("error", cause)), reason="no_progress", steps=1)
        close(tx, replace(unfinished.turn, deliver=True), Evidence(result=result))


def person_context(conversation: Conversation, agent: AgentSpec | None) -> TurnContext:
    settings = conversation.settings
    return TurnContext(
        conversation=conversation.id,
        agent=agent or settings.agent or AgentSpec(),
        tz=machine_zone(),
        scope=conversation.scope,
        shared_budget=settings.shared_budget,
        notify=settings.notify,
        origin=settings.origin,
    )


def context_of_turn(tx: Tx, turn: StoredTurn) -> TurnContext:
    if turn.routine:
        return TurnContext.of(routines.require(tx, turn.routine).spec, turn.tick)
    conversation = conversations.get(tx, turn.conversation)
    assert conversation
    return person_context(conversation, turn.agent)


def tick_of(tx: Tx, turn: StoredTurn) -> tuple[Routine, Tick] | None:
    """Return the routine as it is now, which may not be as it was when the tick began."""
    routine = routines.get(tx, turn.routine) if turn.routine else None
    if routine is None or routine.state.reason == routines.DAMAGED:
        return None
    tick = ticks.get(tx, routine.spec.name, turn.tick or 0)
    return (routine, tick) if tick else None


def with_costs(tx: Tx, tick: Tick) -> Tick:
    """Return the tick with all that its turn spent, the judge and the summaries included."""
    charges = ledger.of_turn(tx, tick.turn or "")
    costs = [charge.usd for charge in charges if charge.usd is not None]
    return replace(
        tick,
        input_tokens=sum(charge.input_tokens for charge in charges),
        output_tokens=sum(charge.output_tokens for charge in charges),
        cost_usd=sum(costs) if len(costs) == len(charges) else None,
        estimated=any(charge.status == "estimated" for charge in charges),
    )
