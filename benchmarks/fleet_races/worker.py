"""The trial's agent, and its worker process, whose `main` takes FOLDER SEED [SABOTAGE].

What the tools do, the model bills and the destinations receive is noted in files, apart from the
store, so that the store can be checked against it.
"""

import asyncio
import json
import logging
import random
import re
import signal
import sys
import time
from pathlib import Path

from wakeful import Agent, ModelError, Policy, Runtime, ToolContext, Usage
from wakeful.store import parts
from wakeful.store.pipeline import Pipeline
from wakeful.store.postgres import Postgres
from wakeful.store.postgres_tx import NarrowTx
from wakeful.testing import Call, Say, ScriptedModel

LEASE = 2
DESTINATIONS = 8


class World:
    """All that is outside the store."""

    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.destinations = [self._destination(n) for n in range(DESTINATIONS)]

    def note(self, name, *facts):
        with open(self.folder / f"{name}.jsonl", "ab", buffering=0) as file:
            file.write(f"{json.dumps(facts)}\n".encode())

    def noted(self, name):
        path = self.folder / f"{name}.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        return [tuple(json.loads(line)) for line in lines]

    def runtime(self, db):
        tools, policy = [self.act, self.deploy, self.hang], Policy(ask=["deploy"])
        agent = Agent(ScriptedModel(self._answer, max_output=300), tools=tools, policy=policy)
        settings = {"lease": LEASE, "min_interval": 1, "drain": 0}
        return Runtime(agent, db=db, notify=[*self.destinations, self.never_returns], **settings)

    async def act(self, ctx: ToolContext) -> str:
        """Do something that must not be done twice."""
        self.note("acts", ctx.routine, ctx.tick, ctx.call_id)
        await asyncio.sleep(self.random.uniform(0, 0.2))
        return "done"

    async def deploy(self, ctx: ToolContext) -> str:
        """Do something that needs approval."""
        self.note("deploys", ctx.routine, ctx.tick)
        return "done"

    async def hang(self) -> str:
        """Never return."""
        await asyncio.Event().wait()

    async def never_returns(self, report):
        await asyncio.Event().wait()

    def _destination(self, number):
        async def receive(report):
            self.note("received", report.id)

        receive.__qualname__ = receive.__name__ = f"receive_{number}"
        return receive

    def _answer(self, request):
        said = " ".join(each.text for each in request.messages if each.role == "user")
        task = next(reversed(re.findall(r"task-(\w+)", said)), "chat")
        self.note("scopes", *set(re.findall(r"(?:secret|within)-(s\d)", request.system + said)))
        if task == "fail":
            return ModelError("fatal", "This model always fails.", refused=True)
        if task == "spend":
            self.note("bills", 10 + request.max_output)
            return Say("Spent.", usage=Usage(10, request.max_output), delay=0.02)
        if self.random.random() < 0.03:
            return ModelError("transient", "Overloaded.", refused=True)
        if request.messages[-1].role == "tool" or task in ("chat", "count"):
            return Say(f"News {self.random.random()}.", delay=self.random.uniform(0, 0.1))
        return Call(task)


def widen_races(chance):
    """Stall some transactions between their round trips, and some just before they commit."""
    finish, commit = Pipeline.finish, Postgres.commit

    def slow_finish(pipeline):
        finish(pipeline)
        time.sleep(chance.choice((0, 0, 0.002, 0.02)))

    def slow_commit(backend, pipeline, topics):
        if chance.random() < 0.1:
            pipeline.queue("SELECT pg_sleep(0.03)")
        commit(backend, pipeline, topics)

    Pipeline.finish, Postgres.commit = slow_finish, slow_commit


def _no_row_lock():
    locking = parts.lock_query
    parts.lock_query = lambda kind: (parts.row_query if kind == "conversation" else locking)(kind)


SABOTAGE = {
    "row_lock": _no_row_lock,
    "budget_lock": lambda: setattr(NarrowTx, "lock", lambda *_, **__: None),
    "horizon": lambda: setattr(Postgres, "before_events", lambda *_: None),
}


async def work(folder, seed, sabotage=None):
    logging.basicConfig(format="%(levelname)s %(message)s")
    world = World(Path(folder), seed)
    widen_races(random.Random(seed))
    if sabotage:
        SABOTAGE[sabotage]()
    async with world.runtime(None) as runtime:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, runtime.shutdown)
        await runtime.serve()


def main():
    asyncio.run(work(*sys.argv[1:]))
