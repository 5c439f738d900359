"""Running the app with uvicorn, inside a process whose signals are someone else's."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import AsyncIterator

import uvicorn
from fastapi import FastAPI

from wakeful.core.errors import UsageError

_PARTING = 1.0  # how long requests may take to finish, once the server stops


def listen(host: str, port: int) -> socket.socket:
    """Open the server's socket.

    This comes first, so that a busy port leaves nothing else started.
    """
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise UsageError(f"{host!r} is not an address of this machine.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UsageError(f"Port {port} is in use. Choose another with --port.") from None
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"Cannot listen on {host}, port {port}: {cause}.") from None
    # Connections inherit it. Without it, each answer's body waits 40 ms for its head to be acked.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        return contextlib.nullcontext()


@contextlib.asynccontextmanager
async def answering(app: FastAPI, listener: socket.socket) -> AsyncIterator[asyncio.Task[None]]:
    """Answer requests until the block ends. The task ends sooner only if the server fails."""
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, access_log=False, server_header=False
    )  # an access log would hold the login link
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield serving
    finally:
        app.state.site.closing.set()
        server.should_exit = True
        await asyncio.wait([serving], timeout=_PARTING)
        for stuck in list(server.server_state.connections):  # such as a reader that reads nothing
            stuck.transport.abort()
        await serving
        await asyncio.gather(*app.state.site.tasks, return_exceptions=True)  # they log their own
