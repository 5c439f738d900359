from datetime import UTC, datetime, timedelta

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from tests.support.web import TOKEN, api_of, client_of, signed
from wakeful import Cron, create_app
from wakeful.testing import Say
from wakeful.web.token import Token


@pytest.fixture
def agent(clock):
    return scripted(lambda request: Say("seen", delay=60), clock)


@pytest.fixture
async def runtime(agent, clock):
    async with serving(agent, clock) as runtime:
        for name in ("x", "y"):
            await runtime.add(Cron("@yearly", "look", name=name))
        yield runtime


@pytest.fixture
async def send(runtime):
    sender = client_of(create_app(runtime, token=TOKEN), headers={})
    own = (await api_of(runtime).get("/routines/x/webhook")).json()["secret"]

    def send(body=b"{}", *, to="x", secret=own, signs=None, **message):
        headers = signed(secret, signs or body, **message)
        return sender.post(f"/hooks/{to}", content=body, headers=headers)

    return send


async def test_a_signed_webhook_fires_once_however_often_it_is_sent(runtime, agent, send, clock):
    for fired in (True, False, False):
        response = await send(b"build 17 failed \xff\0")
        assert (response.status_code, response.json()) == (202, {"fired": fired})
        await clock.advance("1h")
    assert await outcomes(runtime, "x") == ["reported"]
    assert "build 17 failed" in agent.model.requests[0].messages[-1].text


async def test_a_burst_during_a_tick_merges_into_one_more(runtime, agent, send, clock):
    await send(id="first")
    await clock.advance("1s")
    for number in range(50):
        await send(f"event {number}".encode(), id=str(number))
    await clock.advance("1h")
    assert await outcomes(runtime, "x") == ["reported"] * 2
    assert "event 49" in agent.model.requests[1].messages[-1].text


async def test_every_bad_signature_and_an_unknown_routine_look_the_same(runtime, send, clock):
    responses = [
        await send(signs=b"something else"),
        await send(at=datetime.now(UTC) - timedelta(minutes=6)),
        await send(to="y"),
        await send(to="nobody"),
        await send(to="nobody", secret=Token(TOKEN).webhook_secret("nobody")),
        await api_of(runtime).post("http://localhost/hooks/x"),  # the token is no signature
    ]
    assert {(each.status_code, each.text) for each in responses} == {(401, responses[0].text)}
    await clock.advance("1h")
    assert await outcomes(runtime, "x") == await outcomes(runtime, "y") == []


async def test_a_paused_routine_is_not_fired_and_the_senders_retry_counts_later(runtime, send):
    await runtime.pause("x")
    assert (await send()).status_code == 409
    await runtime.resume("x")
    assert (await send()).json() == {"fired": True}
