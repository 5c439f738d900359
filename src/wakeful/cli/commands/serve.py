"""`serve`."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
import sys
from typing import Annotated
from urllib.parse import quote

import typer
from fastapi import FastAPI

from wakeful.cli.options import Flags
from wakeful.cli.output import is_terminal, refuse_in_tick, show, warn
from wakeful.cli.server_address import DEFAULT_HOST, DEFAULT_PORT, save_address
from wakeful.cli.worker_process import WORKER, open_worker, work
from wakeful.runtime.runtime import Runtime
from wakeful.web.app import create_app
from wakeful.web.server import address_of, answering, listen


async def serve(
    flags: Annotated[Flags, WORKER],
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="Default: 8420. 0 picks a free one.")
    ] = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
    ] = DEFAULT_HOST,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also answer to this name, as behind a proxy."),
    ] = None,
) -> int:
    """Run a worker, with the HTTP API, the dashboard and inbound webhooks.

    The token is WAKEFUL_TOKEN, or else is made on the first start and kept in the home folder.
    Whoever has it can run commands as you.
    """
    refuse_in_tick()
    with listen(host, port) as listener:
        async with open_worker(flags) as runtime:
            app = create_app(runtime, hosts=[host, *(allow_host or ())])
            return await work(runtime, flags, _answer(runtime, app, listener))


async def _answer(runtime: Runtime, app: FastAPI, listener: socket.socket) -> None:
    await runtime.internal.wait_until_serving()  # so that the first health check finds a worker
    async with answering(app, listener) as server:
        _announce(runtime, app.state.site.token.text, listener)
        await asyncio.wait([server])


def _announce(runtime: Runtime, token: str, listener: socket.socket) -> None:
    address = address_of(listener)
    try:
        save_address(runtime.internal.settings.home, address)
    except OSError as error:  # as in a container with a read-only home
        warn(
            f"`wakeful show` cannot give this address for webhooks, since it is not saved: {error}"
        )
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        warn(
            "Other machines can reach this port, and it has no TLS. Put a proxy with TLS before it."
        )
    if runtime.internal.settings.token and not is_terminal(sys.stdout):
        show(f"Dashboard: {address}/ (log in with WAKEFUL_TOKEN)")  # it stays out of the log
    else:
        show(f"Dashboard: {address}/login?token={quote(token, safe='')}")
