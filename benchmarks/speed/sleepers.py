"""What a worker uses while its routines sleep: sleepers.py fill|idle COUNT. Prints JSON."""

import asyncio
import json
import sys

from usage import cpu_of, memory_mb

from wakeful import Heartbeat, Runtime

WATCHED = 65  # seconds. The first such span takes in a sweep, and the day's pruning.


async def agent(prompt):
    raise AssertionError("A sleeping routine woke.")


async def main(action, count):
    async with Runtime(agent, db=f"sleepers-{count}.db") as runtime:
        if action == "fill":
            for first in range(0, count, 100):
                batch = [Heartbeat(every="30d", name=f"r{first + n}") for n in range(100)]
                await asyncio.gather(*map(runtime.add, batch))
            return {}
        server = asyncio.create_task(runtime.serve())
        await asyncio.sleep(2)
        first, second = [await cpu_of(asyncio.sleep(WATCHED)) / WATCHED * 100 for _ in range(2)]
        figures = {"pruning_percent": first, "idle_percent": second, "memory_mb": memory_mb()}
    await server
    return figures


print(json.dumps(asyncio.run(main(sys.argv[1], int(sys.argv[2])))))
