import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.support.runtimes import scripted, serving
from tests.support.shell import wakeful
from wakeful import At, Cron, Goal, Heartbeat, Loop, Price, Runtime, Usage, UsageError
from wakeful.runtime.diagnostics.rehearsal import describe_rehearsal
from wakeful.testing import Say, VirtualClock

pytestmark = pytest.mark.slow

OSLO = {"tz": "Europe/Oslo", "name": "x"}


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


async def rehearsed(preset, **options):
    async with Runtime(scripted("ok", price=Price(1, 1)), clock=VirtualClock()) as runtime:
        return await runtime.rehearse(preset, **options)


@pytest.mark.parametrize(
    ("preset", "start", "days"),
    [
        (Heartbeat(every="30m", active="08:00-22:00", **OSLO), "2026-03-27T11:07:13Z", 3),
        (Heartbeat(cron="0 */2 * * *", active="22:00-06:00", **OSLO), "2026-10-23T11:00:00Z", 4),
        (Cron("30 2 * * *", "go", **OSLO), "2026-03-15T00:00:00Z", 30),
        (Cron("30 2 * * *", "go", **OSLO), "2026-10-22T00:00:00Z", 6),
        (Heartbeat(every="1h", tick_budget="5/day", **OSLO), "2026-10-23T11:00:00Z", 3),
        (Loop("go", every="7h", fixed_rate=True, times=9, **OSLO), "2026-03-28T00:00:00Z", 4),
    ],
)
async def test_rehearsed_instants_are_those_of_the_real_runtime_across_dst(preset, start, days):
    clock = VirtualClock(start)
    async with serving(scripted("HEARTBEAT_OK"), clock) as runtime:
        unstored = await runtime.rehearse(preset, span=f"{days}d")
        await runtime.add(preset)
        await clock.advance("1d")
        midway = await runtime.rehearse("x", span=f"{days - 1}d")
        await clock.advance((days - 1) * 86400 - 1)
        real = [tick.due_at for tick in await runtime.log("x") if tick.outcome == "quiet"]
    assert len(unstored.clock_changes) == 1
    assert unstored.ticks == real
    assert midway.ticks == [at for at in real if at > midway.start]


@pytest.mark.parametrize("start", [None, "2026-06-01", "2026-06-01T09:00"])
async def test_a_week_of_office_hours_is_196_runs_and_9_80_with_no_call_send_or_write(
    start, home, clock, tmp_path
):
    def dump():
        with closing(sqlite3.connect(home / "w.db")) as connection:
            return list(connection.iterdump())

    agent, sent, touched = scripted("ok"), [], tmp_path / "touched"
    clock.jump(7 * 60)
    async with Runtime(agent, db=home / "w.db", clock=clock, notify=sent.append) as runtime:
        await runtime.add(Heartbeat(active="08:00-22:00", precheck=f"touch {touched}", **OSLO))
        before = dump()
        found = await runtime.rehearse("x", start=start, span="7d", cost_per_tick=0.05)
    assert (len(found.ticks), found.cost_usd) == (196, 9.8)
    assert (agent.model.requests, sent, touched.exists(), dump()) == ([], [], False, before)


async def test_rehearsing_a_preset_creates_no_store(home):
    found = await rehearsed(Heartbeat(), span="1d")
    assert len(found.ticks) == 47
    assert list(home.iterdir()) == []


async def test_rehearsing_a_variant_leaves_the_stored_routines_callables_alone(clock):
    def heartbeat(answer):
        return Heartbeat(name="x", precheck=lambda: answer)

    async with serving(scripted("HEARTBEAT_OK"), clock) as runtime:
        await runtime.add(heartbeat(False))
        await runtime.rehearse(heartbeat(True))
        await clock.advance("30m")
        assert [tick.reason for tick in await runtime.log("x")] == ["precheck"]


async def test_the_span_holds_its_start_and_not_its_end():
    found = await rehearsed(Cron("0 9 * * *", "go", tz="UTC"), start="2025-01-01T09:00", span="2d")
    assert found.ticks == [utc("2025-01-01T09:00"), utc("2025-01-02T09:00")]
    assert found.next_at == found.end == utc("2025-01-03T09:00")


async def test_a_daily_budget_bites_each_day_and_a_lifetime_one_pauses():
    options = {"start": "2026-06-01", "span": "2d", "cost_per_tick": 0.4}
    daily = await rehearsed(Heartbeat(cost_budget="2/day", tz="UTC"), **options)
    assert (len(daily.ticks), daily.cost_usd, daily.skipped) == (10, 4, {"budget": 86})
    assert [(bite.at, bite.until) for bite in daily.bites] == [
        (utc("2026-06-01T02:30"), utc("2026-06-02")),
        (utc("2026-06-02T02:30"), utc("2026-06-03")),
    ]
    lifetime = await rehearsed(Heartbeat(cost_budget=1), **options)
    assert (len(lifetime.ticks), lifetime.status, lifetime.reason) == (2, "paused", "budget")


