"""The grammar of times in English: which words belong to a phrase such as `tomorrow at 9am`.

A phrase is a run of parts in any order, each kind at most once. `times.py` turns one into an
instant, and `recurrence.py` into an interval or a cron expression.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import time
from functools import cache

from wakeful.core.durations import read_duration
from wakeful.core.errors import UsageError

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
DAY = 86400.0

WEEKDAY = "(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tues?|weds?|thu(?:rs?)?|fri|sat|sun)"
MONTH = "(?:" + "|".join(f"{name}|{name[:3]}" for name in MONTHS).lower() + "|sept)"
ADVERB = "(?:hourly|daily|nightly|weekly|monthly|yearly|annually)"
END = r"(?=[,:;.!?]?(?:\s|\Z))"
THROUGH = "(?: ?[-\u2013] ?| to | through | thru )"

_LONGEST = 300  # characters
_AND = "(?:,? and |,? & |, ?|/)"
_PART = "(?:morning|afternoon|evening|night)"
_HALF = r" ?[ap]\.?m\.?"
_CLOCK = (
    rf"(?:\d\d?(?:[:.]\d\d(?::\d\d)?)?{_HALF}|\d\d?:\d\d(?::\d\d)?|\d\d? o['\u2019]?clock"
    "|(?:12 )?(?:noon|midday|midnight))"
)
_HOUR = rf"(?:{_CLOCK}|\d\d?)"
_NTH = r"\d\d?(?:st|nd|rd|th)"
_RANK = rf"(?:first|second|third|fourth|last|{_NTH})"
_IN_MONTH = rf"{_RANK}(?: {WEEKDAY}| day)?(?:{_AND}(?:the )?{_NTH})*"
_SPAN = rf"(?:{WEEKDAY}s?(?:{THROUGH}{WEEKDAY}s?)?|(?:week|work|working|business) ?days?|weekends?)"

# The kinds of part, in the order in which they are tried. A space stands for any white space.
_PARTS = {
    "iso": r"\d{4}-?\d\d-?\d\dt\d[\d:.+z-]*|\d{4}-\d\d-\d\d \d\d:[\d:]+(?:\.\d+|z|[+-][\d:]+)+",
    "date": (
        r"(?:on )?(?:\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?(?:/\d{2,4})?|\d\d?[.-]\d\d?[.-]\d{2,4}"
        rf"|(?:(?:the )?(?:{_NTH}|\d\d?\.?) (?:of )?{MONTH}|{MONTH}\.? (?:the )?(?:{_NTH}|\d\d?))"
        r"(?:,? \d{4})?)"
    ),
    "monthday": (
        rf"(?:on |every )?(?:the )?{_IN_MONTH} of (?:every|each|the) month|on the {_IN_MONTH}"
    ),
    "days": rf"(?:(?:on )?(?:every|each) |on )?{_SPAN}(?:{_AND}{_SPAN})*(?: {_PART}s?)?",
    "weekday": rf"(?:on )?(?:this coming |this |next )?{WEEKDAY}(?: {_PART})?",
    "day": (
        rf"(?:today|(?:the )?day after tomorrow|tomorrow|tmrw?)(?: {_PART})?|tonight|this {_PART}"
    ),
    "clock": (
        rf"(?:at |@ ?){_HOUR}(?:(?:, {_HOUR})*,? (?:and|&) (?:at )?{_HOUR}|(?:, ?{_CLOCK})*)"
        rf"|{_CLOCK}(?:{_AND}(?:at )?{_CLOCK})*"
        rf"|\d\d?(?= (?:in the {_PART}|at night|tonight|tomorrow|this {_PART}){END})"
    ),
    "part": rf"in the {_PART}|at night",
    "zone": (
        "utc|gmt|(?:local|my) time|(?:in )?(?:africa|america|antarctica|asia|atlantic|australia"
        r"|europe|indian|pacific|us|etc)/[a-z_/+\d-]+"
    ),
    "every": (
        rf"{ADVERB}|everyday|(?:every|each|once (?:an?|per|every)) (?:half[ -]hour|(?:other )?"
        rf"(?:second|minute|min|hour|day|week)|month|year|{_PART})"
    ),
}


@cache
def pattern(source: str) -> re.Pattern[str]:
    """Compile a pattern that ignores case, in which a space stands for any white space."""
    spaced = source.replace("[ -]", r"[\s-]").replace(" ?", r"\s*+").replace(" ", r"\s++")
    return re.compile(spaced, re.IGNORECASE | re.ASCII)


@dataclass
class Phrase:
    text: str = ""  # as it was typed
    parts: dict[str, str] = field(default_factory=dict)  # by kind, in lower case

    @property
    def repeats(self) -> bool:
        return bool({"every", "days"} & self.parts.keys()) or " month" in self.get("monthday")

    @property
    def seconds(self) -> float | None:
        """The length of its delay or interval. A month and a year have none."""
        words = self.get("delay") or self.get("every")
        words = re.sub("^(in|every|each|once (an?|per|every)) | (from now|later)$", "", words)
        if words == "now":
            return 0.0
        unit = (
            re.sub(f"^{_PART}(ly)?$|^daily$|^everyday$", "day", words)
            .removesuffix("ly")
            .replace("-", " ")
        )
        if (seconds := read_duration(unit)) is not None:
            return seconds
        return read_duration(unit.replace("other", "2") if "other" in unit else f"1 {unit}")

    def get(self, kind: str) -> str:
        return self.parts.get(kind, "")

    def refusal(self, cause: str) -> UsageError:
        return UsageError(f"{self.text[:80]!r} {cause}")


def scan(text: str) -> Phrase:
    """Return the phrase that the text begins with, which has no parts if there is none."""
    text, phrase = text[:_LONGEST], Phrase()
    while True:
        start = len(text) - len(text[len(phrase.text) :].removeprefix(",").lstrip())
        kind, end = _next_part(text, start, phrase)
        if not kind:
            return phrase
        phrase.parts[kind] = " ".join(text[start:end].lower().split())
        phrase.text = text[:end]


def scan_whole(text: str) -> Phrase | None:
    """Return the phrase that the whole text is, if it is one."""
    phrase = scan(text := text.strip().rstrip(",:"))
    return phrase if phrase.parts and text.removeprefix(phrase.text) in ("", ".") else None


def _next_part(text: str, start: int, phrase: Phrase) -> tuple[str, int]:
    if lead := pattern("(?:every|each|once every) ").match(text, start):
        if (end := _duration_end(text, lead.end())) and _may_follow(phrase, "every", "", ""):
            return "every", end
    elif not phrase.parts and (end := _delay_end(text, start)):
        return "delay", end
    for kind, source in _PARTS.items():
        found = pattern(f"(?:{source}){END}").match(text, start)
        if not found or (kind == "days" and pattern(_PARTS["weekday"]).fullmatch(found[0])):
            continue
        if _may_follow(phrase, kind, found[0].lower(), text[found.end() :]):
            return kind, found.end()
    return "", start


def _may_follow(phrase: Phrase, kind: str, words: str, rest: str) -> bool:
    """Return whether a part goes on with the phrase, rather than beginning the prompt."""
    if kind in phrase.parts or (kind == "weekday" and "day" in phrase.parts):
        return False
    if kind in ("zone", "part"):
        return bool({"clock", "iso"} & phrase.parts.keys())
    if not phrase.parts:
        return True
    if "iso" in phrase.parts or kind == "iso":
        return False
    if (seconds := phrase.seconds) is not None and len(phrase.parts) == 1:
        is_relative = phrase.get("delay").startswith("in ")
        if seconds < DAY:
            is_days = kind == "days" and words.startswith(("on ", "week"))
            return seconds > 0 and (is_days or (kind == "weekday" and words.startswith("on ")))
        if "delay" in phrase.parts:
            return words.startswith(("at ", "on ")) or (kind == "clock" and is_relative)
    if pattern(f"{ADVERB}|everyday|sun").fullmatch(words):  # `daily report`, `sun cream`
        return is_instruction(rest)
    return True


def _delay_end(text: str, start: int) -> int:
    if now := pattern(f"now{END}").match(text, start):
        return now.end()
    lead = pattern("in ").match(text, start)
    end = _duration_end(text, lead.end() if lead else start)
    if not end or pattern(rf" ago{END}").match(text, end):
        return 0
    tail = pattern(f" (?:from now|later){END}").match(text, end)
    return tail.end() if tail else end


def _duration_end(text: str, start: int) -> int:
    """Return where the duration ends, or 0. `1h 30m` is one, but of `5m 3 days` only `5m` is."""
    end, total, last = 0, 0.0, float("inf")
    for word in list(re.finditer(rf"\S+?{END}", text[start : start + 80]))[:9]:
        seconds = read_duration(text[start : start + word.end()])
        if seconds is None:
            continue
        if end and not 0 < seconds - total < last:
            break
        end, total, last = start + word.end(), seconds, seconds - total
    return end


_VERBS = (
    "add|alert|analy[sz]e|ask|buy|call|check|clean|collect|compare|count|create|delete|do|email"
    "|fetch|find|fix|generate|get|give|go|inspect|keep|let|list|look|mail|make|monitor|notify|open"
    "|ping|please|poll|post|pull|read|remind|restart|say|see|send|show|summari[sz]e|take|tell"
    "|tidy|triage|try|verify|warn|watch|write"
)
STATES = r"(?:is|are|was|were|has|have|had|must|should|needs?|failed|fails|broke|looks?|seems?)\b"


def is_instruction(text: str) -> bool:
    """Return whether the words after `daily` begin a sentence, as `check the queue` does.

    In `daily report is late` they do not, so there `daily` only describes the report.
    """
    verb = rf"(?:{_VERBS})\b(?! {STATES})|\w+ (?:the|my|our|your|an?|all|any|me|us|it)\b|is|are"
    return bool(pattern(rf" ?(?:[,:;.]|\Z|(?:{verb}){END})").match(text))


def times_of_day(phrase: Phrase) -> list[time]:
    """Return the phrase's times of day. Raises UsageError if it has none, or one is ambiguous."""
    written = pattern(_HOUR).findall(phrase.get("clock"))
    if not written:
        example = f"{phrase.text.strip()[:60]} at 9am"
        raise phrase.refusal(f"needs a time of day. Write it like {example!r}.")
    found = pattern(rf"\b(?:to)?({_PART})").search(phrase.text)
    part = found[1].lower() if found else ""
    clocks = [_time_of_day(phrase, each, part, written[-1]) for each in written]
    names_day = phrase.parts.keys() & {"date", "monthday", "days", "weekday", "day"}
    if names_day and not ends_today(phrase):
        if "midnight" in phrase.get("clock"):
            raise phrase.refusal("may mean the start or the end of the day. Write 00:00 or 23:59.")
        if part == "night" and any(each.hour < 12 for each in clocks):
            raise phrase.refusal("is after midnight. Name the day that it falls on, not the night.")
    return sorted(set(clocks))


