"""The sandbox's only way to the network: an HTTP proxy that connects to the named hosts."""

from __future__ import annotations

import asyncio
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlsplit

from wakeful.core.errors import describe_error
from wakeful.core.logs import log
from wakeful.core.proxies import proxy_for
from wakeful.core.sandbox.hosts import Host, allows, is_public, names_exactly, refusal

_MAX_CONNECTIONS = 128  # so that a command cannot use up the worker's file descriptors
_CONNECT_SECONDS = 30
_REPLACED_HEADERS = (b"host:", b"connection:", b"proxy-")


class _RefusedError(Exception):
    """The host is not one that the sandbox may reach."""


@asynccontextmanager
async def serving(
    net: Sequence[str], listeners: Mapping[socket.socket, Host | None]
) -> AsyncIterator[None]:
    """Serve the listeners for as long as the block lasts.

    One with a host passes each connection straight on to it. One with None is an HTTP proxy.
    """
    connections: set[asyncio.Task[None]] = set()

    def accept(fixed: Host | None, reader: StreamReader, writer: StreamWriter) -> None:
        if len(connections) >= _MAX_CONNECTIONS:
            writer.close()
            return
        task = asyncio.create_task(_serve(net, fixed, reader, writer))
        connections.add(task)
        task.add_done_callback(connections.discard)
        task.add_done_callback(lambda _: writer.close())

    servers = [
        await asyncio.start_server(partial(accept, fixed), sock=listener)
        for listener, fixed in listeners.items()
    ]
    try:
        yield
    finally:
        for server in servers:
            server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


async def _serve(
    net: Sequence[str], fixed: Host | None, reader: StreamReader, writer: StreamWriter
) -> None:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            if fixed:
                first = None
                far_reader, far_writer = await asyncio.open_connection(fixed.name, fixed.port)
            else:
                name, port, first = _read_request(await reader.readuntil(b"\r\n\r\n"))
                far_reader, far_writer = await _connect(net, name, port, is_tunnel=not first)
    except _RefusedError as error:
        log.info("%s", error)
        writer.write(_response("403 Forbidden", str(error)))
        return
    except Exception as error:
        log.debug("The sandbox's proxy could not connect.", exc_info=True)
        cause = f"The sandbox's proxy could not connect ({describe_error(error)})."
        writer.write(b"" if fixed else _response("502 Bad Gateway", cause))
        return
    try:
        if first:
            far_writer.write(first)
        elif not fixed:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
    finally:
        far_writer.close()


def _read_request(head: bytes) -> tuple[str, int, bytes | None]:
    """Return the host, the port and the request to send there, which is None for CONNECT."""
    line, *headers = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    method, target, version = line.decode("ascii").split(" ")
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    if not url.hostname or url.scheme not in ("", "http"):
        raise ValueError("the request names no http:// URL")
    if method == "CONNECT":
        return url.hostname, url.port or 443, None
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    own = f"{method} {path} {version}\r\nHost: {Host(url.hostname, url.port)}\r\nConnection: close"
    kept = [each for each in headers if not each.lower().startswith(_REPLACED_HEADERS)]
    return url.hostname, url.port or 80, b"\r\n".join([own.encode(), *kept, b"", b""])


async def _connect(
    net: Sequence[str], name: str, port: int, *, is_tunnel: bool
) -> tuple[StreamReader, StreamWriter]:
    """Connect to a named host, through the worker's own proxy if it has one."""
    if not allows(net, name, port):
        raise _RefusedError(refusal(name, port))
    # Anyone may control a name under a wildcard, and could point it into this network.
    address = name if names_exactly(net, name, port) else await _public_address(name, port)
    if proxy := proxy_for(f"{'https' if is_tunnel else 'http'}://{Host(name, port)}"):
        from python_socks.async_.asyncio import Proxy

        upstream = Proxy.from_url(proxy.url.replace("socks5h:", "socks5:", 1), rdns=True)
        return await asyncio.open_connection(sock=await upstream.connect(address, port))
    return await asyncio.open_connection(address, port)


async def _public_address(name: str, port: int) -> str:
    found = await asyncio.get_running_loop().getaddrinfo(name, port, type=socket.SOCK_STREAM)
    addresses = [str(info[4][0]) for info in sorted(found, key=lambda info: info[0])]
    if public := next(filter(is_public, addresses), None):
        return public
    raise _RefusedError(f"{name} has a private address. {refusal(name, port)}")


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    try:
        while chunk := await reader.read(2**16):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()  # one side broke the connection, and so the other sees it end too


def _response(status: str, text: str) -> bytes:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return head.encode() + body
