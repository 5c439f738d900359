"""Break a fleet in each way that it promises to survive, and check what it did.

    python -m benchmarks.fleet_faults [--routines 200] [--period 30] [--rounds 2]

Three worker processes share PostgreSQL and Temporal, both started here on loopback. Each tick
calls one acting tool, which writes a line to a file, and sends one report to a webhook. In each
round a worker is killed in mid-turn, another is frozen past its lease and thawed, and each server
is killed and started again. The exit code is 1 if any promise was broken.
"""

import argparse
import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psycopg

from tests.support.servers import PostgresServer, TemporalServer
from tests.support.sinks import WebhookSink
from wakeful import Agent, Cron, Runtime, ToolContext, ToolResult
from wakeful.testing import Call, Say, ScriptedModel

RESUME_WITHIN = 30
PATIENCE = 300
DESTINATIONS = 10  # each is served in order, one report at a time


def agent(folder):
    async def act(ctx: ToolContext) -> str:
        """Do something that must not be done twice."""
        with open(folder / "acts", "a") as acts:
            acts.write(f"{ctx.routine} {ctx.tick}\n")
        await asyncio.sleep(0.5)  # so that some faults come between the act and its result
        return "done"

    def answer(request):
        has_acted = isinstance(request.messages[-1], ToolResult)
        return Say("I acted.", delay=0.5) if has_acted else Say(calls=[Call("act")], delay=0.5)

    return Agent(ScriptedModel(answer), tools=[act])


async def work(folder):
    logging.basicConfig(format="%(asctime)s %(process)d %(name)s %(message)s")
    async with Runtime(agent(folder)) as runtime:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, runtime.shutdown)
        await runtime.serve()


