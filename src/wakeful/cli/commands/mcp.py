"""`wakeful mcp`. Standard output belongs to the protocol, so nothing here prints."""

from __future__ import annotations

import signal
from typing import Annotated

from wakeful.agents.configure import configure_agent
from wakeful.agents.spec import AgentSpec
from wakeful.cli.flag_groups import AGENT
from wakeful.cli.options import Flags
from wakeful.cli.output import open_runtime


async def mcp(flags: Annotated[Flags, AGENT]) -> None:
    """Serve MCP on standard input and output, so that an assistant can create routines.

    The flags fix the agent of every routine that it creates. A worker runs them.
    """
    async with open_runtime() as runtime:
        agent = configure_agent(AgentSpec(), flags, runtime.internal.settings, judged=True)
        await runtime.internal.conversations.check(agent)  # the owner must hear of bad flags now
        from wakeful.gateway.mcp_server import serve_mcp

        # The SDK reads in a thread that cannot be cancelled, and all that was answered is stored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        await serve_mcp(runtime, agent)
