"""One seed: three workers, two people who steer and answer, a watcher, and the faults."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import psycopg

from benchmarks.fleet_races import promises
from benchmarks.fleet_races.worker import LEASE, World
from wakeful import At, ConflictError, Cron, Loop

PATIENCE = 60
# Imported, since a callable is stored under the name of its module.
_WORK = "from benchmarks.fleet_races.worker import main; main()"
# A lease must be freed before it is taken again, and each taking must raise the epoch.
_AUDIT = """
    CREATE TABLE doubled_leases (id text);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO doubled_leases VALUES (NEW.id);
        RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER UPDATE ON conversations FOR EACH ROW
    WHEN (NEW.owner <> OLD.owner OR (NEW.owner IS NOT NULL AND OLD.owner IS NULL
        AND NEW.epoch <= OLD.epoch))
    EXECUTE FUNCTION audit()
"""
_UNFINISHED = """
    SELECT conversation FROM turns WHERE ended_at IS NULL AND conversation <> 'hang'
    UNION SELECT conversation FROM inbox WHERE turn IS NULL
    UNION SELECT name FROM routines WHERE due_at IS NOT NULL AND name NOT IN ('hang', 'asleep')
    UNION SELECT destination FROM outbox WHERE status = 'pending' AND destination !~ 'never_returns'
