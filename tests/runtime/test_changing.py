"""What new settings, or the same command again, do to a routine that is under way or over."""

import pytest

from tests.support.provider import Provider
from tests.support.runtimes import outcomes, scripted, serving
from wakeful import At, ConflictError, Goal, Heartbeat, Loop, Runtime, UsageError
from wakeful.routines.presets import options_of
from wakeful.testing import Call, Say


async def type_again(runtime, preset):
    routines = runtime.internal.routines
    await routines.store(await routines.draft(preset.kind, options_of(preset)), restart=True)


@pytest.mark.parametrize(
    ("routine", "change", "runs"),
    [
        (At("1m", "pay", name="x"), {"tz": "Asia/Tokyo"}, 1),
        (At("1m", "pay", name="x"), {"grace": "5m"}, 1),
        (At("1m", "pay", name="x"), {"at": "2m"}, 2),
        (Loop("pay", every="1m", times=3, name="x"), {"every": "2m"}, 3),
        (Loop("pay", every="1m", times=3, name="x"), {"times": 2}, 3),
        (Loop("pay", every="1m", times=3, name="x"), {"times": 5}, 5),
        (Loop("pay", every="1m", until_cmd=lambda: True, name="x"), {"times": 5}, 1),
    ],
)
async def test_what_is_done_runs_again_only_if_it_is_given_more_to_do(clock, routine, change, runs):
    agent = scripted("paid")
    async with serving(agent, clock) as runtime:
        await runtime.add(routine)
        await clock.advance("1h")
        await runtime.edit("x", **change)
        await clock.advance("1h")
        assert (await runtime.get("x")).status == "done"
    assert len(agent.model.requests) == runs


async def test_the_same_command_goes_on_with_a_paused_loop_and_starts_a_finished_one_afresh(clock):
    loop, agent = Loop("look", every="1m", times=3, name="x"), scripted("the same")
    async with serving(agent, clock) as runtime:
        await type_again(runtime, loop)
        await clock.advance(90)
        await runtime.pause("x")
        await type_again(runtime, loop)
        await clock.advance("1h")
        assert len(agent.model.requests) == 3
        await type_again(runtime, loop)
        await clock.advance("1h")
        assert [report.kind for report in await runtime.reports()] == ["result", "notice"] * 2
    assert len(agent.model.requests) == 6


async def test_a_goal_whose_daily_budget_is_raised_goes_on_at_once(clock):
    steps = iter(range(99))
    agent = scripted(lambda _: f"step {next(steps)}")
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("work", until_cmd=lambda: False, tick_budget="2/day", name="x"))
        await clock.advance("5m")
        await runtime.edit("x", tick_budget="4/day")
        await clock.advance(1)
    assert len(agent.model.requests) == 4


@pytest.mark.parametrize(("before", "after", "outcome"), [(1, 2, "reported"), (2, 1, "skipped")])
async def test_a_follow_up_is_bound_by_its_parents_budget_as_it_is_now(
    clock, before, after, outcome
):
    script = [Call("schedule_followup", delay_minutes=5, prompt="again"), "booked", "looked"]
    async with serving(scripted(script, tools=["schedule_followup"]), clock) as runtime:
        await runtime.add(At("1m", "look", tick_budget=before, name="x"))
        await clock.advance("2m")
        await runtime.edit("x", tick_budget=after)
        await clock.advance("1h")
        (follow_up,) = await runtime.list(kind="follow_up")
        assert await outcomes(runtime, follow_up.name) == [outcome]


async def test_a_replica_that_joins_after_an_appointment_runs_it_late(clock):
    async with serving(scripted("ok"), clock) as runtime:
        await runtime.add(At("10:00", "look", tz="UTC", per_replica=True, name="x"))
        with pytest.raises(UsageError, match="in the past"):
            await runtime.add(At("2020-01-01T10:00", "look", per_replica=True))
        await clock.advance("1d")
    async with serving(scripted("ok"), clock, name="late") as runtime:
        await clock.advance("1m")
        assert await outcomes(runtime, "x@late") == ["reported"]


async def test_an_item_that_no_replica_would_take_is_refused(clock):
    async with serving(scripted("ok"), clock) as runtime:
        await runtime.add(Heartbeat(per_replica=True, name="x"))
        with pytest.raises(ConflictError, match="one of its children"):
            await runtime.push("x", "look at the disk")


async def test_an_edit_while_a_delayed_reminder_runs_does_not_run_it_again(clock):
    agent = scripted(lambda _: Say("paid", delay=600), clock)
    async with serving(agent, clock) as runtime:
        await runtime.set_budget(ticks="1/hour", tz="UTC")
        await runtime.add(At("1m", "first"))
        await runtime.add(At("2m", "pay", name="x"))
        await clock.advance("65m")
        await runtime.edit("x", notify_on="end")
        await clock.advance("5h")
        assert await outcomes(runtime, "x") == ["skipped", "reported"]


async def test_a_routine_stays_on_its_model_when_the_default_changes(clock, monkeypatch):
    with Provider(["ok"]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        async with Runtime(clock=clock, model="openai:first") as runtime:
            await runtime.add(At("1h", "look", name="x"))
        async with Runtime(clock=clock, model="openai:second") as runtime:
            tick = await runtime.fire("x", wait=True)
    assert (provider.requests[0]["model"], tick.model) == ("first", "openai:first")


async def test_the_same_words_about_another_subject_replace_nothing(clock):
    async with Runtime(scripted("ok"), clock=clock) as runtime:
        for subject in ("a", "b", "a"):
            await runtime.add(Loop("explain the change", watch=f"file:{subject}"))
            await runtime.add(Heartbeat(checklist=subject))
        assert len(await runtime.list()) == 4


async def test_a_right_that_is_taken_from_a_routine_is_taken_from_its_follow_ups(clock):
    saved = []

    def save():
        saved.append(1)

    book = Call("schedule_followup", delay_minutes=5, prompt="save it")
    agent = scripted([book, "booked", Call("save"), "tried"], tools=[save, "schedule_followup"])
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(allow_actions=True, name="x"))
        await clock.advance("31m")
        await runtime.edit("x", allow_actions=False)
        await clock.advance("10m")
    assert (len(agent.model.requests), saved) == (4, [])
