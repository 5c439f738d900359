"""Spans of time as people write them: `30s`, `1h30m`, `5 minutes`, `half an hour`."""

from __future__ import annotations

import math
import re
from datetime import timedelta

from wakeful.core.errors import UsageError

Duration = float | str | timedelta

_NAMES = {
    0.001: "ms",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_UNITS = {name: seconds for seconds, names in _NAMES.items() for name in names.split()}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?([a-z]+) ?")
_NUMBERS = {
    "a": 1,
    "an": 1,
    "one": 1,
    "two": 2,
    "three": 3,
    "four": 4,
    "five": 5,
    "six": 6,
    "seven": 7,
    "eight": 8,
    "nine": 9,
    "ten": 10,
    "eleven": 11,
    "twelve": 12,
    "fifteen": 15,
    "twenty": 20,
    "thirty": 30,
    "forty": 40,
    "forty-five": 45,
    "fifty": 50,
    "sixty": 60,
    "ninety": 90,
}
_SPELLED = re.compile(rf"(?:^|(?<= and ))({'|'.join(_NUMBERS)}) (?=[a-z]{{3}})")
_LONGEST = 100 * 365 * 86400


def read_duration(text: str) -> float | None:
    """Return seconds, or None when the text is no duration. A bare number is none."""
    rest = _in_digits(" ".join(text.lower().split()).removeprefix("every "))
    total, position = 0.0, 0
    while position < len(rest):
        part = _PART.match(rest, position)
        if not part or part[2] not in _UNITS:
            return None
        total += float(part[1]) * _UNITS[part[2]]
        position = part.end()
    return total if rest else None


def _in_digits(text: str) -> str:
    """Return `two hours`, `half an hour` or `1 hour and 5 minutes` as digits and units alone."""
    text = re.sub("^(a )?half[ -](an )?hour$", "30m", text)
    text = re.sub("^(a )?quarter (of an )?hour$", "15m", text)
    text = _SPELLED.sub(lambda found: f"{_NUMBERS[found[1]]} ", text)
    text = re.sub(r"^(\d+)( [a-z]+)? and 1 half(?(2)|( [a-z]+))$", r"\1.5\2\3", text)
    return re.sub(r"(?<=[a-z]),? and (?=\d)", " ", text)


def to_seconds(span: Duration, what: str = "duration") -> float:
    """Return seconds from a number, a timedelta or text; anything else is a UsageError."""
    if isinstance(span, str):
        seconds = read_duration(span)
    else:
        seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if not isinstance(seconds, int | float) or isinstance(seconds, bool) or math.isnan(seconds):
        raise UsageError(f"{span!r} is not a valid {what}. Write it like 30s, 5m, 1h30m or 1d.")
    if not 0 <= seconds <= _LONGEST:
        raise UsageError(f"The {what} {span!r} must be between 0 and 100 years.")
    return float(seconds)


def format_duration(seconds: float, *, parts: int = 4) -> str:
    """Return text that `read_duration` reads back. Fewer `parts` drop the smaller units."""
    if seconds < 60:
        return f"{round(max(seconds, 0), 3 if parts == 4 else 0):g}s"
    left = round(seconds)
    pieces: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or pieces:
            pieces.append(f"{count}{unit}" if count else "")
    return "".join(pieces[:parts])