"""


class Trial:
    def __init__(self, postgres, folder, seed, *, seconds, sabotage=None):
        self.db, self.folder, self.seconds = postgres.new_schema(), folder, seconds
        self.random, self.world = random.Random(seed), World(folder, seed)
        self._sabotage = [sabotage] if sabotage else []
        self.ticks_allowed, self.tokens_allowed = round(2 * seconds), round(900 * seconds)
        self.workers, self.faults, self.exit_codes = [], Counter(), []
        self.sent, self.answers, self.watched = [], [], []  # what was acknowledged, or seen
        self.stuck = []

    def ask(self, query):
        return self._connection.execute(query).fetchall()

    async def run(self):
        """Return the figures, and a line for each promise that was broken."""
        async with AsyncExitStack() as stack:
            self._connection = stack.enter_context(psycopg.connect(self.db, autocommit=True))
            stack.callback(self._kill_all)
            self.workers += [self._start_worker() for _ in range(3)]
            runtimes = [self.world.runtime(self.db) for _ in range(3)]
            *people, watcher = [await stack.enter_async_context(each) for each in runtimes]
            self.runtime = people[0]
            await self._until(lambda: self.ask("SELECT to_regclass('workers')") != [(None,)])
            await self._until(lambda: len(self.ask("SELECT id FROM workers")) == 3)
            self._connection.execute(_AUDIT)
            ((self.feed_began,),) = self.ask("SELECT coalesce(max(id), 0) FROM events")
            events = await stack.enter_async_context(watcher.events())
            async with asyncio.TaskGroup() as tasks:
                helpers = [
                    tasks.create_task(each) for each in (self._watch(events), self._answer(people))
                ]
                await self._add_routines()
                self._ends_at = time.monotonic() + self.seconds
                await asyncio.gather(self._break_workers(), *map(self._steer, people))
                if not self.ask("SELECT 1 FROM doubled_leases"):
                    await self._finish()
                for each in helpers:
                    each.cancel()
            if doubled := self.ask("SELECT DISTINCT id FROM doubled_leases"):
                return {}, [f"2: two workers held {name} at once" for (name,) in doubled]
            return await promises.check(self)

    async def _add_routines(self):
        runtime, to = self.runtime, self.world.destinations
        await runtime.set_budget(shared="tokens", tokens=self.tokens_allowed)
        await runtime.set_budget(shared="ticks", ticks=self.ticks_allowed)
        for n in range(3):
            await runtime.remember(f"s{n}", f"secret-s{n}")

        def cron(task, n, period, **options):
            prompt, where = f"task-{task} within-s{n % 3}", {"scope": f"s{n % 3}", "notify": to[n]}
            return Cron(f"*/{period} * * * * *", prompt, name=f"{task}{n}", **where, **options)

        def until(name, command):
            return Loop("task-count", every=1, times=2, until_cmd=command, name=name, notify=to[0])

        routines = [
            *(cron("act", n, 2) for n in range(6)),
            *(cron("deploy", n, 2) for n in range(2)),
            *(cron("spend", n, 1, shared_budget="tokens") for n in range(5)),
            *(cron("count", n, 1, shared_budget="ticks") for n in range(6)),
            until("met", "true"),
            until("unmet", "false"),
            Loop("task-fail", every=1, name="fail", notify=to[1]),
            Loop("task-hang", every=1, name="hang", notify=to[2]),
            Loop("task-count", every=1, times=1, name="unheard", notify=self.world.never_returns),
            At("30d", "task-act", name="asleep", notify=to[3]),
        ]
        await asyncio.gather(*map(runtime.add, routines))

    @property
    def _is_storming(self):
        return time.monotonic() < self._ends_at and not self.ask("SELECT 1 FROM doubled_leases")

    async def _steer(self, runtime):
        while self._is_storming or not self.sent:
            await asyncio.sleep(self.random.uniform(0, 0.3))
            name, choice = f"act{self.random.randrange(3, 6)}", self.random.random()
            if choice < 0.6:  # into a chat of its own, or into a routine's conversation
                to, text = self.random.choice(("chat0", "chat1", name)), f"task-chat {choice}."
                await runtime.conversation(to, notify=self.world.destinations[7]).send(text)
                self.sent.append((to, text))
            elif choice < 0.8:
                await runtime.fire(name)
            else:
                await runtime.pause(name)
                await _unless_refused(runtime.resume(name))

    async def _answer(self, people):
        """Have one person approve each call while the other rejects it."""
        while True:
            await asyncio.sleep(0.2)
            for call in await people[0].approvals():
                one, other = self.random.sample(people, 2)
                answers = [("approved", one.approve(call.id)), ("rejected", other.reject(call.id))]
                self.random.shuffle(answers)
                counted = await asyncio.gather(*(_unless_refused(each) for _, each in answers))
                said = [word for (word, _), ok in zip(answers, counted, strict=True) if ok]
                self.answers.append((call.routine, call.tick, said))

    async def _watch(self, events):
        async for event in events:
            self.watched.append(event)

    async def _break_workers(self):
        """Kill and freeze in turn, each time the worker that holds the most leases."""
        busiest = """
            SELECT (body::json ->> 'pid')::int FROM conversations JOIN workers ON workers.id = owner
            GROUP BY 1 ORDER BY count(*) DESC
        """
        while not self._sabotage:
            await asyncio.sleep(self.random.uniform(1, 2))
            if self.faults["freeze"] and not self._is_storming:
                return
            pids = [pid for (pid,) in self.ask(busiest)]
            worker = min(self.workers, key=lambda each: [*pids, each.pid].index(each.pid))
            if self.faults["kill"] <= self.faults["freeze"]:
                self.faults["kill"] += 1
                worker.kill()
                worker.wait()
                self.workers[self.workers.index(worker)] = self._start_worker()
            else:
                self.faults["freeze"] += 1
                worker.send_signal(signal.SIGSTOP)
                await asyncio.sleep(LEASE + self.random.uniform(0.2, 1 + self.seconds / 10))
                worker.send_signal(signal.SIGCONT)

    async def _finish(self):
        """Let the work end, stop the workers, and give the watcher time to catch up."""
        untried = "SELECT 1 FROM routines WHERE name ~ '^(act|deploy)' AND name NOT IN (%s)"
        await self._until(lambda: not self.ask(untried % "SELECT routine FROM ticks"))
        for (name,) in self.ask("SELECT name FROM routines WHERE kind = 'cron'"):
            await _unless_refused(self.runtime.pause(name))
        if not await self._until(lambda: not self.ask(_UNFINISHED)):
            self.stuck = self.ask(_UNFINISHED)
        for worker in self.workers:  # one that has only just started could not yet stop in order
            checked_in = f"SELECT 1 FROM workers WHERE (body::json ->> 'pid')::int = {worker.pid}"
            await self._until(lambda checked_in=checked_in: self.ask(checked_in))
            worker.terminate()
        self.exit_codes = [await asyncio.to_thread(each.wait, PATIENCE) for each in self.workers]
        stored = promises.stored_events(self)
        await self._until(lambda: len(self.watched) >= len(stored))

    async def _until(self, look):
        deadline = time.monotonic() + PATIENCE
        while not (found := look()) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        return found

    def _start_worker(self):
        env = os.environ | {"WAKEFUL_HOME": str(self.folder), "WAKEFUL_DB": self.db}
        arguments = [self.folder, str(self.random.random()), *self._sabotage]
        command = [sys.executable, "-c", _WORK, *arguments]
        with open(self.folder / "log", "a") as log:
            return subprocess.Popen(command, env=env, stderr=log, cwd=Path(__file__).parents[2])

    def _kill_all(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()


async def _unless_refused(command):
    """Return whether the command counted. Another person may have been quicker."""
    try:
        await command
    except ConflictError:
        return False
    return True
