"""The threads that talk to the database, so that the event loop never waits for it."""

from __future__ import annotations

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from wakeful.core.clock import Clock
from wakeful.core.errors import StoreError
from wakeful.store import feed
from wakeful.store.backend import Backend
from wakeful.store.query import Tx
from wakeful.store.sqlite import DIALECT, empty_store

_RECONNECT_AFTER = 0.2


@dataclass(slots=True)
class Job:
    work: Callable[[Tx], Any]
    future: asyncio.Future[Any]
    value: Any = None
    error: BaseException | None = None
    tx: Tx | None = None


class ConnectionThread(ABC):
    """A thread with one connection. It takes whatever is queued as one batch."""

    poll: float | None = None

    def __init__(self, backend: Backend, clock: Clock, done: Callable[[list[Job]], None]) -> None:
        self.backend, self.clock = backend, clock
        self.connection: Any = None
        self._done = done
        self._jobs: deque[Job] = deque()
        self._wanted = threading.Event()
        self._closing = False
        self._away_since: float | None = None
        self._thread = threading.Thread(target=self._serve, name="wakeful-store", daemon=True)
        self._thread.start()

    def submit(self, job: Job, *, urgent: bool = False) -> None:
        if self._closing:
            raise StoreError("The store is closed.")
        (self._jobs.appendleft if urgent else self._jobs.append)(job)
        if not self._wanted.is_set():  # the thread looks at the queue after it clears this
            self._wanted.set()

    def close(self) -> None:
        """Run all that is queued, and then end the thread."""
        self._closing = True
        self._wanted.set()
        self._thread.join()

    @abstractmethod
    def run(self, jobs: list[Job]) -> None:
        """Fill in each job's value or error. What this raises becomes the error of them all."""

    def idle(self) -> None:  # noqa: B027  (only the writer has idle work)
        """Do periodic work. It is called between batches, and every `poll` seconds."""

    def _serve(self) -> None:
        while self._jobs or not self._closing:
            if not self._jobs:
                self._wanted.wait(self.poll)
                self._wanted.clear()
            size = min(len(self._jobs), self.backend.batch)
            if jobs := [self._jobs.popleft() for _ in range(size)]:
                try:
                    self.run(jobs)
                except Exception as error:
                    self.disconnect()  # which also rolls back
                    for job in jobs:
                        job.error = self.explained(error)
                self._done(jobs)
            self.idle()
        self.disconnect()

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()

    def explained(self, error: BaseException) -> BaseException:
        if not isinstance(error, self.backend.errors):
            return error
        explanation = self.backend.explain(error)
        explanation.__cause__ = error
        return explanation

    def begin(self, *, write: bool) -> tuple[Any, float | None] | None:
        """Return a cursor in a new transaction, and the server's time.

        None if there is no store.
        """
        while True:
            was_connected = self.connection is not None
            try:
                begun = self._begin(write)
            except self.backend.errors as error:
                if not self.backend.is_disconnect(error):
                    raise
                self.disconnect()  # nothing has happened yet, so trying again is safe
                if not was_connected and not self._wait_for_server():
                    raise
            else:
                self._away_since = None
                return begun

    def _begin(self, write: bool) -> tuple[Any, float | None] | None:
        self.connection = self.connection or self.backend.connect(create=write)
        if self.connection is None:
            return None
        cursor = self.connection.cursor()
        return cursor, self.backend.begin(cursor, write=write)

    def _wait_for_server(self) -> bool:
        """Wait for the server through a short outage.

        In a long one, each batch fails after one attempt.
        """
        self._away_since = self._away_since or time.monotonic()
        if self._closing or time.monotonic() - self._away_since >= self.backend.patience:
            return False
        time.sleep(_RECONNECT_AFTER)
        return True

    def attempt(self, job: Job, tx: Tx, after: Callable[[Tx], None] | None = None) -> None:
        try:
            job.value = job.work(tx)
            if after:
                after(tx)
            job.tx = tx
        except Exception as error:
            job.error = self.explained(error)

    def transaction(self, cursor: Any, server_time: float | None) -> Tx:
        return Tx(cursor, self.backend.dialect, self.clock, server_time)


class Reader(ConnectionThread):
    def run(self, jobs: list[Job]) -> None:
        for job in jobs:
            if not self._read(job):
                self._read(job)  # a read can be repeated

    def _read(self, job: Job) -> bool:
        """Run a batch of reads, and return False if the connection was lost meanwhile."""
        job.error = None
        if (begun := self.begin(write=False)) is None:
            with closing(empty_store()) as nothing:
                self.attempt(job, Tx(nothing.cursor(), DIALECT, self.clock))
            return True
        self.attempt(job, self.transaction(*begun))
        try:
            self.backend.end_read(begun[0])
        except self.backend.errors as error:
            if not self.backend.is_disconnect(error):
                raise
            self.disconnect()
            return job.error is None
        return True


class Writer(ConnectionThread):
    """Commits each batch at once, and between batches looks for other processes' commits."""

    def __init__(
        self,
        backend: Backend,
        clock: Clock,
        done: Callable[[list[Job]], None],
        *,
        worker: str,
        changed: Callable[[], None],
    ) -> None:
        self._worker, self._changed, self.poll = worker, changed, backend.poll
        self._looked_at = time.monotonic()
        super().__init__(backend, clock, done)

    def run(self, jobs: list[Job]) -> None:
        begun = self.begin(write=True)
        assert begun
        cursor = begun[0]
        alone = len(jobs) == 1  # which saves a round trip, since it needs no savepoint
        for job in jobs:
            if not alone:
                self.backend.savepoint(cursor, first=job is jobs[0])
            self.attempt(job, self.transaction(*begun), self._store_events)
            if job.error:
                try:
                    cursor.execute("ROLLBACK" if alone else "ROLLBACK TO SAVEPOINT job")
                except self.backend.errors:
                    if isinstance(job.error, StoreError):
                        raise job.error from None  # it took the whole transaction with it
                    raise
                if alone:
                    return
        self.backend.commit(cursor, {topic for job in jobs if job.tx for topic in job.tx.topics})

    def idle(self) -> None:
        if self.poll is None or time.monotonic() - self._looked_at < self.poll * 0.9:
            return
        self._looked_at = time.monotonic()
        errors: tuple[type[Exception], ...] = (StoreError, *self.backend.errors)
        try:
            self.connection = self.connection or self.backend.connect(create=False)
            if self.connection is None or not self.backend.changed_elsewhere(self.connection):
                return
        except errors:
            # Whoever listens reads next, and so meets the error where it can be raised.
            self.disconnect()
            self._looked_at += 1
        self._changed()

    def _store_events(self, tx: Tx) -> None:
        if tx.events:
            feed.append(tx, self._worker, tx.events)
