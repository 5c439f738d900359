"""MCP servers as toolsets. The SDK is slow to import, so that waits for the first connection."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from wakeful.core.codec import encode
from wakeful.core.errors import UsageError
from wakeful.core.workspace import Workspace
from wakeful.tools.base import Tool, ToolContext, ToolOutput, Toolset
from wakeful.tools.mcp.config import McpServer, parse_servers, read_mcp_file
from wakeful.tools.mcp.names import tool_names

if TYPE_CHECKING:
    from mcp import types

    from wakeful.tools.mcp.connection import Connection

T = TypeVar("T")


def mcp_toolsets(
    source: str | os.PathLike[str] | Mapping[str, Any], workspace: Workspace | None = None
) -> list[Toolset]:
    """Return a toolset for each server in an MCP file, or in a mapping of the same shape."""
    if not isinstance(source, Mapping):
        servers = read_mcp_file(source)
    else:
        try:
            servers = parse_servers(source)
        except UsageError as error:
            raise UsageError(f"MCP settings: {error}") from None
    return [McpToolset(server, workspace) for server in servers]


class McpToolset(Toolset):
    """One server, shared by any number of turns, and started again whenever it is found dead."""

    def __init__(self, server: McpServer, workspace: Workspace | None) -> None:
        self.name = server.name
        self.server = server
        self.identity = encode((server, workspace))
        self.confined = bool(workspace and workspace.sandbox and server.transport == "stdio")
        self._workplace = workspace
        self._connections: list[Connection] = []  # one in use for each loop, and those closing
        self._listed: list[types.Tool] = []
        self._tools: tuple[Tool, ...] = ()
        self._instructions = ""

    async def tools(self) -> Sequence[Tool]:
        return await self.use(self._current_tools)

    def instructions(self) -> str:
        return self._instructions

    async def aclose(self) -> None:
        loop = asyncio.get_running_loop()
        await asyncio.gather(*(each.aclose() for each in self._connections if each.loop is loop))

    async def use(self, request: Callable[[Connection], Awaitable[T]]) -> T:
        """Make a request, and once more on a new connection if it is known to have done nothing."""
        from wakeful.tools.mcp.connection import ConnectionLostError

        try:
            return await request(self._connection())
        except ConnectionLostError:
            return await request(self._connection())

    def _connection(self) -> Connection:
        from wakeful.tools.mcp.connection import Connection

        loop = asyncio.get_running_loop()
        for connection in self._connections:
            if connection.loop is loop and connection.usable:
                return connection
        connection = Connection(self.server, self._workplace)
        self._connections = [*(each for each in self._connections if not each.gone), connection]
        return connection

    async def _current_tools(self, connection: Connection) -> Sequence[Tool]:
        listed = await connection.tools()
        self._instructions = connection.instructions
        if listed is not self._listed:
            by_name = {tool.name: tool for tool in listed}
            names = tool_names(self.name, by_name)
            offered = [name for name in by_name if self.server.offers(name)]
            self._tools = tuple(_McpTool(self, names[name], by_name[name]) for name in offered)
            self._listed = listed
        return self._tools


class _McpTool(Tool):
    def __init__(self, toolset: McpToolset, name: str, listed: types.Tool) -> None:
        server = toolset.server
        self._toolset, self._name_on_server = toolset, listed.name
        self.name = name
        self.description = listed.description or listed.title or ""
        # OpenAI refuses an object schema that has no `properties`.
        self.parameters = {"type": "object", "properties": {}, **listed.input_schema}
        # Hints skip approval and permit a replay, so they count only from a trusted server.
        hints = listed.annotations if server.trusted else None
        self.effect = "read" if hints and hints.read_only_hint else "external"
        self.idempotent = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        self.timeout = server.start_timeout + server.call_timeout  # a call may have to restart it

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        from wakeful.tools.mcp.results import to_output

        name = self._name_on_server
        return to_output(await self._toolset.use(lambda to: to.call(name, arguments, context)))
