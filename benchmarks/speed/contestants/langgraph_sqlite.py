"""LangGraph with SQLite checkpoints on disk: the only peer here that keeps a journal."""

from contextlib import asynccontextmanager

from contestants import langgraph_agent
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


@asynccontextmanager
async def contestant():
    async with (
        AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver,
        langgraph_agent.contestant(saver) as run,
    ):
        yield run
