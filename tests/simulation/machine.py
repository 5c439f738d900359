"""Processes that share one store, and the ways in which they die, stall and fail to write.

Each process is a real `Runtime`. Only the store's two threads are replaced: their batches run on
the event loop, after a seeded delay, on one SQLite connection in memory.
"""

import asyncio
import contextvars
import functools
import math
import sqlite3
from collections import Counter
from contextlib import closing

from wakeful import Runtime, StoreError
from wakeful.store import threads
from wakeful.store.sqlite import empty_store

PROCESS = contextvars.ContextVar("process")
DISK_FULL = "simulated: the disk is full"
LEASE = 60.0


@functools.cache
def _new_store():
    with closing(empty_store()) as connection:
        return connection.serialize()


class Machine:
    def __init__(self, random, clock, note):
        self.random, self.clock, self.note = random, clock, note
        self.connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=256)
        self.connection.deserialize(_new_store())
        self.processes = []
        self.odds = {}  # of each fault, at each commit
        self.planned = {}  # the fault at a commit, by its number
        self.commits = 0
        self.faults = Counter()
        self.events = []  # of each commit that had any
        self.writing_reads = 0
        self.before_commit = lambda process: None

    @property
    def living(self):
        return [each for each in self.processes if not each.dead and not each.leaving]

    def next_fault(self):
        self.commits += 1
        if self.commits in self.planned:
            return self.planned[self.commits]
        return next((name for name, odds in self.odds.items() if self.random.random() < odds), None)


class Process:
    def __init__(self, machine, agents, **options):
        self.machine = machine
        self.name = f"p{len(machine.processes)}"
        self.dead = self.leaving = False
        self.immune = False
        self.thaws_at = -math.inf
        self.runtime = Runtime(agents, clock=machine.clock, lease=LEASE, drain=2, **options)
        self.ready = asyncio.Event()
        self.tasks = []
        self._context = contextvars.copy_context()
        self._context.run(PROCESS.set, self)
        machine.processes.append(self)

    @property
    def stalled(self):
        return self.machine.clock.monotonic() < self.thaws_at

    def spawn(self, coroutine):
        self.tasks.append(asyncio.create_task(coroutine, context=self._context.copy()))
        return self.tasks[-1]

    def kill(self):
        """From now on it writes nothing and does nothing. Its tasks are only tidied away."""
        self.dead = True
        for task in self.tasks:
            task.cancel()

    def stall(self, seconds):
        """It neither reaches the store nor hears from it, while its tools and calls go on."""
        self.thaws_at = max(self.thaws_at, self.machine.clock.monotonic() + seconds)

    def shut_down(self):
        self.leaving = True
        self.runtime.shutdown()


class Pool:
    """Starts no thread. The `Reader` or `Writer` below takes the jobs itself."""

    def __init__(self, serve, **_):
        serve(self)


class _Inline:
    """Runs its batches on the event loop."""

    def __init__(self, *arguments, **options):
        self._process, self._loop = PROCESS.get(), asyncio.get_running_loop()
        self._machine = self._process.machine
        self._queued, self._busy = [], False
        super().__init__(*arguments, **options)
        self.connection, self._closing = self._machine.connection, False
        self.cursor = self.connection.cursor()
        self.backend._check_file = lambda connection: None  # it is in memory

    def serve(self, pool):
        pool.submit, pool.close = self.submit, self.close

    def close(self):
        self._closing = True

    def disconnect(self):
        if self.connection.in_transaction:
            self.connection.execute("ROLLBACK")

    def submit(self, job, priority):
        if self._closing:
            raise StoreError("The store is closed.")
        self._queued.insert(0 if priority == "urgent" else len(self._queued), job)
        self._go_on()

    def _go_on(self):
        if self._queued and not self._busy:
            self._busy = True
            self._after(self._machine.random.choice((0, 0, 0, 1, 2, 6)), self._take)

    def _after(self, rounds, step, *arguments):
        """Wait some rounds of the loop, which is what varies the interleaving, and out a stall."""
        if self._process.stalled and not self._process.dead:
            self._loop.call_at(self._process.thaws_at + 1e-6, self._after, 0, step, *arguments)
        elif rounds:
            self._loop.call_soon(self._after, rounds - 1, step, *arguments)
        else:
            self._loop.call_soon(step, *arguments)

    def _take(self):
        jobs, self._queued = self._queued, []
        self._work(jobs)

    def _run(self, jobs):
        try:
            if not self._process.dead:
                self.run(jobs)
        except Exception as error:
            self._fail(jobs, error)

    def _fail(self, jobs, error):
        self.disconnect()
        for job in jobs:
            job.error = self.explained(error)

    def _answer(self, jobs):
        if self._process.dead:
            for job in jobs:
                job.future.cancel()
        self._done(jobs)
        self._busy = False
        self._go_on()


class Reader(_Inline, threads.Reader):
    def _work(self, jobs):
        changes = self.connection.total_changes
        self._run(jobs)
        self._machine.writing_reads += self.connection.total_changes != changes
        self._after(self._machine.random.choice((0, 0, 0, 3)), self._answer, jobs)


class Writer(_Inline, threads.Writer):
    def _work(self, jobs):
        machine, process = self._machine, self._process
        fault = None if process.dead or process.immune else machine.next_fault()
        machine.before_commit(process)
        if fault:
            machine.faults[fault] += 1
            machine.note(f"{fault} of {process.name}, at commit {machine.commits}")
        if fault == "kill_before":
            process.kill()
        elif fault == "stall_before":
            process.stall(machine.random.uniform(0, 2 * LEASE))
            return self._after(0, self._commit, jobs, None)
        return self._commit(jobs, fault)

    def _commit(self, jobs, fault):
        machine, process = self._machine, self._process
        if fault == "failed_write":
            self._fail(jobs, sqlite3.OperationalError(DISK_FULL))
        else:
            self._run(jobs)
        for job in jobs:
            if job.tx and not job.error and job.tx.events:
                machine.events.append((machine.clock.monotonic(), job.tx.events))
                for event in job.tx.events:
                    machine.note(event)
        if fault == "kill_after":
            process.kill()
        elif fault == "stall_after":
            process.stall(machine.random.uniform(0, 2 * LEASE))
        self._after(0, self._answer, jobs)
