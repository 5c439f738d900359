"""What each option of a preset may hold. Options come from files and requests as well as code."""

from __future__ import annotations

import json
import os
import re
import reprlib
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any, get_args

from wakeful.core.durations import to_seconds
from wakeful.core.errors import UsageError, suggest
from wakeful.routines.budgets import Unit, parse_budget
from wakeful.routines.cron import check_cron
from wakeful.routines.schedule import read_hours
from wakeful.routines.spec import NotifyOn, Silence
from wakeful.routines.times import check_zone, parse_instant

# Positional arguments, by the names that they have in files, requests and messages.
FLAT_NAMES = {"text": "prompt", "expr": "cron", "when": "at"}
BUDGET_UNITS: dict[str, Unit] = {
    "cost_budget": "usd",
    "token_budget": "tokens",
    "tick_budget": "ticks",
}

_LARGEST_TEXT = 2**20
_LARGEST_COUNT = 10**9
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,99}")


def check_option(name: str, value: object) -> None:
    """Raises a UsageError that names the option, unless it may hold the value."""
    name = FLAT_NAMES.get(name, name)
    try:
        _CHECKS[name](value)
    except UsageError as error:
        raise UsageError(f"Bad `{name}`: {error}") from None


def _expect(holds: bool, wanted: str, value: object) -> None:
    if not holds:
        raise UsageError(f"it must be {wanted}, not {reprlib.repr(value)}.")


def _text(value: Any) -> str:
    _expect(isinstance(value, str), "text", value)
    if not value.strip():
        raise UsageError("it is blank.")
    if len(value.encode(errors="replace")) > _LARGEST_TEXT:
        raise UsageError("it is over the limit of 1 MB.")
    if re.search("[\0\ud800-\udfff]", value):
        raise UsageError("it holds a NUL, or bytes that are not UTF-8.")
    return str(value)


def _name(value: object) -> None:
    wanted = "1 to 100 letters, digits and `_.:@-`, starting with a letter or digit"
    _expect(bool(_NAME.fullmatch(_text(value))), wanted, value)


def _label(value: object) -> None:
    text = _text(value)
    _expect(len(text) <= 200 and text.isprintable(), "one line of at most 200 characters", value)


def _switch(value: object) -> None:
    _expect(isinstance(value, bool), "true or false", value)


def _count(least: int, value: object) -> None:
    fits = type(value) is int and least <= value <= _LARGEST_COUNT
    _expect(fits, f"a whole number from {least} to a billion", value)


def _choice(choices: tuple[str, ...], value: object) -> None:
    if (text := _text(value)[:60]) not in choices:
        raise UsageError(f"{text!r} is not one of {', '.join(choices)}.{suggest(text, choices)}")


def _duration(value: Any) -> float:
    # An integer too large for a float would overflow before it was found too long.
    return to_seconds(max(min(value, 10**15), -1) if type(value) is int else value)


def _span(value: object) -> None:
    _expect(_duration(value) > 0, "longer than zero", value)


def _pace(value: Any) -> None:
    wanted = "the shortest and the longest delay, such as ['1m', '15m']"
    _expect(isinstance(value, list | tuple) and len(value) == 2, wanted, value)
    _expect(0 < _duration(value[0]) <= _duration(value[1]), wanted, value)


def _when(value: object) -> None:
    if isinstance(value, timedelta):
        to_seconds(value, "delay")
        return
    if isinstance(value, datetime):
        _expect(value.utcoffset() is not None, "a datetime with a zone", value.isoformat())
        value = value.isoformat()
    parse_instant(_text(value), now=0, tz="UTC")


def _path(value: object) -> None:
    _text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _text_or_function(value: object) -> None:
    if not callable(value):
        _text(value)


def _watch(value: object) -> None:
    if not callable(value):
        _path(value.removeprefix("file:") if isinstance(value, str) else value)


def _each(check: Callable[[object], object], value: object) -> None:
    for item in value if isinstance(value, list | tuple) else [value]:
        check(item)


def _data(value: Any) -> None:
    _expect(isinstance(value, Mapping), "a mapping", value)
    _expect(all(isinstance(key, str) for key in value), "keyed by text", value)
    try:
        encoded = json.dumps(dict(value), allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"it must be JSON: {error}.") from None
    _text(encoded)


def _budget(unit: Unit, value: Any) -> None:
    _expect(type(value) in (str, int, float), "a number, or text such as '2/day'", value)
    parse_budget(unit, value, "UTC")


_CHECKS: dict[str, Callable[[object], object]] = {
    **dict.fromkeys(("prompt", "say", "until"), _text),
    **dict.fromkeys(("conversation", "agent", "scope", "shared_budget"), _label),
    **dict.fromkeys(("fixed_rate", "count_failed", "allow_actions", "per_replica"), _switch),
    **dict.fromkeys(("max_ticks", "max_failures"), partial(_count, 0)),
    **dict.fromkeys(("every", "probe_timeout", "grace"), _span),
    **dict.fromkeys(("until_cmd", "precheck", "check"), _text_or_function),
    **{name: partial(_budget, unit) for name, unit in BUDGET_UNITS.items()},
    "name": _name,
    "data": _data,
    "cron": lambda value: check_cron(_text(value)),
    "at": _when,
    "pace": _pace,
    "tz": lambda value: check_zone(_text(value)),
    "active": lambda value: read_hours(_text(value)),
    "times": partial(_count, 1),
    "criteria": partial(_each, _text),
    "watch": _watch,
    "checklist": _path,
    "notify": partial(_each, _text_or_function),
    "notify_on": partial(_choice, get_args(NotifyOn)),
    "silence": partial(_choice, get_args(Silence)),
}
