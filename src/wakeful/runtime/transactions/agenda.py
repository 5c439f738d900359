"""What a conversation does next, and when."""

from __future__ import annotations

from typing import Literal, NamedTuple

from wakeful.routines.fairness import Lane
from wakeful.routines.requirements import Requirements, agent_requirements, routine_requirements
from wakeful.routines.state import Routine
from wakeful.store import conversations, inbox, routines, turns
from wakeful.store.query import Tx
from wakeful.store.turns import OpenTurn


class Work(NamedTuple):
    kind: Literal[
        "turn",  # go on with the unfinished turn
        "item",  # take what a person sent
        "tick",
        "skip",  # a slot that came while the conversation waits for held calls
        "expiry",  # of the first of those
    ]
    at: float
    needs: Requirements = Requirements()
    routine: Routine | None = None
    unfinished: OpenTurn | None = None
    item: inbox.Item | None = None

    @property
    def lane(self) -> Lane:
        if self.kind in ("skip", "expiry"):
            return "no_model"
        if self.routine is None:
            return "person"
        return "no_model" if self.routine.spec.say or not self.needs.agent else "tick"

    @property
    def since(self) -> float:
        """When it began to wait. Slots that were missed count, as does a turn that is under way."""
        if self.unfinished and self.unfinished.turn.parked != "waiting" and self.kind == "turn":
            return min(self.unfinished.turn.started_at, self.at)
        missed = self.routine.state.missed_since if self.routine and self.kind == "tick" else None
        return min(missed or self.at, self.at)


def expect_next_work(tx: Tx, conversation: str) -> None:
    for read in (turns.unfinished, inbox.waiting, routines.first_due):
        tx.expect(read, conversation)


def next_work(tx: Tx, conversation: str) -> Work | None:
    """Return what a conversation does next, or None if nothing is scheduled.

    An unfinished turn comes first, then a person's message, a goal, and the routine due longest.
    """
    expect_next_work(tx, conversation)
    if unfinished := turns.unfinished(tx, conversation):
        if unfinished.turn.parked == "awaiting_approval":
            return _while_awaiting(tx, unfinished)
        turn = unfinished.turn
        routine = routines.get(tx, turn.routine) if turn.routine else None
        needs = routine_requirements(routine.spec) if routine else agent_requirements(turn.agent)
        return Work("turn", turn.resume_at or tx.now, needs, routine, unfinished)
    if waiting := inbox.waiting(tx, conversation):
        return Work("item", tx.now, agent_requirements(waiting[0].agent), item=waiting[0])
    if first := routines.first_due(tx, conversation):
        routine, due_at = first
        # Someone who fired it is waiting, even if the clock has since been set back.
        at = due_at if routine.state.fired_at is None else min(due_at, tx.now)
        return Work("tick", at, routine_requirements(routine.spec), routine)
    return None


def _while_awaiting(tx: Tx, unfinished: OpenTurn) -> Work:
    """Return the next work of a conversation whose turn waits for approvals, answers or events.

    It is the first wait's time-out, or else skipping a slot that comes before that.
    """
    work = Work("expiry", unfinished.turn.resume_at or tx.now, unfinished=unfinished)
    conversation = unfinished.turn.conversation
    for routine in routines.find(tx, conversation=conversation, status="active"):
        if routine.recurs and routine.slot_at is not None and routine.slot_at < work.at:
            work = Work("skip", routine.slot_at, routine=routine)
    return work


def reschedule(tx: Tx, conversation: str, *, poke: bool = False) -> float | None:
    """Store and return the next wake time of a conversation that has no lease."""
    work = next_work(tx, conversation)
    wake_at, needs = (work.at, work.needs) if work else (None, Requirements())
    lane, since = (work.lane, work.since) if work else (None, None)
    conversations.set_wake(tx, conversation, wake_at, needs, poke=poke, lane=lane, since=since)
    return wake_at


def poke(tx: Tx, conversation: str) -> None:
    """Reschedule a conversation after a change from outside `advance()`, unless it is leased."""
    found = conversations.get(tx, conversation)
    if found and found.owner is None:
        reschedule(tx, conversation, poke=True)
    elif found:
        tx.topics.add(conversations.topic_of(conversation))
