"""A clock that is far ahead for a few seconds."""

import pytest

from tests.support.runtimes import scripted, serving
from wakeful import Cron, Heartbeat, Loop

DAY = 86400


async def jump_and_return(clock, days):
    clock.jump(days * DAY)
    await clock.advance(8)
    clock.jump(-days * DAY)
    await clock.advance("5m")


@pytest.mark.parametrize(
    "preset",
    [
        Loop("look", every="1h", name="x"),
        Loop("look", every="1h", precheck=lambda: False, name="x"),
        Heartbeat(every="1h", name="x"),
        Cron("0 * * * *", "look", name="x"),
    ],
)
async def test_a_routine_held_up_by_a_clock_jump_sends_one_notice_and_resume_repairs_it(
    clock, preset
):
    async with serving(scripted("HEARTBEAT_OK"), clock) as runtime:
        await runtime.add(preset)
        await clock.advance("61m")
        await jump_and_return(clock, 30)
        await clock.advance("3h")
        (notice,) = [each.text for each in await runtime.reports() if "clock" in each.text]
        assert "29d" in notice or "30d" in notice
        assert "wakeful resume x" in notice
        assert (await runtime.why("x")).cause == "clock_jump"

        await runtime.resume("x")
        await clock.advance("90m")
        assert 0 < (await runtime.get("x")).next_at.timestamp() - clock.now() <= 3600
        assert "clock_jump" not in (await runtime.why("x")).causes


async def test_a_slot_that_was_taken_under_a_wrong_clock_runs_again_at_its_real_time(clock):
    async with serving(scripted("News"), clock) as runtime:
        await runtime.add(Cron("0 9 * * *", "brief", tz="UTC", name="x"))
        await clock.advance("2m")
        await jump_and_return(clock, 3)
        await runtime.resume("x")
        await clock.advance("4d")
        ticks = await runtime.log("x")
    assert [tick.due_at.day for tick in ticks] == [8, 5, 6, 7, 8, 9]
    assert {tick.outcome for tick in ticks} == {"reported"}


async def test_a_small_correction_of_the_clock_is_waited_out(clock):
    async with serving(scripted("HEARTBEAT_OK"), clock) as runtime:
        await runtime.add(Loop("look", every="1h", name="x"))
        await clock.advance("2m")
        clock.jump(-600)
        before = (await runtime.get("x")).next_at
        await clock.advance("5m")
        assert (await runtime.resume("x")).next_at == before
        assert await runtime.reports() == []


@pytest.mark.parametrize("running_for", ["10s", "2d"])
async def test_a_jump_of_a_year_prunes_nothing_and_pruning_goes_on_afterwards(clock, running_for):
    async with serving(scripted("News"), clock, retention="5d") as runtime:
        await runtime.add(Loop("look", every="1d", name="x"))
        await clock.advance(running_for)
        ticks, reports = await runtime.log("x"), await runtime.reports()
        await jump_and_return(clock, 365)
        assert (await runtime.log("x"))[: len(ticks)] == ticks
        assert {each.id for each in reports} <= {each.id for each in await runtime.reports()}
        await clock.advance("7d")
        assert ticks[0] not in await runtime.log("x")
