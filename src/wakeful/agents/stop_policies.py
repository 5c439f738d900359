"""Stop policies, which end a turn early: each type, their flat forms, and their defaults."""

from __future__ import annotations

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any, ClassVar, Literal

from msgspec import Struct

from wakeful.agents.journal import Round
from wakeful.core.durations import Duration, to_seconds
from wakeful.core.errors import UsageError, suggest
from wakeful.core.messages import Message, ToolCall, ToolResult, Usage


class Statistics(Struct, frozen=True, kw_only=True):
    """One turn so far, once a step's results are in. Earlier turns count for nothing here."""

    steps: int
    calls: int
    failed_calls: int
    error_streak: int  # steps in a row in which every call failed
    usage: Usage
    cost_usd: float | None
    elapsed: float  # seconds, without downtime and waits for approval
    last_text: str
    last_calls: tuple[ToolCall, ...]
    last_results: tuple[ToolResult, ...] = ()
    rounds: tuple[Round, ...]  # the latest steps that called tools, oldest first
    conversation: str | None
    messages: Sequence[Message]  # the live history: read it, and do not keep or change it


class StopPolicy(ABC):
    """A rule that ends a turn early. Subclass it, and pass an instance in `Agent(stop=[...])`.

    One instance serves all of an agent's turns, so it should keep no state of its own.
    """

    # Whether to check after the final answer too. Limits do not: the turn is ending anyway.
    checks_final_answer: ClassVar[bool] = False

    @abstractmethod
    def check(self, stats: Statistics) -> str | None:
        """Return the reason to stop now, such as `too_expensive`, or None to go on."""

    def warning(self, stats: Statistics) -> str | None:
        """Return a message for the model before its next step, or None."""
        return None


@dataclass(frozen=True)
class MaxRounds(StopPolicy):
    """Stops after this many steps. 0 is no limit."""

    rounds: int = 50

    def __post_init__(self) -> None:
        check_count(self.rounds, "The rounds of max_rounds")

    def check(self, stats: Statistics) -> str | None:
        return "max_rounds_reached" if 0 < self.rounds <= stats.steps else None


@dataclass(frozen=True, init=False)
class Timeout(StopPolicy):
    """Stops a turn that has run this long, even in the middle of a call. 0 is no limit."""

    reason: ClassVar[str] = "timeout_reached"
    seconds: float

    def __init__(self, seconds: Duration = 30 * 60) -> None:
        object.__setattr__(self, "seconds", to_seconds(seconds, "timeout"))

    def check(self, stats: Statistics) -> str | None:
        return self.reason if 0 < self.seconds <= stats.elapsed else None


@dataclass(frozen=True)
class TokenBudget(StopPolicy):
    """Stops once input and output tokens add up to this many. 0 is no limit."""

    max_total: int

    def __post_init__(self) -> None:
        check_count(self.max_total, "The max_total of token_budget")

    def check(self, stats: Statistics) -> str | None:
        return "token_budget_exceeded" if 0 < self.max_total <= stats.usage.total_tokens else None


@dataclass(frozen=True)
class ConsecutiveErrors(StopPolicy):
    """Stops after this many steps in a row in which every call failed. 0 is no limit."""

    max: int = 5

    def __post_init__(self) -> None:
        check_count(self.max, "The max of consecutive_errors")

    def check(self, stats: Statistics) -> str | None:
        return "consecutive_errors_exceeded" if 0 < self.max <= stats.error_streak else None


@dataclass(frozen=True)
class StopOnTool(StopPolicy):
    """Stops after a step in which a call of this tool succeeded."""

    tool_name: str

    def __post_init__(self) -> None:
        _check_text(self.tool_name, "The tool_name of stop_on_tool")

    def check(self, stats: Statistics) -> str | None:
        called = any(r.name == self.tool_name and not r.is_error for r in stats.last_results)
        return "tool_called" if called else None


@dataclass(frozen=True)
class ContentMatch(StopPolicy):
    """Stops after a step whose text holds the pattern: literally, unless `regex` is set."""

    checks_final_answer = True
    pattern: str
    regex: bool = False

    def __post_init__(self) -> None:
        _check_text(self.pattern, "The pattern of content_match")
        if not isinstance(self.regex, bool):
            raise UsageError(f"The regex of content_match is true or false, not {self.regex!r}.")
        if self.regex:
            try:
                re.compile(self.pattern)
            except re.error as error:
                raise UsageError(f"{self.pattern!r} is no regular expression: {error}.") from None

    def check(self, stats: Statistics) -> str | None:
        text = stats.last_text
        found = re.search(self.pattern, text) if self.regex else self.pattern in text
        return "content_matched" if found else None


@dataclass(frozen=True)
class LoopDetection(StopPolicy):
    """Stops when a step, or a cycle of steps, has run three times running. 0 turns it off.

    Steps are the same when their tools, arguments and results are, or with `match="names"`
    when their tools are.
    """

    window: int = 20
    match: Literal["all", "names"] = "all"

    def __post_init__(self) -> None:
        check_count(self.window, "The window of loop_detection")
        if self.window in (1, 2):
            raise UsageError("The window of loop_detection must hold 3 steps or more, or be 0.")
        if self.match not in ("all", "names"):
            raise UsageError(f"The match of loop_detection is all or names, not {self.match!r}.")

    def check(self, stats: Statistics) -> str | None:
        return "loop_detected" if self._repeats(stats.rounds, times=3) else None

    def warning(self, stats: Statistics) -> str | None:
        if not self._repeats(stats.rounds, times=2) or self._repeats(stats.rounds[:-1], times=2):
            return None
        return (
            "You are repeating the same tool calls. Try something else or give your answer: "
            "if they repeat once more, this turn will be stopped."
        )

    def _repeats(self, rounds: Sequence[Round], *, times: int) -> bool:
        keys = [each.names for each in rounds] if self.match == "names" else rounds
        longest = min(self.window // 3, len(keys) // times)
        return any(
            keys[-period * times : -period] == keys[-period * (times - 1) :]
            for period in range(1, longest + 1)
        )


def check_count(value: object, what: str) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 0:
        raise UsageError(f"{what} must be a whole number, 0 or more, not {value!r}.")


def _check_text(value: object, what: str) -> None:
    if not isinstance(value, str) or not value:
        raise UsageError(f"{what} must be some text, not {value!r}.")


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
    """An agent's stop policies: objects, then flat forms, then defaults for the other types."""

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
        budgets = [each.max_total for each in policies if isinstance(each, TokenBudget)]
        self.token_limit = min(filter(None, budgets), default=None)
        windows = [each.window for each in policies if isinstance(each, LoopDetection)]
        self.keep_rounds = max(LoopDetection.window, *windows)

    def check(self, stats: Statistics, *, final_answer: bool = False) -> str | None:
        """Return the reason of the first policy that fires."""
        for policy in self._policies:
            if (policy.checks_final_answer or not final_answer) and (why := policy.check(stats)):
                return why if isinstance(why, str) else type(policy).__name__
        return None

    def warnings(self, stats: Statistics) -> list[str]:
        return [text for policy in self._policies if (text := policy.warning(stats))]


def from_flat(spec: object) -> StopPolicy:
    """Return the policy that a table such as `{"type": "timeout", "seconds": 30}` describes."""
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
    """Return the checked flat form of `TYPE=VALUE`, as `--stop` takes it."""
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
