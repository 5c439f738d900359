"""Wakeful on SQLite: a reminder for each tick, answered by a function that does nothing."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from wakeful import At, Runtime, ToolContext


@asynccontextmanager
async def contestant(woke):
    async def agent(prompt: str, context: ToolContext):
        woke(context.data["number"])
        return "HEARTBEAT_OK"

    async def book(instant, number):
        when = datetime.fromtimestamp(instant, UTC)
        await runtime.add(At(when, "wake", name=f"r{number}", data={"number": number}))

    async def unfinished():
        return await runtime.list(status="active", limit=1)

    async with Runtime(agent, db="wakeful.db") as runtime:
        server = asyncio.create_task(runtime.serve())
        yield book, unfinished
    await server
