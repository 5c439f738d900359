import subprocess
from itertools import count

import pytest

from tests.support.runtimes import (
    BROKEN,
    ending,
    gaps,
    judged,
    outcomes,
    scripted,
    serving,
    verdict,
)
from wakeful import Goal, Loop, UsageError
from wakeful.testing import Say


def progress():
    steps = count(1)
    return lambda _: f"step {next(steps)} is done"


async def test_a_goal_runs_turn_after_turn_and_reports_only_its_end(clock):
    agent = judged(progress(), [verdict("continue"), verdict("continue"), verdict("done")])
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("ship it", name="x"))
        await clock.advance(1)
        assert (await runtime.get("x")).reason == "until_met"
        (report,) = await runtime.reports()
    assert report.text == (
        "step 3 is done\n\nx is done. "
        'The judge found this met: "ship it". The judge says: "judged done"'
    )
    assert "judged continue" in agent.model.requests[1].messages[-1].text


async def test_ticks_that_take_under_a_microsecond_each_have_a_due_time_of_their_own(clock):
    step = progress()

    def instant(request):
        clock.jump(3e-7)
        return step(request)

    async with serving(judged(instant, verdict("continue")), clock) as runtime:
        await runtime.add(Goal("ship it", name="x"))
        await clock.advance(1)
        assert len({tick.due_at for tick in await runtime.log("x")}) == 20


async def test_a_goal_pauses_after_20_turns(clock):
    agent = judged(progress(), verdict("continue"))
    assert await ending(agent, clock, Goal("ship it")) == ("paused", "max_ticks", 20)


async def test_a_goal_with_the_same_reply_and_evidence_stalls_with_one_notice(clock):
    async with serving(judged("I am done", verdict("continue")), clock) as runtime:
        await runtime.add(Goal("ship it", name="x"))
        await clock.advance("1h")
        info = await runtime.get("x")
        assert (info.status, info.reason, info.ticks) == ("paused", "stalled", 3)
        assert [report.kind for report in await runtime.reports()] == ["notice"]


async def test_a_failing_goal_backs_off(clock):
    async with serving(judged(lambda _: BROKEN, []), clock) as runtime:
        await runtime.add(Goal("ship it", name="x"))
        await clock.advance("1h")
        assert await gaps(runtime, "x") == [2, 4]
        assert (await runtime.get("x")).reason == "consecutive_failures"


async def test_a_failing_check_is_no_failed_tick_and_its_output_joins_the_next_prompt(
    clock, tmp_path
):
    check = f"test -f {tmp_path}/ran || {{ touch {tmp_path}/ran; echo 2 tests fail; exit 1; }}"
    agent = judged(progress(), [verdict("done")])
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("ship it", check=check, name="x"))
        await clock.advance(1)
        info = await runtime.get("x")
    assert (info.reason, info.succeeded, info.failed) == ("until_met", 2, 0)
    assert "2 tests fail" in agent.model.requests[1].messages[-1].text


async def test_an_until_command_is_a_goals_proof_and_no_judge_is_asked(clock):
    results = iter([False, True])
    agent = judged(progress(), [])
    goal = Goal("ship it", until_cmd=lambda: next(results))
    assert await ending(agent, clock, goal) == ("done", "until_met", 2)
    assert agent.judge_model.requests == []


async def test_a_condition_in_words_is_refused_where_nothing_can_judge_it(clock):
    async def agent(prompt):
        return "ok"

    async with serving(agent, clock) as runtime:
        with pytest.raises(UsageError, match="needs a model to judge"):
            await runtime.add(Goal("ship it"))


async def test_a_waiting_goal_makes_no_calls_lets_others_run_and_wakes_once(clock):
    agent = judged(progress(), [verdict("wait", seconds=900), verdict("done")])
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("ship it", name="goal", conversation="ops"))
        await runtime.add(Loop("look", every="10m", times=2, name="loop", conversation="ops"))
        await clock.advance("1h")
        assert await gaps(runtime, "goal") == [900]
        assert await gaps(runtime, "loop") == [600]


async def test_a_goal_that_waits_for_a_process_wakes_when_it_exits(clock):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as build:
        agent = judged(progress(), [verdict("wait", pid=build.pid), verdict("done")])
        async with serving(agent, clock) as runtime:
            await runtime.add(Goal("ship it", name="x"))
            await clock.advance("7m")
            assert len(agent.model.requests) == 1
            build.communicate()
            await clock.advance(5)
            assert await outcomes(runtime, "x") == ["reported"] * 2


async def test_a_goal_goes_before_a_loop_that_has_been_due_longer(clock):
    replies = progress()
    agent = judged(
        lambda r: Say(replies(r), delay=60), [verdict("continue"), verdict("done")], clock
    )
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("ship it", name="goal", conversation="ops"))
        await runtime.add(Loop("look", times=1, name="loop", conversation="ops"))
        await clock.advance("1h")
        assert [tick.text for tick in await runtime.log("loop")] == ["step 3 is done"]


async def test_criteria_added_while_a_goal_runs_reach_the_judge(clock):
    agent = judged(progress(), [verdict("wait", seconds=60), verdict("done")])
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("ship it", name="x"))
        await clock.advance(1)
        await runtime.edit("x", criteria=["the docs are updated"])
        await clock.advance("1h")
    assert "the docs are updated" in agent.judge_model.requests[1].messages[0].text


async def test_a_goal_that_is_given_more_than_20_times_has_them_all(clock):
    steps = iter(range(99))
    goal = Goal("work", until_cmd=lambda: False, times=25)
    agent = scripted(lambda _: f"step {next(steps)}")
    assert await ending(agent, clock, goal) == ("done", "max_iterations_reached", 25)
