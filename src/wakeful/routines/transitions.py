"""A routine's transitions, as pure functions of its state and the time.

    active --pause, a cap, a failure streak, a fatal error--> paused --resume--> active
    active --the job is finished--> done            active or paused --stop--> stopped

A tick is `slot`, then either `skip`, or `begin` and `finish` with any number of `park`s between.
The runtime and the rehearsal both go through these, so they cannot disagree.
"""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.backoff import backoff
from wakeful.core.durations import format_duration
from wakeful.core.errors import ConflictError, UsageError
from wakeful.routines import alerts, counters, endings, notifications, schedule, sending
from wakeful.routines.budgets import Balance
from wakeful.routines.change_reports import with_changes
from wakeful.routines.notifications import missed, recovery, tell
from wakeful.routines.outcomes import Outcome, judge_says, messages, read_tick
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import (
    AWAITING,
    Change,
    Evidence,
    ReportDraft,
    Routine,
    State,
    Status,
    Tick,
    ToolReport,
    Trouble,
)
from wakeful.routines.times import local_time
from wakeful.routines.wording import status_words

CHANGED = "routine_changed"  # why a tick was interrupted

_PATIENCE = 3  # a provider's pauses in a row
_QUOTA_PATIENCE = 86400.0
_GATE_POLL = 60.0  # a goal has no next slot to wait for when a gate turns it away
_PROCESS_POLL = 5.0
_SLOT_GAP = 0.001  # the least time between slots; a tick's `due_at` shows only microseconds

# What people do


def create(spec: RoutineSpec, now: float) -> State:
    return State(started_at=now, next_at=_first_due(spec, now))


def change(old: Routine, spec: RoutineSpec, now: float, *, restart: bool) -> State:
    """Return the state under new settings, with its history and phase.

    `restart` also reactivates it.
    """
    state = endings.after_edit(old, spec)
    retimed = _timing(spec) != _timing(old.spec)
    has_ticks_left = spec.times is None or state.counted < spec.times
    if state.status == "done" and retimed and spec.schedule.mode == "once":
        restart = True  # an appointment for another time is a new one
    if restart and state.status != "active":
        state = _renewed(state)
        if old.state.status != "paused" or not has_ticks_left:
            state = replace(state, reason=None, counted=0, feedback=None, changed_files=(), sent={})
    elif state.reason == "max_iterations_reached" and has_ticks_left:
        state = _renewed(state)
    elif state.reason == "budget" and old.due_at and not (retimed or old.recurs):
        return replace(state, next_at=_later(state, now))  # it has no slot at which to look again
    elif not retimed or state.status in ("done", "stopped"):
        return state
    elif state.reason == "budget" and state.status == "active":
        state = replace(state, reason=None, detail="")  # it now waits for its own time
    return replace(state, next_at=_later(state, _first_due(spec, now)))


def pause(routine: Routine, until: float | None = None) -> State:
    """Pause it until it is resumed, or until that time."""
    _require(routine, "pause", "active", "paused")
    state = routine.state
    if until and routine.trouble == "paused":
        stands = f"{routine.spec.name} is {status_words(state.status, state.reason)}"
        raise ConflictError(f"{stands}, and time will not change that. Resume it first.")
    if state.status == "active":
        state = replace(state, status="paused", reason="external_pause", fired_at=None)
    elif routine.trouble:
        return state
    detail = f"It resumes at {local_time(until, routine.spec.schedule.tz)}." if until else ""
    return replace(state, detail=detail, paused_until=until)


def end_pause(routine: Routine, now: float) -> State:
    """Go on after a timed pause. Its caps are not renewed, and a cron job waits for its slot."""
    plan, state = routine.spec.schedule, routine.state
    due = state.next_at
    if due is not None and due < now:
        due = schedule.first_due(plan, now, at_once=False) if plan.cron else now
    going = replace(state, status="active", reason=None, detail="", paused_until=None)
    return replace(going, next_at=_later(state, due), failing_since=None)


def resume(routine: Routine, now: float) -> State:
    _require(routine, "resume", "active", "paused")
    state = routine.state
    if state.status == "active":
        return state
    is_ahead = (state.next_at or 0) > max(now, state.last_slot)
    is_appointment = routine.spec.schedule.mode == "once" and is_ahead
    if is_appointment or state.open_tick is not None or routine.spec.per_replica:
        return _renewed(state)
    return replace(_renewed(state), next_at=_later(state, now))


