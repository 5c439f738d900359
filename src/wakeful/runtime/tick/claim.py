"""Taking a conversation, and doing on the spot whatever needs no lease."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from wakeful.core.errors import Failure
from wakeful.core.events import ContextCleared
from wakeful.routines import transitions
from wakeful.routines.state import Evidence, Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime import trouble
from wakeful.runtime.services import Services
from wakeful.runtime.tick import gates
from wakeful.runtime.transactions import commit, records
from wakeful.runtime.transactions.agenda import Work, next_work, reschedule
from wakeful.store import conversations, inbox, ledger, routines, turns
from wakeful.store.conversations import Claim, Conversation
from wakeful.store.query import Tx

_MAX_RECOVERIES = 3


class Claimed(NamedTuple):
    claim: Claim
    conversation: Conversation
    work: Work


class Declined:
    """The work is due, and is left to another worker."""


def claim(services: Services, tx: Tx, name: str) -> Claimed | Declined | float | None:
    """A lease and the work to do under it; or, with nothing to do here, the next wake time."""
    found = conversations.get(tx, name)
    if found is None:
        return None
    if found.is_leased(tx):
        return _stand_by(tx, found)
    if found.owner is not None:
        take_over(tx, found)
    work = next_work(tx, name)
    if work is None or work.at > tx.now or not services.registry.can(work.needs):
        return reschedule(tx, name)
    if trouble.stands_aside(services, tx, work):
        reschedule(tx, name)
        return Declined()
    if _settled_at_once(services, tx, name, work):
        return reschedule(tx, name)
    routine = work.routine.spec.name if work.routine else None
    seconds = services.settings.lease
    taken = conversations.claim(
        tx, found, services.worker, seconds, needs=work.needs, routine=routine
    )
    return Claimed(taken, found, work)


def _stand_by(tx: Tx, found: Conversation) -> float:
    lapses_at = tx.now + (found.lease_until or 0) - tx.lease_now
    if (found.wake_at or 0) <= tx.now:  # this machine's clock is ahead of the holder's
        conversations.set_wake(tx, found.id, lapses_at, found.needs, poke=False)
    return lapses_at


def take_over(tx: Tx, found: Conversation) -> None:
    """Clear up after a worker that never let go."""
    ledger.charge_left_open(tx, found.id)
    conversations.free(tx, found.id)
    tx.topics.add(conversations.STEERING)  # it may only be slow, and must stop
    unfinished = turns.unfinished(tx, found.id)
    if unfinished and found.cancel:
        commit.interrupt(tx, unfinished.turn, found.cancel)
    elif unfinished is None or unfinished.turn.parked:
        return
    elif unfinished.recoveries < _MAX_RECOVERIES:
        turns.set_recoveries(tx, unfinished.turn.id, unfinished.recoveries + 1)
    else:
        cause = f"It was recovered {_MAX_RECOVERIES} times without getting any further."
        result = replace(commit.failed(Failure("error", cause)), reason="no_progress", steps=1)
        commit.close(tx, replace(unfinished.turn, deliver=True), Evidence(result=result))


def _settled_at_once(services: Services, tx: Tx, name: str, work: Work) -> bool:
    routine = work.routine
    if routine and routine.state.reason == routines.DAMAGED:
        _set_aside(services, tx, routine, work)
    elif work.kind == "expiry" and work.unfinished:
        commit.answer_all(tx, work.unfinished.turn, "expired", "Nobody answered in time.")
    elif work.kind == "skip" and routine:
        tick = transitions.scheduled(routine, tx.now)
        records.commit(tx, routine, transitions.skip(routine, tick, "awaiting_approval", tx.now))
    elif work.item and work.item.kind == "replacement":
        turns.replace_context(tx, name, work.item.messages)
        inbox.take(tx, work.item.key, inbox.NO_TURN)
        tx.events.append(ContextCleared(conversation=name))
    elif work.kind == "tick" and routine:
        return _turned_away(tx, routine)
    else:
        return False
    return True


def _turned_away(tx: Tx, routine: Routine) -> bool:
    state = routine.state
    if state.wait_pid and state.fired_at is None and gates.process_lives(state.wait_pid):
        still = transitions.wait(state, tx.now, seconds=None, pid=state.wait_pid)
        routines.save_state(tx, Routine(routine.spec, still))
        return True
    if change := transitions.time_gate(routine, transitions.slot(routine, tx.now)):
        records.commit(tx, routine, change)
    return change is not None


def _set_aside(services: Services, tx: Tx, routine: Routine, work: Work) -> None:
    if work.unfinished:
        commit.interrupt(tx, work.unfinished.turn, routines.DAMAGED)
    routines.set_aside(tx, routine.spec.name)
    context = replace(TurnContext.of(routine.spec), notify=services.settings.notify)
    records.issue(
        tx, context, "notice", f"{routine.spec.name} is set aside. {routine.state.detail}"
    )
    records.announce(tx, routine)
