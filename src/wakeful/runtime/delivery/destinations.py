"""One attempt to hand a report to a destination. The outbox decides when to try again."""

from __future__ import annotations

import asyncio
import base64
import os
import re
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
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
    import apprise


_URL_PART = re.compile(r"[^\s:/?&=@#,]{5,}")
# Apprise returns no status, but its services log the one that they got in this form.
_LOGGED_STATUS = re.compile(r"\berror=([1-5][0-9]{2})\b")
_FOR_PROGRAMS = re.compile(r"(json|xml|form|mqtt|syslog|rsyslog|sns)s?://", re.IGNORECASE)
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def is_local(destination: str) -> bool:
    """Return whether a worker delivers there through its own code: a callable, or a frontend."""
    return destination.startswith((CALLABLE_PREFIX, FRONTEND_PREFIX))


def check_destination(url: str) -> None:
    """Raise UsageError unless reports could be sent there. Nothing is contacted."""
    address = expand_variables(url, os.environ)
    if _is_webhook(address):
        _check_webhook(url, address)
    else:
        _open_service(url, address)


class Sender:
    """Sends JSON to http(s) URLs, and plain text to any other through Apprise."""

    def __init__(self, webhook_secret: str | None) -> None:
        self._key = _signing_key(webhook_secret) if webhook_secret else None
        self._session: aiohttp.ClientSession | None = None

    async def send(self, url: str, report: dict[str, Any]) -> None:
        """Return once the destination has accepted the report, or raise Refused or NotSent."""
        try:
            address = expand_variables(url, os.environ)
        except UsageError as error:
            # Another worker may have the variable, or this one after a restart.
            raise NotSent(_about(url, str(error))) from None
        try:
            with PendingIO():
                async with asyncio.timeout(SEND_TIMEOUT):
                    if _is_webhook(address):
                        await self._post(url, address, report)
                    else:
                        await in_thread(lambda: _notify(url, address, report))
        except TimeoutError:
            raise NotSent(_about(url, f"no answer within {SEND_TIMEOUT:g} s")) from None
        except UsageError as error:
            raise Refused(str(error)) from None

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
        except aiohttp.InvalidURL:
            raise Refused(_about(url, "it is not a valid URL")) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise NotSent(_quoted(url, address, describe_error(error) + through(address))) from None
        if not 200 <= status < 300:
            cause = _about(url, f"it answered {status} {_PHRASES.get(status, '')}".rstrip())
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


def _is_webhook(address: str) -> bool:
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


def _open_service(url: str, address: str) -> apprise.NotifyBase:
    import apprise
    from apprise.plugins import N_MGR

    if service := apprise.Apprise.instantiate(address):
        return service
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


def _notify(url: str, address: str, report: dict[str, Any]) -> None:
    import apprise

    result = apprise.Apprise(_open_service(url, address)).notify(
        title=printable(_title(report)),
        body=printable(_body(report) + _footer(address, report)),
        # Declared as text, it is escaped for the services that take HTML or Markdown.
        body_format=apprise.NotifyFormat.TEXT,
        timeout=SEND_TIMEOUT,
    )
    if result:
        return
    logged = " ".join(entry.message for entry in result.logs())
    statuses = [int(status) for status in _LOGGED_STATUS.findall(logged)]
    if not statuses:  # Apprise does not say when a proxy variable was the cause
        logged = " ".join([logged, *proxy_problems()]).strip()
    cause = _quoted(url, address, logged or "the service did not take the report")
    raise Refused(cause) if statuses and all(map(_is_final, statuses)) else NotSent(cause)


def _title(report: dict[str, Any]) -> str:
    if report.get("kind") == "question":  # its reader may never have heard of Wakeful
        return "A question for you"
    name = report.get("routine") or report.get("conversation") or "report"
    ending = {"approval": " needs approval", "notice": ": notice"}.get(report.get("kind", ""), "")
    return " ".join(f"Wakeful: {name}{ending}".split())


def _body(report: dict[str, Any]) -> str:
    text = str(report.get("text") or "")
    return text if text.strip() else f"No text. Outcome: {report.get('outcome') or 'unknown'}."


def _footer(address: str, report: dict[str, Any]) -> str:
    """Return the line that says how to ask about a report. A program gets only the text."""
    command = report.get("how_to_ask")
    return f"\n\nTo ask: {command}" if command and not _FOR_PROGRAMS.match(address) else ""


def _about(url: str, cause: str) -> str:
    cause = " ".join(cause.split())
    return printable(f"Cannot send to {mask(url)}: {cause}{'' if cause[-1] in '.?' else '.'}")


def _quoted(url: str, address: str, words: str) -> str:
    """Return an error message that quotes a library, with the address's secret parts hidden."""
    words = mask(words)
    hidden = set(_URL_PART.findall(f"{address} {unquote(address)}")) - set(
        _URL_PART.findall(mask(url))
    )
    for part in sorted(hidden, key=len, reverse=True):
        words = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", "***", words)
    return _about(url, words)