async def test_the_cost_is_unknown_until_there_is_a_history_and_what_was_spent_counts(clock):
    script = [RuntimeError("free"), *(Say("fine", usage=Usage(n, 0)) for n in (1000, 3000))]
    async with serving(scripted(script, price=Price(100, 0)), clock) as runtime:
        await runtime.add(Heartbeat(name="x", cost_budget=1))
        before = await runtime.rehearse("x")
        await clock.advance("90m")
        (budget,) = (await runtime.usage()).budgets
        after = await runtime.rehearse("x")
    assert (before.cost_usd, before.cost_per_tick, before.bites) == (None, None, [])
    assert "may run out sooner" in describe_rehearsal(before)
    assert (after.cost_source, after.cost_per_tick) == ("history", pytest.approx(0.2))
    assert len(after.ticks) == int((1 - budget.spent) / 0.2 + 1e-6) > 0


@pytest.mark.parametrize(
    ("preset", "ticks", "reason"),
    [
        (Goal("win"), 20, "max_ticks"),
        (Loop("go"), 100, "max_ticks"),
        (Loop("go", every="5m", times=3), 3, "max_iterations_reached"),
        (At("20m", "go"), 1, "complete"),
        (At("30d", "go"), 0, None),
        (Heartbeat(every="2d", per_replica=True), 3, None),
    ],
)
async def test_a_rehearsal_ends_where_the_routine_would(preset, ticks, reason):
    found = await rehearsed(preset)
    assert (len(found.ticks), found.reason) == (ticks, reason)


async def test_a_paused_routine_would_not_run_unless_it_is_rehearsed_from_a_time(clock):
    async with Runtime(scripted("ok"), clock=clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
        await runtime.pause("x")
        paused = await runtime.rehearse("x")
        anew = await runtime.rehearse("x", start="now", span="1h")
    assert (paused.ticks, paused.status, len(anew.ticks)) == ([], "paused", 2)


async def test_a_tick_that_is_running_is_taken_to_succeed(clock):
    async with serving(scripted([Say("...", hang=True)]), clock) as runtime:
        await runtime.add(Loop("go", every="5m", times=3, name="x"))
        await clock.advance("1m")
        assert len((await runtime.rehearse("x")).ticks) == 2


async def test_an_absurd_span_is_cut_short_and_says_so(monkeypatch):
    monkeypatch.setattr("wakeful.routines.rehearsal.MAX_SLOTS", 500)
    found = await rehearsed(Heartbeat(every="1m"), start="now", span="36500d")
    assert (found.truncated, len(found.ticks)) == (True, 500)
    assert (found.end - found.start).total_seconds() == 500 * 60
    assert "stops early" in describe_rehearsal(found)


async def test_the_calendar_is_in_local_time_with_the_clock_change_marked():
    found = await rehearsed(Cron("30 2 * * *", "go", **OSLO), start="2026-03-27", span="4d")
    assert describe_rehearsal(found).splitlines()[2:6] == [
        "  Fri 2026-03-27 to Sat 2026-03-28, daily: 1 tick at 02:30",
        "  Sun 2026-03-29: 1 tick at 03:00",
        "      DST: the clocks go forward 1h, to 03:00 CEST",
        "  Mon 2026-03-30: 1 tick at 02:30",
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"span": "0s"},
        {"span": "soon"},
        {"start": "yesterday"},
        {"start": "9999-01-01"},
        {"cost_per_tick": -1},
        {"cost_per_tick": float("nan")},
    ],
)
async def test_bad_input_is_refused(options):
    with pytest.raises(UsageError):
        await rehearsed(Heartbeat(), **options)


def test_the_command_gives_iso_times_and_a_null_cost_until_one_is_stated():
    flags = ("--exec", "cat", "--name", "x", "--tz", "America/New_York", "--detach")
    assert wakeful("cron", "30 1 * * *", "go", *flags).code == 0
    rehearse = ("rehearse", "x", "--from", "2026-11-01", "--for", "2d")
    found = wakeful(*rehearse, "--json").json
    assert found["ticks"] == ["2026-11-01T05:30:00Z", "2026-11-02T06:30:00Z"]
    assert found["cost_usd"] is None
    assert "Projected cost: $0.10" in wakeful(*rehearse, "--cost-per-tick", "$0.05").out
    assert "takes dollars" in wakeful(*rehearse, "--cost-per-tick", "much").refusal()
    assert "no routine named" in wakeful("rehearse", "y").refusal()
