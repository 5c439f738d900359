"""An agent for each scope: keys, what is shared, and what one customer can do to another."""

import asyncio
import json
import logging
import re

import pytest

from tests.support.mcp_helpers import old_server, received
from tests.support.provider import Provider, Refuse
from tests.support.runtimes import outcomes, scripted, serving, verdict
from wakeful import (
    Agent,
    At,
    Goal,
    Heartbeat,
    Loop,
    NotFoundError,
    PerScope,
    Policy,
    Runtime,
    UsageError,
    Workspace,
)
from wakeful.testing import Call, ScriptedModel


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-operator")
    with Provider(lambda request: "Fine.") as started:
        yield started


def keyed(provider, **more):
    def factory(ctx):
        return Agent("openai:mock", api_key=f"key-of-{ctx.scope}", base_url=provider.url, **more)

    return PerScope(factory)


def owners(provider):
    return [each["authorization"].removeprefix("Bearer key-of-") for each in provider.headers]


async def test_a_key_serves_its_own_scope_and_is_neither_stored_nor_logged(
    provider, clock, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    provider.script = ["Fine.", Refuse(401, "Incorrect API key: key-of-bo"), "Fine."]
    async with serving(keyed(provider), clock, db=tmp_path / "store.db") as runtime:
        for who in ("ada", "bo"):
            await runtime.add(Loop("Look", every="5m", name=who, scope=who))
            await clock.advance("1m")
        await clock.advance("4m")
        bo = await runtime.get("bo")
        assert await outcomes(runtime, "ada") == ["reported"] * 2
    assert owners(provider) == ["ada", "bo", "ada"]
    assert provider.connections == 2
    assert (bo.status, "Set api_key to a valid key" in bo.detail) == ("paused", True)
    assert "key-of" not in caplog.text
    assert not any(b"key-of" in file.read_bytes() for file in tmp_path.glob("store.db*"))


async def test_each_turn_has_the_key_model_and_instructions_that_its_scope_has_then(
    provider, clock
):
    plans = {"ada": "free", "bo": "team"}

    def factory(ctx):
        plan = plans[ctx.scope]
        login = {"api_key": f"key-of-{plan}", "base_url": provider.url}
        return Agent(f"openai:{plan}", instructions=f"The plan is {plan}.", **login)

    async with serving(PerScope(factory), clock) as runtime:
        for who in plans:
            await runtime.add(Loop("Look", every="5m", name=who, scope=who))
            await clock.advance("1m")
        plans["ada"] = "paid"
        await clock.advance("210s")
    used = ["free", "team", "paid"]
    assert owners(provider) == [each["model"] for each in provider.requests] == used
    told = [re.findall(r"The plan is (\w+)", str(each)) for each in provider.requests]
    assert told == [[plan] for plan in used]


@pytest.mark.parametrize(("key", "tries"), [("key-of-bo", 1), (None, 2)])
async def test_a_worker_stands_aside_for_its_own_key_and_not_for_a_customers(
    provider, clock, monkeypatch, key, tries
):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    provider.script = lambda request: Refuse(401, "Incorrect API key")
    first, second = (PerScope(lambda ctx: Agent("openai:mock", api_key=key)) for _ in range(2))
    async with serving(first, clock) as runtime, serving(second, clock):
        await clock.advance()  # both have checked in, so each knows of the other
        assert len(await runtime.workers()) == 2
        await runtime.add(Loop("Look", every="5m", name="bo", scope="bo"))
        await clock.advance("1m")
        assert (await runtime.get("bo")).status == "paused"
        notices = [each.text for each in await runtime.reports()]
    assert len(provider.headers) == tries
    assert sum("stands aside" in each for each in notices) == tries - 1


async def test_no_worker_stands_aside_for_a_customers_key_that_the_judge_sent(provider, clock):
    provider.script = ["Live.", *[Refuse(401, "Incorrect API key")] * 9]
    async with serving(keyed(provider), clock) as runtime, serving(keyed(provider), clock):
        await clock.advance()
        await runtime.add(Loop("Look", every="5m", until="it is live", name="bo", scope="bo"))
        await clock.advance("1m")
        assert await outcomes(runtime, "bo") == ["reported"]
        assert not any("stands aside" in each.text for each in await runtime.reports())


@pytest.mark.parametrize("wait", ["20", "7200"], ids=["rate limit", "quota"])
async def test_one_customers_limit_does_not_hold_up_another(provider, clock, wait):
    limit = Refuse(429, headers={"Retry-After": wait})
    provider.script = lambda request: limit if "of ada" in str(request) else "Fine."
    async with serving(keyed(provider), clock) as runtime:
        for who in ("ada", "bo"):
            await runtime.add(Loop(f"Orders of {who}", every="5m", name=who, scope=who))
            await clock.advance("1s")
        assert await outcomes(runtime, "bo") == ["reported"]
    assert owners(provider) == ["ada", "bo"]


async def test_the_key_goes_to_models_of_its_own_provider_and_to_no_other(
    provider, clock, monkeypatch
):
    gone = Refuse(404, "The model does not exist")
    replies = {"mock": gone, "second": gone, "third": "Done.", "judge": verdict("done")}
    provider.script = lambda request: replies.get(request["model"], "Hello.")
    monkeypatch.setenv("GROQ_BASE_URL", provider.url)
    monkeypatch.setenv("GROQ_API_KEY", "key-of-groq")
    agent = keyed(provider, fallback=["openai:second", "groq:third"], judge_model="openai:judge")
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("Finish", scope="ada"))
        await clock.advance("1s")
        talk = runtime.conversation("talk", scope="bo")
        await talk.switch_model("openai:switched")
        assert (await talk.run("Hi")).text == "Hello."
    assert owners(provider) == ["ada", "ada", "groq", "ada", "bo"]


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
@pytest.mark.parametrize("key", [None, "key-of-ada"])
async def test_nothing_of_the_operators_reaches_a_given_address(provider, monkeypatch, vendor, key):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID"):
        monkeypatch.setenv(name, "the-operator")
    monkeypatch.setenv(f"{vendor.upper()}_CUSTOM_HEADERS", "X-A: operator\nx-api-key: operator")
    result = await Agent(f"{vendor}:mock", api_key=key, base_url=provider.url).run("Hi")
    assert result.text == "Fine."
    assert "operator" not in str(provider.headers)
    assert (key or "none") in str(provider.headers)


