"""One model call: its attempts and fallbacks, the waits between them, and their events."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from wakeful.agents.mending import mend_stream
from wakeful.agents.progress import Progress
from wakeful.agents.traffic import Routing, Traffic
from wakeful.core.backoff import backoff
from wakeful.core.clock import Clock
from wakeful.core.codec import new_id
from wakeful.core.durations import format_duration
from wakeful.core.errors import Failure, ModelError, WakefulError, describe_error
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
_RETRIES_BEFORE_FALLBACK = 2
_PATIENCE, _PATIENCE_BEFORE_FALLBACK = 30.0, 2.0  # for a call's place in its account's queue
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


async def ask(
    model: Model,
    request: Request,
    *,
    emit: Emit,
    clock: Clock,
    fallback: Sequence[Model] = (),
    routing: Routing | None = None,
) -> Answered:
    """Make one call without tools, and return its text."""
    total = Progress()
    caller = Caller(emit, clock, RETRIES, total.spend, routing or Routing(Traffic(clock)))
    reply = await caller.call(lambda: [model, *fallback], request)
    return Answered(reply.message.text, total.usage, total.cost_usd)


@dataclass
class Caller:
    emit: Emit
    clock: Clock
    retries: int
    spend: Callable[[Usage, float | None], None]  # told of every attempt that used tokens
    routing: Routing
    trouble: Failure | None = field(default=None, init=False)  # met since the last reply

    async def call(
        self,
        chain: Callable[[], Sequence[Model]],
        request: Request,
        early: EarlyStart | None = None,
    ) -> Reply:
        """Return the first whole reply from a model or its fallbacks, or raise `ModelError`.

        `chain` is asked at each attempt, since a failing model is the one that people switch from.
        """
        traffic, models = self.routing.traffic, chain()
        order = [models.index(each) for each in traffic.in_order(models)]
        errors: list[ModelError] = []
        for place in order:

            def model(place: int = place) -> Model:
                return chain()[place]

            try:
                reply = await self._retry(model, request, early, is_last=place == order[-1])
            except ModelError as error:
                failure = error.failure
                if failure.is_trouble or failure.cause in ("credit", "model"):
                    traffic.gave_up(model(), failure)
                elif place == 0 and not errors:
                    raise
                errors.append(error)
            else:
                self.trouble = None
                traffic.answered(model())
                cause = traffic.failure_of(models[0]) if place else None
                self.routing.on_reply(model().name, request.purpose, cause)
                return reply
        raise min(errors, key=_time_to_mend)

    async def _retry(
        self,
        model: Callable[[], Model],
        request: Request,
        early: EarlyStart | None,
        *,
        is_last: bool,
    ) -> Reply:
        """Try one model of the chain until it replies, or its retries are used up."""
        traffic = self.routing.traffic
        retries = self.retries if is_last else min(self.retries, _RETRIES_BEFORE_FALLBACK)
        attempt = 1
        while True:
            if self.routing.queues:
                self.trouble = traffic.holding_back(model()) or self.trouble
                await traffic.admit(model(), _PATIENCE if is_last else _PATIENCE_BEFORE_FALLBACK)
            called, started = model(), self.clock.monotonic()
            try:
                return await self._attempt(called, request, attempt, early)
            except ModelError as error:
                if early:
                    await early.withdraw()
                failure = error.failure
                if failure.kind not in ("transient", "unreachable"):
                    raise
                if (wait := failure.retry_after or 0) > _LONGEST_WAIT:
                    message = f"{failure.message} It asks for a wait of {format_duration(wait)}."
                    raise ModelError("wait", message, retry_after=wait) from error
                self.trouble = failure
                if error.refused:
                    traffic.refused(called, failure, started)
                if attempt > retries or (not is_last and wait > _PATIENCE_BEFORE_FALLBACK):
                    raise
            own = backoff(attempt, first=_FIRST_DELAY, longest=_LONGEST_DELAY, jitter=0.25)
            delay = max(own, wait)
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


def _time_to_mend(error: ModelError) -> tuple[int, float]:
    """Rank a chain's failures, so that the one raised is the one that passes soonest."""
    failure = error.failure
    rank = {"transient": 0, "unreachable": 0, "wait": 1, "overflow": 2}.get(failure.kind, 3)
    return rank, (failure.retry_after or math.inf) if failure.kind == "wait" else 0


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
