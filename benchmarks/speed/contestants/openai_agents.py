"""The OpenAI Agents SDK, with no session."""

from contextlib import asynccontextmanager

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from contestants.job import BASE_URL, KEY, MODEL, add
from openai import AsyncOpenAI


@asynccontextmanager
async def contestant():
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=BASE_URL, api_key=KEY))
    agent = Agent(
        name="bench",
        model=model,
        tools=[function_tool(add)],
        model_settings=ModelSettings(include_usage=True),
    )

    async def run(prompt):
        text = []
        async for e in Runner.run_streamed(agent, prompt, max_turns=10_000).stream_events():
            if e.type == "raw_response_event" and e.data.type == "response.output_text.delta":
                text.append(e.data.delta)
        return "".join(text)

    yield run
