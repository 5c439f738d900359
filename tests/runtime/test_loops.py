from datetime import timedelta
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
from wakeful import ConflictError, Loop, ModelError, NotFoundError, UsageError, stop
from wakeful.testing import Call, Say, ScriptedModel


@pytest.mark.parametrize(("fixed_rate", "gap"), [(False, 340), (True, 300)])
async def test_a_delay_counts_from_a_turns_end_and_a_rate_from_its_slot(clock, fixed_rate, gap):
    async with serving(scripted(lambda _: Say("ok", delay=40), clock), clock) as runtime:
        await runtime.add(Loop("look", every="5m", fixed_rate=fixed_rate, times=3, name="x"))
        await clock.advance("1h")
        assert await gaps(runtime, "x") == [gap, gap]


async def test_slots_that_pass_during_a_slow_tick_are_counted_and_not_made_up_for(clock):
    agent = scripted([Say("slow", delay=150), "quick"], clock)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", every="1m", fixed_rate=True, times=2, name="x"))
        await clock.advance("10m")
        assert await gaps(runtime, "x") == [180]
        assert [tick.count for tick in await runtime.log("x")] == [3, 1]


async def test_a_self_paced_loop_slows_while_replies_are_the_same(clock):
    replies = [f"At 10:0{n} lag is 2s" for n in range(7)] + ["lag is 900s", "done"]
    async with serving(scripted(replies), clock) as runtime:
        await runtime.add(Loop("look", times=9, name="x"))
        await clock.advance("2h")
        assert await gaps(runtime, "x") == [60, 120, 240, 480, 900, 900, 900, 60]


async def test_the_marker_after_tool_output_ends_a_loop_and_one_in_a_sentence_does_not(clock):
    def look():
        return "LOOP_COMPLETE"

    script = ["I will say LOOP_COMPLETE later.", Call("look"), "Live.\n**loop_complete.**"]
    loop = Loop("look", every="1m")
    assert await ending(scripted(script, tools=[look]), clock, loop) == ("done", "complete", 2)


async def test_the_marker_does_not_outweigh_a_failing_until_command(clock):
    loop = Loop("look", every="1m", until_cmd="exit 1", times=2)
    result = await ending(scripted("LOOP_COMPLETE"), clock, loop)
    assert result == ("done", "max_iterations_reached", 2)


async def test_an_until_command_ends_the_loop_once_it_succeeds(clock, tmp_path):
    def finish():
        (tmp_path / "done").touch()

    agent = scripted(["not yet", Call("finish"), "there"], tools=[finish])
    loop = Loop("look", every="1m", until_cmd=f"test -f {tmp_path}/done")
    assert await ending(agent, clock, loop) == ("done", "until_met", 2)


async def test_a_probe_that_cannot_run_pauses_the_loop(clock):
    loop = Loop("look", every="1m", until_cmd="no-such-program-here")
    assert await ending(scripted("ok"), clock, loop) == ("paused", "fatal_error", 1)


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (
            [verdict("continue"), f"Sure:\n```json\n{verdict('done')}\n```"],
            ("done", "until_met", 2),
        ),
        ([verdict("blocked")], ("paused", "blocked", 1)),
        ([ModelError("fatal", "401")] * 3, ("paused", "judge_unavailable", 3)),
        ([Say(hang=True)] * 3, ("paused", "judge_unavailable", 3)),
        ([*"????", verdict("continue"), *"????", verdict("done")], ("done", "until_met", 6)),
    ],
)
async def test_the_judge_decides_an_until(clock, verdicts, expected):
    loop = Loop("look", every="1m", until="it is live")
    assert await ending(judged("it is going", verdicts), clock, loop) == expected


async def test_the_judge_sees_the_condition_the_reply_and_the_evidence_and_has_no_tools(clock):
    def status():
        return "version 7 is serving"

    judge = ScriptedModel([verdict("done")])
    agent = scripted([Call("status"), "looks good"], tools=[status], judge_model=judge)
    await ending(agent, clock, Loop("look", every="1m", until="it is live"))
    (request,) = judge.requests
    assert not request.tools
    for part in ("it is live", "looks good", "version 7 is serving"):
        assert part in request.messages[0].text


