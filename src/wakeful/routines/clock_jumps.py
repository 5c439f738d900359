"""Routines that were scheduled while the clock was far ahead, and would wait for that time."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.durations import format_duration
from wakeful.routines import schedule
from wakeful.routines.state import Routine, State

TOLERATED = 7200.0  # after a smaller correction, routines wait for the clock to catch up


def ahead_by(state: State, now: float) -> float | None:
    """Return how far ahead the clock was when the routine was last scheduled, if it was far."""
    ahead = max(state.last_slot, state.scheduled_at or state.last_at or state.started_at) - now
    return ahead if ahead > TOLERATED else None


def explain(state: State, now: float) -> str | None:
    """Return why the routine's next tick is too far off, if the clock is the cause."""
    if (ahead := ahead_by(state, now)) is None:
        return None
    span = format_duration(ahead, parts=2)
    return f"It was last scheduled when the clock read {span} later than now, and waits for that."


def repair(routine: Routine, now: float) -> State:
    """Return the state without times from the future. It is due now, or a reminder at its time."""
    plan, state = routine.spec.schedule, routine.state
    due = schedule.first_due(plan, now, at_once=True)
    last_slot = min(state.last_slot, now - 0.001)
    return replace(
        state,
        next_at=None if routine.spec.per_replica else max(due, now),
        last_slot=last_slot,
        scheduled_at=now,
        started_at=min(state.started_at, now),
        last_at=state.last_at and min(state.last_at, now),
        fired_at=state.fired_at and min(state.fired_at, now),
        failing_since=state.failing_since and min(state.failing_since, now),
        sent={key: at for key, at in state.sent.items() if at <= now},
    )
