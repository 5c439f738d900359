"""When a routine is due: its first and next times, its grace, and its active hours."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from wakeful.core.durations import format_duration
from wakeful.core.errors import UsageError
from wakeful.routines.cron import parse_cron, slots
from wakeful.routines.cron_words import describe_cron
from wakeful.routines.spec import Schedule
from wakeful.routines.times import first_occurrence, local_date, local_time, occurrences
from wakeful.routines.triggers import describe_source

_SHORTEST_GRACE = 120.0
_LONGEST_GRACE = 7200.0
_ONLY_CHANCE_GRACE = 86400.0
_HOURS = re.compile(r"([0-9]{1,2}):([0-5][0-9]) ?- ?([0-9]{1,2}):([0-5][0-9])")
_DAY_MINUTES = 24 * 60


def first_due(schedule: Schedule, now: float, *, at_once: bool) -> float:
    """Return when a new routine first fires: now if `at_once`, else at its first slot."""
    if schedule.mode == "once":
        due = now + (schedule.every or 0) if schedule.at is None else schedule.at
    elif at_once:
        due = now
    elif schedule.cron:
        return slots(schedule.cron, schedule.tz).after(now)
    else:
        due = now + (schedule.pace[0] if schedule.mode == "paced" else schedule.every or 0)
    return next_opening(schedule, due)


def next_due(schedule: Schedule, *, due_at: float, now: float, pace: float) -> float | None:
    """Return when to fire again, now that the tick due at `due_at` has ended."""
    if schedule.mode == "once":
        return None
    if schedule.cron:
        # Slots outside the active hours stay: moving them would fire at times nobody wrote.
        return slots(schedule.cron, schedule.tz).after(max(now, due_at))
    if schedule.mode == "rate" and schedule.every:
        due = due_at + (_steps(schedule.every, due_at, now) + 1) * schedule.every
    else:
        due = now + (pace if schedule.mode == "paced" else schedule.every or 0)
    return next_opening(schedule, due)


def latest_slot(schedule: Schedule, due_at: float, now: float) -> tuple[float, int]:
    """Return the newest slot from `due_at` up to `now`, and how many earlier ones it merges."""
    if schedule.cron:
        cron = slots(schedule.cron, schedule.tz)
        if cron.after(due_at) <= now:
            return cron.latest(now), cron.count(due_at, now)
    elif schedule.mode in ("delay", "rate") and schedule.every:
        steps = _steps(schedule.every, due_at, now)
        return due_at + steps * schedule.every, steps
    return due_at, 0


def _steps(every: float, anchor: float, now: float) -> int:
    """Return the grid points in (anchor, now]."""
    steps = max(int((now - anchor) // every), 0)
    # Division can fall just short of a point that addition lands on.
    return steps + 1 if anchor + (steps + 1) * every <= now else steps


def period(schedule: Schedule, at: float) -> float | None:
    """Return the time between slots around `at`; the longest delay if self-paced; else None."""
    if schedule.cron:
        cron = slots(schedule.cron, schedule.tz)
        span = cron.after(at) - cron.latest(at)
        # A daily job is still daily on the day that DST shortens.
        return 86400.0 if 22 * 3600 <= span <= 26 * 3600 and _shifts(schedule, at) else span
    if schedule.mode == "paced":
        return schedule.pace[1]
    return None if schedule.mode == "once" else schedule.every


def _shifts(schedule: Schedule, at: float) -> bool:
    """Return whether the zone's clocks change within a day or so of `at`."""
    zone, reach = ZoneInfo(schedule.tz), 26 * 3600
    before, after = (datetime.fromtimestamp(at + way * reach, zone) for way in (-1, 1))
    return before.utcoffset() != after.utcoffset()


def grace(schedule: Schedule, at: float) -> float:
    """Return how late the slot at `at` may run, and how long its tick waits for a provider."""
    if schedule.grace is None and schedule.mode in ("once", "continuous", "event"):
        return _ONLY_CHANCE_GRACE  # no later slot will make up for this one
    return overdue_after(schedule, at)


def overdue_after(schedule: Schedule, at: float) -> float:
    """Return how long after `at` a routine that has not succeeded is overdue."""
    if schedule.grace is not None:
        return schedule.grace
    if schedule.mode == "once":
        return _LONGEST_GRACE
    return min(max((period(schedule, at) or 0) / 2, _SHORTEST_GRACE), _LONGEST_GRACE)


