"""Parking a turn: it stays stored and holds no worker, until a write or a time wakes it.

A turn is parked for held calls (its own or its sub-agents'), for a provider in trouble, for a
worker whose key is accepted, or for others' reservations of its budget to end. A held call waits
for approval, a person's answer or an outside event.
"""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.base import BaseAgent, HeldCall, TurnResult
from wakeful.agents.per_scope import PerScope
from wakeful.core.backoff import backoff
from wakeful.core.codec import new_id
from wakeful.core.errors import Failure
from wakeful.core.messages import UserMessage
from wakeful.routines import transitions
from wakeful.routines.outcomes import Outcome
from wakeful.routines.state import Evidence, Routine, Tick, Trouble
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime import peers
from wakeful.runtime.services import Services
from wakeful.runtime.transactions import limits, records, requests
from wakeful.runtime.transactions.agenda import Work
from wakeful.runtime.transactions.approvals import answer_all, give_result
from wakeful.runtime.transactions.turn_end import (
    close,
    context_of_turn,
    end_for_person,
    tick_of,
    with_costs,
)
from wakeful.store import approvals, early_results, inbox, ticks, turns
from wakeful.store.approvals import StoredApproval
from wakeful.store.query import Tx
from wakeful.store.turns import StoredTurn

_DEFAULT_WAIT = 900.0
_TELL_AFTER = 3600.0
_LONGEST_BUDGET_WAIT = 60.0
_DAY = 86400.0


def await_answers(tx: Tx, turn: StoredTurn, result: TurnResult, expiry: float) -> None:
    """Park a turn until each of its held calls has an answer or has timed out."""
    context = context_of_turn(tx, turn)
    held = [_stored(tx, turn, context, call, expiry) for call in result.held]
    first_expiry = min(each.expires_at for each in held)
    turn = _parked(tx, replace(turn, parked="awaiting_approval", resume_at=first_expiry), result)
    for each in held:
        approvals.add(tx, each)
    requests.send(tx, context, held)
    for each in held:
        early = early_results.take(tx, each.event_key, each.scope) if each.event_key else None
        if early is not None:
            give_result(tx, each, early)
    if ticking := tick_of(tx, turn):
        routine, tick = ticking[0], with_costs(tx, ticking[1])
        outcome = requests.outcome(result)
        records.commit(tx, routine, transitions.park(routine, tick, outcome, tx.now, None))
    elif approvals.open_in_turn(tx, turn.id):  # otherwise it goes on at once
        end_for_person(tx, turn, result)
    yield_to_message(tx, turn.conversation)


def await_provider(
    services: Services,
    tx: Tx,
    turn: StoredTurn,
    evidence: Evidence,
    agent: BaseAgent | None,
    account: str,
) -> bool:
    """Park a tick whose own call, or whose judge's, may succeed later. False if it has to end."""
    result, failure = evidence.result, evidence.judge_failure or evidence.result.error
    if failure is None or not may_pass(failure) or not (ticking := tick_of(tx, turn)):
        return False
    routine, tick = ticking
    if failure.cause == "key" and _used_scopes_key(services, routine, agent, evidence):
        return False  # any other worker would send the same key
    trouble = turn.trouble
    if (
        trouble is None
        or trouble.steps != result.steps
        or bool(turn.unjudged) != bool(evidence.judge_failure)
    ):
        trouble = Trouble(tx.now, result.steps)
    whose = None if evidence.judge_failure else account
    plan: tuple[Trouble | None, Outcome, float] | None
    if failure.cause == "budget":  # this is no trouble, so it uses up no grace
        delay = backoff(turn.attempts + 1, first=1, longest=_LONGEST_BUDGET_WAIT, jitter=0.5)
        plan = turn.trouble, Outcome("waiting", "budget_reserved", failure.message), tx.now + delay
    else:
        plan = _plan_retry(services, tx, routine, tick, trouble, failure, account=whose)
    if plan is None:
        return False
    trouble, outcome, until = plan
    turn = replace(turn, trouble=trouble, unjudged=evidence if evidence.judge_failure else None)
    turn = _parked(tx, replace(turn, parked="waiting", resume_at=until), result)
    records.commit(tx, routine, transitions.park(routine, tick, outcome, tx.now, until))
    if routine.state.status != "active" and not tick.fired:
        give_up_slot(tx, turn, turn.resume_at)
    yield_to_message(tx, turn.conversation)
    return True


def give_up_slot(tx: Tx, turn: StoredTurn, until: float | None) -> None:
    """End a waiting tick as skipped, and have its routine try afresh at that time.

    One that waits only for its judge has done its work, so it is committed without a verdict.
    """
    if turn.unjudged:
        close(tx, turn, turn.unjudged)
        return
    turns.save(tx, replace(turn, ended_at=tx.now, parked=None, watched=None))
    if ticking := tick_of(tx, turn):
        routine, tick = ticking[0], with_costs(tx, ticking[1])
        made_calls = bool(turn.result and turn.result.calls)
        if not made_calls:
            turns.leave_out(tx, turn.id)
        change = transitions.give_up(
            routine,
            tick,
            tx.now,
            until,
            made_calls=made_calls,
            reports=turn.declared,
        )
        records.commit(tx, routine, change)


