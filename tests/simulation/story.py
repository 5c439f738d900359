"""One seed's story: a storm of faults and commands, a calm in which to recover, and a silence."""

import asyncio
import logging
import random
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from unittest.mock import patch

from tests.simulation import machine, promises
from tests.simulation.machine import LEASE, PROCESS, Machine, Process
from tests.simulation.people import NAMES, POOL, POOL_TOKENS, People
from tests.simulation.timeline import Stuck, Timeline, WallClock, numbered_hash
from tests.simulation.world import FALLBACK, MODELS, PRICE, World, sink
from tests.support.internals import services_of, worker_of
from wakeful import StoreError
from wakeful.core.codec import plain
from wakeful.routines.presets import options_of
from wakeful.store.store import Store
from wakeful.testing import ScriptedModel

STORM, CALM = 240.0, 220.0
APPROVAL_EXPIRY, FOLLOWUP_DEPTH = 150.0, 2

_FAULTS = ("kill_before", "kill_after", "stall_before", "stall_after", "failed_write")
_EXPECTED_LOGS = (
    "Another worker has taken over",
    "A report was not sent, and will be tried again",
    "An outside agent is charged only",
    "It may only read, so it is not offered",
    machine.DISK_FULL,
)


def run(seed, *, planned=None, storm=STORM, trace=None):
    """Play a seed. `planned` faults, by commit number, take the place of the random ones."""
    ids = random.Random(f"ids {seed}")
    random.seed(seed)  # the jitter of retries
    story = Story(seed, planned, storm, trace)
    logger = logging.getLogger("wakeful")
    with ExitStack() as stack:
        for replaced in (
            patch("wakeful.core.codec.os", SimpleNamespace(urandom=ids.randbytes)),
            patch("wakeful.store.store.Pool", machine.Pool),
            patch("wakeful.store.store.Reader", machine.Reader),
            patch("wakeful.store.store.Writer", machine.Writer),
            patch.object(threading.Thread, "start", lambda thread: None),
            patch.object(Store, "_open", set()),
            patch.object(Store, "__hash__", numbered_hash),
            patch.object(asyncio.Event, "__hash__", numbered_hash),
            patch.object(logger, "handle", story.logged),
        ):
            stack.enter_context(replaced)
        runner = stack.enter_context(asyncio.Runner(loop_factory=Timeline))
        runner.get_loop().set_exception_handler(story.unhandled)
        try:
            runner.run(story.play())
        except Stuck as error:
            story.problems.append(f"3: {error}")
        for process in story.machine.processes:
            process.kill()
    story.machine.connection.close()
    return story


