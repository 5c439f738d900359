"""Rehearsing a routine, stored or not. It reads the store, and does nothing else."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from itertools import groupby
from statistics import fmean
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from wakeful.core.durations import Duration, format_duration, to_seconds
from wakeful.core.errors import UsageError
from wakeful.core.threads import in_thread
from wakeful.routines import transitions
from wakeful.routines.budgets import Balance, describe_account, format_amount
from wakeful.routines.outcomes import Outcome
from wakeful.routines.presets import When
from wakeful.routines.rehearsal import (
    MAX_SLOTS,
    Estimate,
    Rehearsal,
    as_if_finished,
    due_from,
    walk,
)
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Routine
from wakeful.routines.times import local_time, parse_instant
from wakeful.routines.turn_context import TurnContext
from wakeful.routines.wording import reason_words, status_words
from wakeful.runtime.control import commands
from wakeful.runtime.services import Services
from wakeful.store import ledger, ticks
from wakeful.store.query import Tx

_DEFAULT_SPAN = "7d"
_SAMPLE = 100  # the newest ticks, from which a cost is estimated
_TIMES_SHOWN = 6
_LINES_SHOWN = 60
_SOURCES = {
    "stated": "as stated",
    "history": "the mean of its recent ticks",
    "no_model": "since it calls no model",
}


async def rehearse(
    services: Services,
    what: str | RoutineSpec | Routine,
    *,
    start: When | None = None,
    span: Duration | None = None,
    cost_per_tick: float | None = None,
) -> Rehearsal:
    """Rehearse a routine: from now as it stands, or as if new and due at `start`."""
    seconds = to_seconds(_DEFAULT_SPAN if span is None else span, "span")
    if not seconds:
        raise UsageError("The span to rehearse must be longer than zero.")
    if cost_per_tick is not None and not (
        type(cost_per_tick) in (int, float) and 0 <= cost_per_tick <= 1e9
    ):
        raise UsageError(f"The cost per tick must be dollars, 0 or more, not {cost_per_tick!r}.")

    def read(tx: Tx) -> tuple[RoutineSpec, Routine, float, list[Balance], Estimate]:
        found = commands.intact(tx, what) if isinstance(what, str) else what
        stored, spec = (found, found.spec) if isinstance(found, Routine) else (None, found)
        since = None if start is None else _instant(start, tx.now, spec.schedule.tz)
        estimate = _estimate(tx, spec)
        if cost_per_tick is not None:
            estimate = estimate._replace(usd=float(cost_per_tick), source="stated")
        routine = _at_the_start(tx, spec, stored, since)
        since = tx.now if since is None else since
        return spec, routine, since, _balances(tx, spec, since), estimate

    spec, routine, since, balances, estimate = await services.store.read(read)
    found = await in_thread(lambda: walk(routine, since, since + seconds, balances, estimate))
    if spec.per_replica:
        found.assumptions.append("This is for one replica. Each named worker runs as many ticks.")
    return found


def _instant(when: When, now: float, tz: str) -> float:
    if isinstance(when, timedelta):
        return now + to_seconds(when, "delay")
    return parse_instant(
        when.isoformat() if isinstance(when, datetime) else str(when), now=now, tz=tz
    )


def _at_the_start(
    tx: Tx, spec: RoutineSpec, stored: Routine | None, start: float | None
) -> Routine:
    if spec.per_replica:  # it never fires itself, so a child stands in for it
        spec = replace(spec, per_replica=False)
        stored = None if stored is None or stored.state.status == "active" else stored
    if start is not None:
        if stored and spec.schedule.mode == "once" and stored.state.next_at:
            spec = replace(spec, schedule=replace(spec.schedule, at=stored.state.next_at))
        return Routine(spec, due_from(spec, start))
    if stored is None:
        return Routine(spec, transitions.create(spec, tx.now))
    if tick := ticks.get(tx, spec.name, stored.state.open_tick or 0):
        return Routine(spec, as_if_finished(stored, tick, tx.now))
    return stored


def _balances(tx: Tx, spec: RoutineSpec, start: float) -> list[Balance]:
    binding = ledger.binding(tx, TurnContext.of(spec))
    found = [
        ledger.balance(tx, *each) for each in binding if not spec.say or each[1].unit == "ticks"
    ]
    # A rehearsal of the past would otherwise count what was spent in it twice.
    return found if start >= tx.now else [replace(each, spent=0) for each in found]


def _estimate(tx: Tx, spec: RoutineSpec) -> Estimate:
    """Return a tick's usual cost, from the ticks that succeeded on the routine's present model."""
    if spec.say:
        return Estimate(0.0, 0, "no_model")
    model = spec.agent.model
    sample = [
        tick
        for tick in ticks.newest(tx, spec.name, _SAMPLE)
        if Outcome(tick.outcome, tick.reason).succeeded
        and (tick.cost_usd or tick.input_tokens or tick.output_tokens)
        and (model is None or tick.model == model.name)
    ]
    costs = [tick.cost_usd for tick in sample if tick.cost_usd is not None]
    tokens = [tick.input_tokens + tick.output_tokens for tick in sample]
    return Estimate(
        fmean(costs) if costs else None, fmean(tokens) if any(tokens) else None, "history"
    )


# In words


def describe_rehearsal(found: Rehearsal) -> str:
    """Return a calendar in the routine's zone, the totals, and the assumptions."""
    heading = f"{found.routine}: {found.schedule}"
    span = f"From {_local(found, found.start)} to {_local(found, found.end)}:"
    calendar = list(_calendar(found))
    if (hidden := len(calendar) - _LINES_SHOWN) > 1:
        calendar[_LINES_SHOWN - 5 : -5] = [f"({hidden} more lines; --json has every tick)"]
    return "\n".join(
        [
            *(heading, span, *(f"  {line}" for line in calendar), ""),
            *(*_totals(found), "", "This assumes:"),
            *(f"  {line}" for line in found.assumptions),
        ]
    )


