"""Each option does the same on every preset."""

from functools import partial

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import At, Cron, Goal, Heartbeat, Loop

PRESETS = {
    "loop": partial(Loop, "look", every="1m"),
    "goal": partial(Goal, "look", until_cmd=lambda: False),
    "heartbeat": partial(Heartbeat, every="1m"),
    "cron": partial(Cron, "* * * * *", "look"),
    "at": partial(At, "1m", "look"),
}


@pytest.fixture(params=PRESETS)
def run(request, clock):
    """Gives the routine, its ticks' outcomes and its reports, after ten minutes from 09:00."""

    async def run(**options):
        agent = scripted(lambda _: f"finding {len(agent.model.requests)}")
        async with serving(agent, clock) as runtime:
            await runtime.add(PRESETS[request.param](name="x", tz="UTC", **options))
            await clock.advance("10m")
            return await runtime.get("x"), await outcomes(runtime, "x"), await runtime.reports()

    return run


async def test_times_ends_it(run):
    info, seen, _ = await run(times=1)
    assert (info.status, seen) == ("done", ["reported"])


async def test_an_until_command_ends_it(run):
    info, seen, _ = await run(until_cmd=lambda: True)
    assert (info.reason, seen) == ("until_met", ["reported"])


async def test_a_precheck_skips_it(run):
    assert (await run(precheck=lambda: False))[1] == ["skipped"]


async def test_an_unchanged_watch_lets_it_run_once(run):
    assert (await run(watch=lambda: "same"))[0].ticks == 1


async def test_a_tick_budget_binds_it(run):
    assert (await run(tick_budget="1/day"))[0].ticks == 1


async def test_a_token_budget_that_pays_for_no_call_pauses_it_with_one_notice(run):
    info, _, reports = await run(token_budget=100)
    assert (info.status, info.reason) == ("paused", "budget")
    assert [report.kind for report in reports] == ["notice"]


async def test_active_hours_hold_it_back(run):
    assert (await run(active="22:00-06:00"))[0].ticks == 0


async def test_a_failing_check_is_never_the_end_of_the_job(run):
    info, _, _ = await run(check=lambda: False, until_cmd=lambda: True)
    assert info.ticks > 0
    assert info.reason not in ("until_met", "complete")


@pytest.mark.parametrize(("notify_on", "results"), [("always", 1), ("end", 1), ("failure", 0)])
async def test_notify_on_chooses_its_results(run, notify_on, results):
    _, _, reports = await run(times=1, notify_on=notify_on)
    assert (len(reports), sum(report.kind == "result" for report in reports)) == (1, results)
