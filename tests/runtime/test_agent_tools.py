from itertools import count

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import At, ConflictError, Heartbeat, Loop, Price, Runtime, ToolContext, tool
from wakeful.testing import Call, VirtualClock


def book(minutes=8, prompt="look again"):
    return Call("schedule_followup", delay_minutes=minutes, prompt=prompt)


def results(agent):
    return [each for each in agent.model.requests[-1].messages if each.role == "tool"]


async def test_a_follow_up_is_stored_by_the_time_the_agent_is_told_when_it_fires():
    clock = VirtualClock("2026-06-01T06:09:00Z")
    agent = scripted([book(), "booked"], tools=["schedule_followup"])
    async with Runtime(agent, clock=clock) as runtime:
        await runtime.conversation("ops").run("remind me")
    assert "06:17:00Z" in results(agent)[0].text
    assert "in 8m" in results(agent)[0].text
    agent = scripted(["here it is"])
    async with serving(agent, clock) as runtime:
        await clock.advance("8m")
        (report,) = await runtime.reports()
    assert (report.source, report.conversation, report.text) == ("follow_up", "ops", "here it is")
    assert agent.model.requests[0].messages[0].text == "remind me"


@pytest.mark.parametrize(
    "call", [book(0), book(-5), book(1.5), book(10081), book(prompt=" "), book(prompt="x" * 2001)]
)
async def test_a_follow_up_outside_the_limits_is_an_error_to_the_model(clock, call):
    agent = scripted([call, "sorry"], tools=["schedule_followup"])
    async with serving(agent, clock) as runtime:
        await runtime.conversation("ops").run("go")
        assert await runtime.list() == []
    assert results(agent)[0].is_error


async def test_a_duplicate_books_nothing_and_five_may_be_pending(clock):
    calls = [book(), book(), *(book(prompt=f"task {n}") for n in range(5))]
    agent = scripted([calls, "ok"], tools=["schedule_followup"])
    async with serving(agent, clock) as runtime:
        await runtime.conversation("ops").run("go")
        assert len(await runtime.list(kind="follow_up")) == 5
    assert [each.is_error for each in results(agent)] == [False] * 6 + [True]


def always_books(request):
    return "ok" if request.messages[-1].role == "tool" else book()


async def test_an_agent_that_books_on_every_run_is_stopped_ten_deep(clock):
    async with serving(scripted(always_books, tools=["schedule_followup"]), clock) as runtime:
        await runtime.add(At("1m", "go"))
        await clock.advance("1d")
        assert [each.status for each in await runtime.list(kind="follow_up")] == ["done"] * 10


async def test_follow_ups_spend_their_parents_budget(clock):
    agent = scripted(always_books, price=Price(1, 1), tools=["schedule_followup"])
    async with serving(agent, clock) as runtime:
        await runtime.add(At("1m", "go", tick_budget=3))
        await clock.advance("1d")
        assert sum(each.ticks for each in await runtime.list()) == 3


async def test_stopping_a_routine_cancels_its_follow_ups(clock):
    async with serving(scripted(always_books, tools=["schedule_followup"]), clock) as runtime:
        await runtime.add(Loop("go", every="1d", name="x"))
        await clock.advance("10m")
        await runtime.stop("x")
        await clock.advance("1h")
        statuses = sorted(each.status for each in await runtime.list(kind="follow_up"))
    assert statuses == ["done", "stopped"]


async def test_an_agent_lists_and_cancels_its_follow_ups(clock):
    def cancel(request):
        return Call("cancel_followup", id=request.messages[-1].text.split(",")[0])

    steps = iter([lambda _: book(), lambda _: Call("list_followups"), cancel, lambda _: "ok"])
    agent = scripted(lambda request: next(steps)(request), tools=["schedule_followup"])
    async with serving(agent, clock) as runtime:
        await runtime.conversation("ops").run("go")
        assert [each.status for each in await runtime.list()] == ["stopped"]


