import asyncio

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import (
    At,
    Heartbeat,
    ModelError,
    Pending,
    Policy,
    Price,
    ToolContext,
    Usage,
    UsageError,
    Workspace,
    tool,
)
from wakeful.testing import Call, Say

TASK = Call("research", task="Find the price.")


def calling(first, clock=None, **options):
    """An agent that makes these calls, and then replies with their results."""

    def reply(request):
        if request.messages[-1].role != "tool":
            return first
        return " | ".join(each.text for each in request.messages if each.role == "tool")

    return scripted(reply, clock, **options)


def parent_of(child, first=TASK, **options):
    return calling(first, tools=[child.as_tool("research", "Looks things up.")], **options)


async def run(runtime, clock, name="x", **options):
    await runtime.add(At("1m", "A secret of the parent's.", name=name, **options))
    await clock.advance("2m")
    return (await runtime.log(name))[0]


async def statuses(runtime, name="x"):
    return [each.status for each in await runtime.internal.subagents.of_routine(name)]


@tool(effect="read")
def look():
    return "seen"


def spender(tokens=10_000):
    """An agent that never stops calling its tool."""
    line = Say(calls=[Call("look")], usage=Usage(tokens // 100, tokens - tokens // 100))
    limits = [{"type": "loop_detection", "window": 0}, {"type": "max_rounds", "rounds": 150}]
    return scripted(lambda request: line, tools=[look], stop=limits)


async def test_a_child_has_a_fresh_context_and_its_own_journal_and_its_cost_is_the_ticks(clock):
    usage = Usage(1000, 100)
    script = [Say(calls=[Call("look")], usage=usage), Say("It is $5.", usage=usage)]
    child = scripted(script, price=Price(1000, 0), instructions="Be exact.", tools=[look])
    async with serving(parent_of(child, price=Price(0, 0)), clock) as runtime:
        tick = await run(runtime, clock)
        (info,) = await runtime.internal.subagents.of_routine("x")
        own = await runtime.internal.subagents.transcript(info.id)
        parents = await runtime.transcript("x", 1)
    first = child.model.requests[0]
    assert "Be exact." in first.system
    assert [each.text for each in first.messages] == ["Find the price."]
    assert (tick.text, tick.cost_usd) == ("It is $5.", 2)
    assert (info.name, info.tick, info.status, info.tokens) == ("research", 1, "completed", 2200)
    assert [each.text for each in own] == ["Find the price.", "", "seen", "It is $5."]
    assert "seen" not in [each.text for each in parents]


async def test_a_child_works_in_a_turn_that_is_not_stored_and_its_usage_counts():
    child = scripted([Say("It is $5.", usage=Usage(70_000, 0))])
    events = [event async for event in parent_of(child).stream("Price?")]
    assert events[-1].text == "It is $5."
    assert events[-1].usage.input_tokens > 70_000
    assert [event.type for event in events].count("turn_ended") == 1
    calls = [event for event in events if event.type == "model_call_ended"]
    assert [each.purpose for each in calls] == ["chat", "subagent", "chat"]
    assert sum((each.usage for each in calls), Usage()) == events[-1].usage


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_two_parents_finish_however_few_slots_there_are(clock, concurrency):
    child = scripted(lambda request: Say("Found.", delay=20), clock)
    async with serving(parent_of(child, [TASK, TASK]), clock, concurrency=concurrency) as runtime:
        jobs = [await runtime.enqueue("Go.") for _ in range(2)]
        await clock.advance("41s")  # so each parent's two children ran side by side
        for job in jobs:
            assert [tick.text for tick in await runtime.log(job.name)] == ["Found. | Found."]


async def test_a_child_stops_with_its_parent(clock):
    ended = []

    async def dig():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append("dig")

    child = calling(Call("dig"), tools=[dig])
    async with serving(parent_of(child), clock) as runtime:
        await run(runtime, clock)
        assert await statuses(runtime) == ["running"]
        await runtime.stop("x")
        await clock.advance("1h")
        assert await outcomes(runtime, "x") == ["interrupted"]
        assert await statuses(runtime) == ["cancelled"]
        assert (ended, len(child.model.requests)) == (["dig"], 1)
        await runtime.remove("x")


def nesting(how, other):
    async def awaited():
        return (await other.run("Dig.")).reason

    async def streamed():
        return [event async for event in other.stream("Dig.")][-1].reason

    def in_its_own_loop():
        return asyncio.run(other.run("Dig.")).reason

    if how == "as_tool":
        return other.as_tool("research", "Looks things up.")
    function = {"run": awaited, "stream": streamed, "thread": in_its_own_loop}[how]
    return tool(lambda task: function(), name="research")


@pytest.mark.parametrize("how", ["as_tool", "run", "stream", "thread"])
async def test_a_nested_agent_spends_the_budget_of_the_turn_that_called_it(clock, how):
    other = spender()
    async with serving(calling(TASK, tools=[nesting(how, other)]), clock) as runtime:
        tick = await run(runtime, clock, token_budget="100k")
        assert any("is spent" in each.text for each in await runtime.reports())
    assert 10 <= len(other.model.requests) <= 13
    assert 90_000 < tick.input_tokens + tick.output_tokens <= 100_000


@pytest.mark.parametrize("how", ["as_tool", "run"])
async def test_a_nested_agent_is_bound_by_the_token_limit_of_the_turn(how):
    other = spender()
    limit = {"type": "token_budget", "max_total": 25_000}
    result = await calling(TASK, tools=[nesting(how, other)], stop=[limit]).run("Go.")
    assert (result.reason, len(other.model.requests)) == ("token_budget_exceeded", 3)


async def test_a_task_that_outlives_its_tool_is_not_charged_to_the_ended_turn(clock):
    other, tasks = scripted([Say("Late.", usage=Usage(70_000, 0))]), []

    async def later():
        await clock.sleep(30)
        return await other.run("Go.")

    async def start():
        tasks.append(asyncio.create_task(later()))

    async with serving(calling(Call("start"), tools=[start]), clock) as runtime:
        await run(runtime, clock, token_budget="50k")
        assert (await tasks[0]).text == "Late."


async def test_the_parents_rules_bind_the_child_and_its_approval_parks_the_whole_turn(clock):
    ran = []

    def deploy(target: str):
        ran.append(target)

    def agent():
        calls = [Call("deploy", target="prod"), Call("deploy", target="secret")]
        policy = Policy(ask=["deploy"], deny=["deploy(secret)"])
        return parent_of(calling(calls, tools=[deploy]), policy=policy)

    async with serving(agent(), clock) as runtime:
        assert (await run(runtime, clock)).outcome == "awaiting_approval"
        assert (await statuses(runtime), runtime.internal.running) == (["waiting"], frozenset())
        (approval,) = await runtime.approvals()
        assert "sub-agent research" in approval.reason
    async with serving(agent(), clock) as runtime:
        await runtime.approve(approval.id)
        await clock.advance()
        assert "denied" in (await runtime.log("x"))[0].text
        assert await statuses(runtime) == ["completed"]
    assert ran == ["prod"]


async def test_a_heartbeats_child_only_reads_whatever_its_own_rules_say(clock):
    ran = []

    def wipe():
        ran.append("wipe")

    child = calling(Call("wipe"), tools=[wipe], policy=Policy(read_only=["wipe"]))
    async with serving(parent_of(child), clock) as runtime:
        await runtime.add(Heartbeat(every="5m", name="x"))
        await clock.advance("6m")
        assert "may only read" in (await runtime.log("x"))[0].text
    assert ran == []


async def test_a_child_can_ask_and_wait_for_an_event_in_its_parents_scope(clock):
    def charge(context: ToolContext):
        return Pending(f"paid by {context.scope}")

    child = calling([Call("ask", question="Which?"), Call("charge")], tools=["ask", charge])
    async with serving(parent_of(child), clock) as runtime:
        await run(runtime, clock, scope="ada")
        await runtime.answer((await runtime.approvals())[0].id, "Red.", scope="ada")
        await runtime.resolve("paid by ada", "Paid.", scope="ada")
        await clock.advance()
        assert (await runtime.log("x"))[0].text == "Red. | Paid."
    assert len(child.model.requests) == 2


async def test_a_child_works_in_its_parents_workspace(tmp_path):
    (tmp_path / "price.txt").write_text("$5")
    child = calling(Call("read_file", path="price.txt"), tools=["read_file"])
    result = await parent_of(child, workspace=Workspace(str(tmp_path))).run("Price?")
    assert "$5" in result.text
    wider = scripted("", workspace=Workspace(str(tmp_path.parent)))
    with pytest.raises(UsageError, match="its parent's workspace"):
        parent_of(wider, workspace=Workspace(str(tmp_path)))


async def test_a_childs_provider_trouble_parks_the_tick_and_loses_no_work(clock):
    down = ModelError("unreachable", "no route", refused=True)
    child = scripted([Call("look"), down, down, "Found."], tools=[look], retries=0)
    async with serving(parent_of(child), clock) as runtime:
        await run(runtime, clock)
        await clock.advance("10m")
        assert [tick.text for tick in await runtime.log("x")] == ["Found."]
    assert len(child.model.requests) == 4


@pytest.mark.parametrize("cut", ["restart", "wait"])
async def test_what_a_child_spent_before_a_break_counts_once_toward_its_parents_limit(clock, cut):
    costly = Say(calls=[Call("look")], usage=Usage(100, 20_000))
    pause = Say("never", delay=3600) if cut == "restart" else Call("ask", question="On?")
    child = scripted([costly, pause, costly, costly, "Found."], clock, tools=[look, "ask"])
    parent = parent_of(child, stop=[{"type": "token_budget", "max_total": 35_000}])
    async with serving(parent, clock) as runtime:
        await run(runtime, clock)
    async with serving(parent, clock) as runtime:
        for each in await runtime.approvals():
            await runtime.answer(each.id, "Yes.")
        await clock.advance("1m")
    assert len(child.model.requests) == 3


async def test_a_childs_failure_is_an_error_that_its_parent_reads():
    result = await parent_of(scripted([ModelError("error", "the model broke")])).run("Go.")
    assert (result.outcome, result.failed_calls) == ("completed", 1)
    assert "did not finish" in result.text
    assert "the model broke" in result.text


async def test_depth_is_bounded():
    agents = [scripted("The bottom.")]
    for _ in range(4):
        agents.append(parent_of(agents[-1]))
    assert "Unknown tool" in (await agents[-1].run("Go.")).text
    assert [bool(each.model.requests) for each in agents] == [False, True, True, True, True]


async def test_the_number_of_children_is_bounded_stored_or_not(clock):
    child = scripted("Found.")
    parent = parent_of(child, [TASK] * 22)
    async with serving(parent, clock) as runtime:
        texts = [(await run(runtime, clock)).text, (await parent.run("Go.")).text]
    assert [text.count("may have 20 sub-agents") for text in texts] == [2, 2]
    assert len(child.model.requests) == 40


async def test_a_delegate_has_its_parents_tools_but_cannot_delegate_or_reach_people(clock):
    script = [Call("delegate", task="Look."), Call("look"), "Seen.", "Done."]
    agent = scripted(script, tools=[look, "delegate", "ask", "report"])
    async with serving(agent, clock) as runtime:
        assert (await run(runtime, clock)).text == "Done."
    offered = [[each.name for each in request.tools] for request in agent.model.requests]
    assert offered[:2] == [["ask", "delegate", "look", "report"], ["look"]]


@pytest.mark.parametrize(("name", "description"), [("two words", "Fine."), ("fine", " ")])
def test_a_bad_name_or_description_is_refused(name, description):
    with pytest.raises(UsageError):
        scripted("").as_tool(name, description)
