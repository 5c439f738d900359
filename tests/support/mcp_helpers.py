"""What the tests of MCP tools share."""

import asyncio
import json
import sys
from pathlib import Path

from wakeful.tools.base import ToolContext

OLD_SERVER = str(Path(__file__).with_name("mcp_old_server.py"))
SDK_SERVER = str(Path(__file__).with_name("mcp_sdk_server.py"))


def old_server(log, *quirks, env=None, **settings):
    """An entry of `mcpServers`."""
    return {
        "command": sys.executable,
        "args": ["-S", OLD_SERVER, *quirks],
        "env": {"MCP_LOG": str(log), **(env or {})},
        **settings,
    }


def received(log, method):
    """The parameters of each such message that the old server got."""
    messages = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return [each.get("params") for each in messages if each.get("method") == method]


async def tools_of(toolset):
    return {tool.name.partition("__")[2]: tool for tool in await toolset.tools()}


async def call(toolset, name, context=None, **arguments):
    return await (await tools_of(toolset))[name].call(arguments, context or ToolContext())


async def eventually(condition):
    """Wait for something that another process does."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)
