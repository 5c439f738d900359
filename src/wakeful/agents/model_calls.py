"""A turn's model calls.

`ModelClient` builds each request and keeps it within the context window. `Caller` makes one call:
its attempts, the waits between them, and its fallback models.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from wakeful.agents.base import TurnSetup
from wakeful.agents.compaction import Gauge, Plan, check_fits, plan_compaction
from wakeful.agents.config import AgentConfig
from wakeful.agents.journal import History, Progress, Stopwatch
from wakeful.agents.mending import mend_stream
from wakeful.agents.stop_policies import Timeout
from wakeful.agents.toolbox import Toolbox
from wakeful.agents.traffic import Routing, Traffic
from wakeful.core.backoff import backoff
from wakeful.core.clock import Clock
from wakeful.core.codec import new_id
from wakeful.core.durations import format_duration
from wakeful.core.errors import Failure, ModelError, WakefulError, describe_error
from wakeful.core.events import (
    CompactionEnded,
    CompactionStarted,
    Emit,
    ModelCallEnded,
    ModelCallStarted,
    ReasoningDelta,
    RetryScheduled,
    TextDelta,
    ToolArgumentsDelta,
    UsageUpdated,
)
from wakeful.core.interrupts import Interrupt, Interruptible
from wakeful.core.logs import log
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

_LEAST_WINDOW = 4000  # an overflow below this says more about the estimate than the window
RETRIES = 5
_RETRIES_BEFORE_FALLBACK = 2
_PATIENCE, _PATIENCE_BEFORE_FALLBACK = 30.0, 2.0  # for a call's place in its account's queue
_FIRST_DELAY, _LONGEST_DELAY = 0.2, 30.0
_LONGEST_WAIT = 60.0  # a longer one is not worth holding a worker for


class ModelClient:
    """Makes every model call of a turn, through the meter and open to interruption."""

    def __init__(
        self,
        config: AgentConfig,
        setup: TurnSetup,
        emit: Emit,
        *,
        toolbox: Toolbox,
        history: History,
        progress: Progress,
        stopwatch: Stopwatch,
        interruptible: Interruptible,
    ) -> None:
        self._config, self._setup, self._emit = config, setup, emit
        self._toolbox, self._history, self._progress = toolbox, history, progress
        self._stopwatch, self._interruptible = stopwatch, interruptible
        routing = setup.routing or Routing(Traffic(setup.clock))
        self._caller = Caller(emit, setup.clock, config.retries, self._spend, routing)
        self.effort = setup.effort or config.effort
        self.use(setup.model or config.model)

    def use(self, model: Model) -> None:
        self._model = model
        self._chain = [self._setup.meter(each) for each in (model, *self._config.fallback)]
        self._gauge = Gauge(self._config.compact_at)
        self._real_window: int | None = None  # as far as an overflow has shown it
        # A reply that is constrained to the schema could never be a marker.
        output = None if self._setup.split_marker else self._config.output
        self._output_schema = output.schema if output else None

    @property
    def window(self) -> int:
        return self._real_window or self._config.context_window or self._model.context_window

    async def respond(self, early: EarlyStart) -> Reply:
        """Return the model's response to the history, which is compacted once if it overflows."""
        try:
            return await self._chat(early)
        except ModelError as error:
            if error.failure.kind != "overflow" or not self._config.compact_at:
                raise
            # The real window is smaller than the request, whatever we believed.
            refused = max(self._gauge.size(self._estimate()), _LEAST_WINDOW)
            self._real_window = min(self.window, refused)
            ended = await self.compact(required=True)
            if ended is None or ended.error:
                raise
        return await self._chat(early)

    async def compact_if_full(self, incoming: int) -> None:
        """Compact if the history, with `incoming` more tokens, nearly fills the window."""
        estimate, reported = self._history.last_report()
        if reported:
            self._gauge.report(self._toolbox.tokens + estimate, reported)
        estimate = self._estimate() + incoming
        if self._gauge.is_due(estimate, self.window):
            await self.compact(required=self._gauge.is_full(estimate, self.window))

    async def compact(self, *, required: bool = False) -> CompactionEnded | None:
        """Summarise the older messages, if there are any.

        A failure leaves them as they are. If the next request cannot fit without the compaction,
        it is `required`: an excerpt stands in for a missing summary, and other failures are raised.
        """
        plan = self._plan(self.window)
        if plan is None:
            return None
        self._emit(CompactionStarted())
        try:
            plan, summary = await self._summarise(plan, required)
            self._progress.prompt_at = plan.prompt_at
            await self._history.replace(plan.apply(summary))
            ended = CompactionEnded(summary, plan.replaced)
        except ModelError as error:
            ended = CompactionEnded(error=str(error))
            if required:
                self._emit(ended)
                raise
        except BaseException as error:
            cut_short = isinstance(error, Interrupt) or not isinstance(error, Exception)
            cause = "The turn ended first." if cut_short else describe_error(error)
            self._emit(CompactionEnded(error=cause))
            raise
        self._gauge.tried(self._estimate(), self.window, compacted=not ended.error)
        self._emit(ended)
        return ended

    def _plan(self, window: int) -> Plan | None:
        return plan_compaction(
            self._history.messages,
            int(window / self._gauge.scale),
            prompt_at=self._progress.prompt_at,
            max_output=self._model.max_output,
            reserved=self._toolbox.tokens,
        )

    async def _summarise(self, plan: Plan, required: bool) -> tuple[Plan, str]:
        """Return the summary, and the plan that gave it.

        That is a smaller plan, if the window proves smaller.
        """
        try:
            reply = await self._call(plan.request)
        except ModelError as error:
            # Otherwise the history could never shrink, and every later turn would overflow too.
            halved = max(self.window // 2, _LEAST_WINDOW)
            overflowed = error.failure.kind == "overflow" and halved < self.window
            if not overflowed or (smaller := self._plan(halved)) is None:
                raise
            self._real_window = halved
            return await self._summarise(smaller, required)
        summary = reply.message.text.strip()
        if summary and reply.finish != "refusal":
            return plan, summary
        if required:
            return plan, plan.excerpt()
        raise ModelError("error", "The model wrote no summary.")

    def _estimate(self) -> int:
        return self._toolbox.tokens + self._history.tokens

    async def _chat(self, early: EarlyStart) -> Reply:
        toolbox, messages = self._toolbox, tuple(self._history.messages)
        check_fits(self._gauge.size(self._estimate()), messages, self.window, self._model.name)
        request = Request(
            toolbox.system, messages, toolbox.schemas, self._config.max_output, self.effort
        )
        if self._output_schema is not None:
            try:
                return await self._call(replace(request, output_schema=self._output_schema), early)
            except ModelError as error:
                if error.failure.kind != "error" or not error.refused:
                    raise
                log.info("The model is asked again, without an output schema: %s", error)
                self._output_schema = None
        return await self._call(request, early)

    async def _call(self, request: Request, early: EarlyStart | None = None) -> Reply:
        """Call the model. A turn that parks is not charged the time lost to provider trouble."""
        caller, before = self._caller, self._stopwatch.read()
        try:
            async with self._interruptible:
                return await caller.call(lambda: self._chain, request, early)
        except Interrupt as interrupt:
            if not (caller.routing.parks and caller.trouble and interrupt.reason == Timeout.reason):
                raise
            self._stopwatch.rewind(before)
            raise ModelError.of(caller.trouble) from None
        except ModelError as error:
            if caller.routing.parks and error.failure.is_trouble:
                self._stopwatch.rewind(before)
            raise

    def _spend(self, last: Usage, cost_usd: float | None) -> None:
        total = self._progress
        total.spend(last, cost_usd)
        self._setup.on_spend(last, cost_usd)
        self._emit(UsageUpdated(last, total.usage, total.cost_usd, last.total_tokens / self.window))


class Answered(Struct, frozen=True):
    text: str
    usage: Usage
    cost_usd: float | None


class EarlyStart(Protocol):
    """The receiver of a response's tool calls while it streams."""

    def offer(self, call: ToolCall) -> None: ...

    async def discard(self) -> None:
        """Drop the calls offered so far, since their response is discarded."""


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
                    await early.discard()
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
            log.debug("The model %s raised.", model.name, exc_info=True)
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
    """Return a sort key that puts first the failure that is likely to end soonest."""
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
