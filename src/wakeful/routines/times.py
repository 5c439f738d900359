"""Instants as people read and write them, in a named zone."""

from __future__ import annotations

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, available_timezones

from wakeful.core.durations import read_duration, to_seconds
from wakeful.core.errors import UsageError, suggest
from wakeful.routines.dates import YEARS, day_of, written_date
from wakeful.routines.phrases import DAY, Phrase, ends_today, scan_whole, times_of_day, zone_of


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
    """Return the seconds in `20m`, `in an hour` or `now`; None for anything else."""
    words = " ".join(text.lower().split())
    seconds = None if words.startswith("every") else read_duration(words.removeprefix("in "))
    if seconds is None and (phrase := scan_whole(text)) and phrase.parts.keys() == {"delay"}:
        seconds = phrase.seconds
    return None if seconds is None else to_seconds(seconds, "delay")


def check_time(text: str) -> None:
    """Raise a UsageError if the text names no single instant, whatever today's date is."""
    if read_delay(text) is None:
        _read(text)


def parse_instant(text: str, *, now: float, tz: str) -> float:
    """Return the instant that a delay, an ISO 8601 time or a phrase such as `friday 9am` names.

    A time of day, a weekday or a date with no year means the next one.
    """
    zone = ZoneInfo(check_zone(tz))
    if (delay := read_delay(text)) is not None:
        return now + delay
    if isinstance(read := _read(text), datetime):
        return read.timestamp() if read.tzinfo else first_occurrence(read, zone)
    phrase, clock = read
    zone = ZoneInfo(check_zone(zone_of(phrase) or tz))
    today = local_date(now, zone)
    is_past_today = first_occurrence(datetime.combine(today, clock), zone) <= now
    day = day_of(phrase, today, is_past_today=is_past_today) + timedelta(days=ends_today(phrase))
    return first_occurrence(datetime.combine(day, clock), zone)


def _read(text: str) -> datetime | tuple[Phrase, time]:
    """Return an ISO time, or else a phrase with its time of day."""
    if moment := _read_iso(text):
        return moment
    phrase = scan_whole(text)
    if phrase and (moment := _read_iso(phrase.get("iso"))):
        zone = zone_of(phrase)
        if zone and moment.tzinfo:
            raise phrase.refusal("has both an offset and a zone. Give only one.")
        if zone:
            return datetime.fromtimestamp(first_occurrence(moment, ZoneInfo(check_zone(zone))), UTC)
        return moment
    if phrase is None or "iso" in phrase.parts:
        raise UsageError(
            f"{text[:60]!r} is not a time. "
            "Write it like 20m, 18:30, 'tomorrow 9am' or 2030-01-31T18:30."
        )
    if phrase.repeats or len(clocks := times_of_day(phrase)) > 1:
        raise phrase.refusal("repeats, but `at` fires once. Use `loop` or `cron`.")
    if "delay" in phrase.parts and (phrase.seconds or 0) % DAY:
        raise phrase.refusal("gives both a delay and a time of day. Give only one.")
    if "delay" in phrase.parts:
        to_seconds(phrase.seconds or 0, "delay")
    if len(phrase.parts.keys() & {"delay", "day", "date", "monthday"}) > 1:
        raise phrase.refusal("names the day twice. Name it once.")
    written_date(phrase)
    return phrase, clocks[0]


def _read_iso(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return None
    if moment.year not in YEARS:
        raise UsageError(f"The year in {text[:60]!r} must be from {YEARS[0]} to {YEARS[-1]}.")
    return moment


def still_means(text: str, instant: float, *, since: float, tz: str) -> bool:
    """Return whether a time in words meant that instant at `since`, or just before the instant."""
    for now in (since, instant - 1):
        try:
            if read_delay(text) is None and parse_instant(text, now=now, tz=tz) == instant:
                return True
        except UsageError:  # `next friday` is ambiguous on some days, and so meant nothing then
            continue
    return False


def parse_when(text: str, *, now: float, tz: str) -> float:
    """Return the instant of an appointment, as `parse_instant` does, but refuse the past."""
    tz = check_zone(tz)
    instant = parse_instant(text, now=now, tz=tz)
    if instant < now:
        raise UsageError(f"{local_time(instant, tz)} is in the past: it is {local_time(now, tz)}.")
    return instant