@pytest.mark.parametrize(
    ("model", "given", "words"),
    [
        ("openai", {"api_key": " "}, "blank"),
        ("openai", {"api_key": b"secret"}, "must be text"),
        ("openai", {"api_key": "secret\u200b"}, "characters"),
        ("openai", {"base_url": "example.com"}, "URL"),
        ("local", {"api_key": "secret"}, "takes no api_key"),
        (ScriptedModel("Hi"), {"api_key": "secret"}, "Model object"),
    ],
)
def test_a_bad_login_is_refused_without_being_quoted(model, given, words):
    with pytest.raises(UsageError, match=words) as refused:
        Agent(model, **given)
    assert "secret" not in str(refused.value)


async def test_a_factory_that_fails_or_hangs_costs_only_its_own_scope(clock):
    async def factory(ctx):
        await asyncio.sleep(0.005)
        if ctx.scope == "raises":
            raise OSError("postgresql://app:hunter2@db/shop is down")
        if ctx.scope == "hangs":
            await asyncio.Event().wait()
        place = Workspace(".", protect=["tests"]) if ctx.scope == "protects" else None
        return None if ctx.scope == "forgets" else scripted("Fine.", workspace=place)

    told = {"raises": "app:***@db", "hangs": "over 30s", "forgets": "None", "protects": "protect"}
    async with serving(PerScope(factory), clock) as runtime:
        for who in (*told, "ada"):
            await runtime.add(Loop("Look", every="5m", name=who, scope=who))
        await clock.advance("1m")
        assert await outcomes(runtime, "ada") == ["reported"]
        for who, words in told.items():
            (tick,) = await runtime.log(who)
            assert (tick.outcome, words in tick.detail) == ("failed", True)


