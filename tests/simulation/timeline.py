"""An event loop and a clock on which no time is real, so that a seed always runs the same way."""

import asyncio
import itertools
import selectors
from datetime import datetime

from wakeful.core.clock import Clock

START = datetime.fromisoformat("2026-01-05T08:50:00Z").timestamp()

_MOST_ROUNDS_AT_AN_INSTANT = 50_000


class Stuck(Exception):
    """Time cannot go on: either nothing will ever happen, or something spins."""


class _Leaping(selectors.SelectSelector):
    """Where a real loop would wait for its next timer, this one moves the time."""

    now = 0.0
    _rounds = 0

    def select(self, timeout=None):
        self._rounds = 0 if timeout else self._rounds + 1
        if timeout is None or self._rounds > _MOST_ROUNDS_AT_AN_INSTANT:
            self._rounds = 0
            raise Stuck("Nothing can happen." if timeout is None else "Something spins.")
        self.now += timeout
        return []


def numbered_hash(self):
    """A serial number. Hashed by address, a set's order would differ from run to run."""
    if not hasattr(self, "_number"):
        self._number = next(Timeline.numbers)
    return self._number


class _Task(asyncio.Task):
    __hash__ = numbered_hash


class Timeline(asyncio.SelectorEventLoop):
    def __init__(self):
        Timeline.numbers = itertools.count()
        self._leaping = _Leaping()
        super().__init__(self._leaping)
        self.set_task_factory(lambda loop, coroutine, **more: _Task(coroutine, loop=loop, **more))

    def time(self):
        return self._leaping.now

    def call_soon_threadsafe(self, callback, *arguments, context=None):
        return self.call_soon(callback, *arguments, context=context)

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        future.set_result(function(*arguments))
        return future


class WallClock(Clock):
    """The timeline's time, and a wall clock that can be set forward and back."""

    def __init__(self):
        self._loop = asyncio.get_running_loop()
        self._offset = START
        self._appointments = {}

    def now(self):
        return self._offset + self._loop.time()

    def monotonic(self):
        return self._loop.time()

    def call_at(self, instant, callback):
        return _WallTimer(self, instant, callback)

    def jump(self, seconds):
        self._offset += seconds
        for appointment in list(self._appointments):
            appointment.cancel()
            appointment.book()


class _WallTimer:
    def __init__(self, clock, instant, callback):
        self._clock, self._instant, self._callback = clock, instant, callback
        self.book()

    def book(self):
        # A microsecond late, so that rounding cannot make it early.
        delay = max(self._instant - self._clock.now(), 0) + 1e-6
        self._timer = self._clock.call_later(delay, self._ring)
        self._clock._appointments[self] = None

    def cancel(self):
        self._timer.cancel()
        self._clock._appointments.pop(self, None)

    def _ring(self):
        self.cancel()
        self._callback()
