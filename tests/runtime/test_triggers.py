import asyncio
import os
import socket
import subprocess

import pytest

from tests.support.runtimes import BROKEN, outcomes, scripted, serving
from wakeful import ConflictError, Cron, Loop, On, Runtime, UsageError
from wakeful.routines import triggers
from wakeful.testing import Say


def prompts(agent):
    return [request.messages[-1].text for request in agent.model.requests]


async def post(runtime, text, name="x"):
    await runtime.internal.routines.receive(name, text, heading="", key=None, key_lasts=0)


async def test_it_sleeps_until_an_event_comes(clock):
    agent = scripted(lambda request: "seen")
    async with serving(agent, clock) as runtime:
        info = await runtime.add(On("webhook", "look", name="x"))
        assert (info.schedule, info.next_at) == ("when a webhook arrives", None)
        await clock.advance("3d")
        await runtime.pause("x")
        await runtime.resume("x")
        await clock.advance("1h")
        assert await outcomes(runtime, "x") == []
        assert "when a webhook arrives" in str(await runtime.why("x"))
        assert (await runtime.rehearse("x")).ticks == []
        await post(runtime, "build 17 failed")
        await clock.advance("3d")
        assert await outcomes(runtime, "x") == ["reported"]
        assert "build 17 failed" in prompts(agent)[0]
        assert (await runtime.get("x")).status == "active"


@pytest.mark.parametrize("routine", [On("webhook", "a", name="x"), Cron("@yearly", "a", name="x")])
async def test_each_event_of_a_flood_is_shown_once_whole_and_in_order(clock, routine):
    agent = scripted(lambda request: Say("seen", delay=60), clock)
    events = [f"<{number}>" + "é" * (30_000 if number % 50 == 7 else 1) for number in range(130)]
    async with serving(agent, clock) as runtime:
        await runtime.add(routine)
        for each in events:
            await post(runtime, each)
        await clock.advance("1h")
        assert (await runtime.get("x")).events_waiting == 0
    shown = [line for text in prompts(agent) for line in text.splitlines() if line.endswith("é")]
    assert shown == events
    assert len(prompts(agent)) <= 5


async def test_events_past_a_limit_are_refused(clock, monkeypatch):
    monkeypatch.setattr(triggers, "MOST_WAITING", 2)
    async with Runtime(scripted(["seen"]), clock=clock) as runtime:
        await runtime.add(On("webhook", "look", name="x"))
        with pytest.raises(UsageError, match="limit is 100,000"):
            await runtime.fire("x", payload="a" * 100_001)
        await post(runtime, "one")
        await post(runtime, "two")
        with pytest.raises(ConflictError, match="2 events waiting"):
            await post(runtime, "three")


async def test_a_failed_tick_keeps_its_events_and_one_that_always_fails_is_handed_over(clock):
    def answer(request):
        return BROKEN if "poison" in request.messages[-1].text else "seen"

    agent, reports = scripted(answer), []
    async with serving(agent, clock) as runtime:
        await runtime.add(On("webhook", "look", name="x", notify=reports.append))
        await runtime.pause("x")
        for each in ("apple", "poison", "cherry"):
            await post(runtime, each)
        await runtime.resume("x")
        await clock.advance("1h")
        assert await outcomes(runtime, "x") == [
            "failed",
            "reported",
            "failed",
            "failed",
            "reported",
        ]
        assert (await runtime.get("x")).events_waiting == 0
    assert "apple" in prompts(agent)[1] and "cherry" in prompts(agent)[4]
    assert ["poison" in each.text for each in reports if "gave up" in each.text] == [True]


async def test_an_event_whose_worker_went_away_is_handled_in_one_tick(clock):
    async with serving(scripted([Say("never", delay=3600)], clock), clock) as runtime:
        await runtime.add(On("webhook", "look", name="x"))
        await post(runtime, "apple")
        await clock.advance("1m")
    agent = scripted(lambda request: "seen")
    async with serving(agent, clock) as runtime:
        await clock.advance("1d")
        assert await outcomes(runtime, "x") == ["reported"]
    assert ["apple" in each for each in prompts(agent)] == [True]


