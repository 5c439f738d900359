import asyncio
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import At, Cron, Heartbeat, Loop, Runtime, UsageError
from wakeful.testing import Say, VirtualClock


async def all_clear(prompt):
    return "HEARTBEAT_OK"


async def add_while_down(clock, *routines):
    async with Runtime(all_clear, clock=clock) as runtime:
        for routine in routines:
            await runtime.add(routine)


def hhmm(moment):
    return moment.strftime("%H:%M")


@pytest.mark.slow
async def test_a_year_of_an_office_hours_heartbeat_in_oslo_fires_at_exactly_the_right_instants():
    oslo, clock = ZoneInfo("Europe/Oslo"), VirtualClock("2026-01-01T00:00:00+01:00")
    days = [date(2026, 1, 1) + timedelta(days=n) for n in range(365)]
    expected = [
        datetime(day.year, day.month, day.day, hour, tzinfo=oslo).astimezone(UTC)
        for day in days
        if day.weekday() < 5
        for hour in (8, 12, 16)
    ]
    async with serving(all_clear, clock, retention=0) as runtime:
        await runtime.add(Heartbeat(cron="0 0 8-18/4 * * Mon-Fri", tz="Europe/Oslo", name="x"))
        await clock.advance("365d")
        ticks = await runtime.log("x")
    assert [tick.started_at for tick in ticks] == [tick.due_at for tick in ticks] == expected
    assert {tick.outcome for tick in ticks} == {"quiet"}


async def test_cron_slots_outside_the_active_hours_are_skipped_with_no_backlog():
    clock = VirtualClock("2026-06-01T21:58:30Z")
    async with serving(all_clear, clock) as runtime:
        await runtime.add(
            Cron("0,59 5,6,21,22 * * *", "look", active="22:00-06:00", tz="UTC", name="x")
        )
        await clock.advance("8h30m")
        seen = [(hhmm(tick.due_at), tick.outcome) for tick in await runtime.log("x")]
    runs = [(time, "quiet") for time in ("22:00", "22:59", "05:00", "05:59")]
    assert seen == [("21:59", "skipped"), *runs, ("06:00", "skipped")]


async def test_an_interval_that_falls_outside_the_hours_moves_to_the_next_opening(clock):
    async with serving(all_clear, clock) as runtime:
        await runtime.add(Heartbeat(every="2h", active="08:00-12:00", tz="UTC", name="x"))
        await clock.advance("26h")
        assert [hhmm(tick.due_at) for tick in await runtime.log("x")] == ["11:00", "08:00", "10:00"]


async def test_a_slot_missed_within_its_grace_runs_once_stamped_with_its_slot():
    clock = VirtualClock("2026-06-01T08:29:45Z")
    await add_while_down(clock, Cron("30 8 * * *", "look", tz="UTC", grace="10m", name="x"))
    await clock.advance(75)
    async with serving(all_clear, clock) as runtime:
        await clock.advance("1h")
        (tick,) = await runtime.log("x")
    assert (hhmm(tick.due_at), hhmm(tick.started_at), tick.outcome) == ("08:30", "08:31", "quiet")


async def test_stale_daily_slots_are_missed_with_one_notice_each_and_no_call(clock):
    daily = [Cron("0 11 * * *", "look", tz="UTC", grace="30m", name=f"r{n}") for n in range(5)]
    await add_while_down(clock, *daily)
    await clock.advance("13h10m")
    agent = scripted([])
    async with serving(agent, clock) as runtime:
        await clock.advance("1h")
        assert [await outcomes(runtime, each.name) for each in daily] == [["missed"]] * 5
        assert sorted(r.routine for r in await runtime.reports()) == [each.name for each in daily]
    assert agent.model.requests == []


async def test_slots_missed_while_down_merge_into_one_run(clock):
    await add_while_down(clock, Cron("*/10 * * * *", "look", name="x"))
    await clock.advance("61m")
    async with serving(all_clear, clock) as runtime:
        await clock.advance()
        (tick,) = await runtime.log("x")
    assert (hhmm(tick.due_at), tick.count, tick.outcome) == ("10:00", 6, "quiet")


async def test_loops_and_reminders_run_late_rather_than_never(clock):
    await add_while_down(
        clock, Loop("look", every="1m", times=1, name="a"), At("1m", "go", name="b")
    )
    await clock.advance("30d")
    async with serving(all_clear, clock) as runtime:
        await clock.advance()
        assert [await outcomes(runtime, name) for name in "ab"] == [["quiet"], ["quiet"]]


