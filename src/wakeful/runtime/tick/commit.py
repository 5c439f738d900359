"""Stage 6: the last transaction under a lease, for each way in which the work can end."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.errors import Failure
from wakeful.routines import transitions
from wakeful.routines.state import Evidence, Routine, Tick
from wakeful.runtime.tick import begin, gates
from wakeful.runtime.tick.claim import Claimed
from wakeful.runtime.tick.gates import GateResult
from wakeful.runtime.tick.session import Session
from wakeful.runtime.transactions import parking, records, triggers, turn_end
from wakeful.store import conversations, inbox, turns
from wakeful.store.query import Tx


def commit_or_park(session: Session, evidence: Evidence, tx: Tx) -> None:
    """Park the turn if it can go on later, and otherwise end it."""
    services = session.lease.services
    result, turn = evidence.result, turns.get(tx, session.turn.id)
    if turn is None:  # its routine was moved and then removed
        return
    cancelled = conversations.cancel_reason(tx, turn.conversation)
    if cancelled and result.outcome != "completed":
        evidence.result = replace(
            result, outcome="cancelled", reason=cancelled, error=None, held=()
        )
    elif result.held:
        parking.await_answers(tx, turn, result, services.settings.approval_expiry)
        return
    elif _may_resume(session, evidence, cancelled) and parking.await_provider(
        services, tx, turn, evidence, session.agent, session.account
    ):
        return
    if unpriced := session.charge_outside_agent(tx, result):
        evidence.result = replace(result, outcome="failed", reason="fatal_error", error=unpriced)
    if session.agent and session.agent.outside:
        turns.leave_out(tx, turn.id)  # it is never shown its history
    if session.streamed and result.outcome != "completed":
        turn = replace(turn, cut_off="".join(session.streamed))
    turn_end.close(tx, turn, evidence)


def at_gate(routine: Routine, tick: Tick, gate: GateResult | None, tx: Tx) -> None:
    """Record a tick that a probe turned away, or that failed in one.

    With no `gate`, the tick was turned away earlier and is recorded already.
    """
    if gate is None or (current := gates.still_due(tx, routine, tick)) is None:
        return
    if gate.failure:
        opened = begin.open_tick(tx, current, tick, gate, None)
        turn_end.close(
            tx, opened.turn, Evidence(result=turn_end.failed(gate.failure), at_gate=True)
        )
    elif gate.skip:
        current = triggers.drop(tx, current, gate.chosen.declined)
        tick = replace(tick, slots=max(tick.slots, len(gate.chosen.declined)))
        records.commit(tx, current, transitions.nothing_to_do(current, tick, gate.skip, tx.now))


def hand_back(claimed: Claimed, tx: Tx) -> None:
    """Leave the turn for the next worker, unless a person has cancelled it meanwhile."""
    if reason := conversations.cancel_reason(tx, claimed.conversation.id):
        cancel(claimed, reason, tx)


def cancel(claimed: Claimed, reason: str, tx: Tx) -> None:
    if unfinished := turns.unfinished(tx, claimed.conversation.id):
        turn_end.interrupt(tx, unfinished.turn, reason)


def fail(claimed: Claimed, failure: Failure, tx: Tx) -> None:
    """End the claimed work as a failure that people can see, so that it is not simply due again."""
    work, name = claimed.work, claimed.conversation.id
    unfinished = turns.unfinished(tx, name)
    if unfinished is None and work.item and inbox.turn_of(tx, work.item.key) is None:
        unfinished = begin.open_item(tx, claimed.context, work.item, None)
    if unfinished:
        turn_end.close(tx, unfinished.turn, Evidence(result=turn_end.failed(failure)))
    elif work.routine:
        tick = transitions.slot(work.routine, tx.now)
        at_gate(work.routine, tick, GateResult(failure=failure), tx)


def _may_resume(session: Session, evidence: Evidence, cancelled: str | None) -> bool:
    """Return whether the turn may be parked.

    An outside agent restarts, so only if it could not begin.
    """
    error = evidence.result.error
    if error and session.agent and session.agent.outside:
        return error.kind in ("wait", "unreachable")
    return not cancelled
