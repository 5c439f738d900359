"""Inbound webhooks: a request that proves a routine's secret wakes that routine."""

from __future__ import annotations

from fastapi import APIRouter, HTTPException, Request
from msgspec import Struct

from wakeful.core.errors import NotFoundError
from wakeful.routines.triggers import PayloadTooLongError, TooManyEventsError
from wakeful.web.deliveries import is_authentic, read_delivery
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
    """Wake the routine with the body as its payload. It takes the routine's secret, not the token.

    Send a Standard Webhooks signature, GitHub's `X-Hub-Signature-256`, or the secret as a bearer
    token. A delivery's id counts once.
    """
    body, routines = await request.body(), site.runtime.internal.routines
    refusal = HTTPException(401, "The secret or signature is missing, wrong or too old.")
    if not is_authentic(site.token.webhook_secret(name), request.headers, body):
        raise refusal
    if (delivery := read_delivery(request.headers, body)) is None:
        if await routines.find(name) is None:
            raise refusal
        return {"fired": False}
    try:
        return {"fired": await routines.receive(name, **delivery._asdict())}
    except NotFoundError:
        raise refusal from None
    except PayloadTooLongError as error:
        raise HTTPException(413, str(error)) from None
    except TooManyEventsError as error:  # senders retry a 503
        raise HTTPException(503, str(error), {"retry-after": "60"}) from None
