import asyncio
import json
from contextlib import ExitStack

import pytest

from tests.support.provider import Provider
from tests.support.provider import Say as Billed
from tests.support.runtimes import outcomes, scripted, serving
from tests.support.shell import Child, eventually, wakeful
from tests.support.sinks import WebhookSink
from wakeful import (
    At,
    ConflictError,
    Goal,
    Heartbeat,
    Loop,
    NotFoundError,
    Price,
    Response,
    Runtime,
    Usage,
    UsageError,
)
from wakeful.testing import Say

DIME = {"script": lambda _: Say("HEARTBEAT_OK", usage=Usage(900, 100)), "price": Price(100, 100)}


@pytest.mark.slow
def test_twenty_routines_on_three_workers_never_pass_a_shared_dollar_and_one_notice_goes_out():
    bills = []

    def bill_up_to_the_cap(request):
        used = (len(json.dumps(request["messages"])) // 4, request["max_tokens"])
        bills.append((used[0] * 1 + used[1] * 10) / 1e6)
        return Billed("HEARTBEAT_OK", usage=used, gap=0.02)

    def is_all_paused():
        return {each["reason"] for each in wakeful("list", "--json").json} == {"budget"}

    with Provider(bill_up_to_the_cap) as provider, WebhookSink() as sink, ExitStack() as children:
        prices = json.dumps({"openai:mock": {"input": 1, "output": 10}})
        env = provider.env(WAKEFUL_PRICES=prices, WAKEFUL_MIN_INTERVAL="1s")
        assert wakeful("budget", "set", "--shared", "team", "--cost", "1").code == 0
        for _ in range(3):
            children.enter_context(Child("worker", "--concurrency", "4", env=env))
        eventually(lambda: wakeful("doctor").out.count("is alive") == 3)
        for number in range(20):
            flags = ("--name", f"r{number}", "--shared-budget", "team", "--notify", sink.url)
            made = wakeful("loop", "1s", "look", *flags, "--detach", env=env)
            assert made.code == 0, made.err
        eventually(is_all_paused)
        sink.wait_for(1)
        eventually(lambda: "waiting to be sent" not in wakeful("doctor").out)
        spending = wakeful("usage", "--json").json

    assert 0.99 < sum(bills) <= 1
    assert spending["budgets"][0]["spent"] == pytest.approx(sum(bills))
    (notice,) = sink.accepted
    assert notice["kind"] == "notice"
    assert "The shared budget team, $1.00, is spent" in notice["text"]


async def test_a_scopes_budget_binds_that_scope_alone_until_it_is_raised(clock):
    async with serving(scripted("HEARTBEAT_OK"), clock) as runtime:
        await runtime.set_budget(scope="ann", ticks="2/day", tz="UTC")
        for name in ("ann", "bob"):
            await runtime.add(Heartbeat(name=name, scope=name))
        await clock.advance("2h")
        assert await outcomes(runtime, "ann") == ["quiet", "quiet", "skipped"]
        assert await outcomes(runtime, "bob") == ["quiet"] * 4

        await runtime.set_budget(scope="ann", ticks="3/day", tz="UTC")
        await clock.advance("2h")
        assert (await outcomes(runtime, "ann"))[3:] == ["quiet", "skipped"]


async def test_a_global_budget_counts_what_was_spent_before_it_and_binds_no_more_once_cleared(
    clock,
):
    async with serving(scripted("HEARTBEAT_OK"), clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
        await clock.advance("1h")
        (budget,) = await runtime.set_budget(ticks="2/month")
        assert (budget.account, budget.spent) == ("global", 2)
        await clock.advance("30m")
        await runtime.clear_budget()
        await clock.advance("30m")
        assert await outcomes(runtime, "x") == ["quiet", "quiet", "skipped", "quiet"]


@pytest.mark.parametrize("whose", [{}, {"scope": "ann"}, {"shared": "team"}])
async def test_raising_a_wider_budget_wakes_a_goal_that_waits_for_its_period(clock, whose):
    async with serving(scripted("working"), clock) as runtime:
        await runtime.set_budget(ticks="1/day", tz="UTC", **whose)
        under = {"scope": "ann", "shared_budget": whose.get("shared")}
        await runtime.add(Goal("finish", until_cmd=lambda: False, name="g", **under))
        await clock.advance("1h")
        assert await outcomes(runtime, "g") == ["reported", "skipped"]
        await runtime.set_budget(ticks="2/day", tz="UTC", **whose)
        await clock.advance("1s")
        assert await outcomes(runtime, "g") == ["reported", "skipped"] * 2


async def test_clearing_a_budget_wakes_a_reminder_that_it_held_but_none_before_its_time(clock):
    async with serving(None, clock) as runtime:
        await runtime.set_budget(ticks="1/day", tz="UTC")
        for name, when in {"first": "1m", "held": "2m", "moved": "3m", "later": "00:00"}.items():
            await runtime.add(At(when, say=name, name=name, tz="UTC"))
        await clock.advance("1h")
        await runtime.add(At("3h", say="moved", name="moved", tz="UTC"))
        await runtime.clear_budget()
        await clock.advance("1s")
        assert [each.name for each in await runtime.list(status="done")] == ["first", "held"]


async def test_setting_one_unit_keeps_the_limits_of_the_others():
    async with Runtime() as runtime:
        await runtime.set_budget(cost="9/hour", tokens="100k/day")
        await runtime.set_budget(cost=["2/day", "30/month"])
        found = [each.budget for each in await runtime.budgets()]
    assert found == ["100k tokens/day", "$2.00/day", "$30.00/month"]


async def test_a_dollar_budget_is_refused_only_where_it_would_bind_a_model_with_no_price(clock):
    async with Runtime(scripted("ok"), clock=clock) as runtime:
        await runtime.set_budget(shared="team", tokens="1m")
        await runtime.add(Heartbeat(name="x", scope="ann", shared_budget="team"))
        await runtime.add(At("1h", say="tea", scope="bob"))
        for whose in ({}, {"scope": "ann"}, {"shared": "team"}):
            with pytest.raises(UsageError, match="would bind x, but the price of scripted is unk"):
                await runtime.set_budget(cost=5, **whose)
        assert [each.unit for each in await runtime.budgets()] == ["tokens"]
        await runtime.set_budget(cost=5, scope="bob")
        await runtime.stop("x")
        await runtime.set_budget(cost=5)


async def test_a_shared_budget_cannot_be_cleared_from_under_a_routine():
    async with Runtime(scripted("ok")) as runtime:
        await runtime.set_budget(shared="team", ticks=5)
        await runtime.add(Heartbeat(name="x", shared_budget="team"))
        with pytest.raises(ConflictError, match="x still names the shared budget team"):
            await runtime.clear_budget(shared="team")
        await runtime.stop("x")
        await runtime.clear_budget(shared="team")
        with pytest.raises(NotFoundError):
            await runtime.clear_budget(shared="team")


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({}, "Give a limit"),
        ({"cost": "2/week"}, "hour, day or month"),
        ({"cost": -1}, "not a cost budget"),
        ({"ticks": True}, "not a tick budget"),
        ({"cost": ["1/day", "2/day"]}, "same unit and period"),
        ({"cost": 1, "scope": "a", "shared": "b"}, "not both"),
        ({"cost": 1, "scope": " "}, "blank"),
        ({"cost": 1, "tz": "Mars"}, "Unknown time zone"),
    ],
)
async def test_a_bad_budget_is_refused_and_nothing_is_stored(given, complaint):
    async with Runtime() as runtime:
        with pytest.raises(UsageError, match=complaint):
            await runtime.set_budget(**given)
        assert await runtime.budgets() == []


