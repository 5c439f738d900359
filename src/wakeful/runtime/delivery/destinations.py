"""One attempt to hand a report to a destination. The outbox decides when to try again."""

from __future__ import annotations

import asyncio
import base64
import os
import re
import time
from collections.abc import Awaitable
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote, urlsplit

from wakeful.core.clock import PendingIO
from wakeful.core.codec import encode
from wakeful.core.errors import NotSent, Refused, UsageError, describe_error, suggest
from wakeful.core.proxies import proxy_problems, through
from wakeful.core.retry_after import parse_retry_after
from wakeful.core.text import expand_variables, mask, printable
from wakeful.core.threads import in_thread
from wakeful.routines.spec import CALLABLE_PREFIX, FRONTEND_PREFIX
from wakeful.runtime.views import SEND_TIMEOUT

if TYPE_CHECKING:
    import aiohttp

    from wakeful.runtime.delivery.apprise_services import Service
    from wakeful.runtime.delivery.messages import Message
    from wakeful.runtime.delivery.stored_send import StoredSend

T = TypeVar("T")

_URL_PART = re.compile(r"[^\s:/?&=@#,]{5,}")
# Webhooks that refuse a report's JSON, or show it badly: Slack, Discord, Teams and Google Chat.
_CHAT_WEBHOOK = re.compile(
    r"https://(hooks\.slack(-gov)?\.com/services/|(\w+\.)?discord(app)?\.com/api/"
    r"|[\w.-]+\.(logic\.azure|(power|apps)platform)\.[\w.]+[:/]|chat\.googleapis\.com/)",
    re.IGNORECASE,
)
_DISCORD = re.compile(r"https://(\w+\.)?discord(app)?\.com/api(/v\d+)?/webhooks/", re.IGNORECASE)
_AS_JSON = "#json"
_QUOTED_BODY = 300
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def is_local(destination: str) -> bool:
    """Return whether a worker delivers there through its own code: a callable, or a frontend."""
    return destination.startswith((CALLABLE_PREFIX, FRONTEND_PREFIX))


def may_take_files(destination: str) -> bool:
    """Return False for a callable or a plain webhook, which get only the report itself."""
    try:
        address = expand_variables(destination, os.environ)
    except UsageError:  # the worker that sends it may have the variable
        return True
    if _is_http(address):
        return _pasted(address) is not None
    return not destination.startswith(CALLABLE_PREFIX)


def check_destination(url: str) -> None:
    """Raise UsageError unless reports could be sent there. Nothing is contacted."""
    address = expand_variables(url, os.environ)
    if _is_http(address):
        _check_webhook(url, address)
    else:
        _open_service(url, address)


class Sender:
    """Sends JSON to http(s) URLs, and messages through Apprise to any other service."""

    def __init__(self, webhook_secret: str | None) -> None:
        self._key = _signing_key(webhook_secret) if webhook_secret else None
        self._session: aiohttp.ClientSession | None = None

    async def send(
        self, url: str, report: dict[str, Any], stored: StoredSend | None = None
    ) -> None:
        """Return once the destination has accepted the report, or raise Refused or NotSent."""
        try:
            address = expand_variables(url, os.environ)
        except UsageError as error:
            # Another worker may have the variable, or this one after a restart.
            raise NotSent(_about(url, str(error))) from None
        try:
            service = None
            if not _is_http(address) or _pasted(address):
                opening = in_thread(lambda: _open_service(url, address))
                service = await _in_time(url, opening, SEND_TIMEOUT)
            if service is None:
                await _in_time(url, self._post(url, address, report), SEND_TIMEOUT)
                return
        except UsageError as error:
            raise Refused(str(error)) from None
        files = await stored.files() if stored else []
        with PendingIO():
            messages = await in_thread(lambda: service.messages(report, files))
        notify = partial(_notify, url, address, service)
        if stored:
            await stored.send_parts(messages, notify)
        else:
            for message in messages:
                await notify(message, SEND_TIMEOUT)

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            with PendingIO():
                await session.close()

    async def _post(self, url: str, address: str, report: dict[str, Any]) -> None:
        import aiohttp

        from wakeful.core.http import open_session

        _check_webhook(url, address)
        if self._session is None:
            self._session = open_session(cookie_jar=aiohttp.DummyCookieJar(), trust_env=True)
        body = encode(report).encode()
        headers = self._headers(str(report["id"]), body)
        try:
            async with self._session.post(
                address, data=body, headers=headers, allow_redirects=False
            ) as response:
                status, retry_after = response.status, response.headers.get("Retry-After")
                said = b"" if 200 <= status < 300 else await response.content.read(2000)
        except aiohttp.InvalidURL:
            raise Refused(_about(url, "it is not a valid URL")) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise NotSent(_quoted(url, address, describe_error(error) + through(address))) from None
        if not 200 <= status < 300:
            answer = f"it answered {status} {_PHRASES.get(status, '')}".rstrip()
            cause = _quoted(url, address, answer, said.decode(errors="replace"))
            wait = parse_retry_after(retry_after, time.time())
            raise Refused(cause) if _is_final(status) else NotSent(cause, wait)

    def _headers(self, report_id: str, body: bytes) -> dict[str, str]:
        # The real time, whatever clock the runtime has: the receiver compares it with its own.
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": "wakeful",
            "webhook-id": report_id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._key:
            from standardwebhooks.webhooks import Webhook

            headers["webhook-signature"] = Webhook(self._key).sign(report_id, now, body)
        return headers


