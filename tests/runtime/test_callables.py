"""Each callable belongs to one option of one routine, whatever it is called."""

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import Heartbeat, Loop


def recording(calls, label, value):
    """Return a closure. All that this returns have the same module and name."""

    def probe():
        calls.append(label)
        return value

    return probe


async def test_adding_a_check_leaves_the_precheck_in_force(clock):
    agent = scripted("news")
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(every="5m", precheck=lambda: False, name="x"))
        await runtime.edit("x", check=lambda: True)
        await clock.advance("11m")
        assert await outcomes(runtime, "x") == ["skipped"]
    assert agent.model.requests == []


async def test_giving_a_callable_destination_leaves_the_precheck_in_force(clock):
    agent, reports = scripted("news"), []
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(every="5m", precheck=lambda: False, name="x"))
        await runtime.edit("x", notify=lambda report: reports.append(report))
        await clock.advance("6m")
        assert (await outcomes(runtime, "x"), reports) == (["skipped"], [])


async def test_replacing_one_of_two_callables_leaves_the_other(clock):
    calls = []
    probes = {option: recording(calls, option, True) for option in ("precheck", "check")}
    async with serving(scripted("news"), clock) as runtime:
        await runtime.add(Heartbeat(every="5m", name="x", **probes))
        await runtime.edit("x", check=recording(calls, "new check", True))
        await clock.advance("6m")
    assert calls == ["precheck", "new check"]


async def test_a_routine_and_a_conversation_of_one_name_keep_their_own_callables(clock):
    async with serving(scripted("news"), clock) as runtime:
        await runtime.add(Heartbeat(every="5m", precheck=lambda: False, name="x"))
        reports = []
        await runtime.conversation("x", notify=lambda report: reports.append(report)).send("Hi")
        await clock.advance("6m")
        assert await outcomes(runtime, "x") == ["skipped"]
    assert [report.text for report in reports] == ["news"]


@pytest.mark.parametrize(("cleared", "kept"), [("precheck", "check"), ("check", "precheck")])
async def test_a_routine_still_ticks_after_one_of_two_callables_is_cleared(clock, cleared, kept):
    calls = []
    probes = {option: recording(calls, option, True) for option in (cleared, kept)}
    async with serving(scripted("news"), clock) as runtime:
        await runtime.add(Heartbeat(every="5m", name="x", **probes))
        await runtime.edit("x", **{cleared: None})
        await clock.advance("6m")
        assert await outcomes(runtime, "x") == ["reported"]
    assert calls == [kept]


async def test_a_routine_with_a_callable_still_ticks_after_its_agent_is_changed(clock):
    async with serving({"a": scripted("from a"), "b": scripted("from b")}, clock) as runtime:
        await runtime.add(Loop("look", every="5m", precheck=lambda: True, agent="a", name="x"))
        await clock.advance()
        await runtime.edit("x", agent="b")
        await clock.advance("6m")
        assert [tick.text for tick in await runtime.log("x")] == ["from a", "from b"]