def ends_today(phrase: Phrase) -> bool:
    return phrase.get("day") in ("today", "tonight") and "midnight" in phrase.get("clock")


def _time_of_day(phrase: Phrase, text: str, part: str, last: str) -> time:
    if named := re.search("noon|midday|midnight", text):
        return time(0 if named[0] == "midnight" else 12)
    hour, minute, second = [*map(int, re.findall(r"\d+", text)), 0, 0][:3]
    half = re.search(r"([ap])\.?m", text)
    if hour > 23 or minute > 59 or second > 59 or (half and not 1 <= hour <= 12):
        raise phrase.refusal("is not a time. Write it like 18:30 or 6:30pm.")
    if half:
        hour = hour % 12 + (12 if half[1] == "p" else 0)
    elif part == "night" and (hour <= 5 or hour == 12):
        hour %= 12
    elif part and part != "morning" and 1 <= hour < 12:
        hour += 12
    elif not part and ":" not in text and not text.startswith("0") and hour <= 12:
        # `weekdays at 8` is the morning to everyone. `at 5` and `at 8 and 9pm` are not so clear.
        shares_pm = "p" in last and hour < int(re.findall(r"\d+", last)[0])
        if hour < 7 or shares_pm or phrase.parts.keys() == {"clock"}:
            raise phrase.refusal(f"may mean {hour}am or {hour}pm. Write which.")
    if part not in ("", "night") and (hour < 12) != (part == "morning"):
        raise phrase.refusal(f"is not in the {part}.")
    return time(hour, minute, second)


def zone_of(phrase: Phrase) -> str | None:
    """Return the zone that the phrase names, unchecked."""
    zone = phrase.get("zone").removeprefix("in ")
    return None if not zone or zone.endswith(" time") else zone if "/" in zone else "UTC"


def index_of(word: str, names: tuple[str, ...]) -> int:
    """Return the position of a weekday or a month, from its name in full or in short."""
    return [name[:3].lower() for name in names].index(word[:3].lower())
