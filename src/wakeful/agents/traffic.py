"""What the turns of one worker have learnt about their providers: when to call, and which model."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wakeful.core.backoff import backoff
from wakeful.core.clock import Clock
from wakeful.core.errors import Failure, ModelError
from wakeful.core.events import Purpose
from wakeful.models.base import Model

_SLOWER, _FASTER = 1.5, 0.97  # so about one call in fourteen is refused at the limit
_FIRST_INTERVAL, _LEAST_INTERVAL = 0.1, 0.005
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 30.0
_LONGEST_PAUSE_WAITED = 10.0  # in a longer one the turn is parked, and frees its worker slot
_FORGET_AFTER = 60.0  # without a call
_PASS_OVER_FOR = 60.0
_PRECISION = 0.001


class Traffic:
    """Paces calls to providers that refuse them, and remembers which models are failing.

    A rate limit slows the whole account. Any other refusal pauses only its own model, so that a
    fallback on the same account can answer.
    """

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._throttles: dict[tuple[str, str | None], _Throttle] = {}
        self._failing: dict[tuple[str, str], tuple[float, Failure]] = {}

    async def admit(self, model: Model, patience: float) -> None:
        """Wait until the model may be called. Raises `ModelError` if that would take too long."""
        for throttle in self._throttles_of(model):
            await throttle.admit(patience)

    def holding_back(self, model: Model) -> Failure | None:
        """Return the refusal for which a call to the model would have to wait now, if any."""
        return next((each.failure for each in self._throttles_of(model) if each.is_closed), None)

    def refused(self, model: Model, failure: Failure, started: float) -> None:
        """Slow down after the refusal of a call that began at `started`."""
        key = model.account, None if failure.cause == "rate_limit" else model.name
        if key not in self._throttles:
            self._throttles[key] = _Throttle(self.clock, failure)
        self._throttles[key].refused(failure, started)

    def answered(self, model: Model) -> None:
        self._failing.pop((model.account, model.name), None)
        for throttle in self._throttles_of(model):
            throttle.answered()

    def gave_up(self, model: Model, failure: Failure) -> None:
        """Put the model behind its fallbacks for a minute, or for as long as it asked."""
        until = self.clock.monotonic() + max(failure.retry_after or 0, _PASS_OVER_FOR)
        self._failing[model.account, model.name] = until, failure

    def failure_of(self, model: Model) -> Failure | None:
        """Return why the model was last given up on, unless it has answered since."""
        found = self._failing.get((model.account, model.name))
        return found[1] if found else None

    def in_order(self, chain: Sequence[Model]) -> list[Model]:
        """Return the models in the order to try them: those just given up on come last."""
        now = self.clock.monotonic()
        passed_over = {key for key, (until, _) in self._failing.items() if until > now}
        return sorted(chain, key=lambda model: (model.account, model.name) in passed_over)

    def _throttles_of(self, model: Model) -> list[_Throttle]:
        keys = (model.account, model.name), (model.account, None)
        return [self._throttles[key] for key in keys if key in self._throttles]


@dataclass(frozen=True)
class Routing:
    """How the calls of one turn take part in the traffic."""

    traffic: Traffic
    parks: bool = False  # the turn is resumed after trouble, so that time is not held against it
    queues: bool = False  # its calls wait behind others for an account that has refused some
    # Told which model replied and, if that is a fallback, why the first did not.
    on_reply: Callable[[str, Purpose, Failure | None], None] = lambda model, purpose, cause: None


class _Throttle:
    """A queue of calls. Refusals in a row double a pause, and rate limits widen the interval."""

    def __init__(self, clock: Clock, failure: Failure) -> None:
        self.failure = failure
        self._clock = clock
        self._interval = 0.0
        self._refusals = 0  # in a row
        self._slowed_at = self._admitted_at = self._asked_until = -math.inf
        self._waiting = 0
        self._queue, self._eased = asyncio.Lock(), asyncio.Event()

    @property
    def is_closed(self) -> bool:
        return bool(self._waiting) or self._left() > _PRECISION

    async def admit(self, patience: float) -> None:
        if self._left() < -_FORGET_AFTER:
            self._interval, self._refusals = 0.0, 0
        if self.is_closed:
            await self._wait_in_queue(patience)
        self._admitted_at = self._clock.monotonic()

    def refused(self, failure: Failure, started: float) -> None:
        now = self._clock.monotonic()
        self.failure = failure
        self._asked_until = max(self._asked_until, now + (failure.retry_after or 0))
        if started <= self._slowed_at:
            return  # it was sent at the earlier rate, and says nothing about the present one
        if failure.cause == "rate_limit" and not self._refusals:
            self._interval = max(self._interval * _SLOWER, _FIRST_INTERVAL)
        self._refusals += 1
        self._slowed_at = now

    def answered(self) -> None:
        self._refusals = 0
        self._interval = self._interval * _FASTER if self._interval > _LEAST_INTERVAL else 0.0
        self._eased.set()

    def _gap(self) -> float:
        if not self._refusals:
            return self._interval
        pause = backoff(self._refusals, first=_FIRST_PAUSE, longest=_LONGEST_PAUSE)
        return max(self._interval, pause)

    def _left(self) -> float:
        opens = max(self._admitted_at, self._slowed_at) + self._gap()
        return max(opens, self._asked_until) - self._clock.monotonic()

    async def _wait_in_queue(self, patience: float) -> None:
        left = self._left()
        if left > _LONGEST_PAUSE_WAITED or left + self._waiting * self._gap() > patience:
            raise self._turned_away()
        self._waiting += 1
        try:
            async with self._clock.timeout(patience), self._queue:
                while (left := self._left()) > _PRECISION:
                    self._eased.clear()
                    timer = self._clock.call_later(left, self._eased.set)
                    try:
                        await self._eased.wait()
                    finally:
                        timer.cancel()
        except TimeoutError:
            raise self._turned_away() from None
        finally:
            self._waiting -= 1

    def _turned_away(self) -> ModelError:
        return ModelError.of(self.failure)