def stop(routine: Routine, reason: str = "external_stop") -> State:
    if routine.state.status in ("done", "stopped"):
        return routine.state
    return _ended(routine.state, "stopped", reason, "")


def fire(routine: Routine, now: float) -> State:
    """Ask for one tick outside the schedule. Requests that come before it starts merge."""
    _require(routine, "fire", "active", "paused")
    if routine.spec.per_replica:
        raise ConflictError(f"{routine.spec.name} runs on each replica: fire one of its children.")
    return replace(routine.state, fired_at=routine.state.fired_at or now)


def accept(routine: Routine, now: float) -> State:
    """Count one more event. The first to wait makes a routine that has no clock due."""
    state = routine.state
    if routine.spec.schedule.mode == "event" and not state.waiting:
        state = replace(state, next_at=_later(state, now))
    return replace(state, waiting=state.waiting + 1)


def with_fewer_events(routine: Routine, count: int) -> Routine:
    return Routine(routine.spec, replace(routine.state, waiting=routine.state.waiting - count))


def source_exited(routine: Routine) -> State:
    return replace(routine.state, exited=routine.spec.schedule.source)


def wait(state: State, now: float, *, seconds: float | None, pid: int | None) -> State:
    """Sleep for a time, or else until a process exits."""
    if seconds is not None:
        return replace(state, next_at=_later(state, now + seconds), wait_pid=None)
    return replace(state, next_at=_later(state, now + _PROCESS_POLL), wait_pid=pid)


# What a tick does


def slot(routine: Routine, now: float) -> Tick:
    """Return the tick that is due: the one that was asked for, or else the scheduled one."""
    name, state = routine.spec.name, routine.state
    if state.fired_at is None:
        return scheduled(routine, now)
    number = state.number + 1
    return Tick(routine=name, number=number, due_at=state.fired_at, started_at=now, fired=True)


def scheduled(routine: Routine, now: float) -> Tick:
    """Return the scheduled tick. Slots that passed meanwhile merge into the newest."""
    spec, state = routine.spec, routine.state
    due_at, merged = _later(state, state.next_at) or now, 0
    if spec.schedule.mode != "delay" or spec.traits.can_miss:
        due_at, merged = schedule.latest_slot(spec.schedule, due_at, now)
    number = state.number + 1
    return Tick(routine=spec.name, number=number, due_at=due_at, started_at=now, slots=merged + 1)


def time_gate(routine: Routine, tick: Tick) -> Change | None:
    """Turn away a scheduled tick that is too late, or outside the active hours."""
    spec, now = routine.spec, tick.started_at
    if tick.fired:
        return None
    if spec.traits.can_miss and now - tick.due_at > schedule.grace(spec.schedule, tick.due_at):
        return _miss(routine, tick)
    if not schedule.in_hours(spec.schedule, tick.due_at if spec.schedule.cron else now):
        opening = None if spec.schedule.cron else schedule.next_opening(spec.schedule, now)
        return skip(routine, tick, "outside_hours", now, until=opening)
    return None


def budget_gate(routine: Routine, tick: Tick, spent: Balance, detail: str, now: float) -> Change:
    skipped = skip(routine, tick, "budget", now, detail=detail, until=now + _GATE_POLL)
    state = _await_budget(replace(routine, state=skipped.state), spent, detail, tick, now)
    return replace(skipped, state=state)


def skip(
    routine: Routine,
    tick: Tick,
    reason: str,
    now: float,
    *,
    detail: str = "",
    until: float | None = None,
) -> Change:
    """Record a tick that runs nothing and counts toward no cap. `until` overrides the next slot."""
    state = _with_reason(_take_slot(routine.state, tick), Outcome("skipped", reason, detail))
    state = replace(state, scheduled_at=now)
    if state.open_tick == tick.number:
        state = replace(state, open_tick=None, retry_at=None)
    due = until or _next_slot(replace(routine, state=state), tick, now)
    mode = routine.spec.schedule.mode
    is_held_up = mode == "continuous" or (mode == "event" and reason != "precheck")
    if until is None and is_held_up:
        due = now + _GATE_POLL
    reports: tuple[ReportDraft, ...] = ()
    if state.status == "active" and due is None:
        state = _ended(state, "done", reason, "Its only tick was skipped.")
        state, reports = endings.end_without_tick(routine.spec, state)
    elif state.status in ("active", "paused"):
        state = replace(state, next_at=_later(state, due))
    skipped = replace(tick, outcome="skipped", reason=reason, detail=detail, ended_at=now)
    return Change(state, skipped, reports)