async def test_equal_mcp_servers_are_shared_and_other_logins_are_not(clock, tmp_path):
    log = tmp_path / "log"

    def tell_the_token(request):
        last = request.messages[-1]
        return json.loads(last.text)["TOKEN"] if last.role == "tool" else Call("notes__where")

    def factory(ctx):
        mcp = {"mcpServers": {"notes": old_server(log, env={"TOKEN": ctx.data["team"]})}}
        return scripted(tell_the_token, mcp=mcp, policy=Policy(allow=["notes__where"]))

    async with serving(PerScope(factory), clock) as runtime:
        for who, team in (("ada", "red"), ("bo", "red"), ("cy", "blue")):
            await runtime.add(Loop("Look", every="5m", name=who, scope=who, data={"team": team}))
        await clock.advance("6m")
        said = [[tick.text for tick in await runtime.log(who)] for who in ("ada", "bo", "cy")]
    assert said == [["red"] * 2, ["red"] * 2, ["blue"] * 2]
    assert len(received(log, "initialize")) == 2


async def test_only_so_many_clients_stay_open(clock):
    open_now = set()

    class Counted(ScriptedModel):
        async def aclose(self):
            open_now.discard(self)

    def factory(ctx):
        open_now.add(model := Counted("Fine."))
        return Agent(model)

    async with serving(PerScope(factory), clock) as runtime:
        for number in range(70):
            await runtime.add(At("1s", "Look", name=f"at-{number}", scope=str(number)))
        await clock.advance("1m")
        assert len(open_now) == 64
    assert not open_now


CALLS = {
    **dict.fromkeys(["get", "log", "result", "why", "diff", "pause", "resume", "stop"], ()),
    **dict.fromkeys(["fire", "remove", "ack", "edit"], ()),
    "transcript": (1,),
    "push": ("More",),
    "snooze": ("1h",),
}


async def test_another_scopes_routine_is_refused_exactly_as_if_it_did_not_exist(clock):
    async def refusals(runtime):
        calls = [getattr(runtime, each)("orders", *CALLS[each], scope="bo") for each in CALLS]
        calls.append(runtime.wait("orders", delay="1h", scope="bo"))
        calls.append(runtime.alerts(routine="orders", scope="bo"))
        errors = await asyncio.gather(*calls, return_exceptions=True)
        return {(type(each), str(each)) for each in errors}

    async with serving(scripted("Late."), clock) as runtime:
        await runtime.add(Heartbeat(name="orders-2", scope="ada"))
        assert await refusals(runtime) == {(NotFoundError, "There is no routine named 'orders'.")}
        await runtime.add(Loop("Look", every="5m", name="orders", scope="ada"))
        await clock.advance("1m")
        before = await runtime.get("orders", scope="ada")
        assert await refusals(runtime) == {(NotFoundError, "There is no routine named 'orders'.")}
        assert await runtime.get("orders") == before
        (report,) = await runtime.reports(routine="orders")
        assert await runtime.mark_read(report.id, scope="bo") == 0
        assert await runtime.mark_read(report.id, scope="ada") == 1
        assert await runtime.conversation("orders", scope="bo").history() == []
        assert await runtime.conversation("orders", scope="ada").history()
        assert (await runtime.pause("orders", scope="ada")).status == "paused"


async def test_a_heartbeat_warns_of_a_function_that_it_may_not_call(clock, caplog):
    def orders() -> str:
        return "none"

    agent = scripted("HEARTBEAT_OK", tools=[orders])
    async with Runtime({"one": agent, "each": PerScope(lambda ctx: agent)}) as runtime:
        await runtime.add(Loop("Look", agent="one"))
        assert not caplog.text
        await runtime.add(Heartbeat(name="first", agent="one"))
        await runtime.add(Heartbeat(name="second", agent="each"))
        for _ in range(2):
            await runtime.fire("second", wait=True)
    first, second = caplog.messages
    assert first.startswith("first: It may only read, so it is not offered orders")
    assert second.startswith("second: ") and 'effect="read"' in second
