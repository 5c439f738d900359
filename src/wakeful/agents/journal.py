"""What a turn writes to its journal: the history, and a checkpoint of its progress."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec import Struct, field

from wakeful.agents.base import Journal
from wakeful.agents.mending import Mending
from wakeful.core.clock import Clock
from wakeful.core.codec import encode, new_id
from wakeful.core.errors import StoreError
from wakeful.core.events import TurnOutcome
from wakeful.core.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    Usage,
    in_request_order,
    open_calls,
)
from wakeful.models.tokens import estimate_tokens
from wakeful.tools.base import Wait

_LEFT_OPEN = "An earlier turn ended before this call had a result. It may or may not have run."


class NoJournal:
    """The journal of a turn that is not stored."""

    async def append(self, messages: Sequence[Message], checkpoint: str) -> None:
        """Discard the messages, since this turn is not stored."""

    async def replace(self, messages: Sequence[Message], checkpoint: str) -> None:
        """Discard the messages, since this turn is not stored."""


class History:
    """A turn's messages, which are added at once and saved in batches with its checkpoint."""

    messages: list[Message]

    def __init__(
        self, messages: Sequence[Message], journal: Journal, checkpoint: Callable[[], str]
    ) -> None:
        self._journal, self._checkpoint = journal, checkpoint
        self._unsaved: list[Message] = []
        self.broken = False  # a write failed, so the turn must not go on
        self._load(messages)

    def add(self, message: Message) -> None:
        self._unsaved.append(message)
        self._take(message)

    async def save(self) -> None:
        """Write what was added, if anything was."""
        if self._unsaved:
            await self.save_checkpoint()

    async def save_checkpoint(self) -> None:
        """Write the checkpoint, with whatever was added."""
        messages, self._unsaved = self._unsaved, []
        await self._write(self._journal.append(messages, self._checkpoint()))

    async def replace(self, messages: Sequence[Message]) -> None:
        """Replace the history. Call `save` first, or the transcript misses what was added."""
        self._load(messages)
        await self._write(self._journal.replace(tuple(self.messages), self._checkpoint()))

    def close_earlier_calls(self) -> None:
        """Give a result to each call that an earlier turn left open."""
        if calls := open_calls(self.messages):
            for call in calls:
                self.add(ToolResult(call.id, call.name, _LEFT_OPEN, is_error=True))
            self.messages = in_request_order(self.messages)

    def last_report(self) -> tuple[int, int]:
        """Return the input size of the last response: our estimate, and the provider's count."""
        estimate = self.tokens
        for message in reversed(self.messages):
            estimate -= estimate_tokens(message)
            if isinstance(message, AssistantMessage):
                return estimate, message.input_tokens
        return 0, 0

    def last_step(self) -> tuple[tuple[ToolCall, ...], list[ToolResult]]:
        """Return the last response's calls and their results so far, sorting those in place."""
        for start in range(len(self.messages) - 1, -1, -1):
            if isinstance(response := self.messages[start], AssistantMessage):
                self.messages[start:] = step = in_request_order(self.messages[start:])
                return response.calls, [each for each in step if isinstance(each, ToolResult)]
        return (), []

    def _load(self, messages: Sequence[Message]) -> None:
        self.messages = []
        self.tokens = 0  # an estimate
        self.long_results: dict[str, str] = {}  # the whole text of those that were cut, by call
        for message in in_request_order(messages):
            self._take(message)

    def _take(self, message: Message) -> None:
        self.messages.append(message)
        self.tokens += estimate_tokens(message)
        if isinstance(message, ToolResult) and message.full_text is not None:
            self.long_results[message.call_id] = message.full_text

    async def _write(self, write: Awaitable[None]) -> None:
        try:
            await write
        except Exception:
            self.broken = True
            raise


class Round(Struct, frozen=True, array_like=True):
    """A finished step that called tools, reduced to what loop detection compares."""

    names: tuple[str, ...]
    fingerprint: str  # of the names, the arguments and the results


