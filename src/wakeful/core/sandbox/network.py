"""The network that the sandboxed commands of one tick share.

On Linux it is a namespace with only a loopback, so one command can reach a server that another
started. No process keeps it alive, only the worker's file descriptors. The proxy's listener is
made inside it and served by the worker outside.
"""

from __future__ import annotations

import asyncio
import os
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from wakeful.core.clock import PendingIO
from wakeful.core.sandbox.hosts import Host, loopback_ports
from wakeful.core.sandbox.programs import find_program, unavailable
from wakeful.core.sandbox.proxy import serving

_CHILD = str(Path(__file__).with_name("network_child.py"))


class Network(NamedTuple):
    enter: list[str]  # the start of a command line that runs in this network
    proxy_port: int | None


@asynccontextmanager
async def namespace(net: Sequence[str]) -> AsyncIterator[Network]:
    """Open a network namespace, in which a named port of the host's loopback is forwarded."""
    forwarded = loopback_ports(net)
    ports = [*forwarded, 0] if net else []
    with ExitStack() as stack:
        user, network, *rest = await _create(ports)
        stack.callback(os.close, user)
        stack.callback(os.close, network)
        sockets = [stack.enter_context(socket.socket(fileno=each)) for each in rest]
        listeners: dict[socket.socket, Host | None] = {
            each: forwarded.get(port) for each, port in zip(sockets, ports, strict=True)
        }
        held = f"/proc/{os.getpid()}/fd"
        enter = [find_program("nsenter"), "--preserve-credentials"]
        enter += [f"--user={held}/{user}", f"--net={held}/{network}", "--"]
        async with serving(net, listeners):
            yield Network(enter, sockets[-1].getsockname()[1] if net else None)


@asynccontextmanager
async def host_loopback(net: Sequence[str]) -> AsyncIterator[Network]:
    """Serve the proxy on the host's loopback, for macOS, which has no namespaces."""
    if not net:
        yield Network([], None)
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with serving(net, {listener: None}):
            yield Network([], listener.getsockname()[1])


async def _create(ports: Sequence[int]) -> list[int]:
    """Return the descriptors that `network_child.py` sends."""
    bwrap = [find_program("bwrap"), "--unshare-user", "--unshare-net", "--ro-bind", "/", "/"]
    if any(0 < port < 1024 for port in ports):
        bwrap += ["--cap-add", "CAP_NET_BIND_SERVICE"]
    ours, theirs = socket.socketpair()
    with ours, theirs, PendingIO():
        child = await asyncio.create_subprocess_exec(
            *(*bwrap, "--", sys.executable, "-I", "-S", _CHILD, *map(str, ports)),
            stdin=theirs.fileno(),
            stdout=DEVNULL,
            stderr=PIPE,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            start_new_session=True,
        )
        _, complaint = await child.communicate()
        theirs.close()
        _, descriptors, _, _ = socket.recv_fds(ours, 1, 2 + len(ports))
    if not descriptors:
        raise unavailable(complaint.decode(errors="replace"))
    for each in descriptors:
        os.set_inheritable(each, False)
    return descriptors
