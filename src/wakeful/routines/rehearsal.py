"""What a routine would do over a span of time: the real transitions, with a made-up reply."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from wakeful.agents.base import TurnResult
from wakeful.core.clock import to_datetime
from wakeful.routines import schedule, transitions
from wakeful.routines.budgets import Balance, exhausted, format_budget, window
from wakeful.routines.conditions import condition
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Change, Evidence, Routine, State, Tick

MAX_SLOTS = 50_000

_DAY = 86400
_HAIR = 1e-9  # sums of floats miss a limit by this much
# They alternate, so that a goal never stalls and a self-paced loop never slows.
_REPLIES = [Evidence(result=TurnResult(outcome="completed", text=text)) for text in ("a", "b")]


class Estimate(NamedTuple):
    """What one tick uses. None is unknown."""

    usd: float | None = None
    tokens: float | None = None
    source: Literal["stated", "history", "no_model"] | None = None


class Exhaustion(Struct, frozen=True):
    """A budget runs out."""

    account: str
    budget: str
    at: datetime
    until: datetime | None  # None for a lifetime budget


class ClockChange(Struct, frozen=True):
    at: datetime
    shift: float  # in seconds; forward is positive


class Rehearsal(Struct, frozen=True, kw_only=True):
    """What would happen from `start` up to, and not including, `end`."""

    routine: str
    cadence: str
    schedule: str = ""  # in words
    tz: str
    start: datetime
    end: datetime
    truncated: bool  # the span held too many slots, so `end` is earlier than was asked
    ticks: list[datetime]  # the `due_at` of each tick that would run
    skipped: dict[str, int]  # the other slots, by reason
    bites: list[Exhaustion]
    clock_changes: list[ClockChange]
    cost_usd: float | None
    cost_per_tick: float | None
    cost_source: str | None
    status: str  # at the end
    reason: str | None
    next_at: datetime | None
    assumptions: list[str]


def due_from(spec: RoutineSpec, start: float) -> State:
    """Return the state of a routine with no past, whose first slot may be `start` itself."""
    plan = spec.schedule
    if plan.at is not None and plan.at < start:
        return State(started_at=start, status="done", reason="complete")
    first = schedule.first_due(plan, start - 0.001 if plan.cron else start, at_once=not plan.cron)
    return State(started_at=start, next_at=first)


def as_if_finished(routine: Routine, tick: Tick, now: float) -> State:
    """Return the state once that tick has succeeded without ending the routine."""
    return transitions.finish(routine, tick, _REPLIES[routine.state.succeeded % 2], now).state


def walk(
    routine: Routine, start: float, end: float, balances: Sequence[Balance], estimate: Estimate
) -> Rehearsal:
    """Rehearse a routine. `balances` are the budgets that bind it, as they stand at the start."""
    spec, simulation = routine.spec, _Simulation(routine, balances, estimate)
    now, slots_left = start, 0 if spec.schedule.mode == "event" else MAX_SLOTS
    while (due := simulation.routine.due_at) is not None and due < end and slots_left:
        now, slots_left = max(now, due), slots_left - 1
        if simulation.routine.resumes_at == due:
            resumed = transitions.end_pause(simulation.routine, now)
            simulation.routine = Routine(spec, resumed)
        else:
            simulation.take_slot(now)
    due = None if spec.schedule.mode == "event" else due
    reached = end if due is None else min(max(due, now), end)
    state, usd = simulation.routine.state, estimate.usd
    return Rehearsal(
        routine=spec.name,
        cadence=schedule.cadence(spec.schedule),
        schedule=schedule.in_words(spec.schedule),
        tz=spec.schedule.tz,
        start=to_datetime(start),
        end=to_datetime(reached),
        truncated=reached < end,
        ticks=[to_datetime(at) for at in simulation.ran],
        skipped=dict(simulation.skipped),
        bites=list(simulation.bites.values()),
        clock_changes=list(_clock_changes(spec.schedule.tz, start, reached)),
        cost_usd=None if usd is None else round(usd * len(simulation.ran), 9),
        cost_per_tick=usd,
        cost_source=None if usd is None else estimate.source,
        status=state.status,
        reason=None if state.status == "active" else state.reason,
        next_at=to_datetime(due),
        assumptions=list(_assumptions(spec, balances, estimate)),
    )


class _Simulation:
    def __init__(self, routine: Routine, balances: Sequence[Balance], estimate: Estimate) -> None:
        self.routine = routine
        self.ran: list[float] = []
        self.skipped: Counter[str] = Counter()
        self.bites: dict[tuple[object, ...], Exhaustion] = {}
        self._balances = list(balances)
        self._uses = {"usd": estimate.usd or 0, "tokens": estimate.tokens or 0, "ticks": 1}

    def take_slot(self, now: float) -> None:
        spec, tick = self.routine.spec, transitions.slot(self.routine, now)
        if change := transitions.time_gate(self.routine, tick) or self._budget_gate(tick, now):
            self.skipped[change.tick.reason or change.tick.outcome] += tick.slots
            self.routine = Routine(spec, change.state)
            return
        begun = Routine(spec, transitions.begin(self.routine, tick).state)
        self.routine = Routine(spec, as_if_finished(begun, tick, now))
        self._balances = [replace(each, spent=self._after(each)) for each in self._balances]
        self.ran.append(tick.due_at)

    def _budget_gate(self, tick: Tick, now: float) -> Change | None:
        self._balances = [_current(each, now) for each in self._balances]
        # Too little for a whole tick is as good as nothing.
        spent = exhausted(
            [
                replace(each, spent=self._after(each))
                if self._after(each) > each.budget.limit + _HAIR
                else each
                for each in self._balances
            ]
        )
        if spent is None:
            return None
        if (key := (spent.account, spent.budget, spent.start)) not in self.bites:
            until = to_datetime(spent.end) if spent.budget.period else None
            limit = format_budget(spent.budget)
            self.bites[key] = Exhaustion(spent.account, limit, to_datetime(now), until)
        return transitions.budget_gate(self.routine, tick, spent, "", now)

    def _after(self, balance: Balance) -> float:
        return balance.spent + self._uses[balance.budget.unit]


def _current(balance: Balance, now: float) -> Balance:
    if balance.start <= now < balance.end or balance.budget.period is None:
        return balance
    return Balance(balance.account, balance.budget, 0, 0, *window(balance.budget, now))


def _clock_changes(tz: str, start: float, end: float) -> Iterator[ClockChange]:
    zone = ZoneInfo(tz)

    def offset(at: int) -> float:
        found = datetime.fromtimestamp(at, zone).utcoffset()
        return found.total_seconds() if found else 0.0

    def first_change(seconds: range) -> int:
        return seconds[bisect_left(seconds, True, key=lambda at: offset(at) != offset(seconds[0]))]

    for day in range(int(start), int(end), _DAY):
        seconds = range(day, min(day + _DAY, int(end)) + 1)
        if shift := offset(seconds[-1]) - offset(day):
            yield ClockChange(to_datetime(first_change(seconds)), shift)


def _assumptions(spec: RoutineSpec, balances: Sequence[Balance], cost: Estimate) -> Iterator[str]:
    yield "A worker is always running, and each tick succeeds and takes no time."
    if spec.schedule.mode == "event":
        yield "No event comes. It has no clock, so its ticks depend on its source."
    if spec.precheck or spec.watch or spec.checklist:
        yield "No precheck, watch or checklist skips a tick, so this is the most that would run."
    if spec.traits.agent_may_end or spec.until_cmd or condition(spec):
        yield "The task is never found to be finished."
    if spec.schedule.mode == "paced":
        yield "Every reply differs from the last, so the pace stays at its fastest."
    if any(not each.account.startswith("routine:") for each in balances):
        yield "Nothing else spends from the budgets that it shares."
    units = {each.budget.unit for each in balances}
    if "usd" in units and cost.usd is None:
        yield "What a tick costs is unknown, so the cost budget may run out sooner than shown."
    if "tokens" in units and cost.tokens is None:
        yield "A tick's tokens are unknown, so the token budget may run out sooner than shown."
    if not spec.say:
        yield "Follow-ups that the agent may book are not counted."
