"""An MCP server on the official SDK. Run as a script, it serves stdio."""

import asyncio

from mcp.server.mcpserver import Context, MCPServer


def build(seen):
    """The server. `seen` is a queue that is told when `hang` begins and when it is cancelled."""
    server = MCPServer("new", instructions="Add with care.", log_level="CRITICAL")

    @server.tool()
    async def add(a: int, b: int, ctx: Context) -> int:
        """Add two numbers."""
        await ctx.report_progress(1, 2, "carrying")
        return a + b

    @server.tool()
    async def about(ctx: Context) -> str:
        return f"{ctx.protocol_version} {(ctx.headers or {}).get('authorization')}"

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(lambda: "here", name="grown")
        await ctx.notify_tools_changed()
        return "done"

    @server.tool()
    async def hang() -> str:
        seen.put_nowait("began")
        try:
            return await asyncio.Future()
        finally:
            seen.put_nowait("cancelled")

    return server


if __name__ == "__main__":
    build(asyncio.Queue()).run()