async def test_restarts_and_adding_it_again_keep_a_routines_phase(clock):
    await add_while_down(clock, Heartbeat(every="2h", name="x"))
    await clock.advance("100m")
    for prompt in (None, None, None, None, "a new prompt"):
        async with serving(all_clear, clock) as runtime:
            await runtime.add(Heartbeat(prompt, every="2h", name="x"))
            await clock.advance("3m")
    async with serving(all_clear, clock) as runtime:
        await clock.advance("1h")
        assert [hhmm(tick.started_at) for tick in await runtime.log("x")] == ["11:00"]
        assert [each.prompt for each in await runtime.list()] == ["a new prompt"]


async def test_adding_an_identical_routine_leaves_even_its_status_alone(clock):
    async with serving(all_clear, clock) as runtime:
        await runtime.add(Heartbeat(name="paused"))
        await runtime.pause("paused")
        reminder = At(datetime(2026, 1, 5, 9, 30, tzinfo=UTC), "go", name="done")
        await runtime.add(reminder)
        await clock.advance("1h")
        again = [await runtime.add(each) for each in (Heartbeat(name="paused"), reminder)]
    assert [each.status for each in again] == ["paused", "done"]


async def test_a_time_in_the_past_is_refused(clock):
    async with serving(all_clear, clock) as runtime:
        with pytest.raises(UsageError, match="in the past"):
            await runtime.add(At("2026-01-05T08:00:00Z", "go"))


async def test_a_reminder_with_a_text_needs_no_agent_and_resuming_it_keeps_its_time(clock):
    reports = []
    async with serving(None, clock, notify=reports.append) as runtime:
        await runtime.add(At("20m", say="Tea is ready", name="tea"))
        await runtime.pause("tea")
        await runtime.resume("tea")
        await clock.advance("19m")
        assert reports == []
        await clock.advance("1m")
        assert (await runtime.get("tea")).status == "done"
    assert [(r.kind, r.source, r.text) for r in reports] == [("result", "at", "Tea is ready")]


async def test_two_routines_due_together_in_one_conversation_each_run_once():
    clock = VirtualClock("2026-06-01T07:29:00Z")
    async with serving(scripted(lambda _: Say("ok", delay=20), clock), clock) as runtime:
        await runtime.add(Cron("*/15 * * * *", "a", name="a", conversation="ops"))
        await runtime.add(Cron("*/6 * * * *", "b", name="b", conversation="ops"))
        await clock.advance("3m")
        (a,), (b,) = await runtime.log("a"), await runtime.log("b")
        assert hhmm((await runtime.get("b")).next_at) == "07:36"
    assert abs(a.started_at - b.started_at) == timedelta(seconds=20)


async def test_a_cron_job_starts_each_tick_empty_but_for_its_last_reports(clock):
    agent = scripted(["Monday's news", "Tuesday's news"])
    async with serving(agent, clock) as runtime:
        await runtime.add(Cron("@daily", "brief me", name="x"))
        await clock.advance("2d")
    (prompt,) = agent.model.requests[1].messages
    assert "Monday's news" in prompt.text


async def test_a_cron_job_never_empties_a_conversation_that_it_joined(clock):
    async with serving(scripted("ok"), clock) as runtime:
        await runtime.conversation("chat").run("remember me")
        await runtime.add(Cron("@hourly", "look", conversation="chat"))
        await clock.advance("1h")
        assert (await runtime.conversation("chat").messages())[0].text == "remember me"


async def test_a_laptop_that_wakes_runs_what_fell_due_and_a_clock_set_back_repeats_no_slot(clock):
    async with serving(all_clear, clock) as runtime:
        await runtime.add(Cron("@hourly", "look", name="x"))
        await clock.advance()
        clock.jump(3660)
        await clock.advance()
        clock.jump(-1800)
        await clock.advance("100m")
        assert [hhmm(tick.due_at) for tick in await runtime.log("x")] == ["10:00", "11:00"]