class Story:
    def __init__(self, seed, planned, storm, trace):
        self.random = random.Random(seed)
        self.problems = []
        self._planned, self._storm, self._trace = planned, storm, trace

    async def play(self):
        self.clock = WallClock()
        self.machine = Machine(self.random, self.clock, self.note)
        self.world = self.machine.world = World(self.random, self.clock, self.note)
        self.people = People(self.random, self.world)
        self._agents = self.world.agents(NAMES)
        self._workers = self.random.choice((2, 2, 3))
        self._latest = self.clock.now()

        # It only looks, and adds the first routines, so no fault touches it.
        observer = self._process()
        observer.immune = True
        PROCESS.set(observer)
        async with observer.runtime as runtime:
            await runtime.set_budget(shared=POOL, tokens=POOL_TOKENS)
            for _ in range(self.random.randint(1, 3)):
                await self.people.add(runtime)
            await self._weather_the_storm()
            await self._recover(runtime)
            self.problems += promises.while_running(self, await promises.read_all(self, runtime))
            await self._fall_silent(runtime)
            self.problems += promises.at_rest(self, await promises.read_all(self, runtime))
            for process in self._serving():
                process.shut_down()
            await asyncio.sleep(10)
        if left := asyncio.all_tasks() - {asyncio.current_task()}:
            self.problems.append(f"7: tasks outlive their runtime: {sorted(map(repr, left))}")

    async def _weather_the_storm(self):
        random, machine = self.random, self.machine
        if self._planned is None:
            machine.odds = {fault: random.choice((0, 0.005, 0.02)) for fault in _FAULTS}
        machine.planned, machine.before_commit = self._planned or {}, self._race
        self.world.trouble = random.choice((0, 0.05, 0.15))
        while self.clock.monotonic() < self._storm:
            await self._staff()
            await asyncio.sleep(random.choice((0.001, 1, 10, 20, 40)))
            if ready := [each for each in self._serving() if each.ready.is_set()]:
                self._happen(random.choice(ready))
        machine.odds, machine.planned, self.storm_commits = {}, {}, machine.commits
        machine.before_commit = lambda process: None
        self.world.trouble = self.world.offline_until = self.world.sink_down_until = 0
        self.world.overloaded_until.clear()

    def _race(self, process):
        """Commands also come between one commit of a busy worker and its next."""
        serves = process.ready.is_set() and process in self._serving()
        if serves and worker_of(process.runtime).running and self.random.random() < 0.08:
            self._own(process, self.people.steer(process.runtime))

    def _happen(self, process):
        random, now = self.random, self.clock.monotonic()
        what = random.choices(list(_HAPPENINGS), list(_HAPPENINGS.values()))[0]
        if what == "command":
            self._own(process, self.people.steer(process.runtime))
            return
        self.note(f"{what} ({process.name})")
        self.machine.faults[what] += 1
        if what == "kill":
            process.kill()
        elif what == "stall":
            process.stall(random.uniform(0, 2 * LEASE))
        elif what == "shutdown":
            process.shut_down()
        elif what == "outage":
            self.world.offline_until = now + random.uniform(5, 150)
        elif what == "overload":
            for model in random.sample((*MODELS, FALLBACK), random.randint(1, 3)):
                self.world.overloaded_until[model] = now + random.uniform(5, 240)
        elif what == "sink_outage":
            self.world.sink_down_until = now + random.uniform(5, 100)
        else:
            self._latest = max(self._latest, self.clock.now())
            self.clock.jump(random.choice((20, 200, 4000)) * (1 if what == "jump_forward" else -1))

    async def _recover(self, runtime):
        self.note("calm")
        # What was booked before the clock went back waits for the clock to get there again.
        self.clock.jump(max(self._latest - self.clock.now(), 0))
        self.calm_from = self.clock.now()
        for _ in range(4):
            await self._staff()
            await asyncio.sleep(CALM / 4)
            await self.people.answer(runtime)

    async def _fall_silent(self, runtime):
        """Stop everything. Then nothing may be spent, and no task may be left over."""
        self.note("silence")
        for _ in range(20):  # a person's turn may yet book a follow-up
            for routine in await runtime.list():
                if routine.status in ("active", "paused"):
                    await runtime.stop(routine.name)
            await self.people.answer(runtime)
            spent = len(self.world.bills), len(self.world.effects)
            await asyncio.sleep(LEASE)
            waiting = await runtime.approvals() or await runtime.list(status="active")
            if not waiting and spent == (len(self.world.bills), len(self.world.effects)):
                break
        self.clock.jump(3600)  # past the longest backoff of a send
        await asyncio.sleep(15)
        if spent != (len(self.world.bills), len(self.world.effects)):
            self.problems.append("7: work went on with no routine active")
        if busy := [each.name for each in self._serving() if worker_of(each.runtime).running]:
            self.problems.append(f"7: {busy} still hold tasks for conversations")

    async def _staff(self):
        for _ in range(self._workers - len(self._serving())):
            process = self._process()
            self.note(f"{process.name} starts")
            self._own(process, self._serve(process))
        for process in self._serving():
            if process.ready.is_set() and process.knows != set(self.people.presets):
                self._own(process, self._learn_callables(process))

    def _process(self):
        process = Process(
            self.machine,
            self._agents,
            notify=sink,
            judge_model=ScriptedModel('{"verdict": "continue"}', price=PRICE),
            approval_expiry=APPROVAL_EXPIRY,
            max_followup_depth=FOLLOWUP_DEPTH,
        )
        process.knows = set()
        return process

    def _serving(self):
        return [each for each in self.machine.living if not each.immune]

    async def _serve(self, process):
        try:
            async with process.runtime as runtime:
                await self._learn_callables(process)
                process.ready.set()
                with suppress(StoreError):  # a worker that cannot write at its start says so
                    await runtime.serve()
                process.leaving = True
                await asyncio.gather(*process.tasks[1:], return_exceptions=True)
        finally:
            process.leaving = True

    async def _learn_callables(self, process):
        """What `add` does at an application's start, without bringing back what was removed."""
        process.knows = set(self.people.presets)
        for preset in list(self.people.presets.values()):
            if preset.precheck or preset.watch or preset.check or preset.until_cmd:
                drafted = await process.runtime.internal.routines.draft(
                    preset.kind, options_of(preset)
                )
                registry = services_of(process.runtime).registry
                registry.register(drafted.callables, drafted.spec.callable_probes)
        worker_of(process.runtime).look_again()

    def _own(self, process, coroutine):
        def ended(task):
            if not process.dead and not task.cancelled() and task.exception():
                self._unexpected(f"{process.name} raised", task.exception())
            elif not task.cancelled():
                task.exception()

        process.spawn(coroutine).add_done_callback(ended)

    def note(self, what):
        if self._trace:
            what = what if isinstance(what, str) else _brief(what)
            self._trace(f"{self.clock.monotonic():9.3f} {self.clock.now() % 86400:9.3f} {what}")

    def logged(self, record):
        process, message = PROCESS.get(None), record.getMessage()
        if process and process.dead:
            return
        self.note(f"logged: {message}")
        if not any(expected in message for expected in _EXPECTED_LOGS):
            self._unexpected(f"logged: {message}", record.exc_info[1] if record.exc_info else None)

    def unhandled(self, loop, context):
        self._unexpected(f"the loop says: {context['message']}", context.get("exception"))

    def _unexpected(self, what, error):
        if machine.DISK_FULL not in repr(error):
            self.problems.append(f"unexpected: {what} {error!r}")
            if error and self._trace:
                logging.getLogger("simulation").error(what, exc_info=error)


def _brief(event):
    fields = plain(event)
    return " ".join(f"{key}={fields[key]}" for key in _TRACED if fields.get(key))


_TRACED = ("type", "routine", "tick", "outcome", "status", "reason", "resumed", "due_at", "text")
_HAPPENINGS = {
    "command": 20,
    "kill": 1,
    "stall": 1.5,
    "shutdown": 1,
    "outage": 1.5,
    "overload": 2,
    "sink_outage": 1,
    "jump_forward": 0.7,
    "jump_back": 0.4,
}
