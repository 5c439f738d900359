"""The turn of an outside agent: a program or a callable whose steps Wakeful does not control.

What such an agent did before a crash is unknown, so the turn is never run again. Its start is
journalled first, and a turn that finds a start without an end fails as `interrupted`.
"""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from copy import copy
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wakeful.agents.base import BaseAgent, BaseTurn, TurnResult, TurnSetup
from wakeful.agents.mending import split_reasoning
from wakeful.agents.observers import emitter
from wakeful.core.clock import Clock
from wakeful.core.codec import encode, new_id
from wakeful.core.durations import to_seconds
from wakeful.core.errors import Failure, UsageError, describe_error
from wakeful.core.events import TextDelta, TurnEnded, TurnStarted
from wakeful.core.messages import AssistantMessage, Message, UserMessage
from wakeful.models.base import Model

DEFAULT_TIMEOUT = 30 * 60.0

_INTERRUPTED = Failure(
    "interrupted", "The agent was cut off. What it had done is unknown, so it was not run again."
)


class _Checkpoint(Struct, frozen=True, omit_defaults=True):
    outside: Literal["started", "may_retry", "ended"]
    result: TurnResult | None = None  # under `started`, that of the earlier attempts


_STARTED = encode(_Checkpoint("started"))


class OutsideAgent(BaseAgent):
    """An agent that gets one prompt and gives one answer, and remembers nothing."""

    outside = True
    runs_a_process = False  # then its time-out is in real time, since a virtual clock waits for it

    def __init__(self, judge_model: Model | None, timeout: float | None) -> None:
        self.judge_model = judge_model
        self.timeout = DEFAULT_TIMEOUT if timeout is None else to_seconds(timeout, "time-out")

    def begin(self, setup: TurnSetup) -> BaseTurn:
        return OutsideTurn(self, setup)

    @abstractmethod
    async def answer(self, prompt: str, turn: OutsideTurn) -> None:
        """Run once, and record the answer and usage on `turn`. If cancelled, end all its work."""


class OutsideTurn(BaseTurn):
    """One run of an outside agent, which fills in `result` and `evidence` as it goes."""

    def __init__(self, agent: OutsideAgent, setup: TurnSetup) -> None:
        self.setup = copy(setup)
        self.setup.emit = emitter(setup.id or new_id("turn"), setup, ())
        self.result = TurnResult(outcome="completed", steps=1)
        self.evidence: list[Message] = []  # the tool calls that it reported, with their results
        self.message_id = new_id("msg")
        self._agent = agent
        self._scope: asyncio.Timeout | None = None
        self._halted = False

    def record(self, **fields: object) -> None:
        """Set fields of the result. They are kept if the turn is then cancelled or timed out."""
        self.result = replace(self.result, **fields)

    def say(self, text: str) -> None:
        """Add to the answer."""
        if text:
            self.record(text=self.result.text + text)
            self.setup.emit(TextDelta(self.message_id, text))

    def fail(self, failure: Failure) -> None:
        if not self._halted:  # what breaks while the agent is being ended is not the cause
            self.record(outcome="failed", reason=failure.kind, error=failure)

    def cancel(self, reason: str = "cancelled") -> None:
        self._halt("cancelled", reason)

    async def run(self) -> TurnResult:
        self.setup.emit(TurnStarted(resumed=self.setup.checkpoint is not None))
        try:
            result = await self._resume_or_start()
        except asyncio.CancelledError:
            self._announce(replace(self.result, outcome="cancelled", reason="abandoned"))
            raise
        except Exception as error:
            failure = Failure("error", describe_error(error))
            self._announce(replace(self.result, outcome="failed", reason="error", error=failure))
            raise
        self._announce(result)
        return result

    async def _resume_or_start(self) -> TurnResult:
        last = _read_checkpoint(self.setup.checkpoint)
        earlier = last.result if last else None
        if last and last.outside == "ended" and earlier:
            return earlier
        if last and last.outside == "started":
            self.record(outcome="failed", reason="interrupted", error=_INTERRUPTED)
        else:
            prompt = self._prompt()
            started = encode(_Checkpoint("started", earlier)) if earlier else _STARTED
            await self.setup.journal.append((), started)
            await self._attempt(prompt)
            self.record(text=split_reasoning(self.result.text)[1])
        return await self._finish(_added(earlier, self.result) if earlier else self.result)

    def _prompt(self) -> str:
        for message in reversed(self.setup.history):
            if isinstance(message, UserMessage):
                return message.text
        raise UsageError("An outside agent needs a prompt.")

    async def _attempt(self, prompt: str) -> None:
        if self._halted:
            return
        clock = Clock() if self._agent.runs_a_process else self.setup.clock
        seconds = self._agent.timeout
        timer = clock.call_later(seconds, self._time_out) if seconds else None
        try:
            async with asyncio.timeout(None) as self._scope:
                await self._agent.answer(prompt, self)
        except Exception as error:  # when halted, this is the scope's TimeoutError
            self.fail(Failure("error", describe_error(error)))
        finally:
            self._scope = None
            if timer:
                timer.cancel()

    def _time_out(self) -> None:
        self._halt("stopped", "timeout_reached")

    def _halt(self, outcome: str, reason: str) -> None:
        if self._halted:
            return
        self._halted = True
        self.record(outcome=outcome, reason=reason, error=None)
        if self._scope:
            self._scope.reschedule(0)

    async def _finish(self, result: TurnResult) -> TurnResult:
        messages = self.evidence
        may_retry = result.error is not None and result.error.kind in ("wait", "unreachable")
        if result.outcome == "completed" or (result.text and not may_retry):
            messages = [*messages, AssistantMessage(result.text, id=self.message_id)]
        checkpoint = _Checkpoint("may_retry" if may_retry else "ended", result)
        await self.setup.journal.append(messages, encode(checkpoint))
        return result

    def _announce(self, end: TurnResult) -> None:
        self.setup.emit(
            TurnEnded(end.outcome, end.reason, end.text, end.usage, end.cost_usd, end.error)
        )


def _read_checkpoint(text: str | None) -> _Checkpoint | None:
    if text is None:
        return None
    try:
        return msgspec.json.decode(text, type=_Checkpoint)
    except msgspec.ValidationError:
        # Another kind of agent began this turn, before the routine was edited.
        return _Checkpoint("started")


def _added(earlier: TurnResult, latest: TurnResult) -> TurnResult:
    """Return the latest result, with counts that cover every attempt."""
    costs = [each.cost_usd for each in (earlier, latest) if each.cost_usd is not None]
    return replace(
        latest,
        usage=earlier.usage + latest.usage,
        cost_usd=sum(costs) if costs else None,
        calls=earlier.calls + latest.calls,
        failed_calls=earlier.failed_calls + latest.failed_calls,
    )
