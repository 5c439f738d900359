"""pydantic-ai, with no storage."""

from contextlib import asynccontextmanager

from contestants.job import BASE_URL, KEY, MODEL, add
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


@asynccontextmanager
async def contestant():
    agent = Agent(
        OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=BASE_URL, api_key=KEY)), tools=[add]
    )

    async def run(prompt):
        text = []
        async with agent.run_stream_events(
            prompt, usage_limits=UsageLimits(request_limit=None)
        ) as events:
            async for e in events:
                if isinstance(e, PartDeltaEvent) and isinstance(e.delta, TextPartDelta):
                    text.append(e.delta.content_delta)
                elif isinstance(e, PartStartEvent) and isinstance(e.part, TextPart):
                    text.append(e.part.content)
        return "".join(text)

    yield run