async def test_failed_and_empty_turns_are_not_judged(clock):
    agent = judged([Say("quota exceeded", error=BROKEN), "", BROKEN], [])
    result = await ending(agent, clock, Loop("look", every="1m", until="it is live"))
    assert result == ("paused", "consecutive_failures", 3)
    assert agent.judge_model.requests == []


async def test_a_success_resets_the_failure_streak(clock):
    agent = scripted([BROKEN, BROKEN, "ok", BROKEN, BROKEN, BROKEN])
    result = await ending(agent, clock, Loop("look", every="1m"))
    assert result == ("paused", "consecutive_failures", 6)


@pytest.mark.parametrize(("count_failed", "ticks"), [(True, 2), (False, 3)])
async def test_failed_ticks_count_toward_times_unless_the_user_says_not(clock, count_failed, ticks):
    loop = Loop("look", every="1m", times=2, count_failed=count_failed)
    result = await ending(scripted([BROKEN, "a", "b"]), clock, loop)
    assert result == ("done", "max_iterations_reached", ticks)


async def test_a_loop_with_no_limit_pauses_at_100_ticks_and_resume_renews_the_allowance(clock):
    async def agent(prompt):
        return "still going"

    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", every="1m", name="x"))
        await clock.advance("1d")
        info = await runtime.get("x")
        assert (info.status, info.reason, info.ticks) == ("paused", "max_ticks", 100)
        assert "cap of 100 ticks" in (await runtime.reports())[-1].text
        await runtime.resume("x")
        await clock.advance("5s")
        assert (await runtime.get("x")).ticks_left == 99


async def test_a_refused_key_pauses_at_once_with_one_notice(clock):
    async with serving(scripted([ModelError("fatal", "The key was refused.")]), clock) as runtime:
        await runtime.add(Loop("look", every="1m", name="x"))
        await clock.advance("1h")
        assert (await runtime.get("x")).reason == "fatal_error"
        (notice,) = await runtime.reports()
    assert notice.kind == "notice"
    assert "The key was refused." in notice.text


@pytest.mark.parametrize(
    ("script", "policy", "expected"),
    [
        (lambda _: Call("look"), [], ("failed", "loop_detected")),
        ([Call("look"), Call("look")], [stop.MaxRounds(2)], ("failed", "max_rounds_reached")),
        ([Say(hang=True)], [], ("failed", "timeout_reached")),
        ([Call("look")], [stop.StopOnTool("look")], ("stopped", "tool_called")),
        ([Call("missing"), "HEARTBEAT_OK"], [], ("failed", "tools_failed")),
        ([" "], [], ("failed", "empty_reply")),
    ],
)
async def test_a_tick_that_got_nowhere_is_never_a_success(clock, script, policy, expected):
    def look():
        return "same"

    async with serving(scripted(script, tools=[look], stop=policy), clock) as runtime:
        await runtime.add(Loop("look", every="1m", times=1, name="x"))
        await clock.advance("1h")
        (tick,) = await runtime.log("x")
    assert (tick.outcome, tick.reason) == expected


async def test_a_backlog_item_is_used_up_only_by_a_tick_that_succeeds(clock):
    agent = scripted(["a", BROKEN, "b", "c", "d"])
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("fallback", every="1m", times=5, name="x"))
        await clock.advance()
        assert [await runtime.push("x", task) for task in ("first", "second")] == [1, 2]
        await clock.advance("1h")
    prompts = [request.messages[-1].text for request in agent.model.requests]
    tasks = [prompt.split("Task: ")[1].split()[0] for prompt in prompts]
    assert tasks == ["fallback", "first", "first", "second", "fallback"]


async def test_a_loop_keeps_its_conversation_and_each_prompt_says_where_it_stands(clock):
    agent = scripted(["one", "two"])
    await ending(agent, clock, Loop("look", every="5m", times=2, tz="Asia/Tokyo"))
    first, reply, second = agent.model.requests[1].messages
    assert reply.text == "one"
    assert "18:00" in first.text
    for part in ("Tick 2 of 2", "every 5m", "18:05", "Asia/Tokyo", "Last tick", "LOOP_COMPLETE"):
        assert part in second.text


