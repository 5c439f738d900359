"""How messages reach an MCP server: the pipes of a guarded child, or HTTP.

The SDK has a stdio transport, but its children would outlive a killed worker.
"""

from __future__ import annotations

import asyncio
import json
import math
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from wakeful.core.codec import encode
from wakeful.core.proxies import httpx_options, proxy_for
from wakeful.core.workspace import Workspace
from wakeful.tools.mcp.config import McpServer

Streams = tuple[Any, Any]  # the SDK does not export the types of its streams

_LONGEST_MESSAGE = 64 * 2**20
_TAIL = 1500
_EXIT_GRACE = 1.0


class ConnectionAttempt:
    """One attempt to reach a server, and what it saw that would explain a failure."""

    def __init__(self) -> None:
        self.ended = asyncio.Event()
        self.cause = ""  # set when the child ended by itself
        self.output = b""  # the last of what the child wrote that was not a message

    def open(
        self, server: McpServer, workspace: Workspace | None
    ) -> AbstractAsyncContextManager[Streams]:
        if server.transport == "stdio":
            return self._stdio(server, workspace)
        if server.transport == "sse":
            return sse_client(
                server.url,
                server.headers,
                timeout=server.start_timeout,
                sse_read_timeout=server.call_timeout,
                httpx_client_factory=partial(
                    httpx2.AsyncClient, **httpx_options(proxy_for(server.url))
                ),
                max_sse_event_size=_LONGEST_MESSAGE,
            )
        return _http(server)

    @asynccontextmanager
    async def _stdio(
        self, server: McpServer, workspace: Workspace | None
    ) -> AsyncIterator[Streams]:
        workspace = workspace or Workspace(os.getcwd())
        command = [os.path.expanduser(server.command), *server.args]
        received, incoming = anyio.create_memory_object_stream[SessionMessage]()
        # Unbounded, so that a server that has stopped reading cannot hold up a cancellation.
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage](math.inf)
        with received, incoming, outgoing, to_send:
            async with (
                workspace.start(
                    command,
                    tick="mcp",
                    env=server.env,
                    folder=server.cwd or "",
                    limit=_LONGEST_MESSAGE,
                ) as child,
                anyio.create_task_group() as pumps,
            ):
                assert child.stdin and child.stderr
                pumps.start_soon(_write, to_send, child.stdin)
                pumps.start_soon(self._read, child, received)
                pumps.start_soon(self._drain, child.stderr)
                yield incoming, outgoing
                # A server should exit when its input ends. If it does not, it is killed.
                outgoing.close()
                await _exit_status(child)
                pumps.cancel_scope.cancel()

    async def _read(
        self, child: asyncio.subprocess.Process, received: ObjectSendStream[SessionMessage]
    ) -> None:
        assert child.stdout
        async with received:
            try:
                async for line in child.stdout:
                    if message := _parse(line):
                        with suppress(anyio.BrokenResourceError):  # the session has closed
                            await received.send(message)
                    else:
                        self._keep(line)
            except ValueError:
                self.cause = f"it sent a message of over {_LONGEST_MESSAGE >> 20} MB"
            else:
                status = await _exit_status(child)
                self.cause = (
                    "it closed its output" if status is None else f"it exited with status {status}"
                )
            self.ended.set()

    async def _drain(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(2**16):
            self._keep(data)

    def _keep(self, data: bytes) -> None:
        self.output = (self.output + data)[-_TAIL:]


async def _write(to_send: ObjectReceiveStream[SessionMessage], stdin: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError):  # the server has gone, which the reader reports
        async for each in to_send:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            stdin.write(f"{line}\n".encode())
            await stdin.drain()
    stdin.close()


async def _exit_status(child: asyncio.subprocess.Process) -> int | None:
    with anyio.move_on_after(_EXIT_GRACE):
        await child.wait()
    return child.returncode


def _parse(line: bytes) -> SessionMessage | None:
    """Parse a message, or return None for the banners and logs that many servers also print."""
    try:
        # Parsed with `json`, which accepts the lone surrogates that JavaScript's `slice` leaves.
        text = encode(json.loads(line.decode(errors="replace")))
        return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
    except (ValueError, RecursionError):
        return None


class HttpStatusError(httpx2.RequestError):
    """A request got an error status. The SDK makes this the cause of that request's failure."""

    def __init__(self, response: httpx2.Response) -> None:
        self.status = response.status_code
        # The protocol says 404 for a forgotten session. The reference servers answer 400.
        self.session_lost = self.status == 404 or (
            self.status == 400 and "session" in response.text.lower()
        )
        super().__init__(f"HTTP {self.status} {response.reason_phrase} {response.text[:200]}")


@asynccontextmanager
async def _http(server: McpServer) -> AsyncIterator[Streams]:
    async with (
        httpx2.AsyncClient(
            headers=server.headers,
            timeout=httpx2.Timeout(server.start_timeout, read=None, pool=None),
            event_hooks={"response": [_raise_for_status]},
            **httpx_options(proxy_for(server.url)),
        ) as client,
        streamable_http_client(
            server.url,
            http_client=client,
            max_sse_event_size=_LONGEST_MESSAGE,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def _raise_for_status(response: httpx2.Response) -> None:
    """Raise `HttpStatusError` for a request that got an error status.

    The SDK drops the status, which distinguishes a bad token from a call that may have run.
    """
    request = response.request
    if request.method != "POST" or not response.is_error:
        return
    sent = json.loads(request.content)
    # An older server refuses `server/discover`, and the SDK then speaks the older protocol.
    if "id" not in sent or sent.get("method") in (None, "server/discover"):
        return
    is_protocol_error = b'"jsonrpc"' in await response.aread()
    if "mcp-session-id" in request.headers or not is_protocol_error:
        raise HttpStatusError(response)