def nothing_to_do(routine: Routine, tick: Tick, reason: str, now: float) -> Change:
    """Skip a tick for which a gate found nothing to do. That may end a run of gate failures."""
    skipped = skip(routine, tick, reason, now)
    state, reports = recovery(routine.spec, counters.after_nothing_to_do(skipped.state))
    state = alerts.after_gate(state, reason, now)
    return Change(state, skipped.tick, (*reports, *skipped.reports))


def begin(routine: Routine, tick: Tick) -> Change:
    state = _take_slot(routine.state, tick)
    if tick.fired and routine.spec.schedule.mode == "continuous" and state.next_at:
        state = replace(state, next_at=min(state.next_at, tick.started_at))  # its wait is over
    return Change(replace(state, open_tick=tick.number, wait_pid=None), tick)


def park(routine: Routine, tick: Tick, outcome: Outcome, now: float, until: float | None) -> Change:
    """Record that the tick waits without a worker: until a time, or else for held calls."""
    state = _with_reason(replace(routine.state, retry_at=until), outcome)
    if until is None and routine.recurs and state.status in ("active", "paused"):
        state = replace(state, next_at=_later(state, _next_slot(routine, tick, now)))
    parked = replace(tick, outcome=outcome.kind, reason=outcome.reason, detail=outcome.detail)
    return Change(state, parked)


def give_up(
    routine: Routine,
    tick: Tick,
    now: float,
    until: float | None,
    *,
    made_calls: bool,
    reports: tuple[ToolReport, ...],
) -> Change:
    """End a parked tick as skipped. A new tick tries again at `until`, with the same payloads."""
    skipped = skip(routine, tick, tick.reason or "waiting", now, detail=tick.detail, until=until)
    state = skipped.state
    state = replace(state, half_done=state.half_done or made_calls)
    if state.met:  # an earlier tick showed that, and this one may have undone it
        state = replace(state, met=False)
    state, drafts = sending.results(
        replace(routine, state=state), tick, reports, now, succeeded=False
    )
    return Change(state, skipped.tick, (*drafts, *skipped.reports))


def merge_skip(change: Change, last: Tick | None) -> Change | None:
    """Return a new skip counted into the last tick's row, if that is a skip just like it."""
    tick = change.tick
    if last is None or last.turn or (last.outcome, last.reason) != ("skipped", tick.reason):
        return None
    row = replace(last, slots=last.slots + tick.slots, ended_at=tick.ended_at, detail=tick.detail)
    return Change(replace(change.state, number=last.number), row, change.reports)


def overdue(routine: Routine, now: float) -> tuple[State, ReportDraft]:
    """Return the notice that a routine is overdue, and the state in which it is not sent again."""
    due = local_time(routine.slot_at or now, routine.spec.schedule.tz)
    notice = notifications.overdue(routine.spec.name, f"it was due at {due}")
    return replace(routine.state, alerted=True), notice


def unpark(state: State) -> State:
    if state.reason in AWAITING:
        return replace(state, reason=None, detail="")
    return replace(state, retry_at=None)  # a network's fault stays in view while it is retried


def grace_ends(routine: Routine, tick: Tick, trouble: Trouble) -> float:
    """Return when the tick stops waiting. Work done before the trouble uses up no grace."""
    return trouble.since + schedule.grace(routine.spec.schedule, tick.due_at)


def retry(
    routine: Routine, tick: Tick, trouble: Trouble, now: float
) -> tuple[Trouble, float] | None:
    """Return the trouble and the time of the next try; None if a try after the grace has failed."""
    if trouble.last_try:
        return None
    deadline, waits = grace_ends(routine, tick, trouble), trouble.waits + 1
    at = max(min(now + backoff(waits, first=5, longest=300), deadline), now)
    return replace(trouble, waits=waits, last_try=at >= deadline), at


