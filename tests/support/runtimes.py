"""Runtimes for tests: on the test's own store, serving in the background."""

import asyncio
from contextlib import asynccontextmanager

from wakeful import Agent, Runtime
from wakeful.testing import ScriptedModel


@asynccontextmanager
async def serving(agent, clock, **options):
    """A runtime that serves until the block ends, and then hands its work back at once."""
    async with Runtime(agent, clock=clock, **{"drain": 0, **options}) as runtime:
        server = asyncio.create_task(runtime.serve())
        await asyncio.sleep(0)
        try:
            yield runtime
        finally:
            runtime.shutdown()
            await server


def scripted(script, clock=None, *, price=None, **options):
    """An agent on a scripted model. `agent.model.requests` has what it was sent."""
    return Agent(ScriptedModel(script, clock=clock, price=price), **options)


async def outcomes(runtime, name):
    return [tick.outcome for tick in await runtime.log(name)]
