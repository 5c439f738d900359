"""A tick's cost after 10,000 earlier ones, and a rehearsal's. Prints JSON.

The routine is a quiet heartbeat under a lifetime budget, on a scripted model. An old one and new
ones take turns, so that both meet the same noise.
"""

import asyncio
import json
import statistics
from contextlib import asynccontextmanager

from usage import cpu_of

from wakeful import Agent, Heartbeat, Price, Runtime
from wakeful.testing import ScriptedModel, VirtualClock

EARLIER, SAMPLE, ROUNDS = 10_000, 20, 15
HEARTBEAT = Heartbeat(every="1m", cost_budget=1000, name="beat")


@asynccontextmanager
async def after(earlier, db):
    """Gives a function that runs some more ticks, and returns the CPU of one."""
    clock, model = VirtualClock(), ScriptedModel("HEARTBEAT_OK", price=Price(1, 1))

    async def sample():
        model.requests.clear()
        cpu = await cpu_of(clock.advance(60 * SAMPLE))
        assert len(model.requests) == SAMPLE
        return cpu / SAMPLE * 1e3

    async with Runtime(Agent(model), db=db, clock=clock) as runtime:
        server = asyncio.create_task(runtime.serve())
        await runtime.add(HEARTBEAT)
        await clock.advance(60 * earlier)
        yield sample
    await server


async def main():
    young, old = [], []
    async with after(EARLIER, "old.db") as sample_old:
        for number in range(ROUNDS):
            async with after(9, f"young-{number}.db") as sample_young:
                young.append(await sample_young())
            old.append(await sample_old())
    async with Runtime(Agent(ScriptedModel([])), db="unused.db") as runtime:
        month = await cpu_of(runtime.rehearse(Heartbeat(every="30m"), span="31d"))
    medians = {"young_ms": statistics.median(young), "old_ms": statistics.median(old)}
    return medians | {"rehearsal_s": month}


print(json.dumps(asyncio.run(main())))