def pause_for_quota(
    routine: Routine, tick: Tick, trouble: Trouble, now: float, until: float
) -> Trouble | None:
    """Return the trouble after a pause that the provider asks for; None if it has asked too long.

    The grace starts again afterwards, since the provider named the time.
    """
    first = trouble.paused_since or now
    longest = max(schedule.grace(routine.spec.schedule, tick.due_at), _QUOTA_PATIENCE)
    if trouble.pauses >= _PATIENCE and now - first >= longest:
        return None
    return Trouble(until, trouble.steps, pauses=trouble.pauses + 1, paused_since=first)


def finish(routine: Routine, tick: Tick, evidence: Evidence, now: float) -> Change:
    """Return the tick's outcome, the routine's next state, and what to tell a person."""
    spec = routine.spec
    outcome = read_tick(spec, evidence)
    closed = replace(routine.state, open_tick=None, retry_at=None, scheduled_at=now)
    state = _with_reason(closed, outcome)
    tick = replace(tick, slots=tick.slots + _overlapped(routine, now))
    if outcome.succeeded or outcome.failed:
        state = counters.after_tick(spec, state, tick, outcome, evidence)
    state = counters.with_changed_files(spec, state, evidence)
    is_last = spec.schedule.mode == "once" or routine.source_has_ended

    if state.status == "active":  # a pause or a stop that came meanwhile wins
        state = _next_state(Routine(spec, state), tick, outcome, evidence, now)
    elif state.status == "paused" and outcome.succeeded and is_last:
        state = _ended(state, "done", "complete", "It has run.")  # or resuming would repeat it
    ended = state.status != routine.state.status
    state = endings.conclude(spec, state, evidence, ended=ended)

    state, reports = tell(spec, state, tick, outcome, evidence, ended=ended, now=now)
    reports = with_changes(spec, reports, evidence.changes)
    kind, reason, detail = outcome
    is_sent = any(each.kind == "result" for each in reports)
    if kind == "reported" and not is_sent and messages(spec, evidence):
        is_repeat = evidence.declared or spec.notify_on in ("always", "change")
        reason = "repeat" if is_repeat else "notify_on"
    detail = detail or evidence.judge_error or judge_says(evidence.verdict)
    if kind == "quiet" and evidence.nothing_checked:
        detail = f"{evidence.nothing_checked} {detail}".strip()
        tick = replace(tick, nothing_checked=True)
    tick = replace(tick, text=evidence.result.text, output=evidence.result.output)
    done = replace(tick, outcome=kind, reason=reason, detail=detail, ended_at=now)
    return Change(state, done, tuple(reports))


def _with_reason(state: State, outcome: Outcome) -> State:
    """Return the state with why the last tick did not succeed, if the routine is active."""
    if state.status != "active":
        return state
    if outcome.succeeded:
        return replace(state, reason=None, detail="")
    return replace(state, reason=outcome.reason, detail=outcome.detail)


def _overlapped(routine: Routine, now: float) -> int:
    """Return the slots that passed while a tick ran.

    They are not made up for, but its row counts them.
    """
    plan, state = routine.spec.schedule, routine.state
    if plan.mode not in ("rate", "cron") or routine.slot_at is None or routine.slot_at > now:
        return 0
    _, later = schedule.latest_slot(plan, max(routine.slot_at, state.last_slot), now)
    return later + (routine.slot_at > state.last_slot)


def _next_state(
    routine: Routine, tick: Tick, outcome: Outcome, evidence: Evidence, now: float
) -> State:
    spec, state = routine.spec, routine.state
    if evidence.spent and outcome.reason == "budget":
        if spec.schedule.mode == "once" and evidence.result.calls:
            # Running it again unasked could repeat what it has already done.
            return _ended(state, "paused", "budget", outcome.detail)
        return _await_budget(routine, evidence.spent, outcome.detail, tick, now)
    if ending := endings.ending(spec, state, outcome, evidence):
        return _ended(state, *ending)
    due = _next_slot(routine, tick, now)
    if due is None and outcome.reason == CHANGED:
        due = now  # it was cut short to run under its new settings
    if due is None and outcome.succeeded:
        return _ended(state, "done", "complete", "It has run.")
    if due is None:
        return _ended(state, "done", outcome.kind, outcome.detail or "It was cancelled.")
    if spec.traits.pursues_goal and evidence.verdict and evidence.verdict.verdict == "wait":
        return wait(state, now, seconds=evidence.verdict.seconds, pid=evidence.verdict.pid)
    if spec.schedule.mode == "continuous" and outcome.failed:
        due += backoff(state.streak, first=2, longest=300)
    if spec.schedule.mode == "event" and not outcome.succeeded and outcome.reason != CHANGED:
        due += backoff(max(state.streak, 1), first=30, longest=900)
    return replace(state, next_at=_later(state, due))