def _signing_key(secret: str) -> bytes:
    """Return the key: the secret decoded if it is base64, as Standard Webhooks receivers do."""
    encoded = secret.removeprefix("whsec_").rstrip("=")
    if re.fullmatch(r"[A-Za-z0-9+/]+", encoded) and len(encoded) % 4 != 1:
        return base64.b64decode(encoded + "==")
    if secret.startswith("whsec_"):
        raise UsageError("The webhook secret starts with whsec_, but the rest is not base64.")
    return os.fsencode(secret)


def _is_http(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def _check_webhook(url: str, address: str) -> None:
    try:
        parts = urlsplit(address)
        usable = parts.hostname and parts.port != 0 and parts.hostname.encode("idna")
    except ValueError:
        usable = False
    if not usable or " " in address or not address.isprintable():
        raise UsageError(_about(url, "it is not a valid URL"))


def _is_final(status: int) -> bool:
    """Return whether retrying is useless. Redirects count: another host could get the report."""
    return 300 <= status < 500 and status not in (408, 429)


def _pasted(address: str) -> str | None:
    """Return a chat service's own webhook URL as Apprise reads it, or None for any other URL."""
    if not _CHAT_WEBHOOK.match(address) or address.endswith(_AS_JSON):
        return None
    if found := _DISCORD.match(address):
        rest = re.sub(r"(?<=[?&])thread_id=", "thread=", address[found.end() :])
        return f"https://discord.com/api/webhooks/{rest}"
    return address


def _open_service(url: str, address: str) -> Service | None:
    """Return the address's Apprise service, or None for a plain webhook. Raises UsageError."""
    from apprise.plugins import N_MGR

    from wakeful.runtime.delivery.apprise_services import open_service

    if service := open_service(_pasted(address) or address):
        return service
    if _is_http(address):
        return None
    scheme = re.match(r"([a-z0-9+.-]+)://", address.lower())
    if not scheme:
        cause = "it is not a URL. Write it like https://example.com/hook or ntfy://topic"
    elif scheme[1] in N_MGR:
        cause = f"it is not a complete {N_MGR[scheme[1]].service_name} URL"
    else:
        known = N_MGR.schemas()  # type: ignore[no-untyped-call]
        near = suggest(scheme[1], ["http", "https", *known])
        cause = f"no service is called {scheme[1]!r}.{near}"
    raise UsageError(_about(url, cause))


async def _notify(
    url: str, address: str, service: Service, message: Message, timeout: float
) -> None:
    failure = await _in_time(url, in_thread(lambda: service.notify(message, timeout)), timeout)
    if failure is None:
        return
    words, statuses, body = failure
    if not statuses:  # Apprise does not say when a proxy variable was the cause
        words = " ".join([words, *proxy_problems()]).strip()
    cause = _quoted(url, address, words or "the service did not take the report", body)
    raise Refused(cause) if statuses and all(map(_is_final, statuses)) else NotSent(cause)


async def _in_time(url: str, work: Awaitable[T], timeout: float) -> T:
    try:
        with PendingIO():
            async with asyncio.timeout(timeout):
                return await work
    except TimeoutError:
        raise NotSent(_about(url, f"no answer within {timeout:.3g} s")) from None


def _about(url: str, cause: str) -> str:
    cause = " ".join(cause.split())
    return printable(f"Cannot send to {mask(url)}: {cause}{'' if cause[-1] in '.?…' else '.'}")


def _quoted(url: str, address: str, words: str, body: str = "") -> str:
    """Return an error message that quotes a library, and the body of the destination's answer."""
    cause = _without_secrets(url, address, words)
    if said := " ".join(printable(_without_secrets(url, address, body)).split()):
        more = "…" * (len(said) > _QUOTED_BODY)
        cause = f"{cause.rstrip('.')}. It said: {said[:_QUOTED_BODY]}{more}"
    return _about(url, cause)


def _without_secrets(url: str, address: str, words: str) -> str:
    words = mask(words)
    hidden = set(_URL_PART.findall(f"{address} {unquote(address)}")) - set(
        _URL_PART.findall(mask(url))
    )
    for part in sorted(hidden, key=len, reverse=True):
        words = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", "***", words)
    return words
