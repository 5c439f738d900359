"""The aiohttp session for Wakeful's own requests: `fetch`, watches, pings and webhooks.

This imports aiohttp, so import it only on the path that sends.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from wakeful.core.proxies import Proxy, proxy_for

Route = Callable[[str], Proxy | None]

# With `trust_env`, which ~/.netrc needs, aiohttp reads the proxy variables by a rule of its own
# unless the session has a proxy. The connector replaces this one in every request.
_PLACEHOLDER = "http://proxy.invalid"


def open_session(
    *,
    route: Route = proxy_for,
    socket_factory: aiohttp.SocketFactoryType | None = None,
    **options: Any,
) -> aiohttp.ClientSession:
    """Return a session that asks `route` for the proxy of each request, redirects included."""
    connector = _Connector(route, socket_factory)
    return aiohttp.ClientSession(connector=connector, proxy=_PLACEHOLDER, **options)


class _Connector(aiohttp.TCPConnector):
    """Chooses the proxy for each request, and adds SOCKS, which aiohttp lacks."""

    def __init__(self, route: Route, socket_factory: aiohttp.SocketFactoryType | None) -> None:
        # With aiohttp's limit, 100 hosts that hang would hold up the rest. Callers set their own.
        super().__init__(socket_factory=socket_factory, limit=0)
        self._route = route

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> aiohttp.connector.Connection:
        proxy = self._route(str(req.url))
        req.update_proxy(URL(proxy.url) if proxy and not proxy.is_socks else None, None, None)
        return await super().connect(req, traces, timeout)

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        proxy = self._route(str(req.url))
        if not (proxy and proxy.is_socks):
            return await super()._create_connection(req, traces, timeout)
        import python_socks
        from python_socks.async_.asyncio import Proxy as Socks

        socks = Socks.from_url(proxy.url.replace("socks5h:", "socks5:", 1), rdns=True)
        try:
            tunnel = await socks.connect(req.host, req.port or 0)
        except python_socks.ProxyError as error:
            raise aiohttp.ClientConnectionError(str(error)) from error
        tls = self._get_ssl_context(req)
        _, protocol = await asyncio.get_running_loop().create_connection(
            self._factory,
            sock=tunnel,
            ssl=tls,
            server_hostname=(req.server_hostname or req.host) if tls else None,
        )
        return protocol
