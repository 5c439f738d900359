"""Accepting the events that wake a routine, and settling them when their tick ends."""

from __future__ import annotations

from collections.abc import Sequence

from wakeful.core.text import clip
from wakeful.routines import transitions, triggers
from wakeful.routines.outcomes import Outcome
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import DAMAGED, Change, Evidence, Routine, Tick
from wakeful.routines.triggers import Payload, PayloadTooLongError, TooManyEventsError
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.transactions import records
from wakeful.runtime.transactions.agenda import poke
from wakeful.store import expiring_keys, payloads, routines
from wakeful.store.query import Tx

_QUOTED = 2000  # characters of an event, in a notice
_TOLD_FOR = 86400.0


def accept(
    tx: Tx, routine: Routine, text: str, *, heading: str = "", is_checked: bool = False
) -> Routine:
    """Store an event for the routine's next tick. Raises, and stores nothing, past a limit."""
    triggers.check_room(routine.spec.name, routine.state.waiting, text)
    payloads.add(tx, routine.spec.name, text, heading=heading, is_checked=is_checked)
    accepted = Routine(routine.spec, transitions.accept(routine, tx.now))
    records.save_state(tx, accepted)
    return accepted


def drop(tx: Tx, routine: Routine, unwanted: Sequence[Payload]) -> Routine:
    """Delete events, and return the routine without them, for the caller to store."""
    for each in unwanted:
        payloads.remove(tx, routine.spec.name, each)
    return transitions.with_fewer_events(routine, len(unwanted))


def settle(tx: Tx, routine: Routine, tick: Tick, outcome: Outcome, evidence: Evidence) -> Routine:
    """Use up the events of a tick that succeeded. Those of any other tick go on waiting.

    Returns the routine as it then is, for the caller to store with the tick's outcome.
    """
    if not routine.state.waiting:
        return routine
    name, error = routine.spec.name, evidence.result.error
    if outcome.succeeded:
        routine, kept = (
            transitions.with_fewer_events(routine, payloads.use_up(tx, name, tick.number)),
            0,
        )
    elif outcome.failed and outcome.reason != "fatal_error" and not (error and error.is_trouble):
        failed = payloads.count_failure(tx, name, tick.number)
        spent = [each for each in failed if each.failures >= triggers.MOST_FAILURES]
        for each in spent:
            _tell_given_up(tx, routine.spec, tick, each)
        routine, kept = drop(tx, routine, spent), len(failed) - len(spent)
        if not failed:
            return routine
    else:  # the events are not to blame
        return routine
    is_left_over = routine.state.waiting > kept and routine.state.status == "active"
    if is_left_over and routine.spec.schedule.mode != "event":
        return Routine(routine.spec, transitions.fire(routine, tx.now))
    return routine


def has_followers(tx: Tx, spec: RoutineSpec) -> bool:
    return routines.is_source(tx, _source(spec))


def pass_on(tx: Tx, spec: RoutineSpec, change: Change) -> None:
    """Give each result of a tick to the routines of its scope that are woken by this one."""
    results = [each.text for each in change.reports if each.kind == "result"]
    if not results or spec.is_follow_up:
        return
    for follower in routines.find(tx, source=_source(spec), live=True):
        if follower.spec.scope != spec.scope or follower.state.reason == DAMAGED:
            continue
        for text in results:
            try:
                follower = accept(tx, follower, text, heading=f"{spec.name} reported:")
            except (TooManyEventsError, PayloadTooLongError) as error:
                _tell_refused(tx, follower.spec, change.tick, error)
        poke(tx, follower.spec.conversation)


def _source(spec: RoutineSpec) -> str:
    return f"routine:{spec.parent if spec.replica else spec.name}"


def _tell_given_up(tx: Tx, spec: RoutineSpec, tick: Tick, payload: Payload) -> None:
    text = (
        f"{spec.name} gave up on an event, after {payload.failures} ticks failed with it. "
        f"To see the last: wakeful log {spec.name} --tick {tick.number}\n\n"
        f"{clip(payload.shown, _QUOTED)}"
    )
    records.issue(tx, TurnContext.of(spec, tick.number), "notice", text)


def _tell_refused(tx: Tx, follower: RoutineSpec, tick: Tick, error: Exception) -> None:
    """Tell a person of a result that could not be passed on. A full queue is told once a day."""
    key = f"events full {follower.name}"
    if isinstance(error, TooManyEventsError):
        if expiring_keys.until(tx, key):
            return
        expiring_keys.put(tx, key, tx.now + _TOLD_FOR)
    text = (
        f"{follower.name} did not get a result of {tick.routine}. {error} "
        f"To read it: wakeful log {tick.routine} --tick {tick.number}"
    )
    records.issue(tx, TurnContext.of(follower), "notice", text)
