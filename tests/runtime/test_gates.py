import pytest

from tests.support.runtimes import BROKEN, outcomes, scripted, serving
from wakeful import Heartbeat, Loop, ToolContext
from wakeful.testing import Call


@pytest.mark.parametrize(
    ("precheck", "outcome", "status", "calls"),
    [
        ("exit 0", "reported", "active", 1),
        ("exit 1", "skipped", "active", 0),
        ("exit 2", "failed", "active", 0),
        ("sleep 60", "failed", "active", 0),
        ("no-such-program-here", "failed", "paused", 0),
        (lambda: [1], "reported", "active", 1),
        (list, "skipped", "active", 0),
        (lambda: 1 / 0, "failed", "active", 0),
    ],
)
async def test_a_precheck_runs_skips_or_fails_the_tick(clock, precheck, outcome, status, calls):
    agent = scripted("news")
    limit = 0.2 if precheck == "sleep 60" else None
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(precheck=precheck, probe_timeout=limit, name="x"))
        await clock.advance("30m")
        assert await outcomes(runtime, "x") == [outcome]
        assert (await runtime.get("x")).status == status
    assert len(agent.model.requests) == calls


async def test_skipped_ticks_count_toward_no_cap_and_a_callable_gets_the_context(clock):
    scopes = []

    async def third_time(context: ToolContext):
        scopes.append(context.scope)
        return len(scopes) == 3

    async with serving(scripted("news"), clock) as runtime:
        await runtime.add(
            Loop("look", every="1m", times=1, precheck=third_time, scope="42", name="x")
        )
        await clock.advance("1h")
        assert await outcomes(runtime, "x") == ["skipped", "reported"]
    assert scopes == ["42"] * 3


async def test_an_hour_of_a_one_minute_watch_over_five_changes_makes_six_calls(clock, tmp_path):
    source = tmp_path / "queue"
    source.write_text("depth 0\n")
    agent = scripted("noted")
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("explain", every="1m", watch=source, name="x"))
        for depth in range(1, 6):
            await clock.advance("10m")
            source.write_text(f"depth {depth}\n")
        await clock.advance("9m")
        assert sum(tick.count for tick in await runtime.log("x")) == 60
    assert len(agent.model.requests) == 6
    assert "-depth 4\n+depth 5" in agent.model.requests[-1].messages[-1].text


async def test_a_commands_exit_status_and_standard_error_are_part_of_what_is_watched(
    clock, tmp_path
):
    script = tmp_path / "probe.sh"
    agent = scripted("noted")
    async with serving(agent, clock) as runtime:
        script.write_text("echo same")
        await runtime.add(Heartbeat(every="1m", watch=f"sh {script}"))
        for body in (
            "echo same",
            "echo same",
            "echo same; exit 3",
            "echo same; echo oh >&2; exit 3",
        ):
            script.write_text(body)
            await clock.advance("1m")
    assert len(agent.model.requests) == 3


async def test_a_change_is_offered_again_until_a_tick_succeeds(clock):
    async with serving(scripted([BROKEN, "noted"]), clock) as runtime:
        await runtime.add(Heartbeat(watch=lambda: "same", name="x"))
        await clock.advance("2h")
        assert await outcomes(runtime, "x") == ["failed", "reported", "skipped"]


async def test_fire_ignores_the_precheck_and_the_watch(clock):
    open_once = iter([True, True, False])
    async with serving(scripted("noted"), clock) as runtime:
        beat = Heartbeat(watch=lambda: "same", precheck=lambda: next(open_once), name="x")
        await runtime.add(beat)
        await clock.advance("90m")
        await runtime.fire("x", wait=True)
        seen = [(tick.outcome, tick.reason) for tick in await runtime.log("x")]
    skips = [("skipped", "unchanged"), ("skipped", "precheck")]
    assert seen == [("reported", None), *skips, ("reported", "repeat")]


async def test_a_burst_of_events_merges_into_one_tick_that_gets_them_as_data(clock):
    agent = scripted("noted")
    async with serving({"other": agent}, clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
    async with serving(scripted([]), clock) as runtime:
        for number in range(50):
            await runtime.fire("x", payload=f"event {number}")
    async with serving({"other": agent}, clock):
        await clock.advance("1m")
    (request,) = agent.model.requests
    assert "```\nevent 49\n```" in request.messages[-1].text


async def test_a_failed_check_gets_one_repair_and_then_fails_the_tick_with_an_alert(clock):
    agent = scripted(["The backup is done.", "Really, it is."])
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(check="echo the file is 2 days old; exit 1", name="x"))
        await clock.advance("30m")
        (tick,), (notice,) = await runtime.log("x"), await runtime.reports()
    assert (tick.outcome, tick.reason) == ("failed", "check_failed")
    assert "2 days old" in agent.model.requests[1].messages[-1].text
    assert (notice.kind, "2 days old" in notice.text) == ("notice", True)


async def test_a_repair_that_works_makes_the_tick_succeed(clock):
    backups = []

    def back_up():
        backups.append(1)

    agent = scripted(["Done.", Call("back_up"), "Now it is done."], tools=[back_up])
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("back up", times=1, check=lambda: backups, name="x"))
        await clock.advance()
        (tick,) = await runtime.log("x")
    assert (tick.outcome, tick.text) == ("reported", "Now it is done.")


async def test_a_watch_that_breaks_now_and_then_recovers_with_its_next_look(clock):
    looks = iter(["same", *[None, "same"] * 4])

    def source():
        return next(looks, "same").lower()

    async with serving(scripted("noted"), clock) as runtime:
        await runtime.add(Loop("explain", every="1m", watch=source, name="x"))
        await clock.advance("1h")
        info = await runtime.get("x")
        assert (info.status, info.failed, info.streak) == ("active", 4, 0)
        assert await runtime.health() == []
        told = [report.text.split(".")[0] for report in await runtime.reports()]
    assert told == ["noted", *["x is failing", "x is working again"] * 4]


async def test_a_skip_does_not_hide_an_agent_that_fails_whenever_it_runs(clock):
    answers = iter([True, False] * 9)
    async with serving(scripted(lambda _: BROKEN), clock) as runtime:
        await runtime.add(Loop("look", every="1m", precheck=lambda: next(answers), name="x"))
        await clock.advance("10m")
        assert (await runtime.get("x")).reason == "consecutive_failures"
        assert not any("working again" in report.text for report in await runtime.reports())


async def test_a_watch_that_names_a_plain_file_reads_it(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "status.txt").write_text("building")
    (tmp_path / "true").write_text("a file that is named like a program")
    agent = scripted("noted")
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("explain", watch="status.txt", times=1))
        await clock.advance()
        await runtime.add(Loop("explain that", watch="true", times=1))
        await clock.advance()
    first, second = (request.messages[-1].text for request in agent.model.requests)
    assert "building" in first
    assert "(empty)" in second


async def test_an_outside_agent_is_shown_the_reply_and_the_check_of_a_tick_that_failed(clock):
    prompts = []

    async def agent(prompt):
        prompts.append(prompt)
        if len(prompts) == 3:
            raise RuntimeError("broke")
        return f"attempt {len(prompts)}"

    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("back up", every="1m", check="echo stale backup; false"))
        await clock.advance("2m")
    assert prompts[1].startswith(prompts[0])
    assert "attempt 2" in prompts[3]
    assert "stale backup" in prompts[3]