@pytest.mark.parametrize("precheck", ["grep -q wanted", lambda ctx: "wanted" in ctx.payload])
async def test_the_precheck_reads_each_event_and_what_it_declines_costs_nothing(clock, precheck):
    agent = scripted(lambda request: "seen")
    async with serving(agent, clock) as runtime:
        await runtime.add(On("webhook", "look", name="x", precheck=precheck))
        await post(runtime, "noise 1")
        await clock.advance("1s")
        assert (await outcomes(runtime, "x"), prompts(agent)) == (["skipped"], [])
        await runtime.pause("x")
        for each in ("noise 2", "wanted", "noise 3"):
            await post(runtime, each)
        await runtime.resume("x")
        await clock.advance("1h")
        assert (await runtime.get("x")).events_waiting == 0
    [prompt] = prompts(agent)
    assert "wanted" in prompt and "noise" not in prompt


async def test_events_wait_for_the_budget_and_the_active_hours(clock):
    agent = scripted(lambda request: "seen")
    async with serving(agent, clock) as runtime:
        hours = {"active": "03:00-04:00", "tz": "UTC", "tick_budget": "1/day"}
        await runtime.add(On("webhook", "look", name="x", **hours))
        await post(runtime, "a" * 40_000)
        await post(runtime, "b" * 40_000)
        await clock.advance("4d")
        ran = [each.started_at for each in await runtime.log("x") if each.outcome == "reported"]
    assert [each.hour for each in ran] == [3, 3] and ran[0].day != ran[1].day


async def test_a_routines_results_wake_its_follower_and_its_quiet_ticks_do_not(clock):
    found = iter(["Two new papers.", "HEARTBEAT_OK", "One new paper."])
    agent = scripted(lambda asked: next(found) if "Task: scan" in asked.messages[-1].text else "ok")
    async with serving(agent, clock) as runtime:
        await runtime.add(Cron("@hourly", "scan", name="scan", times=3))
        await runtime.add(On("routine:scan", "digest", name="x"))
        await clock.advance("1d")
    first, second = (each for each in prompts(agent) if "Task: digest" in each)
    assert "scan reported:\nTwo new papers." in first
    assert "One new paper." in second and "Two new" not in second


async def test_a_cycle_a_missing_source_and_another_scopes_routine_are_refused(clock):
    async with Runtime(scripted([]), clock=clock) as runtime:
        await runtime.add(On("webhook", "look", name="a"))
        await runtime.add(On("routine:a", "look", name="b"))
        await runtime.add(On("routine:b", "look", name="c"))
        for routine, cause in [
            (On("routine:c", "look", name="a"), "a wakes b wakes c wakes a"),
            (On("routine:d", "look", name="d"), "d wakes d"),
            (On("routine:nobody", "look"), "no routine named 'nobody'"),
            (On("routine:a", "look", scope="ada"), "no routine named 'a' in the scope ada"),
        ]:
            with pytest.raises(UsageError, match=cause):
                await runtime.add(routine)
        with pytest.raises(UsageError, match="Unknown option 'source'"):
            await runtime.edit((await runtime.add(Loop("look"))).name, source="webhook")


async def test_a_process_s_exit_wakes_it_once(clock):
    agent = scripted(lambda request: "seen")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        async with serving(agent, clock) as runtime:
            await runtime.add(On(f"pid:{child.pid}", "look", name="x"))
            await clock.advance("1m")
            assert await outcomes(runtime, "x") == []
            child.stdin.close()
            await asyncio.to_thread(os.waitid, os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            await clock.advance("1h")  # nobody has collected its status, so it is a zombie
            assert (await runtime.get("x")).status == "done"
            with pytest.raises(UsageError, match="No process"):
                await runtime.add(On(f"pid:{child.pid}", "look"))
    assert [f"process {child.pid}" in each for each in prompts(agent)] == [True]


async def test_a_reused_pid_has_exited_and_another_machines_is_left_to_that_machine(clock):
    async with serving(scripted(lambda request: "seen"), clock) as runtime:
        await runtime.add(On(f"pid:{os.getpid()}@{socket.gethostname()}:1.00", "look", name="old"))
        await runtime.add(On("pid:999999999@elsewhere:1.00", "look", name="far"))
        await clock.advance("1m")
        assert [await outcomes(runtime, name) for name in ("old", "far")] == [["reported"], []]