def answer_with_message(tx: Tx, conversation: str, item: inbox.Item) -> None:
    """Take a person's new message as the answer, if exactly one question waits here."""
    unfinished = turns.unfinished(tx, conversation)
    if not (unfinished and unfinished.turn.parked and item.kind == "message"):
        return
    waiting = approvals.open_in_turn(tx, unfinished.turn.id)
    questions = [a for a in waiting if a.call.kind == "question" and a.expires_at > tx.now]
    (message,) = item.messages
    if len(questions) != 1 or not isinstance(message, UserMessage) or message.images:
        return
    if inbox.turn_of(tx, item.key) is None:  # otherwise it is a redelivery
        inbox.take(tx, item.key, unfinished.turn.id)
        give_result(tx, questions[0], message.text)


def yield_to_message(tx: Tx, conversation: str) -> None:
    """End the wait of a parked turn if a person's message is queued behind it."""
    unfinished = turns.unfinished(tx, conversation)
    if unfinished is None or not unfinished.turn.parked:
        return
    if not any(item.kind == "message" for item in inbox.waiting(tx, conversation)):
        return
    if unfinished.turn.parked == "waiting":
        give_up_slot(tx, unfinished.turn, unfinished.turn.resume_at)
    else:
        answer_all(tx, unfinished.turn, "rejected", "The person sent a new message instead.")


def may_pass(failure: Failure | None) -> bool:
    """Return whether a later try, or another worker's key, may get past the failure."""
    return failure is not None and (failure.is_trouble or failure.cause == "key")


def _plan_retry(
    services: Services,
    tx: Tx,
    routine: Routine,
    tick: Tick,
    trouble: Trouble,
    failure: Failure,
    *,
    account: str | None,
) -> tuple[Trouble, Outcome, float] | None:
    """Return the trouble to store, why the tick waits and until when; or None if it must fail.

    `account` is whose quota the failure is about. Its other routines wait with this one.
    """
    context = TurnContext.of(routine.spec, tick.number)
    if failure.kind == "wait":
        until = tx.now + (failure.retry_after or _DEFAULT_WAIT)
        if (paused := transitions.pause_for_quota(routine, tick, trouble, tx.now, until)) is None:
            return None
        if account:
            limits.await_quota(tx, context, account, until, failure.message)
        return paused, Outcome("waiting", "quota", failure.message), until

    if failure.cause == "key":
        if services.worker in trouble.refused_by:
            return None
        trouble = replace(trouble, refused_by=(*trouble.refused_by, services.worker))
        if not peers.another_can_run(tx, routine.spec, services.settings.lease, trouble.refused_by):
            return None
        worker = services.registry.replica or services.worker
        text = f"The worker {worker} stands aside, and leaves {context.routine} to another."
        topic = f"key {services.worker} {account}"
        limits.tell_once(tx, context, topic, f"{text} {failure.message}", quiet_for=_DAY)
        return trouble, Outcome("waiting", "key_refused", failure.message), tx.now

    if (retry := transitions.retry(routine, tick, trouble, tx.now)) is None:
        return None
    if tx.now - trouble.since >= _TELL_AFTER:
        text = f"{context.routine} has waited over an hour for its model, and keeps trying."
        limits.tell_once(tx, context, f"trouble {account}", f"{text} {failure.message}")
    reason = "unreachable" if failure.kind == "unreachable" else "provider_trouble"
    return retry[0], Outcome("waiting", reason, failure.message), retry[1]


def _used_scopes_key(
    services: Services, routine: Routine, agent: BaseAgent | None, evidence: Evidence
) -> bool:
    """Return whether the call that failed carried a key that a `PerScope` gave."""
    given = services.registry.given.get(routine.spec.agent.given or "")
    if agent is None or not isinstance(given, PerScope):
        return False
    model = (evidence.judge_failure and agent.judge_model) or agent.model
    return bool(model and model.has_own_key)


def stands_aside(services: Services, tx: Tx, work: Work) -> bool:
    """Return whether this worker's key was refused for the tick, and another may yet take it."""
    turn, routine = work.unfinished and work.unfinished.turn, work.routine
    if not (turn and routine and turn.trouble and services.worker in turn.trouble.refused_by):
        return False
    tick = ticks.get(tx, routine.spec.name, turn.tick or 0)
    if tick is None or tx.now >= transitions.grace_ends(routine, tick, turn.trouble):
        return False
    return peers.another_can_run(tx, routine.spec, services.settings.lease, turn.trouble.refused_by)


def _stored(
    tx: Tx, turn: StoredTurn, context: TurnContext, call: HeldCall, expiry: float
) -> StoredApproval:
    return StoredApproval(
        id=new_id("ask", 5),
        conversation=turn.conversation,
        turn=turn.id,
        routine=turn.routine,
        tick=turn.tick,
        scope=context.scope,
        call=call,
        asked_at=tx.now,
        expires_at=tx.now + ((call.wait and call.wait.timeout) or expiry),
    )


def _parked(tx: Tx, turn: StoredTurn, result: TurnResult) -> StoredTurn:
    turn = replace(turn, attempts=turn.attempts + 1, result=result)
    turns.save(tx, turn)
    return turn
