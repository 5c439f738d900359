"""Wakeful, as this tree or as the release: a loop's tick with one acting call and one report."""

import asyncio

from job import REPORT, RESULT, TICKS, URL, mark, wait_for_start

from wakeful import Agent, Loop, Runtime, ToolResult
from wakeful.testing import Call, ScriptedModel


async def act() -> str:
    """Do something."""
    mark("acts")
    return RESULT


def answer(request):
    return REPORT if isinstance(request.messages[-1], ToolResult) else Call("act")


def destination(number):
    async def receive(report):
        mark("reports")

    receive.__qualname__ = receive.__name__ = f"receive_{number}"
    return receive


def mark_exclusive_writes(runtime):
    backend = runtime.internal._services.store.backend
    begin_write = backend.begin_write
    backend.begin_write = lambda *arguments: mark("exclusive") or begin_write(*arguments)


async def main():
    destinations = [destination(n) for n in range(50)]  # each is served one report at a time
    agent = Agent(ScriptedModel(answer), tools=[act])
    async with Runtime(agent, db=URL, notify=destinations) as runtime:
        if TICKS:
            loops = (
                Loop("Act.", every="1d", name=f"r{n}", notify=destinations[n % 50])
                for n in range(TICKS)
            )
            await runtime.add(next(loops))  # which creates the store
            await asyncio.gather(*map(runtime.add, loops))
            return
        if hasattr(runtime, "internal"):  # in the release, every write is exclusive
            mark_exclusive_writes(runtime)
        wait_for_start()
        await runtime.serve()


asyncio.run(main())
