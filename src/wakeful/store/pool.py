"""The queue of a store's work, and the threads that take from it."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Literal

from wakeful.core.errors import StoreError
from wakeful.store.parts import Part
from wakeful.store.query import Tx

Priority = Literal["urgent", "normal", "spare"]
WakeUp = SimpleQueue[None]  # an idle thread waits on its own, which is cheaper than an Event

_SPARE_EVERY = 16  # a tick is about 8 writes, so claims at this rate cannot swamp the queue
_IDLE_FOR = 10.0  # after which a thread ends, unless it is the last
_GROW_AFTER = 5.0  # since a thread could get no connection


@dataclass(slots=True, eq=False)
class Job:
    work: Callable[[Tx], Any]
    future: asyncio.Future[Any]
    lane: Hashable = None  # jobs of one lane run in order; a job with none runs alone
    part: Part | None = None
    expect: Callable[[Tx], object] | None = None
    value: Any = None
    error: BaseException | None = None
    tx: Tx | None = None


class Pool:
    """Runs `serve` on up to `size` threads, which start when there is work for them.

    Jobs with no lane are taken as one batch, after all that were queued before them and before all
    that were queued after. A spare job waits until no other job can run.
    """

    def __init__(self, serve: Callable[[Pool], None], *, size: int, batch: int) -> None:
        self.closing = False
        self._serve, self._size, self._batch = serve, size, batch
        self._lock = threading.Lock()
        self._jobs: deque[Job] = deque()
        self._spare: deque[Job] = deque()
        self._since_spare = 0
        self._busy: set[Hashable] = set()
        self._threads: set[threading.Thread] = set()
        self._idle: list[WakeUp] = []
        self._is_waking = False
        self._grow_at = 0.0
        with self._lock:
            self._start_thread()

    def submit(self, job: Job, priority: Priority = "normal") -> None:
        with self._lock:
            if self.closing:
                raise StoreError("The store is closed.")
            if priority == "urgent":
                self._jobs.appendleft(job)
            else:
                (self._spare if priority == "spare" else self._jobs).append(job)
            self._wake_one()

    def close(self) -> None:
        """Block until all that is queued has run."""
        with self._lock:
            self.closing = True
            threads = list(self._threads)
            for wake_up in self._idle:
                wake_up.put(None)
        for thread in threads:
            thread.join()

    def take(self, wake_up: WakeUp, poll: float | None) -> list[Job] | None:
        """Wait for jobs. Returns none after `poll` seconds, and None when the thread is to end."""
        with self._lock:
            if (jobs := self._take()) or self.closing:
                return jobs or self._leave()
            self._idle.append(wake_up)
            is_extra = len(self._threads) > 1
        with suppress(Empty):
            wake_up.get(timeout=_IDLE_FOR if is_extra else poll)
        with self._lock:
            if is_unwanted := wake_up in self._idle:
                self._idle.remove(wake_up)
            elif not wake_up.empty():  # it was woken just as its wait ended
                wake_up.get()
            if not (jobs := self._take()) and is_unwanted and len(self._threads) > 1:
                return self._leave()
            return jobs

    def finish(self, jobs: list[Job]) -> None:
        with self._lock:
            self._busy.discard(jobs[0].lane)

    def hand_back(self, jobs: list[Job]) -> bool:
        """Leave the jobs to another thread, if there is one. The calling thread must then end."""
        with self._lock:
            if self.closing or len(self._threads) == 1:
                return False
            self._leave()
            self._busy.discard(jobs[0].lane)
            self._jobs.extendleft(reversed(jobs))
            self._grow_at = time.monotonic() + _GROW_AFTER
            self._wake_one()
            return True

    def _leave(self) -> list[Job] | None:
        self._threads.discard(threading.current_thread())
        return None

    def _take(self) -> list[Job]:
        self._is_waking = False
        if (found := self._next()) is None:
            return []
        queue, job = found
        queue.remove(job)
        jobs = [job]
        while job.lane is None and len(jobs) < self._batch and queue and queue[0].lane is None:
            jobs.append(queue.popleft())
        self._since_spare = 0 if queue is self._spare else self._since_spare + len(jobs)
        self._busy.add(job.lane)
        self._wake_one()
        return jobs

    def _next(self) -> tuple[deque[Job], Job] | None:
        if None in self._busy:
            return None
        spare = next((job for job in self._spare if job.lane not in self._busy), None)
        if spare and self._since_spare >= _SPARE_EVERY:
            return self._spare, spare
        for job in self._jobs:
            if job.lane is None and self._busy:
                return None
            if job.lane not in self._busy:
                return self._jobs, job
        return (self._spare, spare) if spare else None

    def _wake_one(self) -> None:
        """Wake one thread. It wakes the next, so no more are woken than there is work for."""
        if self._is_waking or self.closing or self._next() is None:
            return
        if self._idle:
            self._is_waking = True
            self._idle.pop().put(None)  # the last to have worked, so that the others can end
        elif (
            len(self._busy) == len(self._threads) < self._size and time.monotonic() >= self._grow_at
        ):
            self._start_thread()

    def _start_thread(self) -> None:
        thread = threading.Thread(
            target=self._serve, args=[self], name="wakeful-store", daemon=True
        )
        self._threads.add(thread)
        self._is_waking = True
        thread.start()
