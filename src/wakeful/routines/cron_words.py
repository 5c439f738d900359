"""A cron expression in words, made from the values that its fields really match."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import groupby

from cronsim import CronSim

from wakeful.routines.cron import parse_cron
from wakeful.routines.phrases import MONTHS, WEEKDAYS

_RANKS = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", CronSim.LAST: "last"}
_SPECIAL_DAYS = {CronSim.LAST: "last day", CronSim.LAST_WEEKDAY: "last weekday"}
_STEPPED = (("second", "minute", 60), ("minute", "hour", 60), ("hour", "day", 24))
_MOST_TIMES = 6  # more times of day than this are described, not listed


@lru_cache(maxsize=256)
def describe_cron(expression: str) -> str:
    """Return such words as `weekdays at 07:00`, or `every 15 minutes from 08:00 to 17:45`."""
    fields = parse_cron(expression)
    days, times = _days(fields), _times(fields)
    if times.startswith("at "):
        return f"{days} {times}"
    return times if days == "every day" else f"{times}, {days.rstrip(',')}"


def cron_notes(expression: str) -> list[str]:
    """Return a note for each part of the expression that does not mean what it seems to."""
    fields, notes = parse_cron(expression), []
    for part, (unit, within, size) in zip(fields.parts, _STEPPED, strict=False):
        step = part.removeprefix("*/")
        if step != part and step.isdigit() and size % int(step):
            notes.append(
                f"{part} is not every {step} {unit}s, since a step starts again each {within}. "
                f"This runs {describe_cron(expression)}. For even gaps, use a loop with "
                f"the interval {step}{unit[0]}."
            )
    if _names_dates(fields) and _names_weekdays(fields):
        notes.append(
            "Both day fields must match, since one of them begins with *."
            if fields.day_and
            else "It runs when either day field matches, not only when both do."
        )
    if (first := min(fields.days)) > 28 and len(fields.months) == 12:
        notes.append(f"Months without a {_ordinal(first)} are skipped. L means the last day.")
    return notes


def _times(fields: CronSim) -> str:
    hours, minutes, seconds = map(sorted, (fields.hours, fields.minutes, fields.seconds))

    def clock(hour: int, minute: int, second: int) -> str:
        return f"{hour:02}:{minute:02}" + (f":{second:02}" if seconds != [0] else "")

    if len(hours) * len(minutes) * len(seconds) <= _MOST_TIMES:
        return "at " + _joined([clock(h, m, s) for h in hours for m in minutes for s in seconds])
    if seconds != [0]:
        words = _every(seconds, 60, "second") or f"every minute at second {_listed(seconds)}"
        words += "" if len(minutes) == 60 else f" during minute {_listed(minutes)}"
    elif len(minutes) == 1 and (hourly := _every(hours, 24, "hour")):
        return hourly + (f" at :{minutes[0]:02}" if minutes[0] else "")
    else:
        past = _listed(minutes, lambda minute: f":{minute:02}")
        words = _every(minutes, 60, "minute") or f"every hour at {past}"
    if len(hours) == 24:
        return words
    if len(runs := _runs(hours)) > 2:
        return f"{words} during the hours {_listed(hours)}"
    firsts = (clock(run[0], minutes[0], seconds[0]) for run in runs)
    lasts = (clock(run[-1], minutes[-1], seconds[-1]) for run in runs)
    spans = [f"from {first} to {last}" for first, last in zip(firsts, lasts, strict=True)]
    return f"{words} {_joined(spans)}"


def _every(values: list[int], size: int, unit: str) -> str | None:
    """Return `every 15 minutes` if the values are evenly spaced from 0, all the way round."""
    step = size // len(values)
    if len(values) < 2 or size % len(values) or values != list(range(0, size, step)):
        return None
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def _days(fields: CronSim) -> str:
    months = _listed(fields.months, lambda month: MONTHS[month - 1])
    of_months = "every month" if len(fields.months) == 12 else months
    in_months = "" if len(fields.months) == 12 else f" in {months}"
    if not _names_dates(fields):
        return _weekdays(fields, of_months, in_months)
    dates = [_listed([day for day in fields.days if day > 0], _ordinal)]
    dates += [words for day, words in _SPECIAL_DAYS.items() if day in fields.days]
    is_odd = fields.days == set(range(1, 32, 2))
    on_dates = f"on the {'odd days' if is_odd else _joined(dates)} of {of_months}"
    if not _names_weekdays(fields):
        return on_dates
    weekdays = _weekdays(fields, of_months, in_months)
    return f"{weekdays}, but only {on_dates}," if fields.day_and else f"{weekdays} and {on_dates}"


def _weekdays(fields: CronSim, of_months: str, in_months: str) -> str:
    plain = _plain_weekdays(fields)
    if not _names_weekdays(fields):
        return f"every day{in_months}"
    named = {frozenset(range(5)): "weekdays", frozenset((5, 6)): "weekends"}
    words = named.get(frozenset(plain), f"every {_listed(plain, WEEKDAYS.__getitem__)}")
    ranked = [
        f"on the {_RANKS[each[1]]} {WEEKDAYS[(each[0] - 1) % 7]} of {of_months}"
        for each in sorted(each for each in fields.weekdays if isinstance(each, tuple))
    ]
    return _joined([words + in_months if plain else "", *ranked])


def _plain_weekdays(fields: CronSim) -> set[int]:
    """Return the weekdays that match in every week, with Monday as 0."""
    return {(each - 1) % 7 for each in fields.weekdays if isinstance(each, int)}


def _names_dates(fields: CronSim) -> bool:
    is_overruled = not fields.day_and and len(_plain_weekdays(fields)) == 7
    return not (fields.days >= set(range(1, 32)) or is_overruled)


def _names_weekdays(fields: CronSim) -> bool:
    is_overruled = not fields.day_and and fields.days >= set(range(1, 32))
    return not (len(_plain_weekdays(fields)) == 7 or is_overruled)


def _runs(values: Collection[int]) -> list[list[int]]:
    groups = groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0])
    return [[value for _, value in run] for _, run in groups]


def _listed(values: Collection[int], name: Callable[[int], str] = str) -> str:
    pieces: list[str] = []
    for run in _runs(values):
        pieces += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return _joined(pieces)


def _joined(pieces: Sequence[str]) -> str:
    pieces = [each for each in pieces if each]
    return " and ".join(filter(None, [", ".join(pieces[:-1]), *pieces[-1:]]))


def _ordinal(day: int) -> str:
    suffix = "th" if 11 <= day <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(day % 10, "th")
    return f"{day}{suffix}"
