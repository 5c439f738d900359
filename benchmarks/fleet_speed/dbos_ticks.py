"""DBOS, polling at 0.1 s: a queued workflow with a step for each reply, the act and the report."""

import asyncio
import os

from dbos import DBOS, DBOSClient
from job import REPORT, RESULT, TICKS, URL, mark, wait_for_start


@DBOS.step()
async def reply(messages):
    return REPORT if len(messages) > 1 else "act"


@DBOS.step()
async def act():
    mark("acts")
    return RESULT


@DBOS.step()
async def report(text):
    mark("reports")


@DBOS.workflow(name="tick")
async def tick():
    messages = ["Act."]
    messages += [await reply(messages), await act()]
    await report(await reply(messages))


async def main():
    config = {"name": "bench", "system_database_url": URL, "log_level": "ERROR"}
    DBOS(config=config | {"application_version": "1", "executor_id": str(os.getpid())})
    if not TICKS:
        wait_for_start()
        DBOS.launch()
        await asyncio.Event().wait()
    DBOS.launch()
    await DBOS.register_queue_async("ticks", polling_interval_sec=0.1, worker_concurrency=100)
    DBOS.destroy()
    client = DBOSClient(system_database_url=URL)
    for _ in range(TICKS):
        client.enqueue({"queue_name": "ticks", "workflow_name": "tick", "app_version": "1"})
    client.destroy()


asyncio.run(main())
