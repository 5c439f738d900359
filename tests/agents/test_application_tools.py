"""An application's own tools: their mistakes, their secrets and their real waits."""

import asyncio
import time

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import Loop, ToolError, stop
from wakeful.testing import Call


async def test_stop_on_tool_lets_the_model_mend_invalid_arguments():
    saved = []

    def save(days: int) -> None:
        saved.append(days)

    script = [Call("save", days="many"), Call("save", days=4)]
    result = await scripted(script, tools=[save], stop=[stop.StopOnTool("save")]).run("Go")
    assert (result.reason, saved) == ("tool_called", [4])


@pytest.mark.parametrize(
    "error",
    [
        OSError("No route to postgresql://app:hunter2@db/shop"),
        ToolError("No route to mysql://app:hunter2@db/shop"),
        ValueError("No route: host=db password=hunter2 user=app"),
        ValueError("No route: Server=db;PWD={a hunter2};"),
        KeyError({"No route": 1, "password": "a hunter2"}),
    ],
)
async def test_a_password_in_a_tools_exception_does_not_reach_the_model(error):
    def query() -> str:
        raise error

    agent = scripted([Call("query"), "It failed."], tools=[query])
    await agent.run("Go")
    told = agent.model.requests[1].messages[-1].text
    assert "No route" in told and "hunter2" not in told


@pytest.mark.parametrize(
    "wait",
    [lambda: asyncio.sleep(0.02), lambda: asyncio.to_thread(time.sleep, 0.02)],
    ids=["sleep", "thread"],
)
async def test_the_virtual_clock_stands_still_while_an_async_tool_really_waits(clock, wait):
    async def look() -> str:
        await wait()
        await asyncio.gather(clock.sleep(10), clock.sleep(20))
        await wait()
        return "seen"

    agent = scripted([Call("look"), "One.", Call("look"), "Two."], tools=[look])
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("Look", every="5m", name="it"))
        await clock.advance("9m")
        assert await outcomes(runtime, "it") == ["reported"] * 2
        lengths = [(t.ended_at - t.started_at).total_seconds() for t in await runtime.log("it")]
    assert lengths == [20, 20]
