"""How long the overview and the list route take with 10,000 routines, over loopback HTTP.

Run it with `python benchmarks/dashboard.py`. It fails if a median is over 200 ms.
"""

import asyncio
import statistics
import sys
import tempfile
import time

import httpx2

from wakeful import Agent, Cron, Price, Runtime, create_app
from wakeful.testing import ScriptedModel
from wakeful.web.server import address_of, answering, listen

ROUTINES = 10_000
WITH_HISTORY, TICKS = 50, 20  # the whole first page, with full strips
REQUESTS = 30
TARGET_MS = 200
PATHS = [
    "/",
    "/?page=200",
    "/?q=shop-099",
    "/routines/shop-00000",
    "/api/v1/routines",
    "/api/v1/routines?limit=1000",
    "/api/v1/routines?cursor=shop-09899",
    "/healthz",
]


async def fill(runtime: Runtime) -> None:
    names = [f"shop-{number:05}" for number in range(ROUTINES)]
    for start in range(0, ROUTINES, 500):
        presets = (
            Cron("@yearly", "Is any order late?", name=name, scope=name, cost_budget="2/day")
            for name in names[start : start + 500]
        )
        await asyncio.gather(*map(runtime.add, presets))
    for _ in range(TICKS):
        await asyncio.gather(*(runtime.fire(name, wait=True) for name in names[:WITH_HISTORY]))


async def measure(client: httpx2.AsyncClient, path: str) -> list[float]:
    times = []
    for _ in range(REQUESTS):
        started = time.perf_counter()
        (await client.get(path)).raise_for_status()
        times.append(1000 * (time.perf_counter() - started))
    return times


async def main(home: str) -> int:
    agent = Agent(ScriptedModel("Two orders are late.", price=Price(1, 10)))
    async with Runtime(agent, home=home, db=f"{home}/wakeful.db", notify=()) as runtime:
        await fill(runtime)
        worker, medians = asyncio.create_task(runtime.serve()), []
        print(f"{ROUTINES:,} routines, {REQUESTS} requests each; milliseconds")
        print(f"{'':40}{'median':>8}{'first':>8}{'slowest':>8}{'CPU':>8}")
        with listen("127.0.0.1", 0) as listener:
            headers = {"authorization": "Bearer benchmark"}
            async with (
                answering(create_app(runtime, token="benchmark"), listener),
                httpx2.AsyncClient(
                    base_url=address_of(listener), headers=headers, trust_env=False, timeout=60
                ) as client,
            ):
                for path in PATHS:
                    used = time.process_time()
                    times = await measure(client, path)
                    cpu = 1000 * (time.process_time() - used) / REQUESTS  # the client's too
                    medians.append(statistics.median(times))
                    print(f"{path:40}{medians[-1]:8.1f}{times[0]:8.1f}{max(times):8.1f}{cpu:8.1f}")
        runtime.shutdown()
        await worker
    return int(max(medians) > TARGET_MS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(asyncio.run(main(folder)))
