"""Many scopes, each with its own key, through the real SDK: python benchmarks/scopes.py [SCOPES]

Every scope signs up while the runtime serves, and has one tick of two model calls with a tool call
between them. A loopback server checks that each request names one customer only, in its key, its
instructions, its task and its tool's result. It exits with 1 if one does not, or if memory or open
connections grow with the scopes.
"""

import asyncio
import gc
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from aiohttp import web

from wakeful import Agent, Loop, PerScope, Runtime, ToolContext, tool

STAGES = 5
MOST_GROWTH = 20e3  # bytes for each scope after the first stage
MOST_CONNECTIONS = 100

served: Counter[str] = Counter()
mixed: list[set[str]] = []


async def complete(request: web.Request) -> web.Response:
    body = await request.text()
    owner = request.headers["Authorization"].removeprefix("Bearer secret-")
    messages = json.loads(body)["messages"]
    named = set(re.findall(r"customer-\d+", f"{body} {list(request.headers.values())}"))
    own = all(owner in each["content"] for each in messages if each["role"] != "assistant")
    if named != {owner} or not own:
        mixed.append(named)
    served[owner] += 1
    call = {"index": 0, "id": "call_1", "function": {"name": "orders", "arguments": "{}"}}
    choice = {"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    if messages[-1]["role"] == "tool":
        choice = {"index": 0, "delta": {"content": "Nothing is late."}, "finish_reason": "stop"}
    text = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
    return web.Response(text=text, content_type="text/event-stream")


@tool(effect="read")
async def orders(ctx: ToolContext) -> str:
    """List the customer's orders."""
    return f"A teapot for {ctx.scope}."


async def measure(scopes: int, folder: Path) -> bool:
    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    async def agent_for(ctx: ToolContext) -> Agent:
        return Agent(
            "openai:mock",
            api_key=f"secret-{ctx.scope}",
            base_url=url,
            instructions=f"You serve {ctx.scope}.",
            tools=[orders],
        )

    names = [f"customer-{number}" for number in range(scopes)]
    memory, connections, reported, started = [], [], 0, time.monotonic()
    async with Runtime(PerScope(agent_for), db=folder / "store.db") as runtime:
        server = asyncio.create_task(runtime.serve())
        for stage in range(STAGES):
            for name in names[stage::STAGES]:
                await runtime.add(Loop(f"Look for {name}", times=1, name=name, scope=name))
            for name in names[stage::STAGES]:
                reported += (await runtime.result(name, scope=name)).outcome == "reported"
            gc.collect()
            memory.append(psutil.Process().memory_info().rss)
            connections.append(len(runner.server.connections))
            print(f"{len(served):5} scopes: {memory[-1] / 1e6:.0f} MB, {connections[-1]} open")
        runtime.shutdown()
        await server
    await runner.cleanup()

    stored = sum(file.read_bytes().count(b"secret-") for file in folder.glob("store.db*"))
    growth = (memory[-1] - memory[0]) / (scopes - len(names[::STAGES]))
    print(f"{reported} ticks reported, in {time.monotonic() - started:.0f} s")
    print(f"{served.total()} requests, of which {len(mixed)} were not purely their key's scope's")
    print(f"{stored} keys in the store; {growth / 1e3:.1f} kB for each scope after the first stage")
    is_right = reported == scopes and served == dict.fromkeys(names, 2) and not (mixed or stored)
    return is_right and growth < MOST_GROWTH and max(connections) < MOST_CONNECTIONS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(WAKEFUL_HOME=home, OPENAI_API_KEY="the-operators")
        count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
        sys.exit(not asyncio.run(asyncio.wait_for(measure(count, Path(home)), 900)))
