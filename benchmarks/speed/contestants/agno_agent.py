"""agno, with no storage."""

import uuid
from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from contestants.job import BASE_URL, KEY, MODEL, add


@asynccontextmanager
async def contestant():
    agent = Agent(
        model=OpenAIChat(id=MODEL, base_url=BASE_URL, api_key=KEY), tools=[add], telemetry=False
    )

    async def run(prompt):
        text = []
        async for e in agent.arun(prompt, stream=True, session_id=uuid.uuid4().hex):
            if e.event == "RunContent" and e.content:
                text.append(e.content)
        return "".join(text)

    yield run