async def test_edit_changes_only_what_it_is_given_and_can_move_a_routine(clock):
    agent = scripted("ok")
    async with serving(agent, clock) as runtime:
        before = await runtime.add(Heartbeat("old", every="1h", tick_budget="9/day", name="x"))
        await clock.advance("10m")
        after = await runtime.edit("x", prompt="new", conversation="ops")
        assert (after.next_at, after.budgets) == (before.next_at, before.budgets)
        await clock.advance("1h")
        assert "Task: new" in (await runtime.conversation("ops").messages())[0].text


async def test_a_per_replica_heartbeat_fires_on_each_named_worker_and_others_fire_once(clock):
    def agent(name, calls):
        async def answer(prompt):
            calls.append((name, "each" if "each" in prompt else "once"))
            return "HEARTBEAT_OK"

        return answer

    calls = []
    await add_while_down(clock, Heartbeat("each", per_replica=True, name="x"), Heartbeat("one"))
    async with (
        serving(agent("a", calls), clock, name="a"),
        serving(agent("b", calls), clock, name="b") as runtime,
    ):
        await clock.advance("30m")
        await runtime.stop("x")
        await clock.advance("1m")
        assert {each.status for each in await runtime.list() if each.parent} == {"stopped"}
    assert sorted(name for name, what in calls if what == "each") == ["a", "b"]
    assert [what for _, what in calls].count("once") == 1


async def test_an_idle_runtime_makes_no_calls_and_holds_no_task_for_a_sleeping_routine(clock):
    agent = scripted([])
    async with serving(agent, clock) as runtime:
        await clock.advance("24h")
        await runtime.add(Cron("@yearly", "look", name="first"))
        await clock.advance()
        tasks = len(asyncio.all_tasks())
        await asyncio.gather(
            *(runtime.add(Cron("@yearly", "look", name=f"r{n}")) for n in range(50))
        )
        await clock.advance("1h")
        assert len(asyncio.all_tasks()) == tasks
    assert agent.model.requests == []


async def test_a_routine_that_is_moved_during_its_tick_goes_on_in_the_new_conversation(clock):
    async with serving(scripted([Say(hang=True), "moved"]), clock) as runtime:
        await runtime.add(Loop("look", every="5m", times=1, name="x"))
        await clock.advance(10)
        await runtime.edit("x", conversation="ops")
        await clock.advance("5m")
        assert await outcomes(runtime, "x") == ["interrupted", "reported"]


@pytest.mark.parametrize("first", [[], [Say(hang=True)]], ids=["asleep", "mid-tick"])
async def test_whoever_waits_for_a_routine_follows_it_to_another_conversation(clock, first):
    async with serving(scripted([*first, "moved"]), clock) as runtime:
        await runtime.add(Cron("*/5 * * * *", "look", times=1, name="x"))
        waiting = asyncio.create_task(runtime.result("x"))
        await clock.advance("5m" if first else 0)
        await runtime.edit("x", conversation="ops")
        await clock.advance("10m")
        assert waiting.done() and waiting.result().text == "moved"


async def test_a_fired_tick_is_awaited_in_the_conversation_that_its_routine_moves_to(clock):
    async with serving(scripted([Say(hang=True), "moved"]), clock) as runtime:
        await runtime.add(Loop("hold", every="1h", name="busy", conversation="ops"))
        await runtime.add(Cron("@yearly", "look", name="x", conversation="ops"))
        await clock.advance(1)
        firing = asyncio.create_task(runtime.fire("x", wait=True))
        await clock.advance(1)
        await runtime.edit("x", conversation="elsewhere")
        await clock.advance(1)
        assert firing.done() and firing.result().text == "moved"


async def test_a_cancelled_remove_leaves_no_task_behind(clock):
    async def linger(prompt):
        try:
            await clock.sleep(3600)
        finally:
            await clock.sleep(60)

    async with serving(linger, clock) as runtime:
        await runtime.add(Loop("look", every="5m", name="x"))
        await clock.advance(1)
        before = asyncio.all_tasks()
        removing = asyncio.create_task(runtime.remove("x"))
        await clock.advance(0.1)
        assert removing.cancel()
        await asyncio.wait([removing])
        left = asyncio.all_tasks() - before
        await clock.advance("2m")
        assert not left


async def test_an_interval_for_a_cron_job_is_refused_with_what_to_do_instead(clock):
    async with serving(scripted("ok"), clock) as runtime:
        await runtime.add(Cron("@daily", "look", name="x"))
        with pytest.raises(UsageError, match=r"x is a cron job\. Give it another `cron`"):
            await runtime.edit("x", every="5m")
