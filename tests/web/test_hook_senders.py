"""Deliveries as GitHub and Alertmanager send them."""

import hmac
import json
from urllib.parse import urlencode

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from tests.support.web import TOKEN, api_of, client_of
from wakeful import create_app
from wakeful.routines import triggers
from wakeful.web.deliveries import is_authentic

ISSUE = json.dumps({"action": "opened", "issue": {"number": 7, "title": "Tåke & a + b"}}).encode()
ALERT = {
    "version": "4",
    "groupKey": '{}:{alertname="DiskFull"}',
    "truncatedAlerts": 0,
    "status": "firing",
    "receiver": "wakeful",
    "groupLabels": {"alertname": "DiskFull"},
    "alerts": [{"status": "firing", "labels": {"alertname": "DiskFull"}, "fingerprint": "0a1b"}],
}


def github(secret, body, *, delivery="1", event="issues"):
    return {
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": delivery,
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
    }


@pytest.fixture
def agent():
    return scripted(lambda request: "seen")


@pytest.fixture
async def runtime(agent, clock):
    async with serving(agent, clock) as runtime:
        routine = {"kind": "on", "source": "webhook", "prompt": "look", "name": "x"}
        assert (await api_of(runtime).post("/routines", json=routine)).status_code == 201
        yield runtime


@pytest.fixture
async def secret(runtime):
    return (await api_of(runtime).get("/routines/x/webhook")).json()["secret"]


@pytest.fixture
def send(runtime, clock):
    sender = client_of(create_app(runtime, token=TOKEN), headers={})

    async def send(body, headers):
        response = await sender.post("/hooks/x", content=body, headers=headers)
        await clock.advance("1m")
        return response.status_code, response.json().get("fired")

    return send


def test_the_example_in_githubs_documentation_verifies():
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"x-hub-signature-256": f"sha256={digest}"}
    assert is_authentic("It's a Secret to Everybody", headers, b"Hello, World!")


@pytest.mark.parametrize("body", [ISSUE, urlencode({"payload": ISSUE}).encode()])
async def test_github_wakes_it_once_for_each_delivery_and_not_for_a_ping(agent, secret, send, body):
    assert await send(b"{}", github(secret, b"{}", delivery="0", event="ping")) == (202, False)
    assert [await send(body, github(secret, body)) for _ in range(2)] == [(202, True), (202, False)]
    [request] = agent.model.requests
    assert f"X-GitHub-Event: issues\n{ISSUE.decode()}" in request.messages[-1].text


async def test_alertmanagers_retry_is_ignored_and_its_reminder_is_not(agent, secret, send, clock):
    delivery = json.dumps(ALERT).encode(), {"Authorization": f"Bearer {secret}"}
    assert [await send(*delivery), await send(*delivery)] == [(202, True), (202, False)]
    await clock.advance("4h")
    assert await send(*delivery) == (202, True)
    assert ["DiskFull" in each.messages[-1].text for each in agent.model.requests] == [True] * 2


async def test_like_requests_with_no_id_are_separate_events(runtime, secret, send):
    bearer = {"Authorization": f"Bearer {secret}"}
    assert [await send(b"", bearer) for _ in range(2)] == [(202, True)] * 2
    keyed = bearer | {"Idempotency-Key": "k"}
    assert [await send(b"", keyed) for _ in range(2)] == [(202, True), (202, False)]
    assert await outcomes(runtime, "x") == ["reported"] * 3


async def test_wrong_signatures_and_secrets_wake_nothing(runtime, secret, send):
    for headers in [
        github("another secret", ISSUE),
        github(secret, b"another body"),
        github("another secret", ISSUE, event="ping"),
        {"X-Hub-Signature-256": "sha256="},
        {"X-Hub-Signature-256": "é".encode()},
        {"webhook-id": "1", "webhook-timestamp": "x", "webhook-signature": "v1"},
        {"Authorization": f"Bearer {secret[:-2]}"},
        {"Authorization": f"Bearer {TOKEN}"},
        {},
    ]:
        assert await send(ISSUE, headers) == (401, None)
    assert await outcomes(runtime, "x") == []


async def test_a_refused_delivery_can_be_sent_again(runtime, secret, send, monkeypatch):
    long = b"a" * 100_001
    assert await send(long, github(secret, long)) == (413, None)
    monkeypatch.setattr(triggers, "MOST_WAITING", 1)
    await runtime.pause("x")
    assert await send(ISSUE, github(secret, ISSUE)) == (202, True)
    assert await send(ISSUE, github(secret, ISSUE, delivery="2")) == (503, None)
    await runtime.resume("x")
    await send(b"", {})
    assert await send(ISSUE, github(secret, ISSUE, delivery="2")) == (202, True)
    assert await outcomes(runtime, "x") == ["reported"] * 2
