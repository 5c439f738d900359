"""`wakeful mcp`. Standard output belongs to the protocol, so nothing here prints."""

from __future__ import annotations

import signal
from typing import Annotated

from wakeful.cli.common import open_runtime
from wakeful.cli.flags import AGENT, Flags, agent_spec


async def mcp(flags: Annotated[Flags, AGENT]) -> None:
    """Serve MCP on standard input and output, so that an assistant can create routines.

    The flags fix the agent of every routine that it creates. A worker runs them.
    """
    from wakeful.runtime.runtime import host_of

    async with open_runtime() as runtime:
        host = host_of(runtime)
        agent = agent_spec(flags, host.settings, judged=True)
        async with host.catalog.agent(agent):  # bad flags are the owner's to hear of, and now
            pass
        from wakeful.gateway.mcp_server import serve_mcp

        # The SDK reads in a thread that cannot be cancelled, and all that was answered is stored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        await serve_mcp(runtime, agent)
