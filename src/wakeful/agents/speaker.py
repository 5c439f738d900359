"""The model's side of a turn: its requests, what they cost, and keeping them within the window."""

from __future__ import annotations

from wakeful.agents.calls import Caller, EarlyStart
from wakeful.agents.compaction import Gauge, Plan, check_fits, plan_compaction
from wakeful.agents.interrupts import Interrupt
from wakeful.agents.state import TurnState
from wakeful.agents.stops import Timeout
from wakeful.agents.traffic import Routing, Traffic
from wakeful.core.errors import ModelError, describe_error
from wakeful.core.events import CompactionEnded, CompactionStarted, UsageUpdated
from wakeful.core.messages import Usage
from wakeful.models.base import Model, Reply, Request

_LEAST_WINDOW = 4000  # an overflow below this says more about the estimate than the window


class Speaker:
    """Makes every model call of a turn, through the meter and open to interruption."""

    def __init__(self, state: TurnState) -> None:
        self._config, self._setup, self._emit = state.config, state.setup, state.emit
        self._toolbox, self._history, self._progress = state.toolbox, state.history, state.progress
        self._interruptible = state.interruptible
        self._stopwatch, clock = state.stopwatch, state.setup.clock
        routing = state.setup.routing or Routing(Traffic(clock))
        self._caller = Caller(state.emit, clock, state.config.retries, self._spend, routing)
        self.effort = state.setup.effort or state.config.effort
        self.use(state.setup.model or state.config.model)

    def use(self, model: Model) -> None:
        self._model = model
        self._chain = [self._setup.meter(each) for each in (model, *self._config.fallback)]
        self._gauge = Gauge(self._config.compact_at)
        self._real_window: int | None = None  # as far as an overflow has shown it

    @property
    def window(self) -> int:
        return self._real_window or self._config.context_window or self._model.context_window

    async def respond(self, early: EarlyStart) -> Reply:
        """The model's response to the history, which is compacted once if it overflows."""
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

    async def make_room(self, incoming: int) -> None:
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
        """The summary, and the plan that gave it: a smaller one, if the window proves smaller."""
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
        self._emit(UsageUpdated(last, total.usage, total.cost_usd, last.total_tokens / self.window))