async def test_memory_is_frozen_for_the_turn_and_joins_the_next(clock):
    script = [
        Call("memory", action="add", text="likes tea"),
        Call("memory", action="add", block="user", text="lives in Oslo"),
        Call("memory", action="replace", old="tea", text="likes coffee"),
        Call("memory", action="add", text="x" * 2200),
        "noted",
        Call("memory", action="remove", block="user", old="Oslo"),
        "gone",
        "hello",
    ]
    agent = scripted(script, tools=["memory"])
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("go", every="1m", times=3))
        await clock.advance("1h")
    systems = [request.system for request in agent.model.requests]
    assert len(set(systems[:5])) == 1
    assert ("likes coffee" in systems[5], "Oslo" in systems[5]) == (True, True)
    assert ("likes tea" in systems[7], "Oslo" in systems[7]) == (False, False)
    assert [each.is_error for each in results(agent)] == [False, False, False, True, False]


async def test_two_scopes_never_see_each_others_data_memory_follow_ups_or_reports(clock):
    @tool(effect="read")
    def orders(context: ToolContext):
        return f"{context.data['secret']} for {context.scope}"

    def reply(request):
        last = request.messages[-1]
        if last.role == "user":
            return Call("orders")
        if last.name == "orders":
            remember = Call("memory", action="add", text=last.text)
            return [
                remember,
                book(prompt=last.text),
                Call("report", text=last.text),
                Call("list_followups"),
            ]
        return "ok"

    agent = scripted(reply, tools=[orders, "memory", "report", "schedule_followup"])
    async with serving(agent, clock) as runtime:
        for scope, secret in (("ann", "apples"), ("bob", "bananas")):
            await runtime.add(Heartbeat(scope=scope, data={"secret": secret}, name=scope))
        await clock.advance("1h")
        assert {each.text for each in await runtime.reports(scope="ann")} == {"apples for ann"}
        assert {each.conversation for each in await runtime.list(scope="bob")} == {"bob"}
        with pytest.raises(ConflictError, match="another scope"):
            await runtime.add(Heartbeat(scope="bob", conversation="ann"))
    seen = [repr(request) for request in agent.model.requests]
    assert any("apples for ann" in request.system for request in agent.model.requests)
    assert not [text for text in seen if "apples" in text and "bananas" in text]


async def test_create_routine_always_asks_and_only_a_persons_turn_has_it(clock):
    create = Call("create_routine", kind="cron", cron="0 9 * * Mon", prompt="brief", name="weekly")
    agent = scripted([create, "set up", "the brief"], tools=["create_routine"])
    async with serving(agent, clock) as runtime:
        await runtime.conversation("ops", scope="42").run("every Monday at nine")
        assert await runtime.list() == []
        await runtime.approve((await runtime.approvals())[0].id)
        await clock.advance("7d")
        assert await outcomes(runtime, "weekly") == ["reported"]
        assert (await runtime.get("weekly")).scope == "42"
    assert not agent.model.requests[-1].tools


@pytest.mark.parametrize(
    ("options", "weekday_and_hour"),
    [
        ({"kind": "at", "at": "friday 17:00"}, (4, 17)),
        ({"kind": "cron", "cron": "every monday at 8"}, (0, 8)),
        ({"kind": "loop", "every": "sundays at 6pm"}, (6, 18)),
    ],
)
async def test_create_routine_takes_a_time_in_words(clock, options, weekday_and_hour):
    create = Call("create_routine", {"prompt": "brief", "name": "x", "tz": "UTC"} | options)
    agent = scripted([create, "set up"], tools=["create_routine"])
    async with serving(agent, clock) as runtime:
        await runtime.conversation("ops").run("set it up")
        await runtime.approve((await runtime.approvals())[0].id)
        await clock.advance()
        due = (await runtime.get("x")).next_at
    assert (due.weekday(), due.hour) == weekday_and_hour
    assert f"{due.hour:02}:00" in agent.model.requests[1].messages[-1].text


async def test_a_job_runs_once_under_its_key_and_its_result_can_be_awaited(clock):
    numbers, reports = count(1), []
    agent = scripted(lambda _: f"answer {next(numbers)}")
    async with serving(agent, clock, notify=reports.append) as runtime:
        job = await runtime.enqueue("sum up", key="order-7", conversation="ops")
        assert (await runtime.result(job.name)).text == "answer 1"
        assert (await runtime.enqueue("sum up", key="order-7")).status == "done"
        later = await runtime.enqueue("sum up", when="1h", deliver=False)
        assert (await clock.run(runtime.result(later.name))).started_at.hour == 10
    assert [(each.source, each.text) for each in reports] == [("job", "answer 1")]
