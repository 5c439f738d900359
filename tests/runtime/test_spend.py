import pytest

from tests.support.runtimes import outcomes, scripted, serving, verdict
from wakeful import Agent, At, Cron, Heartbeat, Loop, ModelError, Price, Response, Usage, UsageError
from wakeful.testing import Call, Say, ScriptedModel

BY_OUTPUT = Price(0, 100)  # 4,000 tokens cost $0.40
QUOTA = ModelError("transient", "Rate limit reached.", retry_after=3 * 3600, refused=True)


def costing(tokens, text="news"):
    return Say(text, usage=Usage(10, tokens))


async def total(runtime, name):
    return sum(tick.cost_usd for tick in await runtime.log(name))


async def test_a_daily_cap_allows_five_runs_sends_one_notice_and_resumes_next_local_day(clock):
    agent = scripted(lambda _: costing(4000, "HEARTBEAT_OK"), price=BY_OUTPUT)
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(cost_budget="2/day", tz="Europe/Oslo", name="x"))
        await clock.advance("13h59m")
        assert await outcomes(runtime, "x") == ["quiet"] * 5 + ["skipped"]
        assert await total(runtime, "x") == pytest.approx(2)
        (notice,) = await runtime.reports()
        await clock.advance("1m")
        assert len(agent.model.requests) == 6
    assert "$2.00/day, is spent" in notice.text


async def test_the_output_cap_is_lowered_to_what_is_left_and_a_lifetime_budget_pauses(clock):
    agent = scripted(lambda _: costing(4000), price=BY_OUTPUT)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", every="1m", cost_budget=0.5, notify_on="failure", name="x"))
        await clock.advance("1h")
        info = await runtime.get("x")
        assert (info.status, info.reason) == ("paused", "budget")
        assert await total(runtime, "x") == pytest.approx(0.5)
        assert [report.kind for report in await runtime.reports()] == ["notice"]
        await runtime.edit("x", cost_budget=0.9)
        await runtime.resume("x")
        await clock.advance("1h")
        assert await total(runtime, "x") == pytest.approx(0.9)
    assert [request.max_output for request in agent.model.requests] == [5000, 1000, 4000]


async def test_a_budget_stops_a_turn_between_steps(clock):
    def look(page: int):
        return page

    pages = iter(range(99))
    agent = scripted(
        lambda _: Say(calls=[Call("look", page=next(pages))], usage=Usage(10, 4000)),
        price=BY_OUTPUT,
        tools=[look],
    )
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", cost_budget=1, name="x"))
        await clock.advance("1h")
        (tick,) = await runtime.log("x")
    assert (tick.outcome, tick.reason, tick.cost_usd) == ("stopped", "budget", pytest.approx(1))


async def test_a_reminder_that_a_daily_budget_cuts_short_says_that_it_is_paused(clock):
    def pay():
        return "paid"

    script = [Say(calls=[Call("pay")], usage=Usage(10, 4000))]
    async with serving(scripted(script, price=BY_OUTPUT, tools=[pay]), clock) as runtime:
        await runtime.add(At("1m", "pay", cost_budget="0.40/day", name="x"))
        await clock.advance("2d")
        assert "wakeful resume x" in (await runtime.reports())[-1].text


async def test_too_little_left_for_a_call_skips_without_a_row_for_every_slot(clock):
    agent = scripted(lambda _: costing(900, "HEARTBEAT_OK"), price=BY_OUTPUT)
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(cost_budget="0.10/day", tz="UTC", name="x"))
        await clock.advance("10h")
        assert await outcomes(runtime, "x") == ["quiet", "skipped", "skipped"]
        assert len(await runtime.reports()) == 1


async def test_the_judge_counts(clock):
    judge = ScriptedModel([Say(verdict("done"), usage=Usage(7, 1000))], price=BY_OUTPUT)
    agent = scripted([costing(2000)], price=BY_OUTPUT, judge_model=judge)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", until="live", name="x"))
        await clock.advance()
        (tick,) = await runtime.log("x")
    assert (tick.input_tokens, tick.output_tokens, tick.cost_usd) == (17, 3000, pytest.approx(0.3))


async def test_a_broken_stream_is_charged_as_reserved_and_a_refusal_costs_nothing(clock):
    refused = ModelError("transient", "overloaded", refused=True)
    broken = Say("half", error=ModelError("transient", "the stream broke"))
    agent = scripted([refused, broken, costing(100)], price=BY_OUTPUT, max_output=1000)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", times=1, cost_budget=5, name="x"))
        await clock.advance("1m")
        (tick,) = await runtime.log("x")
    assert (tick.cost_usd, tick.estimated) == (pytest.approx(0.11), True)


async def test_what_others_have_reserved_delays_a_call_and_the_total_holds(clock):
    flying, most = 0, 0

    async def reply(request):
        nonlocal flying, most
        flying += 1
        most = max(most, flying)
        await clock.sleep(10)
        flying -= 1
        return costing(100)

    async with serving(scripted(reply, price=BY_OUTPUT, max_output=3000), clock) as runtime:
        await runtime.set_budget(shared="team", cost=1)
        for n in range(20):
            await runtime.add(Loop("look", times=1, shared_budget="team", name=f"r{n}"))
        await clock.advance("1h")
        assert [await outcomes(runtime, f"r{n}") for n in range(20)] == [["reported"]] * 20
        assert {report.kind for report in await runtime.reports()} == {"result"}
    assert most == 3


