"""Reading a webhook's request: who may have sent it, what it says, and which delivery it is."""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from standardwebhooks import Webhook, WebhookVerificationError

_ID_HEADERS = ("webhook-id", "x-github-delivery", "idempotency-key")
_IDS_KEPT = 7 * 86400.0  # longer than senders go on retrying
# Alertmanager sends no id. A retry has the same body, but so has its reminder some hours later.
_BODIES_KEPT = 300.0


class Delivery(NamedTuple):
    text: str
    heading: str
    key: str | None  # the same for a redelivery
    key_lasts: float


def is_authentic(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    """Return whether the request is signed with the secret, or bears it as a token.

    A request that has a signature is judged by that alone.
    """
    if "webhook-signature" in headers:
        try:
            Webhook(secret).verify(body, dict(headers), json_parse=False)
        except WebhookVerificationError:
            return False
        return True
    if "x-hub-signature-256" in headers:
        wanted = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
        return _same(headers["x-hub-signature-256"], wanted)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and _same(token.strip(), secret)


def read_delivery(headers: Mapping[str, str], body: bytes) -> Delivery | None:
    """Return the event in a request. GitHub's `ping`, which only tests the address, is none."""
    event = headers.get("x-github-event", "")[:100]
    if event == "ping":
        return None
    if event and body.startswith(b"payload="):  # GitHub's default content type is a form
        body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
    text = body.decode(errors="replace").replace("\0", "\ufffd")
    heading = event and f"X-GitHub-Event: {event}"
    if given := next(filter(None, map(headers.get, _ID_HEADERS)), None):
        return Delivery(text, heading, _digest(given.encode()), _IDS_KEPT)
    is_alertmanager = b'"groupKey"' in body and b'"alerts"' in body
    return Delivery(text, heading, _digest(body) if is_alertmanager else None, _BODIES_KEPT)


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())
