"""LangGraph's ready-made agent, with no checkpoints."""

import uuid
from contextlib import asynccontextmanager

from contestants.job import BASE_URL, KEY, MODEL, add
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


@asynccontextmanager
async def contestant(checkpointer=None):
    model = ChatOpenAI(
        model=MODEL, base_url=BASE_URL, api_key=KEY, stream_usage=True, use_responses_api=False
    )
    agent = create_agent(model, [add], checkpointer=checkpointer)

    async def run(prompt):
        text = []
        config = {"recursion_limit": 10_000, "configurable": {"thread_id": uuid.uuid4().hex}}
        async for message, meta in agent.astream(
            {"messages": [("user", prompt)]}, config, stream_mode="messages"
        ):
            if meta["langgraph_node"] == "model":
                text.append(message.content)
        return "".join(text)

    yield run
