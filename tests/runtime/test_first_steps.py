from tests.support.runtimes import outcomes, scripted, serving
from wakeful import Heartbeat, Loop, Policy, Price, Runtime
from wakeful.testing import Call, Say


async def test_a_loop_ticks_now_and_after_each_interval_until_its_times_are_up(clock):
    reports = []
    async with serving(scripted(["one", "two", "three"]), clock, notify=reports.append) as runtime:
        await runtime.add(Loop("look", every="5m", times=3, name="x"))
        await clock.advance("9m")
        assert await outcomes(runtime, "x") == ["reported"] * 2
        await clock.advance("1h")
        info = await runtime.get("x")
    assert (info.status, info.reason) == ("done", "max_iterations_reached")
    assert [report.text.split("\n")[0] for report in reports] == ["one", "two", "three"]


async def test_a_conversation_streams_without_a_serving_worker():
    async with Runtime(scripted([Say(["he", "llo"])])) as runtime:
        events = [event async for event in runtime.conversation("ops").stream("hi")]
    assert "".join(e.text for e in events if e.type == "text_delta") == "hello"
    assert (events[-1].type, events[-1].outcome) == ("turn_ended", "completed")


async def test_an_approved_call_runs_once_and_the_same_tick_finishes(clock):
    ran = []

    def deploy(target: str):
        ran.append(target)

    script = [Call("deploy", target="prod"), "deployed"]
    agent = scripted(script, tools=[deploy], policy=Policy(ask=["write"]))
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("ship", every="1h", times=1, name="x"))
        await clock.advance("3h")
        (approval,) = await runtime.approvals()
        await runtime.approve(approval.id)
        await clock.advance()
        assert await outcomes(runtime, "x") == ["reported", "skipped"]
    assert ran == ["prod"]


async def test_stop_interrupts_a_turn(clock):
    async with serving(scripted([Say("thinking", hang=True)]), clock) as runtime:
        await runtime.add(Loop("look", every="5m", name="x"))
        await clock.advance("1m")
        await runtime.stop("x")
        await clock.advance()
        assert await outcomes(runtime, "x") == ["interrupted"]


async def test_a_follow_up_spends_its_parents_budget(clock):
    script = [Call("schedule_followup", delay_minutes=5, prompt="again"), "HEARTBEAT_OK", "news"]
    agent = scripted(script, price=Price(1, 1), tools=["schedule_followup", "memory", "report"])
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(name="x", cost_budget="1/day", tick_budget="2/day"))
        await clock.advance("2h")
        assert await outcomes(runtime, "x") == ["quiet", "skipped"]
        assert [r.source for r in await runtime.reports()] == ["follow_up", "heartbeat"]
