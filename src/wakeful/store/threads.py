"""The threads that talk to the database, so that the event loop never waits for it."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from wakeful.core.clock import Clock
from wakeful.core.errors import StoreError
from wakeful.core.logs import log
from wakeful.store import feed
from wakeful.store.backend import Backend
from wakeful.store.pool import Job, Pool, WakeUp
from wakeful.store.query import Rerun, Tx
from wakeful.store.sqlite import DIALECT, empty_store

T = TypeVar("T")

_RECONNECT_AFTER = 0.2


class _HandedBack(BaseException):
    """The thread could get no connection, and has left its jobs to one that may have one."""


class ConnectionThread(ABC):
    """One thread of a pool, with a connection of its own."""

    poll: float | None = None

    def __init__(self, backend: Backend, clock: Clock, done: Callable[[list[Job]], None]) -> None:
        self.backend, self.clock = backend, clock
        self.connection: Any = None
        self.cursor: Any = None
        self._done = done
        self._away_since: float | None = None

    @abstractmethod
    def run(self, jobs: list[Job]) -> None:
        """Fill in each job's value or error. What this raises becomes the error of them all."""

    def idle(self) -> None:  # noqa: B027  (only the writer has idle work)
        """Do periodic work. It is called between batches, and every `poll` seconds."""

    def serve(self, pool: Pool) -> None:
        self._pool, wake_up = pool, WakeUp()
        while (jobs := pool.take(wake_up, self.poll)) is not None:
            if jobs:
                self._jobs = jobs
                try:
                    self.run(jobs)
                except _HandedBack:
                    return
                except Exception as error:
                    self.disconnect()  # which also rolls back
                    for job in jobs:
                        job.error = self.explained(error)
                self._done(jobs)
                pool.finish(jobs)
                self._jobs = jobs = []  # so that an idle thread keeps no result alive
            self.idle()
        self.disconnect()

    def connect(self, *, create: bool) -> bool:
        """Connect if need be. Returns False if there is no store."""
        if self.connection is None and (connection := self.backend.connect(create=create)):
            self.connection, self.cursor = connection, self.backend.cursor(connection)
        return self.connection is not None

    def disconnect(self) -> None:
        connection, self.connection, self.cursor = self.connection, None, None
        if connection is not None:
            connection.close()

    def explained(self, error: BaseException) -> BaseException:
        if not isinstance(error, self.backend.errors):
            return error
        explanation = self.backend.explain(error)
        explanation.__cause__ = error
        return explanation

    def begin(self, start: Callable[[], T], *, create: bool) -> T | None:
        """Call `start`, which begins a transaction, once connected. None if there is no store."""
        while True:
            was_connected = self.connection is not None
            try:
                begun = start() if self.connect(create=create) else None
            except self.backend.errors as error:
                if not self.backend.is_disconnect(error):
                    raise
                self.disconnect()  # nothing has happened yet, so trying again is safe
                if not was_connected and not self._wait_for_server():
                    raise
            else:
                self._away_since = None
                return begun

    def _wait_for_server(self) -> bool:
        """Wait out a short outage. In a long one, each batch fails after a single attempt."""
        if self._pool.hand_back(self._jobs):  # the server may only have no more connections
            raise _HandedBack
        self._away_since = self._away_since or time.monotonic()
        if self._pool.closing or time.monotonic() - self._away_since >= self.backend.patience:
            return False
        time.sleep(_RECONNECT_AFTER)
        return True

    def attempt(self, job: Job, tx: Tx, after: Callable[[Tx], None] | None = None) -> None:
        job.error = job.tx = None
        try:
            job.value = job.work(tx)
            if after:
                after(tx)
            job.tx = tx
        except Exception as error:
            job.error = self.explained(error)


class Reader(ConnectionThread):
    def run(self, jobs: list[Job]) -> None:
        for job in jobs:
            try:
                self._read_twice(job, of_feed=False)
            except Rerun:
                self._end_read()
                self._read_twice(job, of_feed=True)

    def _read_twice(self, job: Job, *, of_feed: bool) -> None:
        """Run the read, and once more if the connection was lost meanwhile."""

        def start() -> Tx:
            return self.backend.begin_read(self.cursor, self.clock, of_feed=of_feed)

        for _ in range(2):
            if (tx := self.begin(start, create=False)) is None:
                with closing(empty_store()) as nothing:
                    return self.attempt(job, Tx(nothing.cursor(), DIALECT, self.clock))
            self.attempt(job, tx)
            if self._end_read() or job.error is None:
                break
        return None

    def _end_read(self) -> bool:
        """Return whether the connection is still there."""
        try:
            self.backend.end_read(self.cursor)
        except self.backend.errors as error:
            if not self.backend.is_disconnect(error):
                raise
            self.disconnect()
        return self.connection is not None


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
        super().__init__(backend, clock, done)
        self._worker, self._changed, self.poll = worker, changed, backend.poll
        self._looked_at = time.monotonic()

    def run(self, jobs: list[Job]) -> None:
        if jobs[0].part:
            try:
                return self._run_narrow(jobs[0])
            except Rerun as cause:
                log.debug("A write of %s needs the whole store: %s.", jobs[0].part.key, cause)
                self.backend.roll_back(self.cursor, to_savepoint=False)
        return self._run_exclusive(jobs)

    def _run_narrow(self, job: Job) -> None:
        def start() -> Tx:
            assert job.part
            return self.backend.begin_narrow(self.cursor, self.clock, job.part, job.expect)

        tx = self.begin(start, create=True)
        assert tx
        try:
            job.value = job.work(tx)
            self._store_events(tx)
            self.backend.commit(self.cursor, tx.topics)
            job.tx = tx
        except Exception as error:
            if self.backend.is_deadlock(error):
                raise Rerun("it met a deadlock") from error
            job.error = self.explained(error)
            self._undo(job, to_savepoint=False)

    def _run_exclusive(self, jobs: list[Job]) -> None:
        backend = self.backend
        new_tx = self.begin(lambda: backend.begin_write(self.cursor, self.clock), create=True)
        assert new_tx
        alone = len(jobs) == 1  # and so needs no savepoint

        def finish(tx: Tx) -> None:
            self._store_events(tx)
            if not alone:
                backend.finish(self.cursor)

        for job in jobs:
            if not alone:
                backend.savepoint(self.cursor, first=job is jobs[0])
            self.attempt(job, new_tx(), finish)
            if job.error:
                self._undo(job, to_savepoint=not alone)
                if alone:
                    return
        backend.commit(self.cursor, {topic for job in jobs if job.tx for topic in job.tx.topics})

    def _undo(self, job: Job, *, to_savepoint: bool) -> None:
        try:
            self.backend.roll_back(self.cursor, to_savepoint=to_savepoint)
        except self.backend.errors:
            if isinstance(job.error, StoreError):
                raise job.error from job.error.__cause__  # it took the whole transaction with it
            raise

    def idle(self) -> None:
        if self.poll is None or time.monotonic() - self._looked_at < self.poll * 0.9:
            return
        self._looked_at = time.monotonic()
        errors: tuple[type[Exception], ...] = (StoreError, *self.backend.errors)
        try:
            if not self.connect(create=False):
                return
            if not self.backend.changed_elsewhere(self.connection):
                return
        except errors:
            # Whoever listens reads next, and so meets the error where it can be raised.
            self.disconnect()
            self._looked_at += 1
        self._changed()

    def _store_events(self, tx: Tx) -> None:
        if events := [*tx.shown, *tx.events]:
            self.backend.before_events(self.cursor)
            feed.append(tx, self._worker, events)