def next_pace(schedule: Schedule, pace: float | None, *, changed: bool) -> float:
    """Return the self-paced delay: the shortest after a change, doubling while nothing changes."""
    shortest, longest = schedule.pace
    return shortest if changed or pace is None else min(max(pace * 2, shortest), longest)


@lru_cache(maxsize=256)
def read_hours(text: str) -> tuple[int, int]:
    """Return the minutes of the day at which `HH:MM-HH:MM` opens and closes."""
    if found := _HOURS.fullmatch(text.strip()):
        opens, closes = int(found[1]) * 60 + int(found[2]), int(found[3]) * 60 + int(found[4])
        if opens == closes:
            raise UsageError(f"The active hours {text!r} start and end at the same time.")
        if opens < _DAY_MINUTES and closes <= _DAY_MINUTES:
            return opens, closes
    raise UsageError(f"{text[:60]!r} is not a span of active hours. Write it like 08:00-22:00.")


def in_hours(schedule: Schedule, instant: float) -> bool:
    """Return whether the instant is in the active hours, whose end is excluded."""
    if schedule.active is None:
        return True
    opens, closes = read_hours(schedule.active)
    moment = datetime.fromtimestamp(instant, ZoneInfo(schedule.tz))
    return _is_between(moment.hour * 60 + moment.minute, opens, closes)


def _is_between(minute: int, opens: int, closes: int) -> bool:
    return opens <= minute < closes if opens < closes else not closes <= minute < opens


def next_opening(schedule: Schedule, instant: float) -> float:
    """Return the instant itself if it is in the active hours, else when they next open."""
    if schedule.active is None or in_hours(schedule, instant):
        return instant
    zone = ZoneInfo(schedule.tz)
    opens = time(*divmod(read_hours(schedule.active)[0], 60))
    wall = datetime.combine(local_date(instant, zone), opens)
    while True:
        for opening in occurrences(wall, zone) or (first_occurrence(wall, zone),):
            if opening > instant and in_hours(schedule, opening):
                return opening
        wall += timedelta(days=1)


def ever_runs(schedule: Schedule) -> bool:
    """Return whether any slot falls in the active hours."""
    if not (schedule.cron and schedule.active):
        return True
    fields, (opens, closes) = parse_cron(schedule.cron), read_hours(schedule.active)
    minutes = (hour * 60 + minute for hour in fields.hours for minute in fields.minutes)
    return any(_is_between(minute, opens, closes) for minute in minutes)


def times_from(schedule: Schedule, first: float) -> Iterator[float]:
    """Yield the times at which it runs, from the slot `first` on, if its ticks take no time.

    It ends where the next time depends on how a tick goes.
    """
    at: float | None = first
    while at is not None and ever_runs(schedule):
        if schedule.cron and not in_hours(schedule, at):
            at = slots(schedule.cron, schedule.tz).after(next_opening(schedule, at) - 0.5)
            continue
        yield at
        is_regular = schedule.mode in ("cron", "rate", "delay")
        at = next_due(schedule, due_at=at, now=at, pace=0) if is_regular else None


def cadence(schedule: Schedule) -> str:
    """Return the JSON's `cadence`, from which a program can read a cron expression."""
    return _with_hours(schedule, f"cron {schedule.cron}") if schedule.cron else in_words(schedule)


def in_words(schedule: Schedule) -> str:
    """Return the schedule as people and models are shown it, wherever that is."""
    every = format_duration(schedule.every or 0)
    match schedule.mode:
        case "delay":
            words = f"every {every}"
        case "rate":
            words = f"every {every} at a fixed rate"
        case "paced":
            words = "self-paced"
        case "cron":
            words = describe_cron(schedule.cron or "")
        case "event":
            words = describe_source(schedule.source or "")
        case "continuous":
            words = "turn after turn"
        case "once" if schedule.at is not None:
            words = f"once, at {local_time(schedule.at, schedule.tz)}"
        case "once":
            words = f"once, after {every}" if schedule.every else "once"
    return _with_hours(schedule, words)


def _with_hours(schedule: Schedule, words: str) -> str:
    if schedule.active:
        words += f", {schedule.active}"
    return f"{words} ({schedule.tz})" if schedule.cron or schedule.active else words