async def test_usage_sums_each_routine_by_local_day_against_each_budget(clock):
    async with serving(scripted(**DIME), clock) as runtime:
        await runtime.set_budget(scope="ann", cost="50/month", tz="UTC")
        await runtime.set_budget(scope="bob", cost="60/month", tz="UTC")
        await runtime.add(
            Heartbeat(every="4h", name="a", scope="ann", tick_budget="9/day", tz="UTC")
        )
        await runtime.add(Heartbeat(every="12h", name="b", scope="bob"))
        await clock.advance("1d")
        everything = await runtime.usage(tz="Asia/Tokyo")
        anns = await runtime.usage(scope="ann", days=1, tz="UTC")

    rows = [(str(row.day), row.routine, row.ticks, row.cost_usd) for row in everything.days]
    assert rows == [
        ("2026-01-05", "a", 1, 0.1),
        ("2026-01-06", "a", 5, 0.5),
        ("2026-01-06", "b", 2, 0.2),
    ]
    assert everything.cost_usd == 0.8
    assert [(row.routine, row.input_tokens) for row in anns.days] == [("a", 2700)]
    assert [(b.account, b.spent) for b in anns.budgets] == [("scope:ann", 0.6), ("routine:a", 3)]


async def test_usage_marks_what_is_estimated_and_never_calls_an_unknown_cost_zero(clock):
    async def outside(prompt):
        return Response("done", usage=Usage(10, 5))

    broken = scripted([Say("half", error=RuntimeError("cut"))], price=Price(1, 1))
    async with serving({"outside": outside, "broken": broken}, clock) as runtime:
        await runtime.add(Loop("go", times=1, name="a", agent="broken", cost_budget=1))
        await runtime.add(Loop("go", times=1, name="b", agent="outside"))
        await clock.advance("1m")
        found = await runtime.usage()
    estimated, unknown = found.days
    assert (estimated.estimated, estimated.cost_usd > 0) == (True, True)
    assert (unknown.cost_usd, found.cost_usd, found.known_usd) == (None, None, estimated.cost_usd)


def test_the_commands_set_list_and_clear_budgets_and_show_usage():
    async def spend():
        async with Runtime(scripted(**DIME)) as priced, Runtime(scripted("hi")) as unpriced:
            await priced.conversation("a").run("hello")
            await unpriced.conversation("b").run("hello")

    asyncio.run(spend())
    assert "$1.90" in wakeful("budget", "set", "--cost", "2/day", "--cost", "30/month").out
    assert [each["period"] for each in wakeful("budget", "list", "--json").json] == ["day", "month"]
    shown = wakeful("usage").out
    assert "$0.10 + unknown" in shown
    assert "$30.00/month" in shown
    assert wakeful("budget", "clear").out == "Cleared the global budget.\n"
    assert "is not set" in wakeful("budget", "clear").refusal()
    assert "from 1 to" in wakeful("usage", "--days", "0").refusal()
    assert "inside a tick" in wakeful("budget", "clear", env={"WAKEFUL_TICK": "x"}).refusal()


async def test_a_reminder_that_was_held_and_then_put_off_keeps_its_time_through_an_edit(clock):
    async with serving(None, clock) as runtime:
        await runtime.set_budget(ticks="1/day", tz="UTC")
        for name, when in {"first": "1m", "held": "2m"}.items():
            await runtime.add(At(when, say=name, name=name, tz="UTC"))
        await clock.advance("1h")
        put_off = await runtime.edit("held", at="5d")
        assert (await runtime.edit("held", say="tea")).next_at == put_off.next_at
