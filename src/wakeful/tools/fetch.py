"""Read a URL. The model's `fetch` reaches only public addresses; watches and pings reach any."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from yarl import URL

from wakeful.core.clock import PendingIO
from wakeful.core.errors import describe_error
from wakeful.core.http import open_session
from wakeful.core.proxies import proxy_for, through
from wakeful.core.sandbox.hosts import allows, is_public, names_exactly, refusal
from wakeful.core.text import clip, mask
from wakeful.core.threads import in_thread
from wakeful.tools import documents
from wakeful.tools.base import Reach, ToolError
from wakeful.tools.documents import Document, DocumentError
from wakeful.tools.patterns import names_a_host, url_is

_LONGEST = 1_000_000  # characters of text
_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)


@asynccontextmanager
async def open_url(
    url: str, *, timeout: float | None, headers: Mapping[str, str] | None = None
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send a GET to any address, and give the response. A failure to read it is a ToolError."""
    async with (
        _explained(url, timeout),
        _session(trust_env=True) as session,
        session.get(_parse(url), headers=headers) as response,
    ):
        yield response


async def get_text(url: str, *, timeout: float | None) -> tuple[int, str]:
    """Return the status and the body, from any address, or raise ToolError."""
    async with open_url(url, timeout=timeout) as response:
        data = await _body(response)
    return response.status, await in_thread(lambda: documents.decode(data, response.charset))


async def fetch(
    url: str,
    patterns: Sequence[str],
    *,
    timeout: float = 30,
    may_reach: Reach = lambda _: True,
    net: Sequence[str] | None = None,
) -> str:
    """Return a URL's text. Only a host that is named in `patterns` may have a private address.

    A redirect to another host, or to where a rule restricts, is handed back for the policy to see.
    With `net`, the hosts of a sandbox, no other host is reached.
    """

    def is_named(target: URL) -> bool:
        if net is not None:
            return names_exactly(net, target.raw_host or "", target.port or 0)
        return any(names_a_host(each) and url_is(each, str(target)) for each in patterns)

    async with _explained(url, timeout):
        target = _parse(url)
        for _ in range(_MAX_REDIRECTS + 1):
            host, port = target.raw_host or "", target.port or 0
            if net is not None and not allows(net, host, port):
                raise ToolError(refusal(host, port))
            async with _get(target, private=is_named(target)) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return await _page(response, target)
                following = _parse(str(target.join(URL(response.headers["Location"]))))
            elsewhere = following.raw_host != target.raw_host and not is_named(following)
            if elsewhere or not may_reach({"url": str(following)}):
                return f"The page has moved. To read it, fetch {following}"
            target = following
        raise ToolError(f"{mask(url)} redirects more than {_MAX_REDIRECTS} times.")


def _parse(url: str) -> URL:
    parsed = URL(url.strip())
    if parsed.scheme not in ("http", "https") or not parsed.raw_host:
        raise ToolError(f"{mask(url)!r} is not a URL that starts with http:// or https://.")
    return parsed


def _session(**options: Any) -> aiohttp.ClientSession:
    """Return a session with no time limit: `_explained` sets one for all redirects together."""
    return open_session(
        headers={"User-Agent": "Wakeful"}, timeout=aiohttp.ClientTimeout(), **options
    )


@asynccontextmanager
async def _explained(url: str, timeout: float | None) -> AsyncIterator[None]:
    try:
        with PendingIO():
            async with asyncio.timeout(timeout):
                yield
    except TimeoutError:
        raise ToolError(f"{mask(url)} did not answer in time{through(url)}.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        cause = describe_error(error) + through(url)
        raise ToolError(mask(f"Cannot fetch {url} ({cause}).")) from error


@asynccontextmanager
async def _get(url: URL, *, private: bool) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send one GET, to a public address unless `private`.

    The address that is checked is the one connected to, so a second DNS answer cannot change it:
    a direct connection is checked as its socket is made, and a proxy is given the address.
    """
    refused: list[str] = []

    def open_socket(info: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (address, *_) = info
        if not is_public(str(address)):
            refused.append(str(address))
            raise PermissionError(f"{address} is not a public address")
        return socket.socket(family, kind, protocol)

    proxy = proxy_for(str(url))
    guard = None if private or proxy else open_socket
    target, options = url, dict[str, Any]()
    if proxy and not private:
        target = url.with_host(await _public_address(url))
        options = {"headers": {"Host": url.host_port_subcomponent}, "server_hostname": url.raw_host}
    try:
        async with (
            _session(route=lambda _: proxy, socket_factory=guard) as session,
            session.get(target, allow_redirects=False, **options) as response,
        ):
            yield response
    except aiohttp.ClientConnectorError:
        if not refused:
            raise
        raise _refusal(url, f"is a private or local address ({refused[0]})") from None


async def _public_address(url: URL) -> str:
    """Return a public address of the URL's host. IPv4 comes first, since a proxy may lack IPv6."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            url.raw_host, url.port, type=socket.SOCK_STREAM
        )
    except socket.gaierror:
        cause = "cannot be looked up here, so the proxy might lead to a private address"
        raise _refusal(url, cause) from None
    addresses = [str(info[4][0]) for info in sorted(found, key=lambda info: info[0])]
    if public := next(filter(is_public, addresses), None):
        return public
    raise _refusal(url, f"is a private or local address ({addresses[0]})")


def _refusal(url: URL, cause: str) -> ToolError:
    return ToolError(
        f"Refused: {url.host} {cause}. "
        f"Only the user can allow it, with the rule 'fetch({url.host_port_subcomponent})'."
    )


async def _page(response: aiohttp.ClientResponse, url: URL) -> str:
    document = Document(await _body(response), response.content_type, response.charset, str(url))
    status = f"HTTP {response.status} {response.reason}"
    try:
        text = await in_thread(lambda: _text(document))
    except DocumentError as error:
        if response.status < 400:
            raise
        text = str(error)
    if response.status >= 400:
        raise ToolError(f"{status}\n{clip(text, 2000)}".strip())
    return text or f"HTTP {response.status}, with no text."


async def _body(response: aiohttp.ClientResponse) -> bytes:
    """Return the body, or just enough of it to show that it is over the limit."""
    try:
        return await response.content.readexactly(documents.LARGEST + 1)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _text(document: Document) -> str:
    if len(document.data) > documents.LARGEST and document.format == "text":
        # The cut may be inside a character, which would mislead a guess at the encoding.
        document = document._replace(charset=document.charset or "utf-8")
    text = documents.to_text(document)
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "\n[Cut off after 1 MB.]"
