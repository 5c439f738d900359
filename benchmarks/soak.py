"""Many ticks in one process, to show that memory, tasks, threads and descriptors stay flat.

    python -m benchmarks.soak [--ticks 50000]

Loops, cron jobs and heartbeats share a scripted model on the virtual clock and a store on disk.
Each tick calls a tool, and most send a report. It exits with 1 if anything grows. Linux only.
"""

import argparse
import asyncio
import gc
import itertools
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from wakeful import Agent, Cron, Heartbeat, Loop, Price, Runtime, UserMessage, tool
from wakeful.testing import Call, ScriptedModel, VirtualClock

_SAMPLES = 10
_WARM = 2  # the samples in which caches and contexts fill up
_SLACK = {"megabytes": 5, "objects": 2000, "tasks": 0, "threads": 0, "descriptors": 0}


class Sample(NamedTuple):
    ticks: int
    reports: int
    megabytes: float
    objects: int
    tasks: int
    threads: int
    descriptors: int
    cpu_seconds: float


@tool(effect="read")
async def measure(number: int) -> str:
    """Take a measurement."""
    return f"The level is {number}."


async def soak(folder, ticks, *, routines=96, show=lambda sample: None):
    """A sample after each tenth of the ticks."""
    clock, numbers, reports = VirtualClock(), itertools.count(), 0

    def answer(request):
        model.requests.clear()
        number = next(numbers)
        if request.purpose != "chat":
            return "The level has been rising."
        if isinstance(request.messages[-1], UserMessage):
            extra = [Call("report", text=f"Mark {number}.")] if number % 7 == 0 else []
            return [Call("measure", number=number), *extra]
        return "HEARTBEAT_OK" if number % 5 == 0 else f"The level has reached {number}."

    async def receive(report):
        nonlocal reports
        reports += 1

    model = ScriptedModel(answer, price=Price(1, 1), context_window=4000)
    agent = Agent(model, tools=[measure, "report"])
    samples = []
    async with Runtime(agent, db=folder / "soak.db", clock=clock) as runtime:
        for number in range(routines):
            await runtime.add(_routine(number, receive))
        server = asyncio.create_task(runtime.serve())
        done = 0
        for part in range(1, _SAMPLES + 1):
            while (left := ticks * part // _SAMPLES - done) > 0:
                await clock.advance(300 * max(left // routines, 1))
                done = sum(each.succeeded for each in await runtime.list())
                assert not any(each.failed for each in await runtime.list()), "a tick failed"
            samples.append(_sample(done, reports))
            show(samples[-1])
        runtime.shutdown()
        await server
    return samples


def growth(samples):
    """What has grown since the warm-up. A leak lifts even the lowest of the last samples."""
    early, late = samples[_WARM : _WARM + 3], samples[-3:]
    grown = {
        name: min(getattr(each, name) for each in late) - max(getattr(each, name) for each in early)
        for name in _SLACK
    }
    return {name: amount for name, amount in grown.items() if amount > _SLACK[name]}


def _routine(number, receive):
    options = {"name": f"routine-{number}", "tz": "UTC", "notify": receive}
    if number % 3 == 0:
        return Loop("Measure.", every="5m", max_ticks=0, cost_budget="1000/day", **options)
    if number % 3 == 1:
        return Cron("*/5 * * * *", "Measure.", **options)
    return Heartbeat("Measure.", every="5m", **options)


def _sample(ticks, reports):
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return Sample(
        ticks=ticks,
        reports=reports,
        megabytes=round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, 1),
        objects=len(gc.get_objects()),
        tasks=len(asyncio.all_tasks()),
        threads=threading.active_count(),
        descriptors=len(os.listdir("/proc/self/fd")),
        cpu_seconds=round(time.process_time(), 1),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ticks", type=int, default=50_000)
    ticks = parser.parse_args().ticks

    def show(row):
        print("".join(f"{cell:>13}" for cell in row), flush=True)

    show(Sample._fields)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WAKEFUL_HOME"] = folder
        grown = growth(asyncio.run(soak(Path(folder), ticks, show=show)))
    print(f"It grew: {grown}" if grown else "Nothing grew.")
    return bool(grown)


if __name__ == "__main__":
    sys.exit(main())
