"""One connection to an MCP server, from its start until it fails or is closed.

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
from msgspec.structs import replace

from wakeful.core.clock import PendingIO
from wakeful.core.codec import plain
from wakeful.core.errors import WakefulError, describe_error
from wakeful.core.logs import log
from wakeful.core.text import clip, mask, printable
from wakeful.core.workspace import Workspace
from wakeful.tools.base import ToolContext, ToolError
from wakeful.tools.mcp.config import McpServer, with_variables, without_values
from wakeful.tools.mcp.transport import ConnectionAttempt, HttpStatusError

_MAX_PAGES = 100
_MAX_LIST_TTL = 300.0  # a tool list expires even without a change notification, which can be lost
_NOT_STREAMABLE = (400, 404, 405)  # what a server of the older SSE transport answers to a POST
_CLOSE_TIMEOUT = 3.0
_LONGEST_CAUSE = 1000
_UNKNOWN = "Its outcome is unknown: it may have taken effect. Check before trying it again."

# With no handler at all, Python prints the SDK's tracebacks of failures that are reported here.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class ConnectionLostError(ToolError):
    """The connection failed before a request had any effect, so it can be sent on a new one."""


class Connection:
    """A session with one server, shared by all turns on one event loop."""

    def __init__(self, server: McpServer, workspace: Workspace | None) -> None:
        self._server, self._workplace = server, workspace
        self._attempt = ConnectionAttempt()
        self._client: Client | None = None
        self._failure = "it was closed"
        self._start_ended = asyncio.Event()  # it has started, or has failed to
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
        if not self._start_ended.is_set():
            return not self._retired
        return not (self._retired or self._attempt.ended.is_set())

    @property
    def gone(self) -> bool:
        return self._owner.done() or self.loop.is_closed()

    async def tools(self) -> list[types.Tool]:
        """Return the server's tools. It is the same list object until they change."""
        if time.monotonic() < self._fresh_until:
            return self._tools
        async with self._request() as client, self._listing:
            if time.monotonic() >= self._fresh_until:
                try:
                    async with asyncio.timeout(self._server.start_timeout):
                        await self._list(client)
                except (MCPError, TimeoutError, ValueError) as error:
                    self._retired = True
                    problem = self._message(f"did not list its tools: {self._explain(error)}")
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
                raise ToolError(self._message(problem)) from None
            except ConnectionClosedError as error:
                raise self._lost(error) from None
            except MCPError as error:
                raise ToolError(self._message(f"answered with an error: {error}")) from None
            except ValueError as error:
                problem = f"sent a result that is not valid MCP. {_UNKNOWN} Cause: {error}"
                raise ToolError(clip(self._message(problem), _LONGEST_CAUSE)) from None

    async def aclose(self) -> None:
        self._retired = True
        self._attempt.ended.set()
        with PendingIO():
            try:
                if self._start_ended.is_set():
                    await asyncio.wait([self._owner], timeout=_CLOSE_TIMEOUT)
            finally:
                self._owner.cancel()
            await asyncio.wait([self._owner])
        self._start_ended.set()  # an owner that was cancelled before it began has not

    @asynccontextmanager
    async def _request(self) -> AsyncIterator[Client]:
        self._requests += 1
        try:
            with PendingIO():
                await self._start_ended.wait()
                if self._client is None:
                    raise WakefulError(self._message(f"could not start: {self._failure}"))
                yield self._client
        finally:
            self._requests -= 1
            # A retired connection stays open for the calls that other turns still have on it.
            if self._retired and not self._requests:
                self._attempt.ended.set()

    async def _list(self, client: Client) -> None:
        changes, tools, cursor, ttl = self._changes, [], None, _MAX_LIST_TTL
        for _ in range(_MAX_PAGES):
            if client.server_capabilities.tools is None:
                break
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            ttl = min(ttl, page.ttl_ms / 1000 or ttl)
            if (cursor := page.next_cursor) is None:  # an empty string is a cursor too
                break
        else:
            raise WakefulError(self._message(f"lists more than {_MAX_PAGES} pages of tools."))
        if tools != self._tools:
            self._tools = tools
        if changes == self._changes:
            self._fresh_until = time.monotonic() + ttl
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
            return ConnectionLostError(self._message(f"did not get the call: {why}"))
        if answer and answer.status < 500:
            return ToolError(self._message(f"refused the call: {why}"))
        return ToolError(self._message(f"was lost during the call. {_UNKNOWN} Cause: {why}"))

    async def _own(self) -> None:
        """Run the session until it ends, and keep the cause if it fails."""
        try:
            await self._serve_with_fallback()
        except Exception as error:
            self._failure = self._explain(error)
            log.debug(self._message(f"ended: {self._failure}"))
        finally:
            self._retired = True
            self._start_ended.set()

    async def _serve_with_fallback(self) -> None:
        """Run the session, trying an older protocol or transport if the server needs one."""
        directory = self._workplace.path if self._workplace else os.getcwd()
        server = with_variables(self._server, os.environ, directory)
        try:
            await self._serve(server, "legacy" if server.transport == "sse" else "auto")
        except Exception as error:
            cause = _root_cause(error)
            may_be_sse = isinstance(cause, HttpStatusError) and cause.status in _NOT_STREAMABLE
            # Some older stdio servers exit, which the link notes, unless `initialize` comes first.
            if self._client or not (may_be_sse or self._attempt.cause):
                raise
            self._attempt = ConnectionAttempt()
            try:
                await self._serve(
                    replace(server, transport="sse") if may_be_sse else server, "legacy"
                )
            except Exception as second:
                if self._client or not may_be_sse:
                    raise
                over_sse = self._cause_text(second)
                raise WakefulError(f"{self._cause_text(error)}. Over SSE: {over_sse}") from second

    async def _serve(self, server: McpServer, mode: str) -> None:
        client = Client(
            self._attempt.open(server, self._workplace),
            mode=mode,
            client_info=types.Implementation(name="wakeful", version=version("wakeful")),
            message_handler=self._on_notification,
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
            self._start_ended.set()
            await self._attempt.ended.wait()
            listeners.cancel_scope.cancel()

    async def _on_notification(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | Exception):
            self._expire()

    async def _listen(self, client: Client, *, task_status: TaskStatus[None]) -> None:
        """Keep a subscription open, since the newer protocol reports changes only through one."""
        waiting = [task_status]

        def on_subscription_change() -> None:
            self._expire()  # a change between two subscriptions is not reported
            if waiting:
                waiting.pop().started()

        while True:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    on_subscription_change()
                    async for _ in changes:
                        self._expire()
            except (MCPError, SubscriptionLost) as error:
                log.debug(self._message(f"stopped reporting changes: {self._explain(error)}"))
            on_subscription_change()
            # Subscribe again only when the tools are wanted: an idle connection does nothing.
            self._listed.clear()
            await self._listed.wait()

    def _cause_text(self, error: BaseException) -> str:
        error = _root_cause(error)
        if isinstance(error, TimeoutError):
            cause = f"no answer in {self._server.start_timeout:g} s"
        elif isinstance(error, MCPError | HttpStatusError):
            cause = self._attempt.cause or str(error)
        elif isinstance(error, httpx2.HTTPStatusError):  # from the SSE transport
            cause = f"HTTP {error.response.status_code} {error.response.reason_phrase}"
        else:
            cause = describe_error(error)
        return cause.strip().rstrip(".")

    def _explain(self, error: BaseException) -> str:
        """Return the error's cause, with the server's address or its last output."""
        cause = self._cause_text(error)
        if self._server.url:
            return f"{cause} ({self._server.url})."
        output = self._attempt.output.decode(errors="replace").strip()
        return f"{cause}. Its last output: {output}" if output else f"{cause}."

    def _message(self, problem: str) -> str:
        """Return one line about this server, with the values of its variables hidden."""
        problem = without_values(self._server, problem, os.environ)
        return " ".join(mask(printable(f"MCP server {self._server.name!r} {problem}")).split())


def _root_cause(error: BaseException) -> BaseException:
    """Return the error inside the task groups' and the SDK's wrappers."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return (error.__cause__ or error) if isinstance(error, ConnectionClosedError) else error
