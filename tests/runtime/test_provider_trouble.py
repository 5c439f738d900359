"""Overload, outages, fallbacks and stale keys cost a tick time, and not its work."""

from collections import Counter

import pytest

from tests.support.runtimes import outcomes, scripted, serving, verdict
from wakeful import Agent, At, Cron, Goal, Loop, ModelError, Price, Usage
from wakeful.testing import Call, Say, ScriptedModel

OVERLOADED = ModelError("transient", "HTTP 529: Overloaded.", refused=True)
LIMITED = ModelError("transient", "HTTP 429.", refused=True, cause="rate_limit")
BAD_KEY = ModelError("fatal", "It refused the key.", refused=True, cause="key")


def down(clock, until, then="Done.", error=OVERLOADED):
    return lambda request: error if clock.monotonic() < until else then


async def texts(runtime, kind):
    return [each.text for each in await runtime.reports(limit=1000) if each.kind == kind]


@pytest.mark.parametrize("seconds", [20, 600])
async def test_a_daily_job_and_a_reminder_outlast_an_overload(clock, seconds):
    async with serving(scripted(down(clock, 60 + seconds)), clock) as runtime:
        await runtime.add(Cron("1 9 * * *", "Write the brief", tz="UTC", name="brief"))
        await runtime.add(At("1m", "Call the bank", name="bank"))
        await clock.advance(50 + seconds)
        assert await texts(runtime, "result") == []
        await clock.advance("6m")
        assert await outcomes(runtime, "brief") == await outcomes(runtime, "bank") == ["reported"]
        assert await texts(runtime, "result") == ["Done."] * 2
        assert await texts(runtime, "notice") == []


@pytest.mark.slow
async def test_a_reminder_fails_after_a_day_with_a_notice_that_carries_its_task(clock):
    agent = scripted(lambda request: OVERLOADED, stop=[{"type": "timeout", "seconds": 1}])
    async with serving(agent, clock) as runtime:
        await runtime.add(At("1m", "Call the bank", name="bank"))
        await clock.advance("1d")
        assert await outcomes(runtime, "bank") == ["waiting"]
        assert (await runtime.get("bank")).reason == "provider_trouble"
        [waiting] = await texts(runtime, "notice")
        assert "keeps trying" in waiting
        await clock.advance("2m")
        assert await outcomes(runtime, "bank") == ["failed"]
        [failed] = set(await texts(runtime, "notice")) - {waiting}
        assert "529" in failed
        assert "Call the bank" in failed


async def test_a_provider_that_asks_for_pause_after_pause_fails_the_tick_after_a_day(clock):
    quota = ModelError("wait", "The quota is used up.", retry_after=5 * 3600, refused=True)
    async with serving(scripted(lambda request: quota), clock) as runtime:
        await runtime.add(At("1m", "Call the bank", name="bank"))
        await clock.advance("1d")
        assert await outcomes(runtime, "bank") == ["waiting"]
        await clock.advance("2h")
        assert await outcomes(runtime, "bank") == ["failed"]
        assert any("Call the bank" in each for each in await texts(runtime, "notice"))


async def test_after_one_long_pause_a_provider_may_still_ask_twice_more(clock):
    pauses = [ModelError("wait", "No quota.", retry_after=each) for each in (6 * 86400, 900, 900)]
    async with serving(scripted([*pauses, "Done."]), clock) as runtime:
        await runtime.add(At("1m", "Call the bank", name="bank"))
        await clock.advance("7d")
        assert await outcomes(runtime, "bank") == ["reported"]


async def test_a_tick_goes_on_from_its_last_step_after_broken_streams(clock):
    paid = []

    def pay():
        paid.append(1)
        return "paid"

    broken = Say("Half", error=ModelError("transient", "The stream broke."))
    async with serving(
        scripted([Call("pay"), *[broken] * 9, "Paid."], tools=[pay]), clock
    ) as runtime:
        await runtime.add(At("1m", "Pay", name="x"))
        await clock.advance("5m")
        assert (await texts(runtime, "result"), paid) == (["Paid."], [1])


async def test_a_tick_waits_for_its_judge_and_does_not_run_its_agent_again(clock):
    prompts = []

    async def agent(prompt):
        prompts.append(prompt)
        return "Fixed."

    judge = ScriptedModel(down(clock, 600, verdict("done")))
    async with serving(agent, clock, judge_model=judge) as runtime:
        await runtime.add(Goal("Fix it", name="x"))
        await clock.advance("20m")
        assert ((await runtime.get("x")).reason, len(prompts)) == ("until_met", 1)


