"""One life of an MCP server, from its start until it dies or is closed.

The SDK's session must be opened and closed in one task, and a failing transport cancels that
task. So each connection has an owner task, and turns only send requests through it.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
from anyio.abc import TaskStatus
from mcp import Client, types
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from wakeful.core.clock import RealWork
from wakeful.core.codec import plain
from wakeful.core.errors import WakefulError, describe_error
from wakeful.core.text import clip, mask, printable
from wakeful.core.workplace import Workplace
from wakeful.tools.base import ToolContext, ToolError
from wakeful.tools.mcp.config import McpServer, with_variables, without_values
from wakeful.tools.mcp.transport import HttpStatusError, Link

_MOST_PAGES = 100
_LIST_LIFE = 300.0  # when the server names none: a notice of a change can be lost
_CLOSE_TIMEOUT = 3.0
_LONGEST_CAUSE = 1000
_UNKNOWN = "Its outcome is unknown: it may have taken effect. Check before trying it again."

_log = logging.getLogger("wakeful")
# With no handler at all, Python prints the SDK's tracebacks of failures that are reported here.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class ConnectionLostError(ToolError):
    """A request did nothing and its connection is useless, so it may go again on a new one."""


class Connection:
    def __init__(self, server: McpServer, workplace: Workplace | None) -> None:
        self._server, self._workplace = server, workplace
        self._link = Link()
        self._client: Client | None = None
        self._failure = "it was closed"
        self._settled = asyncio.Event()  # it has started, or has failed to
        self._retired = False
        self._requests = 0
        self._tools: list[types.Tool] = []
        self._fresh_until = 0.0
        self._changes = 0
        self._listing = asyncio.Lock()
        self._listed = asyncio.Event()
        self.instructions = ""
        self.loop = asyncio.get_running_loop()
        # An empty context, since the owner outlives the turn and the span that it began in.
        self._owner = self.loop.create_task(
            self._own(), name=f"mcp {server.name}", context=contextvars.Context()
        )

    @property
    def usable(self) -> bool:
        if not self._settled.is_set():
            return not self._retired
        return not (self._retired or self._link.ended.is_set())

    @property
    def gone(self) -> bool:
        return self._owner.done() or self.loop.is_closed()

    async def tools(self) -> list[types.Tool]:
        """The same list object, for as long as it is believed."""
        if time.monotonic() < self._fresh_until:
            return self._tools
        async with self._request() as client, self._listing:
            if time.monotonic() >= self._fresh_until:
                try:
                    async with asyncio.timeout(self._server.start_timeout):
                        await self._list(client)
                except (MCPError, TimeoutError, ValueError) as error:
                    self._retired = True
                    problem = self._say(f"did not list its tools: {self._explain(error)}")
                    raise ConnectionLostError(problem) from None
        return self._tools

    async def call(
        self, name: str, arguments: dict[str, Any], context: ToolContext
    ) -> types.CallToolResult:
        async def relay(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            context.progress(message or count, min(max(progress / total, 0), 1) if total else None)

        limit = self._server.call_timeout
        async with self._request() as client:
            try:
                # The SDK adds the trace context, and tells the server when a call is abandoned.
                async with asyncio.timeout(limit):
                    return await client.call_tool(name, plain(arguments), progress_callback=relay)
            except TimeoutError:
                self._expire()  # the next listing shows whether the server answers at all
                problem = f"did not answer in {limit:g} s, so the call was cancelled. {_UNKNOWN}"
                raise ToolError(self._say(problem)) from None
            except ConnectionClosedError as error:
                raise self._lost(error) from None
            except MCPError as error:
                raise ToolError(self._say(f"answered with an error: {error}")) from None
            except ValueError as error:
                problem = f"sent a result that is not valid MCP. {_UNKNOWN} Cause: {error}"
                raise ToolError(clip(self._say(problem), _LONGEST_CAUSE)) from None

    async def aclose(self) -> None:
        self._retired = True
        self._link.ended.set()
        with RealWork():
            try:
                if self._settled.is_set():
                    await asyncio.wait([self._owner], timeout=_CLOSE_TIMEOUT)
            finally:
                self._owner.cancel()
            await asyncio.wait([self._owner])
        self._settled.set()  # an owner that was cancelled before it began has not

    @asynccontextmanager
    async def _request(self) -> AsyncIterator[Client]:
        self._requests += 1
        try:
            with RealWork():
                await self._settled.wait()
                if self._client is None:
                    raise WakefulError(self._say(f"could not start: {self._failure}"))
                yield self._client
        finally:
            self._requests -= 1
            # A retired connection stays open for the calls that other turns still have on it.
            if self._retired and not self._requests:
                self._link.ended.set()

    async def _list(self, client: Client) -> None:
        changes, tools, cursor, life = self._changes, [], None, _LIST_LIFE
        for _ in range(_MOST_PAGES):
            if client.server_capabilities.tools is None:
                break
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            life = min(life, page.ttl_ms / 1000 or life)
            if (cursor := page.next_cursor) is None:  # an empty string is a cursor too
                break
        else:
            raise WakefulError(self._say(f"lists more than {_MOST_PAGES} pages of tools."))
        if tools != self._tools:
            self._tools = tools
        if changes == self._changes:
            self._fresh_until = time.monotonic() + life
        self._listed.set()

    def _expire(self) -> None:
        self._changes += 1
        self._fresh_until = 0.0

    def _lost(self, error: ConnectionClosedError) -> ToolError:
        self._retired = True
        cause, why = error.__cause__, self._explain(error)
        answer = cause if isinstance(cause, HttpStatusError) else None
        unreachable = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
        if unreachable or (answer and answer.session_lost):
            return ConnectionLostError(self._say(f"did not get the call: {why}"))
        if answer and answer.status < 500:
            return ToolError(self._say(f"refused the call: {why}"))
        return ToolError(self._say(f"was lost during the call. {_UNKNOWN} Cause: {why}"))

    async def _own(self) -> None:
        try:
            try:
                await self._serve("legacy" if self._server.transport == "sse" else "auto")
            except Exception:
                if self._client or not self._link.cause:
                    raise
                # Some older servers exit when the first message is not `initialize`.
                self._link = Link()
                await self._serve("legacy")
        except Exception as error:
            self._failure = self._explain(error)
            _log.debug(self._say(f"ended: {self._failure}"))
        finally:
            self._retired = True
            self._settled.set()

    async def _serve(self, mode: str) -> None:
        client = Client(
            self._link.open(with_variables(self._server, os.environ), self._workplace),
            mode=mode,
            client_info=types.Implementation(name="wakeful", version=version("wakeful")),
            message_handler=self._notice,
            # The call has had its effect by then, so an ill-formed result is better than none.
            validate_tool_results=False,
            cache=None,
        )
        async with (
            asyncio.timeout(self._server.start_timeout) as starting,
            client,
            anyio.create_task_group() as listeners,
        ):
            offered = client.server_capabilities.tools
            modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
            if modern and offered and offered.list_changed:
                await listeners.start(self._listen, client)
            starting.reschedule(None)
            self.instructions = client.instructions or ""
            self._client = client
            self._settled.set()
            await self._link.ended.wait()
            listeners.cancel_scope.cancel()

    async def _notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | Exception):
            self._expire()

    async def _listen(self, client: Client, *, task_status: TaskStatus[None]) -> None:
        """The newer protocol tells of changes only while a subscription is open."""
        waiting = [task_status]

        def mark() -> None:
            self._expire()  # whatever changed between two subscriptions went untold
            if waiting:
                waiting.pop().started()

        while True:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    mark()
                    async for _ in changes:
                        self._expire()
            except (MCPError, SubscriptionLost) as error:
                _log.debug(self._say(f"stopped telling of changes: {self._explain(error)}"))
            mark()
            # Subscribe again only when the tools are wanted: an idle connection does nothing.
            self._listed.clear()
            await self._listed.wait()

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, TimeoutError):
            cause = f"no answer in {self._server.start_timeout:g} s"
        elif isinstance(error, MCPError | HttpStatusError):
            cause = self._link.cause or str(error)
        else:
            cause = describe_error(error)
        cause = cause.strip().rstrip(".")
        if self._server.url:
            return f"{cause} ({self._server.url})."
        output = self._link.output.decode(errors="replace").strip()
        return f"{cause}. Its last output: {output}" if output else f"{cause}."

    def _say(self, problem: str) -> str:
        """One line about this server, without the values that its variables had."""
        problem = without_values(self._server, problem, os.environ)
        return " ".join(mask(printable(f"MCP server {self._server.name!r} {problem}")).split())
