"""`wakeful mcp`. Standard output belongs to the protocol, so nothing here prints."""

from __future__ import annotations

import signal
from typing import Annotated

from wakeful.cli.options import AGENT, Flags, agent_spec
from wakeful.cli.output import open_runtime


async def mcp(flags: Annotated[Flags, AGENT]) -> None:
    """Serve MCP on standard input and output, so that an assistant can create routines.

    The flags fix the agent of every routine that it creates. A worker runs them.
    """
    from wakeful.runtime.runtime import services_of

    async with open_runtime() as runtime:
        services = services_of(runtime)
        agent = agent_spec(flags, services.settings, judged=True)
        async with services.registry.agent(agent):  # bad flags are the owner's to hear of, and now
            pass
        from wakeful.gateway.mcp_server import serve_mcp

        # The SDK reads in a thread that cannot be cancelled, and all that was answered is stored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        await serve_mcp(runtime, agent)
