"""What one tick costs a fleet, apart from the model.

    python -m benchmarks.fleet_cost [--routines 200] [--concurrency 100]

One worker, in this process, runs loops that are all due at once, for one tick each, on servers
that are started here on loopback. A tick is two steps with a tool call between them, and one
report. The figures are for the second such round, so that they leave out starting up.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from collections import Counter

import psutil
import psycopg

from tests.support.servers import PostgresServer, TemporalServer
from wakeful import Agent, Loop, Runtime, ToolResult
from wakeful.testing import Call, ScriptedModel


async def look() -> str:
    """Look around."""
    return "All is well. " * 20


def answer(request):
    return "Here is the news." if isinstance(request.messages[-1], ToolResult) else Call("look")


def cpu_seconds(server):
    """With its children, living or dead."""
    parent = psutil.Process(server.process.pid)
    return sum(sum(each.cpu_times()[:4]) for each in (parent, *parent.children()))


async def measure(postgres, temporal, routines, concurrency):
    db, reported = postgres.new_database(), asyncio.Queue()

    def so_far():
        with psycopg.connect(db) as connection:
            (size,) = connection.execute("SELECT pg_database_size(current_database())").fetchone()
        return Counter(
            wall_ms=1000 * time.perf_counter(),
            worker_cpu_ms=1000 * time.process_time(),
            postgres_cpu_ms=1000 * cpu_seconds(postgres),
            temporal_cpu_ms=1000 * cpu_seconds(temporal) if temporal else 0,
            stored_bytes=size,
        )

    async def each_ticks(start):
        await asyncio.gather(*(start(f"r{n}") for n in range(routines)))
        for _ in range(routines):
            await reported.get()

    def add(name):
        return runtime.add(Loop("Look.", every="1d", name=name, notify_on="always"))

    agent = Agent(ScriptedModel(answer), tools=[look])
    options = {"concurrency": concurrency, "temporal": temporal and temporal.address}
    async with Runtime(agent, db=db, notify=reported.put, **options) as runtime:
        serving = asyncio.create_task(runtime.serve())
        await each_ticks(add)
        before = so_far()
        await each_ticks(runtime.fire)
        after = so_far()
        runtime.shutdown()
        await serving
    return {name: round((after[name] - before[name]) / routines, 2) for name in after}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--routines", type=int, default=200)
    parser.add_argument("--concurrency", type=int, default=100)
    options = parser.parse_args()
    figures = {"cores": os.cpu_count(), "load_before": round(os.getloadavg()[0], 1)}
    with (
        tempfile.TemporaryDirectory() as os.environ["WAKEFUL_HOME"],
        PostgresServer(fsync=True) as postgres,
        TemporalServer() as temporal,
    ):
        for name, driver in {"postgres": None, "postgres_and_temporal": temporal}.items():
            each_tick = measure(postgres, driver, options.routines, options.concurrency)
            figures[name] = asyncio.run(asyncio.wait_for(each_tick, 600))
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