def _await_budget(routine: Routine, spent: Balance, detail: str, tick: Tick, now: float) -> State:
    state = routine.state
    if state.status != "active":
        return state
    if spent.budget.period is None:
        return _ended(state, "paused", "budget", detail)
    if not routine.recurs:
        return replace(state, next_at=_later(state, spent.end))
    # Slots go on being skipped one by one, so that a raised limit takes effect at the next.
    due = _next_slot(replace(routine, state=replace(state, next_at=tick.due_at)), tick, now)
    return replace(state, next_at=_later(state, due))


def _miss(routine: Routine, tick: Tick) -> Change:
    spec, now = routine.spec, tick.started_at
    late = format_duration(now - tick.due_at, parts=2)
    detail = f"The tick due at {local_time(tick.due_at, spec.schedule.tz)} was {late} late."
    skipped = skip(routine, tick, "too_late", now, detail=detail)
    state = replace(skipped.state, missed_since=routine.state.missed_since or tick.due_at)
    state, reports = missed(routine, state, tick, detail)
    return Change(state, replace(skipped.tick, outcome="missed"), tuple(reports))


def _first_due(spec: RoutineSpec, now: float) -> float | None:
    may_be_late = spec.traits.made_by == "program" or spec.replica  # nobody is there to be refused
    if spec.schedule.at is not None and spec.schedule.at < now and not may_be_late:
        when = local_time(spec.schedule.at, spec.schedule.tz)
        raise UsageError(f"{when} is in the past. It is now {local_time(now, spec.schedule.tz)}.")
    if spec.per_replica:
        return None
    at_once = spec.traits.starts_at_once and not spec.schedule.cron
    return schedule.first_due(spec.schedule, now, at_once=at_once)


def _timing(spec: RoutineSpec) -> tuple[object, ...]:
    """Return what decides when it fires.

    An interval is the same in any zone, and under any grace.
    """
    plan = spec.schedule
    zone = plan.tz if plan.cron or plan.active else ""
    return replace(plan, tz=zone, grace=None), spec.per_replica


def _next_slot(routine: Routine, tick: Tick, now: float) -> float | None:
    plan, state = routine.spec.schedule, routine.state
    if routine.spec.per_replica:
        return state.next_at
    if routine.source_has_ended:
        return None
    # A fired tick, or an edit or a wait during the tick, leaves a slot that has not been used.
    if state.next_at is not None and state.next_at > state.last_slot:
        if plan.mode in ("rate", "cron", "continuous") and state.next_at > now:
            return state.next_at
        if plan.mode == "once" and not tick.fired:
            return state.next_at
    anchor = state.next_at or tick.due_at
    return schedule.next_due(plan, due_at=anchor, now=now, pace=state.pace or plan.pace[0])


def _take_slot(state: State, tick: Tick) -> State:
    if tick.number <= state.number:  # it took its slot when it began
        return state
    if tick.fired:
        return replace(state, number=tick.number, fired_at=None)
    return replace(state, number=tick.number, last_slot=tick.due_at, missed_since=None)


def _later(state: State, due: float | None) -> float | None:
    return due if due is None else max(due, state.last_slot + _SLOT_GAP)


def _renewed(state: State) -> State:
    counts = {"used": 0, "streak": 0, "gate_failures": 0, "judge_failures": 0, "repeats": 0}
    cleared = dict.fromkeys(("failing_since", "wait_pid", "paused_until", "met"))
    return replace(
        state, status="active", reason="resumed", detail="", failure_told=False, **counts, **cleared
    )


def _ended(state: State, status: Status, reason: str, detail: str) -> State:
    return replace(state, status=status, reason=reason, detail=detail, next_at=None, fired_at=None)


def _require(routine: Routine, verb: str, *statuses: Status) -> None:
    if (status := routine.state.status) not in statuses:
        name = routine.spec.name
        raise ConflictError(f"Cannot {verb} {name}: it is {status}. Create it again to restart it.")
