"""The value types of routine options that `core.options` does not have."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import Any

from wakeful.core.clock import to_datetime
from wakeful.core.durations import to_seconds
from wakeful.core.errors import UsageError
from wakeful.core.options import (
    COMMAND,
    DURATION,
    PATH,
    Surroundings,
    ValueType,
    absolute,
    as_list,
    check_text,
    exact_duration,
    expect,
    list_of,
    read_seconds,
)
from wakeful.routines.budgets import Unit, budget_text, parse_budget
from wakeful.routines.cron import check_cron
from wakeful.routines.recurrence import read_cron, read_every
from wakeful.routines.schedule import read_hours
from wakeful.routines.spec import CALLABLE_PREFIX, Probe
from wakeful.routines.times import check_time, check_zone, parse_instant, read_delay
from wakeful.routines.triggers import read_source

_MOST_WATCHES = 50
_MOST_CALLABLES = 8  # a worker lists every subset of a routine's callables as a capability


def budget(unit: Unit) -> ValueType:
    def check(value: Any) -> None:
        expect(type(value) in (str, int, float), "a number, or text such as '2/day'", value)
        parse_budget(unit, value, "UTC")

    return ValueType(
        check=check, pin=lambda value, _: budget_text(parse_budget(unit, value, "UTC"))
    )


def written_time(value: object) -> object:
    """Return a TOML date or time as text, so that one with no zone means the routine's zone."""
    return value.isoformat() if isinstance(value, datetime | date | time) else value


def _check_when(value: object) -> None:
    if isinstance(value, timedelta):
        to_seconds(value, "delay")
        return
    if isinstance(value, datetime):
        expect(value.utcoffset() is not None, "a datetime with a zone", value.isoformat())
    check_time(check_text(written_time(value)))


def _pin_when(value: Any, where: Surroundings) -> str:
    """Return the stored form of a time.

    A delay stays a delay, so that adding it again is no change.
    """
    text = str(written_time(value))
    delay = value.total_seconds() if isinstance(value, timedelta) else read_delay(text)
    if delay is not None:
        return exact_duration(delay)
    return to_datetime(parse_instant(text, now=where.now, tz=where.zone)).isoformat()


def _check_every(value: object) -> None:
    meaning = read_every(value) if isinstance(value, str) else {"every": value}
    if "every" in meaning:
        DURATION.check(meaning["every"])


def _check_pace(value: Any) -> None:
    wanted = "the shortest and the longest delay, such as ['1m', '15m']"
    expect(isinstance(value, list | tuple) and len(value) == 2, wanted, value)
    expect(0 < read_seconds(value[0]) <= read_seconds(value[1]), wanted, value)


def _check_data(value: Any) -> None:
    expect(isinstance(value, Mapping), "a mapping", value)
    expect(all(isinstance(key, str) for key in value), "keyed by text", value)
    try:
        encoded = json.dumps(dict(value), allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"it must be JSON: {error}.") from None
    check_text(encoded)


def _parse_data(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise UsageError("it must be a table, or JSON text.") from None


def _check_text_or_callable(value: object) -> None:
    if not callable(value):
        check_text(value)


def _pin_text_or_callable(value: Any, where: Surroundings) -> str:
    return value if isinstance(value, str) else CALLABLE_PREFIX + where.name_callable(value)


def _resolve_probe(stored: str) -> Probe:
    if stored.startswith(CALLABLE_PREFIX):
        return Probe("function", stored.removeprefix(CALLABLE_PREFIX))
    return Probe("command", stored)


def _is_url(value: object) -> bool:
    return isinstance(value, str) and bool(re.match("https?://", value, re.IGNORECASE))


def _check_watch(value: Any) -> None:
    if not callable(value):
        PATH.check(value.removeprefix("file:") if isinstance(value, str) else value)
    if isinstance(value, str) and value.startswith("feed:"):
        wanted = "feed: and then a URL, such as feed:https://example.com/rss"
        expect(_is_url(value := value.removeprefix("feed:").strip()), wanted, value)
    if _is_url(value) and not re.fullmatch(r"https?://[^\s/?#]\S*", value, re.IGNORECASE):
        raise UsageError("a URL needs a host, and holds no spaces.")


def _pin_watch(value: Any, where: Surroundings) -> str:
    if isinstance(value, os.PathLike):
        return f"file:{absolute(value, where.folder)}"
    if isinstance(value, str) and value.startswith("file:"):
        return f"file:{absolute(re.sub('^file:(//(?=/))?', '', value), where.folder)}"
    return _pin_text_or_callable(value, where)


def _resolve_watch(stored: str) -> Probe:
    if stored.startswith("file:"):
        return Probe("file", stored.removeprefix("file:"))
    if stored.startswith("feed:"):
        return Probe("feed", stored.removeprefix("feed:").strip())
    return Probe("url", stored) if _is_url(stored) else _resolve_probe(stored)


def _check_watches(value: Any) -> None:
    sources = as_list(value)
    if len(sources) > _MOST_WATCHES or sum(map(callable, sources)) > _MOST_CALLABLES:
        raise UsageError(
            f"the limit is {_MOST_WATCHES} sources, of which {_MOST_CALLABLES} may be callables."
        )
    for each in sources:
        _check_watch(each)


def _pin_watches(value: Any, where: Surroundings) -> str | list[str]:
    """Return the stored form of the sources. A list of one is stored as that one."""
    pinned = list(dict.fromkeys(_pin_watch(each, where) for each in as_list(value)))
    return pinned[0] if len(pinned) == 1 else pinned


def _resolve_watches(stored: str | list[str]) -> Probe | tuple[Probe, ...] | None:
    if isinstance(stored, str):
        return _resolve_watch(stored)
    return tuple(map(_resolve_watch, stored)) or None


WHEN = ValueType(check=_check_when, pin=_pin_when)
EVERY = replace(DURATION, check=_check_every)
CRON = ValueType(
    check=lambda value: read_cron(check_text(value)),
    pin=lambda value, _: check_cron(value),
    extent="phrase",
)
ZONE = ValueType(
    check=lambda value: check_zone(check_text(value)), pin=lambda value, _: check_zone(value)
)
SOURCE = ValueType(check=lambda value: read_source(check_text(value)))
HOURS = ValueType(check=lambda value: read_hours(check_text(value)))
PACE = ValueType(
    check=_check_pace,
    parse=lambda text: text.split(","),
    pin=lambda value, _: [exact_duration(read_seconds(each)) for each in value],
    resolve=lambda stored: tuple(map(to_seconds, stored)),
    json_types=("array",),
)
DATA = ValueType(
    check=_check_data,
    parse=_parse_data,
    pin=lambda value, _: json.loads(json.dumps(dict(value))),
    json_types=("object",),
    extent="command",
)
PROBE = replace(
    COMMAND, check=_check_text_or_callable, pin=_pin_text_or_callable, resolve=_resolve_probe
)
WATCH = replace(list_of(COMMAND), check=_check_watches, pin=_pin_watches, resolve=_resolve_watches)
DESTINATIONS = replace(
    list_of(
        ValueType(
            check=_check_text_or_callable,
            pin=lambda value, where: _pin_text_or_callable(value, where).strip(),
            may_hold_secret=True,
        )
    ),
    resolve=lambda stored: tuple(dict.fromkeys(stored)),
)
