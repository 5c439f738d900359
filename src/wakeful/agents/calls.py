"""One model call: its attempts, the waits between them, and the events that they give."""

from __future__ import annotations

import logging
import random
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from wakeful.agents.mending import mend_stream
from wakeful.agents.progress import Progress
from wakeful.core.clock import Clock
from wakeful.core.codec import new_id
from wakeful.core.durations import format_duration
from wakeful.core.errors import ModelError, WakefulError, describe_error
from wakeful.core.events import (
    Emit,
    ModelCallEnded,
    ModelCallStarted,
    ReasoningDelta,
    RetryScheduled,
    TextDelta,
    ToolArgumentsDelta,
)
from wakeful.core.messages import ToolCall, Usage
from wakeful.models.base import (
    ArgumentsChunk,
    CallChunk,
    Model,
    ReasoningChunk,
    Reply,
    Request,
    TextChunk,
)
from wakeful.models.tokens import estimate_request, estimate_tokens

RETRIES = 5
_FIRST_DELAY, _LONGEST_DELAY = 0.2, 30.0
_LONGEST_WAIT = 60.0  # a longer one is not worth holding a worker for

_log = logging.getLogger("wakeful")


class Answered(Struct, frozen=True):
    text: str
    usage: Usage
    cost_usd: float | None


class EarlyStart(Protocol):
    """Whoever wants a response's calls as they stream."""

    def offer(self, call: ToolCall) -> None: ...

    async def withdraw(self) -> None:
        """The response that made the calls offered so far is discarded."""


async def ask(model: Model, request: Request, *, emit: Emit, clock: Clock) -> Answered:
    """One call without tools, for its text."""
    total = Progress()
    reply = await Caller(emit, clock, RETRIES, total.spend).call(lambda: model, request)
    return Answered(reply.message.text, total.usage, total.cost_usd)


@dataclass(frozen=True)
class Caller:
    emit: Emit
    clock: Clock
    retries: int
    spend: Callable[[Usage, float | None], None]  # told of every attempt that used tokens

    async def call(
        self, model: Callable[[], Model], request: Request, early: EarlyStart | None = None
    ) -> Reply:
        """Try until there is a whole reply, or raise the `ModelError` that ended the trying.

        `model` is asked at each attempt, since a failing model is the one that people switch from.
        """
        attempt = 1
        while True:
            try:
                return await self._attempt(model(), request, attempt, early)
            except ModelError as error:
                if early:
                    await early.withdraw()
                failure = error.failure
                if failure.kind not in ("transient", "unreachable"):
                    raise
                if (wait := failure.retry_after or 0) > _LONGEST_WAIT:
                    message = f"{failure.message} It asks for a wait of {format_duration(wait)}."
                    raise ModelError("wait", message, retry_after=wait) from error
                if attempt > self.retries:
                    raise
            delay = max(_backoff(attempt), wait)
            self.emit(RetryScheduled(attempt, delay, failure.message))
            await self.clock.sleep(delay)
            attempt += 1

    async def _attempt(
        self, model: Model, request: Request, attempt: int, early: EarlyStart | None
    ) -> Reply:
        message_id = new_id("msg")
        call = (message_id, request.purpose, attempt, model.name)

        def end(usage: Usage | None, error: str | None = None, billed: float | None = None) -> None:
            cost_usd = model.cost(usage) if usage and billed is None else billed
            self.emit(ModelCallEnded(*call, usage, cost_usd, error))
            if usage:
                self.spend(usage, cost_usd)

        self.emit(ModelCallStarted(*call))
        try:
            reply = await _stream(model, request, message_id, self.emit, early)
        except ModelError as error:
            end(error.usage, describe_error(error), error.billed_usd)
            raise
        except WakefulError as error:
            end(None, describe_error(error))
            raise
        except Exception as error:
            _log.debug("The model %s raised.", model.name, exc_info=True)
            end(None, describe_error(error))
            raise ModelError("error", describe_error(error)) from error
        except BaseException:
            end(None, "The call was cancelled.")
            raise
        message = replace(
            reply.message,
            id=message_id,
            model=reply.message.model or model.name,
            input_tokens=reply.usage.input_tokens if reply.usage else 0,
        )
        # Where a provider reports no usage, an estimate keeps the limits in force.
        usage = reply.usage or Usage(estimate_request(request), estimate_tokens(message))
        end(usage, billed=reply.billed_usd)
        return Reply(message, reply.usage, reply.finish)


def _backoff(attempt: int) -> float:
    doubled = _FIRST_DELAY * 2.0 ** min(attempt - 1, 16)
    return min(doubled * random.uniform(1, 1.25), _LONGEST_DELAY)


async def _stream(
    model: Model, request: Request, message_id: str, emit: Emit, early: EarlyStart | None
) -> Reply:
    shown = request.purpose == "chat"  # a summary or a verdict is not the agent speaking
    reply = None
    async with aclosing(mend_stream(model, request)) as chunks:
        async for chunk in chunks:
            if type(chunk) is Reply:
                reply = chunk
            elif not shown:
                continue
            elif type(chunk) is TextChunk:
                emit(TextDelta(message_id, chunk.text))
            elif type(chunk) is ReasoningChunk:
                emit(ReasoningDelta(message_id, chunk.text))
            elif type(chunk) is ArgumentsChunk:
                emit(ToolArgumentsDelta(message_id, chunk.call_id, chunk.name, chunk.text))
            elif type(chunk) is CallChunk and early:
                early.offer(chunk.call)
    if reply is None:
        raise ModelError("transient", f"The stream from {model.name} ended without a reply.")
    return reply
