"""Time, behind one small class so that tests can replace it.

Instants are seconds since the epoch. Spans use the monotonic clock, which stands still while
the machine sleeps; appointments use the wall clock, which does not.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import ClassVar, Protocol, overload

from wakeful.core.logs import log

_LONGEST_NAP = 1.0


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The real clock."""

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, callback)

    def call_at(self, instant: float, callback: Callable[[], object]) -> Timer:
        return _WallTimer(self, instant, callback)

    async def sleep(self, seconds: float) -> None:
        rung = asyncio.Event()
        timer = self.call_later(seconds, rung.set)
        try:
            await rung.wait()
        finally:
            timer.cancel()

    async def wait(self, event: asyncio.Event, until: float | None) -> None:
        """Return when the event is set, or at `until`, and leave the event clear."""
        timer = None if until is None else self.call_at(until, event.set)
        try:
            await event.wait()
            event.clear()
        finally:
            if timer:
                timer.cancel()

    @asynccontextmanager
    async def timeout(self, seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
        """Limit a block's time as `asyncio.timeout` does, on this clock."""
        async with asyncio.timeout(None) as scope:
            timer = (
                None if seconds is None else self.call_later(seconds, lambda: scope.reschedule(0))
            )
            try:
                yield scope
            finally:
                if timer:
                    timer.cancel()


class _WallTimer:
    """A timer for a wall-clock time.

    It looks at that clock each second, since a sleeping laptop stops the loop's timers.
    """

    def __init__(self, clock: Clock, instant: float, callback: Callable[[], object]) -> None:
        self._clock, self._instant, self._callback = clock, instant, callback
        self._nap()

    def _nap(self) -> None:
        left = self._instant - self._clock.now()
        # To the next whole second, so that all appointments share one wake-up of the loop.
        nap = _LONGEST_NAP - self._clock.monotonic() % _LONGEST_NAP
        self._timer = self._clock.call_later(min(left, nap), self._look)

    def _look(self) -> None:
        if self._clock.now() >= self._instant:
            self._callback()
        else:
            self._nap()

    def cancel(self) -> None:
        self._timer.cancel()


class PendingIO:
    """Wraps a wait for a thread, a socket or a process: a virtual clock stands still meanwhile."""

    in_flight: ClassVar[set[PendingIO]] = set()

    def __enter__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.in_flight.add(self)

    def __exit__(self, *_: object) -> None:
        self.in_flight.discard(self)


class ApplicationCall:
    """Wraps a wait for an application's coroutine, whose own I/O is not marked as `PendingIO`."""

    in_flight: ClassVar[set[ApplicationCall]] = set()
    current: ClassVar[ContextVar[ApplicationCall]] = ContextVar("application_call")

    def __enter__(self) -> None:
        self.task, self.started = asyncio.current_task(), time.monotonic()
        self._token = self.current.set(self)
        self.in_flight.add(self)

    def __exit__(self, *_: object) -> None:
        self.in_flight.discard(self)
        # A coroutine that is left behind by its loop is closed from another context.
        with suppress(ValueError):
            self.current.reset(self._token)


@overload
def to_datetime(instant: float) -> datetime: ...
@overload
def to_datetime(instant: None) -> None: ...
def to_datetime(instant: float | None) -> datetime | None:
    return None if instant is None else datetime.fromtimestamp(instant, UTC)


def machine_zone() -> str:
    """Return the name of this machine's time zone."""
    from tzlocal import get_localzone_name

    try:
        return get_localzone_name() or "UTC"
    except (LookupError, ValueError) as error:
        log.warning("The machine's time zone is unknown (%s), so UTC is used.", error)
        return "UTC"
