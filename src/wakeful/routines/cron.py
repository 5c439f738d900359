"""The slots of a cron expression in a zone.

cronsim reads the fields and says which days match. Placing those wall times in the zone is done
here, a day at a time, because its own iterator skips a DST gap and doubles a repeated hour when
given seconds, and can answer with a past time from inside that hour.

The rules are Debian's. A fixed time fires once: at the end of a gap, and in the first of two
repeated hours. An expression with `*` for its minute or hour follows the clock as it is.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from cronsim.cronsim import RANGES, Field

from wakeful.core.errors import UsageError, suggest
from wakeful.routines.phrases import MONTHS, WEEKDAYS
from wakeful.routines.times import first_occurrence, local_date, occurrences

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_NAMES = "|".join((*WEEKDAYS, *MONTHS))
_ZONE = re.compile(r"\s*(?:CRON_)?TZ=(\S+)\s*", re.IGNORECASE)
_FIELD = re.compile(rf"(?:[0-9*/,#L?-]|{_NAMES}|mon|tue|wed|thu|fri|sat|sun)++", re.IGNORECASE)
_OPENING = re.compile(r"(?:[0-9*?H][0-9*/,?-]*+\s++){2}[0-9*?L][0-9*/,?LW-]*+(?!\S)|\*")
_RANGE = re.compile(r"(?<![^,])([A-Z0-9]+)-([A-Z0-9]+)(?![^,])")
_LONGEST_EXPRESSION = 1000
_HORIZON_DAYS = 41 * 366  # the 29th of February falls on a given weekday at least this often
_COUNTED_DAYS = 400
_ANY_TIME = datetime(2000, 1, 1)
_DAY = timedelta(days=1)


class Slots:
    """Every instant at which one expression fires in one zone."""

    def __init__(self, expression: str, tz: str) -> None:
        self._expression, self._zone = expression, ZoneInfo(tz)
        self._fields = fields = parse_cron(expression)
        self._fixed = not any(part.startswith("*") for part in fields.parts[1:3])
        self._seconds = sorted(fields.seconds)
        self._minutes = sorted(h * 3600 + m * 60 for h in fields.hours for m in fields.minutes)
        self._minutes_on = lru_cache(maxsize=2)(self._place)
        # Routines with one expression share their next slots, and a list asks for each routine's.
        self._after = lru_cache(maxsize=8)(self._find_after)

    def after(self, instant: float) -> float:
        """Return the first slot strictly after the instant."""
        return self._after(instant)

    def _find_after(self, instant: float) -> float:
        # From a minute back, since the minute under way may have seconds left.
        for day in self._days(instant - 60, _DAY):
            minutes = self._minutes_on(day)
            index = bisect_right(minutes, instant - self._seconds[-1])
            if index < len(minutes):
                minute = minutes[index]
                return minute + self._seconds[bisect_right(self._seconds, instant - minute)]
        raise self._never()

    def latest(self, instant: float) -> float:
        """Return the newest slot at or before the instant."""
        for day in self._days(instant, -_DAY):
            minutes = self._minutes_on(day)
            if index := bisect_right(minutes, instant - self._seconds[0]):
                minute = minutes[index - 1]
                return minute + self._seconds[bisect_right(self._seconds, instant - minute) - 1]
        raise self._never()

    def count(self, start: float, end: float) -> int:
        """Count the slots in (start, end]. Beyond a year of days with slots, it estimates."""
        total, last, reached = 0, local_date(end, self._zone), end
        for day in islice(self._days(start - 60, _DAY), _COUNTED_DAYS):
            if day > last:
                return total
            minutes = self._minutes_on(day)
            total += self._up_to(minutes, end) - self._up_to(minutes, start)
            reached = first_occurrence(datetime.combine(day + _DAY, time()), self._zone)
        return round(total * max((end - start) / (reached - start), 1))

    def _up_to(self, minutes: list[float], instant: float) -> int:
        whole = bisect_right(minutes, instant - self._seconds[-1])
        part = bisect_right(self._seconds, instant - minutes[whole]) if whole < len(minutes) else 0
        return whole * len(self._seconds) + part

    def _days(self, instant: float, step: timedelta) -> Iterator[date]:
        day = local_date(instant, self._zone)
        for _ in range(_HORIZON_DAYS):
            if day.month in self._fields.months and self._fields.match_day(day):
                yield day
            day += step

    def _place(self, day: date) -> list[float]:
        """Return the instants at which the day's matching minutes begin."""
        midnight = datetime.combine(day, time())
        starts, ends = occurrences(midnight, self._zone), occurrences(midnight + _DAY, self._zone)
        if len(starts) == len(ends) == 1 and ends[0] - starts[0] == 86400:
            return [starts[0] + offset for offset in self._minutes]
        walls = [midnight + timedelta(seconds=offset) for offset in self._minutes]
        if self._fixed:
            return sorted({first_occurrence(wall, self._zone) for wall in walls})
        return sorted(instant for wall in walls for instant in occurrences(wall, self._zone))

    def _never(self) -> UsageError:
        return UsageError(f"The cron expression {self._expression!r} never fires.")


