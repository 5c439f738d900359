"""Workers on the real clock, which is the only one that Temporal has."""

import asyncio
from contextlib import asynccontextmanager

from tests.support.internals import services_of, worker_of
from tests.support.runtimes import outcomes, serving
from wakeful.store.store import Store


def apart(runtime):
    """Keep it from hearing of other runtimes through this process, rather than the database."""
    Store._open.discard(services_of(runtime).store)
    return runtime


@asynccontextmanager
async def worker(agent, fleet, **options):
    async with serving(agent, None, **fleet | options) as runtime:
        await worker_of(runtime).serving.wait()
        yield apart(runtime)


async def eventually(look):
    """The first true value that awaiting `look()` gives."""
    async with asyncio.timeout(90):
        while not (found := await look()):
            await asyncio.sleep(0.05)
    return found


async def ended(runtime, name, count=1):
    """The routine's outcomes, once that many of its ticks have ended."""

    async def look():
        return sum(tick.ended_at is not None for tick in await runtime.log(name)) >= count

    await eventually(look)
    return await outcomes(runtime, name)
