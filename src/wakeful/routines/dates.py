"""Which day a phrase names: `tomorrow`, `friday`, `4 July` or `25/12`."""

from __future__ import annotations

import re
from calendar import monthrange
from datetime import date, timedelta
from typing import NamedTuple

from wakeful.routines.phrases import DAY, MONTH, MONTHS, WEEKDAY, WEEKDAYS, Phrase, index_of

YEARS = range(1970, 3000)

_LEAP_YEAR = 2000


class WrittenDate(NamedTuple):
    day: int
    month: int | None = None
    year: int | None = None


def written_date(phrase: Phrase) -> WrittenDate | None:
    """Return the phrase's date, if it has one. Raises UsageError if it is ambiguous or unreal."""
    if monthday := phrase.get("monthday"):
        found = re.fullmatch(r"on the (\d+)\w\w", monthday)
        if not found or not 1 <= int(found[1]) <= 31 or "date" in phrase.parts:
            raise phrase.refusal("is not a date. Write it like 31 January or 2030-01-31.")
        return WrittenDate(int(found[1]))
    if not (text := phrase.get("date")):
        return None
    day, month, year = _numbers(phrase, text)
    if year is not None and year not in YEARS:
        raise phrase.refusal(f"needs a year of four digits, from {YEARS[0]} to {YEARS[-1]}.")
    if not (1 <= month <= 12 and 1 <= day <= monthrange(year or _LEAP_YEAR, month)[1]):
        raise phrase.refusal("is not a time: there is no such date.")
    return WrittenDate(day, month, year)


def _numbers(phrase: Phrase, text: str) -> tuple[int, int, int | None]:
    numbers = [int(each) for each in re.findall(r"\d+", text)]
    if name := re.search(MONTH, text):
        return numbers[0], index_of(name[0], MONTHS) + 1, numbers[1] if numbers[1:] else None
    if numbers[0] > 99:
        return numbers[2], numbers[1], numbers[0]
    low, high = sorted(numbers[:2])
    if 1 <= low < high <= 12:
        readings = f"{low} {MONTHS[high - 1]} or {high} {MONTHS[low - 1]}"
        raise phrase.refusal(f"may mean {readings}. Write the month's name.")
    return high, low, numbers[2] if numbers[2:] else None


def day_of(phrase: Phrase, today: date, *, is_past_today: bool) -> date:
    """Return the day that the phrase names. `is_past_today` is about its time of day."""
    named = re.search(WEEKDAY, phrase.get("weekday"))
    weekday = index_of(named[0], WEEKDAYS) if named else None
    if written := written_date(phrase):
        day = _next_date(written, today)
    elif words := phrase.get("day"):
        ahead = 2 if "after tomorrow" in words else int(words.startswith(("tom", "tmr")))
        day = today + timedelta(days=ahead)
    elif "delay" in phrase.parts:
        day = today + timedelta(days=(phrase.seconds or 0) // DAY)
    elif weekday is not None:
        day = _next_weekday(phrase, weekday, today, is_past_today)
    else:
        day = today + timedelta(days=is_past_today)
    if weekday not in (None, day.weekday()):
        raise phrase.refusal(f"does not agree with itself: {day} is a {WEEKDAYS[day.weekday()]}.")
    return day


def _next_date(written: WrittenDate, today: date) -> date:
    if written.year and written.month:
        return date(written.year, written.month, written.day)
    day = today
    while day.day != written.day or written.month not in (None, day.month):
        day += timedelta(days=1)
    return day


def _next_weekday(phrase: Phrase, weekday: int, today: date, is_past_today: bool) -> date:
    words, ahead = phrase.get("weekday"), (weekday - today.weekday()) % 7
    if ahead == 0 and ("next" in words or "coming" in words or is_past_today):
        ahead = 0 if re.search("this (?!coming)", words) else 7
    day = today + timedelta(days=ahead)
    # `next friday` is clear only if the coming one is next week, whichever day a week begins on.
    if "next" in words and min(today.weekday(), (today.weekday() + 1) % 7) + ahead < 7:
        both = (f"{each.day} {MONTHS[each.month - 1]}" for each in (day, day + timedelta(days=7)))
        raise phrase.refusal(f"may mean {' or '.join(both)}. Write the date.")
    return day
