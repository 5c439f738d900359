"""Stop policies: small objects that look at a turn's statistics after each step."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from msgspec import Struct

from wakeful.agents.progress import Round
from wakeful.core.durations import Duration, to_seconds
from wakeful.core.errors import UsageError
from wakeful.core.messages import Message, ToolCall, Usage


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
    rounds: tuple[Round, ...]  # the latest steps that called tools, oldest first
    conversation: str | None
    messages: Sequence[Message]  # the live history: read it, and do not keep or change it


class StopPolicy(ABC):
    """Subclass this, and pass an instance in `Agent(stop=[...])`.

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
    """Stops after a step that called this tool."""

    tool_name: str

    def __post_init__(self) -> None:
        _check_text(self.tool_name, "The tool_name of stop_on_tool")

    def check(self, stats: Statistics) -> str | None:
        called = any(call.name == self.tool_name for call in stats.last_calls)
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