def wait_until(look, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {PATIENCE} s for {what}.")
        time.sleep(0.2)
    return found


class Fleet:
    """Three workers, and the faults that can befall them. With no Temporal, the local driver."""

    def __init__(self, postgres, temporal, folder, lease):
        self.postgres, self.temporal, self.folder, self.lease = postgres, temporal, folder, lease
        self.db = postgres.new_database()
        self.connection = psycopg.connect(self.db, autocommit=True)
        self.workers = []
        self.resumed_after = {"kill": [], "freeze": []}

    def __enter__(self):
        self.workers += [self.start_worker() for _ in range(3)]
        return self

    def __exit__(self, *_):
        self.connection.close()
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def start_worker(self):
        settings = {"HOME": self.folder, "DB": self.db, "LEASE": self.lease}
        settings["TEMPORAL"] = self.temporal.address if self.temporal else ""
        env = os.environ | {f"WAKEFUL_{key}": str(value) for key, value in settings.items()}
        command = [sys.executable, "-m", "benchmarks.fleet_faults", "--worker", self.folder]
        with open(self.folder / "log", "a") as log:
            return subprocess.Popen(command, env=env, stderr=log, cwd=Path(__file__).parents[1])

    def ask(self, query, *parameters):
        return self.connection.execute(query, parameters).fetchall()

    def kill(self):
        worker, held = self._catch_in_mid_turn()
        worker.kill()
        worker.wait()
        self.workers[self.workers.index(worker)] = self.start_worker()
        self.resumed_after["kill"] += self._time_takeovers(*held)

    def freeze(self):
        worker, held = self._catch_in_mid_turn()
        self.resumed_after["freeze"] += self._time_takeovers(*held)
        worker.send_signal(signal.SIGCONT)

    def restart_postgres(self):
        self.connection.close()
        self.postgres.restart()
        self.connection = psycopg.connect(self.db, autocommit=True)

    def restart_temporal(self):
        self.temporal.restart()

    def _catch_in_mid_turn(self):
        """Stop a worker that holds leases. Gives it, with the time and the epochs of those."""
        leases = """
            SELECT conversations.id, epoch FROM conversations JOIN workers ON workers.id = owner
            WHERE (workers.body::json ->> 'pid')::int = %s
        """

        def catch():
            worker = max(self.workers, key=lambda each: len(self.ask(leases, each.pid)))
            worker.send_signal(signal.SIGSTOP)
            stopped_at = time.monotonic()
            time.sleep(0.1)  # a commit may be on its way
            if held := dict(self.ask(leases, worker.pid)):
                return worker, (stopped_at, held)
            return worker.send_signal(signal.SIGCONT)

        return wait_until(catch, "a turn to begin")

    def _time_takeovers(self, since, held):
        taken = {}

        def look():
            for name, epoch in self.ask("SELECT id, epoch FROM conversations"):
                if epoch > held.get(name, epoch):
                    taken.setdefault(name, time.monotonic() - since)
            return len(taken) == len(held)

        wait_until(look, "the turns to be taken over")
        return list(taken.values())

    def see_every_routine_tick(self):
        now, late = time.time(), "SELECT 1 FROM routines WHERE name NOT IN (%s) LIMIT 1"
        recent = "SELECT routine FROM ticks WHERE slot > %s AND ended_at IS NOT NULL"
        wait_until(lambda: not self.ask(late % recent, now), "each routine to tick")

    def finish(self):
        """Pause every routine, let the turns and the sends end, and stop the workers."""
        unfinished = """
            SELECT 1 FROM turns WHERE ended_at IS NULL
            UNION SELECT 1 FROM outbox WHERE status = 'pending'
        """

        async def pause(runtime):
            await asyncio.gather(*(runtime.pause(each.name) for each in await runtime.list()))

        self.with_runtime(pause)
        wait_until(lambda: not self.ask(unfinished), "the turns and reports to finish")
        for worker in self.workers:  # one that has only just started could not yet stop in order
            checked_in = f"SELECT 1 FROM workers WHERE (body::json ->> 'pid')::int = {worker.pid}"
            wait_until(partial(self.ask, checked_in), "a worker to check in")
            worker.terminate()
        return [worker.wait(PATIENCE) for worker in self.workers]

    def with_runtime(self, use):
        async def main():
            async with Runtime(agent(self.folder), db=self.db, min_interval=1) as runtime:
                return await use(runtime)

        return asyncio.run(main())


def run(postgres, temporal, folder, *, routines, period, lease, faults):
    """Gives the figures, and a list of the promises that were broken."""

    async def add(runtime):
        def routine(n):
            url = f"{sink.url}/{n % DESTINATIONS}"
            return Cron(
                _staggered(n * period // routines, period), "Act.", name=f"r{n}", notify=url
            )

        added = await asyncio.gather(*(runtime.add(routine(n)) for n in range(routines)))
        return {each.name: each.next_at for each in added}

    async def read(runtime):
        logs = {name: await runtime.log(name) for name in first_slots}
        return logs, await runtime.reports(limit=10**9)

    with WebhookSink() as sink, Fleet(postgres, temporal, folder, lease) as fleet:
        first_slots = fleet.with_runtime(add)
        wait_until(lambda: len(fleet.ask("SELECT id FROM workers")) == 3, "the workers")
        for fault in faults:
            getattr(fleet, fault)()
            print(f"{time.strftime('%X')} {fault}", file=sys.stderr)
            time.sleep(min(period / 3, 10))
        fleet.see_every_routine_tick()
        exit_codes = fleet.finish()
        logs, reports = fleet.with_runtime(read)

    acts = Counter((folder / "acts").read_text().splitlines())
    ticks = [tick for log in logs.values() for tick in log]
    broken = [
        *(text for name in logs for text in _slot_faults(logs[name], first_slots[name], period)),
        *(f"the tool ran {count} times in {act}" for act, count in acts.items() if count > 1),
        *_report_faults(ticks, reports, sink.accepted),
        *(f"a worker exited with {code}" for code in exit_codes if code),
    ]
    figures = {
        "ticks": len(ticks),
        "slots": sum(tick.count for tick in ticks),
        "acts": acts.total(),
        "reports": len(reports),
        "reports_received": len(sink.accepted),
    }
    for fault, times in fleet.resumed_after.items():
        if times:
            figures[f"resumed_after_{fault}"] = {
                "turns": len(times),
                "most_s": round(max(times), 1),
            }
        broken += [f"a turn resumed {t:.0f} s after a {fault}" for t in times if t > RESUME_WITHIN]
    return figures, broken


def _staggered(offset, period):
    if period < 60:
        return f"{offset}-59/{period} * * * * *"
    return f"{offset % 60} {offset // 60}-59/{period // 60} * * * *"


def _slot_faults(log, first_slot, period):
    """A row counts its slot, those that it was late for, and those that passed while it ran."""

    def slots_by(moment):
        return 1 + (moment - first_slot).total_seconds() // period

    counted = 0
    for tick in log:
        due, ended = slots_by(tick.due_at), slots_by(tick.ended_at)
        if due <= counted:
            yield f"{tick.routine} {tick.number} ran a slot that was already counted"
        counted += tick.count
        if not due <= counted <= ended:
            yield f"{tick.routine} has counted {counted} slots by its slot {due:g}"


def _report_faults(ticks, reports, received):
    arrived = {body["id"] for body in received}
    yield from (f"report {each.id} never arrived" for each in reports if each.id not in arrived)
    results = Counter((each.routine, each.tick) for each in reports if each.kind == "result")
    for tick in ticks:
        if (tick.outcome, count := results[tick.routine, tick.number]) != ("reported", 1):
            yield f"{tick.routine} {tick.number} is {tick.outcome}, with {count} reports"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--routines", type=int, default=200)
    parser.add_argument("--period", type=int, default=30, choices=(10, 15, 20, 30, 60, 120, 180))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return asyncio.run(work(options.worker))

    folder = Path(tempfile.mkdtemp(prefix="wakeful-faults-"))
    print(f"The workers log to {folder / 'log'}", file=sys.stderr)
    faults = ["kill", "freeze", "restart_postgres", "restart_temporal"] * options.rounds
    with ExitStack() as stack:
        servers = map(stack.enter_context, (PostgresServer(fsync=True), TemporalServer()))
        sizes = {"routines": options.routines, "period": options.period}
        figures, broken = run(*servers, folder, **sizes, lease=15, faults=faults)
    print(json.dumps(figures | {"broken": broken}, indent=2))
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
