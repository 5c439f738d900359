"""Wakeful, with its journal on disk. The tool acts, so each call is committed before it runs."""

import uuid
from contextlib import asynccontextmanager

from contestants.job import MODEL, add

from wakeful import Agent, Runtime, stop


@asynccontextmanager
async def contestant():
    agent = Agent(f"openai:{MODEL}", tools=[add], stop=[stop.MaxRounds(10_000)])
    async with Runtime(agent, db="wakeful.db") as runtime:

        async def run(prompt):
            events = runtime.conversation(uuid.uuid4().hex).stream(prompt)
            return "".join([event.text async for event in events if event.type == "text_delta"])

        yield run
