"""The cost and the reasoning tokens that a provider reports."""

import pytest

from tests.support.provider import Provider, Raw, delta, sse
from tests.support.runtimes import serving
from tests.support.streams import decode, ending
from wakeful import Agent, Loop, Price

MODEL = "openai-chat:gpt-4.1-mini"  # whose listed price makes these calls cost under a cent


def answer(last=None, **usage):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100, **usage}
    return [delta(content="Hi."), {**delta("stop", **(last or {})), "usage": counts}, "[DONE]"]


@pytest.fixture
def provider(monkeypatch):
    with Provider(lambda _: Raw([sse(*answer(cost=0.25))])) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        yield provider


@pytest.mark.parametrize(
    ("usage", "usd"),
    [
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": {"request_cost": 0.2, "total_cost": 0.25}}, 0.25),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0, "is_byok": True}, None),
        *(({"cost": odd}, None) for odd in (None, -1, "free", True, [1], {}, 1e300)),
    ],
)
def test_the_billed_cost_is_read_in_each_providers_form(usage, usd):
    responses = ending(usage={"input_tokens": 9, **usage})
    assert decode("openai-chat:m", *answer(**usage))[-1].billed_usd == usd
    assert decode("openai-responses:m", responses)[-1].billed_usd == usd


@pytest.mark.parametrize(
    ("reasoning", "geminis_own_count", "output"),
    [(60, None, 100), (105, None, 100), (500, None, 600), (60, 100, 160), (60, 40, 100)],
)
def test_reasoning_tokens_are_counted_once(reasoning, geminis_own_count, output):
    metadata = {"google": {"usageMetadata": {"candidatesTokenCount": geminis_own_count}}}
    details = {"reasoning_tokens": reasoning}
    events = answer({"provider_metadata": metadata}, completion_tokens_details=details)
    usage = decode("openai-chat:m", *events)[-1].usage
    assert (usage.output_tokens, usage.reasoning_tokens) == (output, reasoning)


@pytest.mark.parametrize(("price", "usd"), [(None, 0.25), (Price(1, 10), 0.002)])
async def test_turns_and_ticks_cost_what_is_billed_unless_a_price_was_given(
    provider, clock, price, usd
):
    agent = Agent(MODEL, price=price)
    assert (await agent.run("Go.")).cost_usd == pytest.approx(usd)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("Go.", name="a", every="1m", times=1))
        await clock.advance("5m")
        assert [tick.cost_usd for tick in await runtime.log("a")] == [pytest.approx(usd)]


async def test_the_billed_cost_uses_up_a_budget(provider, clock):
    async with serving(Agent(MODEL), clock) as runtime:
        await runtime.add(Loop("Go.", every="1m", times=9, cost_budget="0.50"))
        await clock.advance("20m")
    assert len(provider.requests) == 2


@pytest.mark.parametrize(("price", "usd"), [(None, 0.25), (Price(1, 10), 0.002)])
async def test_an_attempt_that_fails_costs_what_is_billed(provider, price, usd):
    first, last, _ = answer(cost=0.25)
    provider.script = [Raw([sse(first, {**last, "error": {"code": 400, "message": "No."}})])]
    result = await Agent(MODEL, price=price).run("Go.")
    assert (result.outcome, result.cost_usd) == ("failed", pytest.approx(usd))
