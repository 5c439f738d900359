"""A clock that jumps to the next deadline once everything is waiting."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeVar

from wakeful.core.clock import ApplicationCall, Clock, PendingIO, Timer
from wakeful.core.durations import to_seconds
from wakeful.core.errors import UsageError

T = TypeVar("T")

_REAL_POLL = 0.0002
_PATIENCE = 5.0  # real seconds, after which a call of the application's counts as hanging


@dataclass(order=True)
class _Timer:
    at: float
    order: int
    callback: Callable[[], object] | None = field(compare=False)
    on_wall: bool = field(compare=False)
    set_by: ApplicationCall | None = field(compare=False)

    def cancel(self) -> None:
        self.callback = None


class VirtualClock(Clock):
    """Time that moves only when a test moves it.

    It stands still while Wakeful waits for something real, such as the store or a child process,
    and for up to five real seconds while an async tool does.
    """

    def __init__(self, start: datetime | str = "2026-01-05T09:00:00Z") -> None:
        moment = datetime.fromisoformat(start) if isinstance(start, str) else start
        if moment.tzinfo is None:
            raise UsageError(f"The clock's start, {moment}, needs a time zone.")
        self._now = self._origin = moment.timestamp()
        self._timers: list[_Timer] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self._now

    def monotonic(self) -> float:
        return self._now - self._origin

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        return self._add(self._now + seconds, callback, on_wall=False)

    def call_at(self, instant: float, callback: Callable[[], object]) -> Timer:
        return self._add(instant, callback, on_wall=True)

    async def advance(self, span: float | str | timedelta = 0) -> None:
        """Let that much time pass, and return once all that was due in it has happened."""
        target = self._now + to_seconds(span)
        await self._until_idle()
        while self._ring_next(target):
            await self._until_idle()
        self._now = target

    async def run(self, work: Awaitable[T]) -> T:
        """Await `work`, moving time on whenever nothing else can happen."""
        task = asyncio.ensure_future(work)
        try:
            while True:
                await self._until_idle()
                if task.done():
                    return task.result()
                if not self._ring_next(math.inf):
                    await asyncio.sleep(_REAL_POLL)
        finally:
            task.cancel()

    def jump(self, seconds: float) -> None:
        """Move the wall clock alone, as a sleeping laptop or a corrected clock does."""
        self._now += seconds
        self._origin += seconds
        for timer in self._timers:
            timer.at += 0 if timer.on_wall else seconds
        heapq.heapify(self._timers)

    def _add(self, at: float, callback: Callable[[], object], *, on_wall: bool) -> Timer:
        timer = _Timer(at, next(self._order), callback, on_wall, ApplicationCall.current.get(None))
        heapq.heappush(self._timers, timer)
        return timer

    def _ring_next(self, limit: float) -> bool:
        while self._timers and self._timers[0].at <= limit:
            timer = heapq.heappop(self._timers)
            if timer.callback:
                self._now = max(self._now, timer.at)
                timer.callback()
                return True
        return False

    async def _until_idle(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(0)
            if any(work.loop is loop for work in tuple(PendingIO.in_flight)):
                await asyncio.sleep(_REAL_POLL)
            # asyncio has no public way to ask whether any task can run.
            elif not loop._ready:  # type: ignore[attr-defined]
                if not self._application_is_busy(loop):
                    return
                await asyncio.sleep(_REAL_POLL)

    def _application_is_busy(self, loop: asyncio.AbstractEventLoop) -> bool:
        """Return whether a call of the application's waits for something real, not this clock."""
        busy = {
            call
            for call in tuple(ApplicationCall.in_flight)
            if call.task
            and call.task.get_loop() is loop
            and time.monotonic() - call.started < _PATIENCE
            and _may_wait_for_io(call.task)
        }
        return bool(busy and busy - {timer.set_by for timer in self._timers if timer.callback})


def _may_wait_for_io(task: asyncio.Task[Any]) -> bool:
    """Return False if the task waits for an event, a lock or a queue, or sleeps past patience."""
    frames = []
    awaited: object = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        frames.append(frame)
        awaited = getattr(awaited, "cr_await", None)
    if not frames:
        return True
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    if any(name.startswith("anyio.") for name in modules):  # its sockets wait on events
        return True
    if frames[-1].f_code is asyncio.sleep.__code__:
        return bool(frames[-1].f_locals["delay"] < _PATIENCE)
    return modules[-1] not in ("asyncio.locks", "asyncio.queues")
