"""Stage 1: taking a conversation's lease. Work that needs no lease is done in the same write."""

from __future__ import annotations

import math
from typing import NamedTuple

from msgspec.structs import replace

from wakeful.core.events import ContextCleared
from wakeful.routines import transitions
from wakeful.routines.state import Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.services import Services
from wakeful.runtime.tick import gates
from wakeful.runtime.transactions import parking, records, turn_end
from wakeful.runtime.transactions.agenda import Work, next_work, reschedule
from wakeful.runtime.transactions.approvals import expire
from wakeful.store import conversations, inbox, routines, turns
from wakeful.store.conversations import Claim, Conversation
from wakeful.store.query import Tx


class Claimed(NamedTuple):
    claim: Claim
    conversation: Conversation
    work: Work

    @property
    def due_routine(self) -> Routine | None:
        """The routine, if the work is to begin a new tick of it."""
        return None if self.work.unfinished else self.work.routine

    @property
    def context(self) -> TurnContext:
        work = self.work
        turn = work.unfinished.turn if work.unfinished else None
        if work.routine:
            number = turn.tick if turn else work.routine.state.number + 1
            return TurnContext.of(work.routine.spec, number)
        sender = turn or work.item
        return turn_end.person_context(self.conversation, sender.agent if sender else None)


class Declined:
    """The work is due, and is left to another worker."""


def claim(services: Services, tx: Tx, name: str) -> Claimed | Declined | float | None:
    """Take a lease and its work; or, with nothing to do here, return the next wake time."""
    found = conversations.get(tx, name)
    if found is None:
        return None
    if found.is_leased(tx):
        return _wait_for_lease(tx, found)
    if found.owner is not None:
        turn_end.take_over(tx, found)
    work = next_work(tx, name)
    if work is None or work.at > tx.now or not services.registry.can(work.needs):
        return reschedule(tx, name)
    if parking.stands_aside(services, tx, work):
        reschedule(tx, name)
        return Declined()
    if _done_without_lease(services, tx, name, work):
        return reschedule(tx, name)
    routine = work.routine.spec.name if work.routine else None
    seconds = services.settings.lease
    taken = conversations.claim(
        tx, found, services.worker, seconds, needs=work.needs, routine=routine
    )
    return Claimed(taken, found, work)


def _wait_for_lease(tx: Tx, found: Conversation) -> float:
    lapses_at = tx.now + (found.lease_until or 0) - tx.lease_now
    if (found.wake_at or 0) <= tx.now:  # this machine's clock is ahead of the holder's
        conversations.set_wake(
            tx,
            found.id,
            lapses_at,
            found.requirements,
            poke=False,
            lane=found.lane,
            since=found.waiting_since,
        )
    return lapses_at


def _done_without_lease(services: Services, tx: Tx, name: str, work: Work) -> bool:
    routine = work.routine
    if routine and routine.state.reason == routines.DAMAGED:
        _set_aside(services, tx, routine, work)
    elif work.kind == "expiry" and work.unfinished:
        expire(tx, work.unfinished.turn)
    elif work.kind == "skip" and routine:
        tick = transitions.scheduled(routine, tx.now)
        records.commit(tx, routine, transitions.skip(routine, tick, _awaited(tx, name), tx.now))
    elif work.item and work.item.kind == "replacement":
        turns.replace_context(tx, name, work.item.messages)
        inbox.take(tx, work.item.key, inbox.NO_TURN)
        tx.events.append(ContextCleared(conversation=name))
    elif work.kind == "tick" and routine and (routine.resumes_at or math.inf) <= tx.now:
        records.save_state(tx, Routine(routine.spec, transitions.end_pause(routine, tx.now)))
    elif work.kind == "tick" and routine:
        return gates.skip_by_time(tx, routine)
    else:
        return False
    return True


def _awaited(tx: Tx, name: str) -> str:
    """Return what the conversation's parked turn waits for, as the reason of a skipped slot."""
    unfinished = turns.unfinished(tx, name)
    result = unfinished.turn.result if unfinished else None
    return (result and result.reason) or "awaiting_approval"


def _set_aside(services: Services, tx: Tx, routine: Routine, work: Work) -> None:
    if work.unfinished:
        turn_end.interrupt(tx, work.unfinished.turn, routines.DAMAGED)
    routines.set_aside(tx, routine.spec.name)
    context = replace(TurnContext.of(routine.spec), notify=services.settings.notify)
    records.issue(
        tx, context, "notice", f"{routine.spec.name} is set aside. {routine.state.detail}"
    )
    records.announce(tx, routine)
