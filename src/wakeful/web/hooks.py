"""Inbound webhooks: a request signed as Standard Webhooks describes fires one routine."""

from __future__ import annotations

from hashlib import blake2b

from fastapi import APIRouter, HTTPException, Request
from msgspec import Struct
from standardwebhooks import Webhook, WebhookVerificationError

from wakeful.core.errors import NotFoundError
from wakeful.web.site import Here, Site, root_of

router = APIRouter(tags=["Webhooks"])


class WebhookInfo(Struct):
    """Where to send a routine's webhooks, and the secret to sign them with."""

    url: str
    secret: str


def webhook_info(request: Request, site: Site, name: str) -> WebhookInfo:
    url = request.base_url.replace(path=f"{root_of(request)}/hooks/{name}")
    return WebhookInfo(str(url), site.token.webhook_secret(name))


@router.post("/hooks/{name}", status_code=202, operation_id="receive_webhook")
async def receive_webhook(request: Request, site: Here, name: str) -> dict[str, bool]:
    """Fire the routine with the body as its payload. It takes a signature instead of the token.

    Send `webhook-id`, `webhook-timestamp` and `webhook-signature`. An id counts once.
    """
    body = await request.body()
    refusal = HTTPException(401, "The signature is missing, wrong or over five minutes old.")
    try:
        verifier = Webhook(site.token.webhook_secret(name))
        verifier.verify(body, dict(request.headers), json_parse=False)
    except WebhookVerificationError:
        raise refusal from None
    message = blake2b(request.headers["webhook-id"].encode(), digest_size=16).hexdigest()
    payload = body.decode(errors="replace").replace("\0", "\ufffd")

    try:
        fired = await site.runtime.internal.routines.fire_once(name, payload, message_id=message)
    except NotFoundError:
        raise refusal from None
    return {"fired": fired}