async def test_a_tick_that_is_paused_while_it_waits_for_its_judge_keeps_its_result(clock):
    agent = scripted("Fixed.", judge_model=ScriptedModel(lambda request: OVERLOADED))
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("Fix it", until="it works", name="x"))
        await clock.advance(8.5)
        assert await outcomes(runtime, "x") == ["waiting"]
        await runtime.pause("x")
        assert await outcomes(runtime, "x") == ["reported"]


@pytest.mark.slow
async def test_jobs_that_fall_due_at_once_find_the_rate_that_the_account_allows(clock):
    answers, refusals = Counter(), []

    def five_a_second(request):
        second = int(clock.monotonic())
        if answers[second] == 5:
            refusals.append(second)
            return LIMITED
        answers[second] += 1
        return "Done."

    async with serving(scripted(five_a_second), clock, concurrency=40) as runtime:
        for number in range(120):
            await runtime.add(Cron("1 9 * * *", "Write", tz="UTC", name=f"job-{number}"))
        await clock.advance(60 + 2 * 120 / 5)
        assert [each.succeeded for each in await runtime.list()] == [1] * 120
        assert len(refusals) < 60


@pytest.mark.parametrize(
    "error",
    [
        OVERLOADED,
        ModelError("unreachable", "No route.", refused=True),
        ModelError("transient", "Quota.", retry_after=500, refused=True),
        ModelError("fatal", "No credit.", refused=True, cause="credit"),
        ModelError("fatal", "Retired.", refused=True, cause="model"),
    ],
)
async def test_a_fallback_answers_as_itself_until_the_first_model_recovers(clock, error):
    reply = Say("Done.", usage=Usage(1000, 0))
    first = ScriptedModel(down(clock, 500, reply, error), name="first", price=Price(10, 10))
    second = ScriptedModel(lambda request: OVERLOADED, name="second", price=Price(5, 5))
    third = ScriptedModel(lambda request: reply, name="third", price=Price(1, 1))
    async with serving(Agent(first, fallback=[second, third]), clock) as runtime:
        await runtime.add(Loop("Look", every="5m", cost_budget=1, name="x"))
        await clock.advance("11m")
        ticks = [(each.model, each.cost_usd) for each in await runtime.log("x")]
        assert ticks == [("third", 0.001), ("third", 0.001), ("first", 0.01)]
        [notice] = await texts(runtime, "notice")
        assert "third" in notice
        assert str(error) in notice


async def test_a_refused_key_is_not_hidden_by_a_fallback(clock):
    agent = Agent(ScriptedModel([BAD_KEY]), fallback=ScriptedModel("Done.", name="other"))
    assert (await agent.run("Go", clock=clock)).reason == "fatal_error"


async def test_a_broken_fallback_does_not_end_the_wait_for_the_first_model(clock):
    fallback = ScriptedModel(lambda request: BAD_KEY, name="other")
    async with serving(Agent(ScriptedModel(down(clock, 200)), fallback=fallback), clock) as runtime:
        await runtime.add(At("1m", "Call", name="x"))
        await clock.advance("10m")
        assert await outcomes(runtime, "x") == ["reported"]


@pytest.mark.parametrize(("reply", "ending"), [("Done.", "done"), (BAD_KEY, "paused")])
async def test_a_worker_with_a_stale_key_stands_aside_unless_all_have_one(clock, reply, ending):
    stale = scripted(lambda request: Say(error=BAD_KEY, delay=5), clock)
    async with serving(stale, clock) as runtime:
        await runtime.add(Loop("Look", every="1m", times=3, name="x"))
        await clock.advance(1)  # so the first tick is this worker's
        async with serving(scripted(lambda request: reply), clock):
            await clock.advance("5m")
            info, notices = await runtime.get("x"), await texts(runtime, "notice")
    assert (info.status, info.succeeded) == (ending, 3 * (ending == "done"))
    assert sum("stands aside" in each for each in notices) == 1
    assert any("is paused" in each for each in notices) == (ending == "paused")


async def test_a_lone_worker_with_a_bad_key_pauses_the_routine_and_says_why(clock):
    async with serving(scripted([BAD_KEY]), clock) as runtime:
        await runtime.add(Loop("Look", name="x"))
        await clock.advance(1)
        [notice] = await texts(runtime, "notice")
        assert "x is paused. It refused the key." in notice
