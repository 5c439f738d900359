"""What every request passes before any route sees it. A new route is closed unless listed here."""

from __future__ import annotations

import ipaddress
import re
import time
from collections.abc import Iterable

from fastapi import Request, Response
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeful.core.errors import UsageError
from wakeful.web.errors import refuse, wants_page
from wakeful.web.login import ask_to_log_in
from wakeful.web.site import Site, own_path

_LARGEST_BODY = 2**20

_OPEN = re.compile(r"/healthz|/login(/[^/]+)?|/hooks/[^/]+")  # a webhook has its signature
_NAME = "[a-z0-9._-]+"
_HOST = re.compile(rf"(?:\[([0-9a-f:.]+)\]|({_NAME}))(?::[0-9]+)?")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app, self._site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope, receive)
        answer: ASGIApp | None = self._misdirected(request) or self._unauthorised(request)
        if answer is None:
            try:
                body = await _read_body(request)
            except ClientDisconnect:
                return None  # nobody is left to answer, and nothing has been done
            if body is None:
                answer = refuse(request, 413, "The body is over the limit of 1 MB.")
            else:
                answer, receive = self._app, _replaying(body, receive)
        return await answer(scope, receive, send_with_headers)

    def _misdirected(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if not self._answers_to(host):
            cause = (
                f"This server does not answer to the host {host[:100]!r}. "
                "Name it with `wakeful serve --allow-host`, or in `create_app(hosts=...)`."
            )
            return refuse(request, 400, cause)
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return refuse(request, 403, f"Requests from {origin[:100]!r} are not taken.")
        if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
            return refuse(request, 400, "The address holds a NUL.")
        return None

    def _answers_to(self, host: str) -> bool:
        """Return whether the server answers to this Host.

        An address always passes, since DNS cannot rebind it.
        """
        if not (found := _HOST.fullmatch(host)):
            return False
        name = found[1] or found[2]
        return name == "localhost" or name in self._site.hosts or _is_address(name)

    def _unauthorised(self, request: Request) -> Response | None:
        token = self._site.token
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        if _OPEN.fullmatch(own_path(request)) or (is_bearer and token.matches(given.strip())):
            return None
        if not is_bearer and token.admits(request.cookies.get(token.cookie_name, ""), time.time()):
            if request.method in ("GET", "HEAD") or "origin" in request.headers:
                return None
            return refuse(request, 403, "A change that rests on the cookie must name its Origin.")
        if wants_page(request):
            return ask_to_log_in(request)
        cause = "The token is wrong." if is_bearer else "Send `Authorization: Bearer TOKEN`."
        return refuse(request, 401, cause, {"www-authenticate": "Bearer"})


def host_names(given: Iterable[str]) -> frozenset[str]:
    names = frozenset(name.lower() for name in given)
    for name in names:
        if not (re.fullmatch(_NAME, name) or _is_address(name)):
            raise UsageError(f"{name[:100]!r} is not a host's name. Give no scheme, port or `*`.")
    return names


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


async def _read_body(request: Request) -> bytes | None:
    """Return a request's body, or None as soon as it proves too large."""
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > _LARGEST_BODY:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_BODY:
            return None
    return bytes(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