async def test_a_token_budget_counts_input_and_needs_no_price(clock):
    agent = scripted(lambda _: Say("HEARTBEAT_OK", usage=Usage(100, 3000)))
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(token_budget="9500/day", name="x"))
        await clock.advance("6h")
        ran = [tick for tick in await runtime.log("x") if tick.outcome == "quiet"]
    assert [tick.cost_usd for tick in ran] == [None] * 3
    assert sum(tick.input_tokens + tick.output_tokens for tick in ran) <= 9500


async def test_a_cost_budget_is_refused_on_a_model_of_unknown_price(clock):
    async with serving(scripted("ok"), clock) as runtime:
        with pytest.raises(UsageError, match="price of scripted is unknown"):
            await runtime.add(Heartbeat(cost_budget="2/day"))


async def test_an_outside_agent_overshoots_by_one_tick_at_most(clock):
    async def agent(prompt):
        return Response("HEARTBEAT_OK", Usage(10, 10), cost_usd=0.4)

    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(cost_budget=1, name="x"))
        await clock.advance("1d")
        assert await total(runtime, "x") == pytest.approx(1.2)
        assert (await runtime.get("x")).reason == "budget"


async def test_tokens_of_unknown_cost_do_not_slip_past_a_cost_budget(clock):
    async def agent(prompt):
        return Response("ok", Usage(10, 10))

    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(cost_budget=1, name="x"))
        await clock.advance("1d")
        info = await runtime.get("x")
    assert (info.status, info.ticks, "reports no cost" in info.detail) == ("paused", 1, True)


async def test_a_removed_routine_leaves_no_debt_to_its_namesake(clock):
    async with serving(scripted("ok"), clock) as runtime:
        for _ in range(2):
            await runtime.add(Loop("look", every="1m", tick_budget=2, name="x"))
            await clock.advance("1h")
            assert await outcomes(runtime, "x") == ["reported", "reported", "skipped"]
            await runtime.remove("x")


async def test_a_quota_holds_every_routine_of_the_account_across_a_restart_at_no_cost(clock):
    agent = Agent(ScriptedModel([QUOTA, "a", "b", "c"]))
    async with serving(agent, clock) as runtime:
        for name in "abc":
            await runtime.add(Loop("look", every="1m", times=1, notify_on="failure", name=name))
            await clock.advance(1)
        await clock.advance("1h")
        assert {(each.reason, each.next_at.hour) for each in await runtime.list()} == {
            ("quota", 12)
        }
    async with serving(agent, clock) as runtime:
        await clock.advance("119m")
        assert len(agent.model.requests) == len(await runtime.reports()) == 1
        await clock.advance("2m")
        assert [(each.succeeded, each.failed) for each in await runtime.list()] == [(1, 0)] * 3


async def test_an_unreachable_network_retries_the_slot_and_shows_the_cause_meanwhile(clock):
    attempts = []

    async def agent(prompt):
        attempts.append(clock.monotonic())
        if len(attempts) < 4:
            raise ConnectionError("no route")
        return "back"

    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", every="1h", times=1, name="x"))
        await clock.advance(10)
        info = await runtime.get("x")
        assert (info.reason, "no route" in info.detail) == ("unreachable", True)
        await clock.advance("1h")
        assert await outcomes(runtime, "x") == ["reported"]
    assert attempts == [0, 5, 15, 35]


async def test_a_network_that_stays_away_past_the_grace_fails_the_tick(clock):
    async def agent(prompt):
        raise ConnectionError("no route")

    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", every="1h", name="x"))
        await clock.advance("29m")
        assert await outcomes(runtime, "x") == ["waiting"]
        await clock.advance("2m")
        assert await outcomes(runtime, "x") == ["failed"]
        assert (await runtime.get("x")).streak == 1


async def test_a_tick_that_gives_up_its_slot_still_sends_what_the_agent_reported(clock):
    agent = scripted([Call("report", text="Disk is full"), QUOTA], tools=["report"])
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", name="x"))
        await clock.advance("1m")
        await runtime.pause("x")
        assert await outcomes(runtime, "x") == ["skipped"]
        assert (await runtime.reports())[-1].text == "Disk is full"


async def test_a_cron_job_that_is_tried_afresh_sees_what_it_has_already_done(clock):
    def pay():
        return "paid"

    agent = scripted([Call("pay"), QUOTA, "it was paid", "next"], tools=[pay])
    async with serving(agent, clock) as runtime:
        await runtime.add(Cron("0 10 * * *", "pay", tz="UTC", name="x"))
        await clock.advance("2h")
        await runtime.edit("x", prompt="pay the rent")
        await clock.advance("1d")
    afresh, next_day = ([m.role for m in each.messages] for each in agent.model.requests[2:])
    assert (afresh, next_day) == (["user", "assistant", "tool", "user"], ["user"])


async def test_a_reminder_whose_repair_finds_no_money_is_not_run_again_the_next_day(clock):
    def pay():
        return "paid"

    script = [Say(calls=[Call("pay")], usage=Usage(10, 2000)), costing(2000)]
    async with serving(scripted(script, price=BY_OUTPUT, tools=[pay]), clock) as runtime:
        await runtime.add(At("1m", "pay", check=lambda: False, cost_budget="0.40/day", name="x"))
        await clock.advance("2d")
        assert await outcomes(runtime, "x") == ["stopped"]


async def test_a_person_can_fire_through_a_quota_and_an_event_cannot(clock):
    async with serving(scripted([QUOTA, "back", "still"]), clock) as runtime:
        for name in "xy":
            await runtime.add(Heartbeat(every="1h" if name == "x" else "1d", name=name))
        await clock.advance("61m")
        assert (await runtime.fire("y", payload="a push", wait=True)).reason == "quota"
        assert (await runtime.fire("x", wait=True)).text == "back"
        await clock.advance("1h")
        assert (await runtime.log("x"))[-1].text == "still"