@lru_cache(maxsize=256)
def slots(expression: str, tz: str) -> Slots:
    return Slots(expression, tz)


def check_cron(expression: str) -> str:
    """Return the expression with its spacing tidied, if it is valid and ever fires."""
    tidy = " ".join(expression.split())
    slots(tidy, "UTC").after(0)
    return tidy


def is_cron(expression: str) -> bool:
    try:
        check_cron(expression)
    except UsageError:
        return False
    return True


def is_cron_field(word: str) -> bool:
    return bool(_FIELD.fullmatch(word)) and word not in ("-", "#")


def looks_like_cron(text: str) -> bool:
    """Return whether the text begins as a cron expression does, whether or not it is valid."""
    first = [*text.split(None, 1), ""][0].lower()
    return first in _ALIASES or bool(_ZONE.match(text) or _OPENING.match(text.lstrip()))


def split_zone(text: str) -> tuple[str | None, str]:
    """Return the zone of a leading `CRON_TZ=ZONE`, if there is one, and the expression."""
    found = _ZONE.match(text)
    return (found[1].strip("\"'"), text[found.end() :]) if found else (None, text)


def parse_cron(expression: str) -> CronSim:
    """Return the values that each field matches. Raises a UsageError that names what is wrong."""
    if len(expression) > _LONGEST_EXPRESSION:
        raise UsageError(f"A cron expression is at most {_LONGEST_EXPRESSION} characters long.")
    fields = _ALIASES.get(expression.lower(), expression).split()
    size = 1 if fields and fields[0].lower() in _ALIASES else 5
    if len(fields) > size and not is_cron_field(fields[size]):
        times = " ".join(fields[:size])
        if is_cron(times):
            raise UsageError(
                f"{expression[:100]!r} looks like a crontab line. Give only {times!r} as the "
                "schedule. What to do goes in the prompt, or a program in --exec."
            )
    fields = _from_quartz(expression, fields)
    if len(fields) not in (5, 6):
        raise UsageError(
            f"{expression!r} is not a cron expression: it needs five fields, as in '0 9 * * *', "
            "or six with seconds first. Words such as 'weekdays at 8' also do."
            f"{suggest(expression, _ALIASES)}"
        )
    try:
        kinds = list(Field)[-len(fields) :]
        return CronSim(" ".join(map(_for_cronsim, kinds, fields)), _ANY_TIME)
    except CronSimError as error:
        cause = str(error).lower()
        if len(fields) == 6:
            cause += " (with six fields, the first is seconds)"
        raise UsageError(f"The cron expression {expression!r} is not valid: {cause}.") from None


def _from_quartz(expression: str, fields: list[str]) -> list[str]:
    """Return the fields without the `?` and the year of Quartz's and EventBridge's dialects."""
    if "?" not in fields or len(fields) < 6:
        return [each if each != "?" else "*" for each in fields]
    if len(fields) == 7 or fields.index("?") in (2, 4):
        *fields, year = fields
        if year != "*":
            raise UsageError(f"{expression!r} has a year, which is not taken. Write * for it.")
    if re.search(r"(?<![#/])[0-9]", fields[-1]):
        raise UsageError(
            f"{expression!r} is in a dialect that counts weekdays from Sunday as 1, where cron "
            "counts from Monday. Give the weekdays by name."
        )
    return [each if each != "?" else "*" for each in fields]


def _for_cronsim(kind: Field, field: str) -> str:
    """Return the field with names cut to three letters, and with a range such as Fri-Mon split."""
    field = re.sub(_NAMES.upper(), lambda name: name[0][:3], field.upper())
    if kind == Field.DOW:  # cronsim reads Sun as 0 wherever it stands
        field = re.sub(r"\b(MON|TUE|WED|THU|FRI|SAT|[1-6])-SUN\b", r"\1-7", field)
    if kind not in (Field.DOW, Field.MONTH, Field.HOUR):
        return field

    def unwrap(found: re.Match[str]) -> str:
        start, end, values = kind.int(found[1]), kind.int(found[2]), RANGES[kind]
        return found[0] if start <= end else f"{start}-{max(values)},{min(values)}-{end}"

    return _RANGE.sub(unwrap, field)
