"""The store's async interface: run a function in a transaction, and wait for changes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, TypeVar

from wakeful.core.clock import Clock, PendingIO
from wakeful.core.events import Emit
from wakeful.store.location import backend_for
from wakeful.store.parts import Part
from wakeful.store.pool import Job, Pool, Priority
from wakeful.store.query import Tx
from wakeful.store.threads import Reader, Writer

T = TypeVar("T")

_READERS = 2

ANY = "any"  # the topic of every commit that has a topic
ELSEWHERE = "elsewhere"  # another process committed, which may wake every other topic too


class Store:
    """Runs functions in transactions, on threads.

    On any database, a write sees no change but its own in the rows that it uses.
    """

    _open: ClassVar[set[Store]] = set()

    def __init__(
        self, location: str, clock: Clock, *, worker: str, publish: Emit, writers: int = 8
    ) -> None:
        """Set up the store. `writers` limits its writing connections, if it can use several."""
        self.backend = backend = backend_for(location)
        self.writers = writers if backend.is_concurrent else 1
        self._loop = asyncio.get_running_loop()
        self._publish = publish
        self._listeners: dict[str, set[asyncio.Event]] = {}
        self._stop_listening: Callable[[], None] | None = None
        done, changed = self._from_thread, self._heard

        def read(pool: Pool) -> None:
            Reader(backend, clock, done).serve(pool)

        def write(pool: Pool) -> None:
            Writer(backend, clock, done, worker=worker, changed=changed).serve(pool)

        self._readers = Pool(
            read, size=_READERS if backend.is_concurrent else 1, batch=backend.batch
        )
        self._writers = Pool(write, size=self.writers, batch=backend.batch)
        self._open.add(self)

    async def read(self, work: Callable[[Tx], T]) -> T:
        """Run `work` on a snapshot. It may be run twice."""
        lane = object() if self.backend.is_concurrent else None
        value: T = await self._run(self._readers, Job(work, self._loop.create_future(), lane))
        return value

    async def write(
        self,
        work: Callable[[Tx], T],
        *,
        only: Part | None = None,
        expect: Callable[[Tx], object] | None = None,
        urgent: bool = False,
        spare: bool = False,
    ) -> T:
        """Run `work` whole or not at all, and return once it is on disk.

        With `only`, the write is narrow: on PostgreSQL it locks that part, and runs beside the
        writes of other parts. If `work` then uses rows that are not the part's, it is undone and
        run again under the exclusive lock, so it must do nothing outside `tx` that cannot be done
        twice. `expect` calls `Tx.expect` for the reads that can go with the lock.

        Writes that may use the same rows happen in the order they were asked for, even if the
        caller is cancelled meanwhile. But an `urgent` write goes first, and a narrow one that is
        `spare` waits until the others leave a connection free.
        """
        part = only if self.backend.is_concurrent else None
        job = Job(work, self._loop.create_future(), part, part, expect)
        priority: Priority = "urgent" if urgent else "spare" if spare and part else "normal"
        value: T = await self._run(self._writers, job, priority)
        return value

    async def identity(self) -> str:
        """Return the store's id, which is the same in every process. This creates the store."""
        return await self.write(self.backend.identity)

    @contextmanager
    def listen(self, topic: str, event: asyncio.Event | None = None) -> Iterator[asyncio.Event]:
        """Return an event that is set after each commit that may concern the topic."""
        if self._stop_listening is None:
            self._stop_listening = self.backend.listen(self._heard)
        event = event or asyncio.Event()
        listeners = self._listeners.setdefault(topic, set())
        listeners.add(event)
        try:
            yield event
        finally:
            listeners.discard(event)
            if not listeners:
                del self._listeners[topic]

    async def wait_for(self, look: Callable[[Tx], T | None], *topics: str) -> T:
        """Return what `look` finds, reading again after each commit on one of the topics."""
        changed = asyncio.Event()
        with ExitStack() as listening:
            for topic in topics:
                listening.enter_context(self.listen(topic, changed))
            while (found := await self.read(look)) is None:
                await changed.wait()
                changed.clear()
        return found

    async def aclose(self) -> None:
        self._open.discard(self)
        self._stop_listening = self._stop_listening or (lambda: None)  # too late to start
        with PendingIO():
            await asyncio.to_thread(self._close)

    def _close(self) -> None:
        self._readers.close()
        self._writers.close()
        assert self._stop_listening
        self._stop_listening()

    async def _run(self, pool: Pool, job: Job, priority: Priority = "normal") -> Any:
        with PendingIO():
            pool.submit(job, priority)
            return await job.future

    def _from_thread(self, jobs: list[Job]) -> None:
        self._soon(self._deliver, jobs)

    def _heard(self, topics: Collection[str] | None = None) -> None:
        """Wake the listeners after another store object's commit. It is safe from any thread."""
        self._soon(self._wake, None if topics is None else (*topics, ELSEWHERE))

    def _soon(self, callback: Callable[..., None], *arguments: Any) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _deliver(self, jobs: list[Job]) -> None:
        topics: set[str] = set()
        for job in jobs:
            if job.tx and not job.error:
                topics |= job.tx.topics
                for event in job.tx.events:
                    self._publish(event)
            if job.future.done():
                continue
            if job.error:
                job.future.set_exception(job.error)
            else:
                job.future.set_result(job.value)
        if not topics:
            return
        self._wake(topics)
        for other in tuple(self._open):  # runtimes in one process need not wait for the next look
            if other is not self and other.backend.location == self.backend.location:
                other._heard()

    def _wake(self, topics: Collection[str] | None) -> None:
        for topic in self._listeners if topics is None else (*topics, ANY):
            for listener in self._listeners.get(topic, ()):
                listener.set()
