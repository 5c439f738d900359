"""Instants as people read and write them, in a named zone."""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo, available_timezones

from wakeful.core.durations import read_duration, to_seconds
from wakeful.core.errors import UsageError, suggest

_CLOCK = re.compile(r"([0-9]{1,2})(?::([0-9]{2})(?::([0-9]{2}))?)? ?(am|pm)?")
_YEARS = range(1970, 3000)


def check_zone(name: str) -> str:
    """Return the zone's name as the database spells it."""
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        known = available_timezones()
    for zone in known:
        if zone.lower() == name.lower():
            return zone
    in_city = sorted(zone for zone in known if zone.lower().endswith("/" + name.lower()))
    hint = f" Did you mean {in_city[0]!r}?" if in_city else suggest(name[:60], known)
    raise UsageError(f"Unknown time zone {name[:60]!r}.{hint or ' Name one like Europe/Oslo.'}")


def local_time(instant: float, tz: str) -> str:
    """Return an instant as `Fri 2026-06-05 09:00 CEST`, with seconds only where there are any."""
    moment = datetime.fromtimestamp(instant, ZoneInfo(tz))
    return moment.strftime("%a %Y-%m-%d %H:%M:%S %Z" if moment.second else "%a %Y-%m-%d %H:%M %Z")


def local_date(instant: float, zone: ZoneInfo) -> date:
    return datetime.fromtimestamp(instant, zone).date()


def occurrences(wall: datetime, zone: ZoneInfo) -> tuple[float, ...]:
    """Return when the zone's clocks show `wall`: never in a DST gap, twice in a repeated hour."""
    first = wall.replace(tzinfo=zone, fold=0).timestamp()
    second = wall.replace(tzinfo=zone, fold=1).timestamp()
    if first == second:
        return (first,)
    return (first, second) if first < second else ()


def first_occurrence(wall: datetime, zone: ZoneInfo) -> float:
    """Return when the zone's clocks first reach `wall`.

    For a time in a gap, that is the gap's end.
    """
    while not (found := occurrences(wall, zone)):
        wall = wall.replace(second=0, microsecond=0) + timedelta(minutes=1)
    return found[0]


def read_delay(text: str) -> float | None:
    """Return the seconds in `20m`, `in 8m` or `now`; None for anything else."""
    words = " ".join(text.lower().split())
    if words == "now":
        return 0.0
    if words.startswith("every") or read_duration(words := words.removeprefix("in ")) is None:
        return None
    return to_seconds(words, "delay")


def read_clock(text: str) -> time | None:
    """Return the time of day in `18:30` or `6:30pm`. A bare number is none."""
    found = _CLOCK.fullmatch(text.strip().lower())
    if not found or not (found[2] or found[4]):
        return None
    hour, minute, second = (int(part or 0) for part in found.groups()[:3])
    if found[4]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if found[4] == "pm" else 0)
    return time(hour, minute, second) if hour < 24 and minute < 60 and second < 60 else None


def parse_instant(text: str, *, now: float, tz: str) -> float:
    """Return the instant that a delay, a time of day (the next one) or an ISO 8601 time names."""
    zone = ZoneInfo(check_zone(tz))
    if (delay := read_delay(text)) is not None:
        return now + delay
    if (clock := read_clock(text)) is not None:
        wall = datetime.combine(local_date(now, zone), clock)
        while (instant := first_occurrence(wall, zone)) <= now:
            wall += timedelta(days=1)
        return instant
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise UsageError(
            f"{text[:60]!r} is not a time. Write it like 20m, 18:30 or 2030-01-31T18:30."
        ) from None
    if moment.year not in _YEARS:
        raise UsageError(f"The year in {text[:60]!r} must be from {_YEARS[0]} to {_YEARS[-1]}.")
    return moment.timestamp() if moment.tzinfo else first_occurrence(moment, zone)


def parse_when(text: str, *, now: float, tz: str) -> float:
    """Return the instant of an appointment, as `parse_instant` does, but refuse the past."""
    tz = check_zone(tz)
    instant = parse_instant(text, now=now, tz=tz)
    if instant < now:
        raise UsageError(f"{local_time(instant, tz)} is in the past: it is {local_time(now, tz)}.")
    return instant