class Progress(Struct, omit_defaults=True):
    turn: str = field(default_factory=lambda: new_id("turn"))
    prompt_at: int | None = None  # where in the history the turn's own prompt is

    steps: int = 0
    calls: int = 0
    failed_calls: int = 0
    error_streak: int = 0
    usage: Usage = Usage()
    cost_usd: float | None = 0.0
    elapsed: float = 0.0
    rounds: tuple[Round, ...] = ()

    text: str = ""  # the last reply, with the earlier parts that it continues
    unfinished: bool = False  # the next response continues `text`
    continued: int = 0  # replies in a row that the output limit cut off
    mending: Mending = field(default_factory=Mending)
    output: Any = None  # the validated answer, as JSON data
    invalid_outputs: int = 0

    step_open: bool = False  # the last response's calls are not all answered and counted
    started: tuple[str, ...] = ()  # those of its calls that may have run
    # Those that have run and wait for a result, each with the text that goes before it.
    waits: dict[str, tuple[Wait, str]] = field(default_factory=dict)
    # What each of its sub-agents has added to `usage` and `cost_usd`.
    charged: dict[str, tuple[Usage, float]] = field(default_factory=dict)

    ended: tuple[TurnOutcome, str | None] | None = None  # set when there is nothing to resume
    ended_by: str | None = None  # the message of the error that stopped it

    @classmethod
    def restore(cls, checkpoint: str) -> Progress:
        try:
            return msgspec.json.decode(checkpoint, type=cls)
        except msgspec.DecodeError as error:
            raise StoreError(f"A turn's checkpoint is damaged: {error}") from error

    def spend(self, usage: Usage, cost_usd: float | None) -> None:
        self.usage += usage
        if self.cost_usd is not None:
            self.cost_usd = None if cost_usd is None else self.cost_usd + cost_usd

    def open_step(self, response: AssistantMessage, *, unfinished: bool) -> None:
        self.steps += 1
        self.calls += len(response.calls)
        self.text = self.text + response.text if self.unfinished else response.text
        self.unfinished = unfinished
        self.step_open = True

    def close_step(
        self, calls: Sequence[ToolCall], results: Sequence[ToolResult], *, keep_rounds: int
    ) -> None:
        failed = sum(result.is_error for result in results)
        self.failed_calls += failed
        self.error_streak = self.error_streak + 1 if calls and failed == len(calls) else 0
        # A step without calls breaks any cycle.
        self.rounds = (*self.rounds, _round(calls, results))[-keep_rounds:] if calls else ()
        self.step_open, self.started, self.waits, self.charged = False, (), {}, {}
        if calls:
            self.mending.note_calls(self.text, calls, results)


class Stopwatch:
    """Keeps `Progress.elapsed`, which counts only the time for which the turn really ran."""

    def __init__(self, progress: Progress, clock: Clock) -> None:
        self._progress, self._clock = progress, clock
        self.start()

    def start(self) -> None:
        self._origin = self._clock.monotonic() - self._progress.elapsed

    def read(self) -> float:
        self._progress.elapsed = self._clock.monotonic() - self._origin
        return self._progress.elapsed

    def rewind(self, elapsed: float) -> None:
        """Go back to an earlier reading, so that the time since then does not count."""
        self._progress.elapsed = elapsed
        self.start()

    def checkpoint(self) -> str:
        self.read()
        return encode(self._progress)


def _round(calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> Round:
    # Parallel calls have no order, so the same ones in another order are the same step.
    parts = sorted(
        (
            call.name,
            _canonical(call.arguments),
            result.full_text or result.text,
            encode(result.images),
        )
        for call, result in zip(calls, results, strict=True)
    )
    fingerprint = blake2b(encode(parts).encode(), digest_size=8).hexdigest()
    return Round(tuple(part[0] for part in parts), fingerprint)


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