def _local(found: Rehearsal, moment: datetime) -> str:
    return local_time(moment.timestamp(), found.tz)


def _calendar(found: Rehearsal) -> Iterator[str]:
    """Yield a line for each day, or for each run of days that are alike."""
    zone = ZoneInfo(found.tz)
    moments = (tick.astimezone(zone) for tick in found.ticks)
    days = {day: [_times(list(each))] for day, each in groupby(moments, datetime.date)}
    for moment, note in sorted(_notes(found, zone)):
        days.setdefault(moment.astimezone(zone).date(), []).append(note)

    def likeness(numbered: tuple[int, date]) -> object:
        return numbered[1].toordinal() - numbered[0], days[numbered[1]]

    for _, numbered in groupby(enumerate(sorted(days)), likeness):
        run = [day for _, day in numbered]
        label = f"{run[0]:%a %Y-%m-%d}" + (f" to {run[-1]:%a %Y-%m-%d}, daily" if run[1:] else "")
        first, *notes = days[run[0]]
        yield f"{label}: {first}"
        yield from (f"    {note}" for note in notes)


def _times(moments: list[datetime]) -> str:
    times = [f"{moment:%H:%M:%S}".removesuffix(":00") for moment in moments]
    if len(times) > _TIMES_SHOWN:
        times[_TIMES_SHOWN - 3 : -1] = ["..."]
    return f"{format_amount('ticks', len(moments))} at {', '.join(times)}"


def _notes(found: Rehearsal, zone: ZoneInfo) -> Iterator[tuple[datetime, str]]:
    for change in found.clock_changes:
        way, shift = "forward" if change.shift > 0 else "back", format_duration(abs(change.shift))
        after = change.at.astimezone(zone)
        yield change.at, f"DST: the clocks go {way} {shift}, to {after:%H:%M %Z}"
    for used_up in found.bites:
        whose, at = describe_account(used_up.account), used_up.at.astimezone(zone)
        yield used_up.at, f"{whose}, {used_up.budget}, is used up at {at:%H:%M}"


def _totals(found: Rehearsal) -> Iterator[str]:
    skips = ", ".join(f"{n} ({reason_words(reason)})" for reason, n in found.skipped.items())
    ran = f"{format_amount('ticks', len(found.ticks))} would run."
    yield f"{ran} Skipped: {skips}." if skips else ran
    if found.cost_usd is None or found.cost_per_tick is None:
        yield "The cost is unknown: no tick with a known cost has run. State it: --cost-per-tick."
    else:
        total, each = (format_amount("usd", usd) for usd in (found.cost_usd, found.cost_per_tick))
        yield f"Projected cost: {total}, at {each} a tick, {_SOURCES[found.cost_source or '']}."
    if found.truncated:
        yield f"The rehearsal stops early, after {MAX_SLOTS:,} slots."
    elif found.status != "active":
        yield f"It is then {status_words(found.status, found.reason)}."
    elif found.next_at:
        yield f"It is next due at {_local(found, found.next_at)}."
