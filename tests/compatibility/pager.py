"""An application whose callables are all closures: python pager.py up|down START

The release and today's code both run it. It adds its routines, serves for 20 minutes of virtual
time from START, and prints what happened. While the pager is down, every delivery fails.
"""

import asyncio
import json
import sys

from wakeful import Agent, At, Heartbeat, Runtime
from wakeful.testing import ScriptedModel, VirtualClock


async def main(state, start):
    clock, model, pages = VirtualClock(start), ScriptedModel("The stock changed."), []

    def pager(owner):
        def page(report):
            if state == "down":
                raise ConnectionError("the pager is down")
            pages.append([owner, report.text])

        return page

    watcher = Heartbeat(
        name="watcher",
        every="5m",
        precheck=lambda: True,
        watch=lambda: "12 in stock",
        check=lambda: True,
        notify=[pager("ada"), pager("bob")],
    )
    unnamed = At("1m", say="Open the shop.", notify=pager("porter"))
    async with Runtime(Agent(model), clock=clock, notify=pager("default")) as runtime:
        for routine in (watcher, unnamed, At("1m", say="Count the till.", name="till")):
            await runtime.add(routine)
        chat = runtime.conversation("chat", notify=pager("chat"))
        await chat.send("Any news?", key="once")
        server = asyncio.create_task(runtime.serve())
        await clock.advance("20m")
        ticks = await runtime.log("watcher")
        runtime.shutdown()
        await server
    happened = {
        "pages": sorted(pages),
        "calls": len(model.requests),
        "ticks": [[tick.outcome, tick.reason] for tick in ticks],
        "slots": sum(tick.count for tick in ticks),
    }
    print(json.dumps(happened))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
