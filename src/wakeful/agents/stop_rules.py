"""An agent's stop policies as a whole: their flat forms, their defaults and their order."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from inspect import iscoroutinefunction
from typing import Any

from wakeful.agents.stops import (
    ConsecutiveErrors,
    ContentMatch,
    LoopDetection,
    MaxRounds,
    Statistics,
    StopOnTool,
    StopPolicy,
    Timeout,
    TokenBudget,
)
from wakeful.core.durations import to_seconds
from wakeful.core.errors import UsageError, suggest

StopSpec = StopPolicy | Mapping[str, Any]

_TYPES: dict[str, Any] = {
    "max_rounds": MaxRounds,
    "timeout": Timeout,
    "token_budget": TokenBudget,
    "consecutive_errors": ConsecutiveErrors,
    "stop_on_tool": StopOnTool,
    "content_match": ContentMatch,
    "loop_detection": LoopDetection,
}
_DEFAULTS = (MaxRounds(), Timeout(), ConsecutiveErrors(), LoopDetection())
_NUMBER = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([km]?)", re.IGNORECASE)
_MULTIPLES = {"": 1, "k": 1000, "m": 1_000_000}


class StopRules:
    """Objects, then flat forms, then the defaults of the types that were not given."""

    def __init__(self, specs: StopSpec | Iterable[StopSpec] = ()) -> None:
        given = [specs] if isinstance(specs, StopPolicy | Mapping | str) else list(specs)
        policies = [each for each in given if isinstance(each, StopPolicy)]
        if any(iscoroutinefunction(each.check) for each in policies):
            raise UsageError("A stop policy is never awaited, so its check must be a plain `def`.")
        policies += [from_flat(each) for each in given if not isinstance(each, StopPolicy)]
        policies += [
            default
            for default in _DEFAULTS
            if not any(isinstance(each, type(default)) for each in policies)
        ]
        self._policies = policies
        limits = [each.seconds for each in policies if isinstance(each, Timeout) and each.seconds]
        self.time_limit = min(limits, default=None)
        windows = [each.window for each in policies if isinstance(each, LoopDetection)]
        self.keep_rounds = max(LoopDetection.window, *windows)

    def check(self, stats: Statistics, *, final_answer: bool = False) -> str | None:
        """The reason of the first policy that fires."""
        for policy in self._policies:
            if (policy.checks_final_answer or not final_answer) and (why := policy.check(stats)):
                return why if isinstance(why, str) else type(policy).__name__
        return None

    def warnings(self, stats: Statistics) -> list[str]:
        return [text for policy in self._policies if (text := policy.warning(stats))]


def from_flat(spec: object) -> StopPolicy:
    """The policy that a table such as `{"type": "timeout", "seconds": 30}` describes."""
    if not isinstance(spec, Mapping) or "type" not in spec:
        raise UsageError(
            f"{spec!r} is not a stop policy. Give one from wakeful.stop, "
            'or a table like {"type": "timeout", "seconds": 30}.'
        )
    values = dict(spec)
    name = values.pop("type")
    fields = _fields_of(name)
    for key in values:
        if key not in fields:
            hint = suggest(str(key), fields) or f" It takes {' and '.join(fields)}."
            raise UsageError(f"The stop policy {name} has no field {key!r}.{hint}")
    if fields[0] not in values and _TYPES[name] not in map(type, _DEFAULTS):
        raise UsageError(f"The stop policy {name} needs its {fields[0]}.")
    policy: StopPolicy = _TYPES[name](**values)
    return policy


def parse_stop(text: str) -> dict[str, Any]:
    """The checked flat form of `TYPE=VALUE`, as `--stop` takes it."""
    name, equals, value = text.partition("=")
    name = name.strip().replace("-", "_")
    field = _fields_of(name)[0]
    if not equals:
        raise UsageError(f"The stop policy {name} needs a value: write {name}={field.upper()}.")
    flat = {"type": name, field: _read_value(field, value)}
    from_flat(flat)
    return flat


def _fields_of(name: object) -> list[str]:
    if not isinstance(name, str) or name not in _TYPES:
        hint = suggest(str(name), _TYPES) or f" There are {', '.join(_TYPES)}."
        raise UsageError(f"There is no stop policy {name!r}.{hint}")
    return [field.name for field in dataclasses.fields(_TYPES[name])]


def _read_value(field: str, text: str) -> object:
    if field in ("pattern", "tool_name"):
        return text
    number = _NUMBER.fullmatch(text.strip())
    if field == "seconds":
        return float(number[1]) if number and not number[2] else to_seconds(text, "timeout")
    if not number:
        return text
    count = round(float(number[1]) * _MULTIPLES[number[2].lower()], 6)
    return int(count) if count.is_integer() else text
