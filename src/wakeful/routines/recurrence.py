"""What a repeating phrase means: an interval (`every 2 hours`) or a cron expression."""

from __future__ import annotations

import re
from typing import Any

from wakeful.core.durations import read_duration
from wakeful.core.errors import UsageError
from wakeful.core.options import exact_duration
from wakeful.routines.cron import check_cron, looks_like_cron, split_zone
from wakeful.routines.dates import written_date
from wakeful.routines.phrases import (
    DAY,
    THROUGH,
    WEEKDAY,
    WEEKDAYS,
    Phrase,
    index_of,
    scan_whole,
    times_of_day,
    zone_of,
)
from wakeful.routines.times import check_zone

_RANKS = {"first": "1", "second": "2", "third": "3", "fourth": "4", "last": "L"}


def read_timing(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with a phrase in `every` or `cron` replaced by what it means."""
    for name, read in (("every", read_every), ("cron", read_cron)):
        if not isinstance(options.get(name), str):
            continue
        meaning = read(options[name])
        options = {key: value for key, value in options.items() if key != name}
        if "cron" in meaning and options.get("cron"):
            raise UsageError("`cron` and `every` both say when to fire. Give only one.")
        if "tz" in meaning and check_zone(str(options.get("tz") or meaning["tz"])) != meaning["tz"]:
            raise UsageError(f"`{name}` names the zone {meaning['tz']}, and `tz` names another.")
        options |= meaning
    return options


def read_every(text: str) -> dict[str, str]:
    """Return the options that a value of `every` stands for: `every`, or `cron` and maybe `tz`."""
    if read_duration(text) is not None:
        return {"every": text}
    if looks_like_cron(text):
        return read_cron(text)
    phrase = scan_whole(f"every {text}") or scan_whole(text)
    if phrase is None or not phrase.repeats:
        return {"every": text}  # refused as a duration
    is_interval = phrase.parts.keys() == {"every"} and not _names_part_of_day(phrase)
    if is_interval and phrase.seconds is not None:
        return {"every": exact_duration(phrase.seconds)}
    return _as_cron(phrase)


def read_cron(text: str) -> dict[str, str]:
    """Return the options that a value of `cron` stands for: `cron`, and maybe `tz`."""
    zone, expression = split_zone(text)
    if not looks_like_cron(expression) and (phrase := scan_whole(expression)):
        meaning = _as_cron(phrase)
    else:
        meaning = {"cron": check_cron(expression)}
    return meaning | ({"tz": check_zone(zone)} if zone else {})


def _as_cron(phrase: Phrase) -> dict[str, str]:
    is_once = "day" in phrase.parts or re.match("in |now", phrase.get("delay"))
    if is_once or not (phrase.repeats or phrase.parts.keys() & {"weekday", "delay"}):
        raise phrase.refusal("is one time. Use `at` for that, or say how often it repeats.")
    if re.search("this|next", phrase.get("weekday")):
        raise phrase.refusal("is one time. Use `at` for that, or write `every` before the day.")
    seconds = phrase.seconds
    if seconds is not None and seconds < DAY:
        expression = f"{_frequent(phrase, seconds)} * * {_weekdays(phrase)}"
    else:
        days = _days(phrase)
        expression = f"{_at_times(phrase)} {days}"
    zone = zone_of(phrase)
    return {"cron": check_cron(expression)} | ({"tz": check_zone(zone)} if zone else {})


def _names_part_of_day(phrase: Phrase) -> bool:
    return bool(re.search("morning|afternoon|evening|night", phrase.get("every")))


def _frequent(phrase: Phrase, seconds: float) -> str:
    """Return the time fields for an interval of under a day."""
    if phrase.parts.keys() & {"clock", "date", "monthday"}:
        raise phrase.refusal("gives both an interval and a time. Give only one.")
    for size, whole, fields in ((3600, 24, "0 {}"), (60, 60, "{} *"), (1, 60, "{} * *")):
        count, left = divmod(seconds, size)
        if count and not left and whole % count == 0:
            return fields.format("*" if count == 1 else f"*/{count:g}")
    raise phrase.refusal("does not divide an hour or a day evenly. Use it alone, with `loop`.")


def _at_times(phrase: Phrase) -> str:
    times = times_of_day(phrase)
    hours, minutes = {each.hour for each in times}, {each.minute for each in times}
    if len(hours) * len(minutes) != len(times) or len({each.second for each in times}) > 1:
        raise phrase.refusal("has times at different minutes of the hour. Make two routines.")
    fields = [",".join(map(str, sorted(each))) for each in (minutes, hours)]
    return " ".join([str(times[0].second), *fields] if times[0].second else fields)


def _days(phrase: Phrase) -> str:
    """Return the fields for the day of the month, the month and the weekday."""
    every, seconds, weekdays = phrase.get("every"), phrase.seconds, _weekdays(phrase)
    has_date, monthday = "date" in phrase.parts, phrase.get("monthday")
    if seconds not in (None, DAY, 7 * DAY):
        raise phrase.refusal("is not a calendar that cron can keep. Give the interval alone.")
    if re.search("year|annual", every):
        written = written_date(phrase)
        if not (written and written.month) or written.year or weekdays != "*":
            raise phrase.refusal("needs a date. Write it like 'every year on 5 May at 9am'.")
        return f"{written.day} {written.month} *"
    if "month" in every or " month" in monthday:
        if not monthday or has_date or seconds or weekdays != "*":
            example = "monthly on the 1st at 9am"
            raise phrase.refusal(f"needs one day of the month. Write it like {example!r}.")
        return _in_month(phrase, monthday)
    if has_date or monthday:
        raise phrase.refusal("has a date, so it must be monthly or yearly.")
    if seconds == 7 * DAY and weekdays == "*":
        raise phrase.refusal("needs a weekday. Write it like 'every monday at 9am'.")
    return f"* * {weekdays}"


def _in_month(phrase: Phrase, words: str) -> str:
    words = words.partition(" of ")[0]
    ranks = [_RANKS.get(each, each) for each in re.findall(rf"\d+|{'|'.join(_RANKS)}", words)]
    if not (weekday := re.search(WEEKDAY, words)):
        return f"{','.join(ranks)} * *"
    if len(ranks) > 1:
        raise phrase.refusal("mixes a weekday with dates. Make two routines.")
    number = index_of(weekday[0], WEEKDAYS) + 1
    return f"* * {number}L" if ranks == ["L"] else f"* * {number}#{ranks[0]}"


def _weekdays(phrase: Phrase) -> str:
    words = f"{phrase.get('days')} {phrase.get('weekday')}"
    words = re.sub("(week|work|working|business) ?day", "mon-fri", words)
    spans = re.findall(
        f"({WEEKDAY})s?(?:{THROUGH}({WEEKDAY}))?", words.replace("weekend", "sat-sun")
    )
    return ",".join("-".join(day[:3].title() for day in span if day) for span in spans) or "*"
