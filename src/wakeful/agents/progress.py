"""How far a turn has come. Its JSON is the checkpoint, so its size does not grow with the turn."""

from __future__ import annotations

import json
from collections.abc import Sequence
from hashlib import blake2b

import msgspec
from msgspec import Struct, field

from wakeful.agents.mending import Mending
from wakeful.core.clock import Clock
from wakeful.core.codec import encode, new_id
from wakeful.core.errors import StoreError
from wakeful.core.events import TurnOutcome
from wakeful.core.messages import AssistantMessage, ToolCall, ToolResult, Usage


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

    step_open: bool = False  # the last response's calls are not all answered and counted
    started: tuple[str, ...] = ()  # those of its calls that may have run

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
        self.step_open, self.started = False, ()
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
