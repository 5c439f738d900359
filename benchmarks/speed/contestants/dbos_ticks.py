"""DBOS on SQLite, polling at 0.1 s: a delayed workflow of one step for each tick."""

import time
from contextlib import asynccontextmanager

from dbos import DBOS, SetEnqueueOptions


@asynccontextmanager
async def contestant(woke):
    DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})

    @DBOS.step()
    async def step(number):
        woke(number)

    @DBOS.workflow()
    async def tick(number):
        await step(number)

    async def book(instant, number):
        with SetEnqueueOptions(delay_seconds=instant - time.time()):
            await queue.enqueue_async(tick, number)

    async def unfinished():
        return await DBOS.list_workflows_async(status="PENDING", limit=1)

    DBOS.launch()
    queue = await DBOS.register_queue_async("ticks", polling_interval_sec=0.1)
    try:
        yield book, unfinished
    finally:
        DBOS.destroy()
