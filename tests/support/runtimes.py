"""Runtimes for tests: on the test's own store, serving in the background."""

import asyncio
import json
from contextlib import asynccontextmanager
from itertools import pairwise

from wakeful import Agent, ModelError, Runtime
from wakeful.testing import ScriptedModel

BROKEN = ModelError("error", "the model broke")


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


def verdict(word, **more):
    return json.dumps({"verdict": word, "reason": f"judged {word}", **more})


def judged(replies, verdicts, clock=None):
    return scripted(replies, clock, judge_model=ScriptedModel(verdicts))


async def gaps(runtime, name):
    ticks = await runtime.log(name)
    return [(b.started_at - a.started_at).total_seconds() for a, b in pairwise(ticks)]


async def ending(agent, clock, loop, span="1d"):
    async with serving(agent, clock) as runtime:
        name = (await runtime.add(loop)).name
        await clock.advance(span)
        info = await runtime.get(name)
        return info.status, info.reason, info.ticks
