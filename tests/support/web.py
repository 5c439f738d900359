"""The web app for tests: in memory, or on a loopback port."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime

import httpx2
from standardwebhooks import Webhook

from wakeful import create_app
from wakeful.web.server import address_of, answering, listen

TOKEN = "a-token-for-tests"
BEARER = {"authorization": f"Bearer {TOKEN}"}


def client_of(app, *, headers=BEARER, prefix=""):
    transport = httpx2.ASGITransport(app)
    return httpx2.AsyncClient(
        transport=transport, base_url=f"http://localhost{prefix}", headers=headers
    )


def api_of(runtime):
    return client_of(create_app(runtime, token=TOKEN), prefix="/api/v1")


@asynccontextmanager
async def listening(runtime, wrap=None):
    """The address of a real server. `wrap` gives the application in which the app is mounted."""
    app = create_app(runtime, token=TOKEN)
    outer = wrap(app) if wrap else app
    outer.state.site = app.state.site
    with listen("127.0.0.1", 0) as listener:
        async with answering(outer, listener):
            yield address_of(listener)


def signed(secret, body, *, id="message-1", at=None):
    at = at or datetime.now(UTC)
    return {
        "webhook-id": id,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": Webhook(secret).sign(id, at, body),
    }


async def all_pages(client, path):
    """Each page of a list, by following its Link headers."""
    pages = []
    while path:
        response = await client.get(path)
        pages.append(response.json())
        path = response.links.get("next", {}).get("url")
    return pages