async def test_a_pause_that_comes_during_a_tick_wins(clock):
    async with serving(scripted([Say("LOOP_COMPLETE", delay=30)], clock), clock) as runtime:
        await runtime.add(Loop("look", every="1m", name="x"))
        await clock.advance(10)
        await runtime.pause("x")
        await clock.advance("1h")
        assert await outcomes(runtime, "x") == ["reported"]
        assert (await runtime.get("x")).status == "paused"


async def test_stop_interrupts_a_turn_keeps_the_history_and_is_final(clock):
    async with serving(scripted(["one", Say("thinking", hang=True)]), clock) as runtime:
        await runtime.add(Loop("look", every="1m", name="x"))
        await clock.advance("2m")
        await runtime.stop("x")
        await clock.advance()
        assert await outcomes(runtime, "x") == ["reported", "interrupted"]
        info = await runtime.get("x")
        assert (info.status, info.reason, info.running) == ("stopped", "external_stop", False)
        with pytest.raises(ConflictError, match="it is stopped"):
            await runtime.resume("x")


async def test_stop_interrupts_a_probe(clock):
    async def slow():
        await clock.sleep(200)

    agent = scripted("ok")
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", every="1m", precheck=slow, name="before"))
        await runtime.add(Loop("look", every="1m", check=slow, name="after"))
        await clock.advance(10)
        for name in ("before", "after"):
            await runtime.stop(name)
        await clock.advance()
        assert await outcomes(runtime, "before") == []
        (tick,) = await runtime.log("after")
    assert (tick.outcome, tick.reason, tick.text) == ("interrupted", "external_stop", "ok")


async def test_fire_runs_one_tick_now_and_can_be_awaited(clock):
    numbers = count(1)
    async with serving(scripted(lambda _: f"reply {next(numbers)}"), clock) as runtime:
        await runtime.add(Loop("look", every="1h", fixed_rate=True, name="x"))
        await clock.advance("10m")
        tick = await runtime.fire("x", wait=True)
        assert (tick.fired, tick.text) == (True, "reply 2")
        assert (await runtime.get("x")).next_at == tick.due_at + timedelta(minutes=50)


async def test_remove_ends_a_running_tick_and_frees_the_name(clock):
    async with serving(scripted([Say(hang=True), "fresh"]), clock) as runtime:
        await runtime.add(Loop("look", every="1m", name="x"))
        await clock.advance()
        await runtime.remove("x")
        with pytest.raises(NotFoundError):
            await runtime.get("x")
        await runtime.add(Loop("look", every="1m", name="x"))
        await clock.advance()
        assert [tick.text for tick in await runtime.log("x")] == ["fresh"]


async def test_an_interval_under_the_minimum_is_raised_with_a_note(clock, caplog):
    async with serving(scripted("ok"), clock) as runtime:
        assert (await runtime.add(Loop("look", every="2s"))).cadence == "every 30s"
    assert "30s" in caplog.text


async def test_a_bad_destination_is_refused_and_nothing_is_stored(clock):
    async with serving(scripted("ok"), clock) as runtime:
        with pytest.raises(UsageError, match="telgram"):
            await runtime.add(Loop("look", notify="telgram://x"))
        assert await runtime.list() == []


async def test_each_change_of_a_routine_is_an_event_with_its_counts(clock):
    async with serving(scripted(["ok", BROKEN]), clock) as runtime, runtime.events() as events:
        await runtime.add(Loop("look", every="1m", times=2, name="x"))
        await clock.advance("1h")
        seen = []
        async for event in events:
            if event.type == "routine_changed":
                seen.append((event.status, event.succeeded, event.failed, event.streak))
                if event.status == "done":
                    break
    assert seen == [("active", 0, 0, 0), ("active", 1, 0, 0), ("done", 1, 1, 1)]
