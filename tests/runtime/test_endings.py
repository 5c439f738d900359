"""Nothing says that a condition was met unless one tick showed all of it."""

import json
from itertools import count

import pytest

from tests.support.rows import execute
from tests.support.runtimes import BROKEN, judged, outcomes, scripted, serving, verdict
from wakeful import At, Goal, Heartbeat, Loop, ModelError, UsageError, tool
from wakeful.testing import Call, Say, ScriptedModel

LIVE = {"every": "1m", "until": "it is live", "name": "x"}


def progress():
    steps = count(1)
    return lambda _: f"step {next(steps)} is done"


def in_turn(*answers):
    left = iter(answers)
    return lambda: next(left)


async def run(agent, clock, preset):
    """Return how the routine stands after an hour, and the texts of its reports."""
    async with serving(agent, clock) as runtime:
        await runtime.add(preset)
        await clock.advance("1h")
        reports = sorted(await runtime.reports(), key=lambda each: each.created_at)
        return await runtime.get("x"), [each.text for each in reports]


def question(agent, number=0):
    return agent.judge_model.requests[number].messages[0].text


# Every part must hold


@pytest.mark.parametrize("kind", [Goal, Loop])
@pytest.mark.parametrize("words", ["criteria", "until"])
async def test_an_until_command_and_words_must_hold_in_the_same_tick(clock, kind, words):
    agent = judged(progress(), [verdict("continue"), verdict("done")])
    given = {words: "CHANGELOG.md exists", "until_cmd": in_turn(True, False, True)}
    info, reports = await run(agent, clock, kind("ship it", name="x", **given))
    assert (info.status, info.reason, info.met, info.ticks) == ("done", "until_met", True, 3)
    assert "CHANGELOG.md exists" in info.until
    assert "succeeds" in info.until
    assert "CHANGELOG.md exists" in question(agent).partition("Condition:")[2]
    assert "ship it" not in question(agent).partition("Condition:")[2]
    for proof in ("The until-command succeeded", "CHANGELOG.md exists", 'says: "judged done"'):
        assert proof in reports[-1]


async def test_a_failing_check_keeps_a_passing_until_command_from_ending_it(clock):
    goal = Goal("ship it", until_cmd="true", check="false", times=2, name="x")
    info, reports = await run(scripted(progress()), clock, goal)
    assert (info.reason, info.met) == ("max_iterations_reached", False)
    assert "The check failed: `false`" in reports[-1]


@pytest.mark.parametrize(("criteria", "met"), [((), True), ("it is documented", False)])
async def test_after_a_failed_turn_an_until_command_proves_only_itself(clock, criteria, met):
    goal = Goal("ship it", until_cmd=lambda: True, criteria=criteria, times=1, name="x")
    info, reports = await run(judged([BROKEN], []), clock, goal)
    assert (info.status, info.met) == ("done", met)
    assert "Its last tick failed" in reports[-1]


async def test_criteria_beside_an_until_command_are_refused_where_nothing_can_judge_them(clock):
    async def agent(prompt):
        return "ok"

    async with serving(agent, clock) as runtime:
        with pytest.raises(UsageError, match="needs a model to judge"):
            await runtime.add(Goal("ship it", until_cmd="true", criteria="it is documented"))


# Other endings


@pytest.mark.parametrize("notify_on", ["always", "change", "end", "failure"])
@pytest.mark.parametrize(
    ("reply", "reason"),
    [("Rolled back.\nLOOP_COMPLETE", "complete"), ("All good!", "max_iterations_reached")],
)
async def test_another_ending_says_first_that_the_condition_was_not_met(
    clock, notify_on, reply, reason
):
    loop = Loop("look", times=2, notify_on=notify_on, **LIVE)
    info, reports = await run(judged(reply, verdict("continue")), clock, loop)
    assert (info.status, info.reason, info.met) == ("done", reason, False)
    assert reports[-1].startswith("x has ended. The condition was not met.")
    assert 'The judge says: "judged continue"' in reports[-1]


@pytest.mark.parametrize(("answer", "met"), [(verdict("done"), True), ("?", False)])
async def test_loop_complete_ends_a_loop_and_the_judge_says_whether_it_is_met(clock, answer, met):
    info, _ = await run(judged("Live.\nLOOP_COMPLETE", answer), clock, Loop("look", **LIVE))
    assert (info.status, info.reason, info.met) == ("done", "complete", met)


@pytest.mark.parametrize("gate", [{}, {"precheck": lambda: False}])
async def test_a_reminder_with_an_unmet_condition_says_so(clock, gate):
    reminder = At("1m", "do it", until_cmd=lambda: False, name="x", **gate)
    info, reports = await run(scripted("Done."), clock, reminder)
    assert (info.status, info.met) == ("done", False)
    assert "not met" in reports[-1]


async def test_met_is_null_with_no_condition_or_no_verdict_yet_and_false_once_stopped(clock):
    async with serving(judged("going", verdict("continue")), clock) as runtime:
        await runtime.add(Loop("look", times=1, name="plain"))
        assert (await runtime.add(Heartbeat(**LIVE))).met is None
        await runtime.add(Heartbeat(until="it is live", name="unjudged"))
        await clock.advance("2m")
        assert [each.met for each in await runtime.list()] == [None, None, False]
        assert (await runtime.stop("unjudged")).met is False


async def test_a_condition_shown_while_paused_is_not_met_once_a_later_tick_is_given_up(clock):
    quota = ModelError("wait", "The quota is used up.", retry_after=3600)
    agent = scripted([Say("Live.", delay=10), quota], clock)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", every="1m", until_cmd=lambda: True, name="x"))
        await clock.advance(5)
        await runtime.pause("x")
        await clock.advance(10)
        assert (await runtime.get("x")).met is True
        await runtime.fire("x")
        await clock.advance(30)
        await runtime.pause("x")
        assert await outcomes(runtime, "x") == ["reported", "skipped"]
        assert (await runtime.get("x")).met is False


# Edits


@pytest.mark.parametrize(
    "edit", [{"criteria": ["more"]}, {"until_cmd": "false"}, {"check": "false"}, {"until": "new"}]
)
async def test_what_was_shown_of_a_condition_does_not_count_for_an_edited_one(clock, edit):
    agent = judged([Say("Live.\nLOOP_COMPLETE", delay=10)], [verdict("done")], clock)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", until_cmd="true", **LIVE))
        await clock.advance(5)
        await runtime.edit("x", **edit)
        await clock.advance(10)
        info = await runtime.get("x")
    assert (info.status, info.met, info.succeeded) == ("active", None, 1)


async def test_a_condition_that_is_changed_after_the_end_is_not_met(clock):
    async with serving(judged("Live.", verdict("done")), clock) as runtime:
        await runtime.add(Loop("look", **LIVE))
        await clock.advance(1)
        assert (await runtime.edit("x", every="5m")).met is True
        assert (await runtime.edit("x", criteria=["it is fast"])).met is False
        assert "not met" in (await runtime.why("x")).because


@pytest.mark.parametrize(
    ("given", "reason", "detail", "met"),
    [
        ({"until": "a"}, "until_met", "So it is.", True),
        ({"until_cmd": "b"}, "until_met", "The until-command succeeded.", True),
        ({"until_cmd": "b"}, "complete", "The agent says that the task is finished.", True),
        ({"until": "a"}, "complete", "The agent says that the task is finished.", False),
        ({"until": "a"}, "max_iterations_reached", "It has had its 2 ticks.", False),
        ({"until": "a", "until_cmd": "b"}, "until_met", "So it is.", False),
        ({"criteria": "a", "until_cmd": "b"}, "until_met", "The until-command succeeded.", False),
    ],
)
async def test_an_ending_stored_by_0_1_0_is_met_only_if_all_was_shown(
    clock, given, reason, detail, met
):
    state = json.dumps({"status": "done", "reason": reason, "detail": detail, "started_at": 1})
    async with serving(scripted([]), clock) as runtime:
        await runtime.add(Loop("look", active="03:00-04:00", tz="UTC", name="x", **given))
        await execute(runtime, f"UPDATE routines SET status = 'done', state = '{state}'")
        assert (await runtime.get("x")).met is met


# The judge


async def test_the_judge_sees_the_watch_and_how_it_changed(clock, tmp_path):
    (log := tmp_path / "log").write_text("building\n")

    def judge(request):
        return verdict("done" if "LIVE" in request.messages[0].text else "continue")

    agent = judged("The log has changed.", judge)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", watch=f"file:{log}", **LIVE))
        await clock.advance("5m")
        log.write_text("building\nLIVE\n")
        await clock.advance("5m")
        assert (await runtime.get("x")).met is True
    assert "+LIVE" in question(agent, 1)


async def test_an_unchanged_watch_does_not_skip_a_condition_that_has_no_verdict(clock):
    agent = judged("Seen.", ["?", "?", verdict("continue"), verdict("done")])
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", watch=lambda: "LIVE", **LIVE))
        await clock.advance("5m")
        assert await outcomes(runtime, "x") == ["reported", "reported", "skipped"]
        await runtime.edit("x", until="it says LIVE")
        await clock.advance("5m")
        assert (await runtime.get("x")).met is True


async def test_the_judge_sees_the_probes_every_call_and_the_files_of_all_ticks(clock):
    def write_file(path: str):
        if path == "refused.txt":
            raise OSError("read-only")

    def look(at: int):
        return f"{at}: {'x' * 5000}"

    looks = Say(calls=[Call("look", at=1000 + n) for n in range(60)])
    writes = Say(calls=[Call("write_file", path=p) for p in ("./CHANGELOG.md", "refused.txt")])
    judge = ScriptedModel([verdict("continue"), verdict("done")])
    agent = scripted([writes, "one", looks, "two"], tools=[write_file, look], judge_model=judge)
    goal = Goal("ship", criteria="logged", check="echo lint ok", until_cmd="echo 4 ok", name="x")
    _, reports = await run(agent, clock, goal)
    asked = question(agent, 1)
    for part in ("\nlint ok\n", "\n4 ok\n", "\nCHANGELOG.md\n", *map(str, range(1000, 1060))):
        assert part in asked
    assert len(asked) < 16_000
    assert reports[-1].endswith("Files changed: CHANGELOG.md")


async def test_a_store_in_the_folder_is_not_reported_as_changed(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with serving(scripted("Looked."), clock, db="jobs.db") as runtime:
        await runtime.add(Goal("look", until_cmd="true", name="x"))
        await clock.advance("1m")
        assert (await runtime.reports())[-1].text.endswith("succeeded: `true`.")


async def test_the_judge_is_not_told_that_an_outside_agent_made_no_calls(clock):
    async def agent(prompt):
        return "Live."

    judge = ScriptedModel(verdict("done"))
    async with serving(agent, clock, judge_model=judge) as runtime:
        await runtime.add(Loop("look", **LIVE))
        await clock.advance(1)
    assert "calls are not recorded" in judge.requests[0].messages[0].text


@pytest.mark.parametrize(
    "first", ['{"verdict": "true"}', ModelError("error", "No response_format.", refused=True)]
)
async def test_the_judge_gets_a_schema_and_then_one_more_try_without_it(clock, first):
    agent = judged("Live.", [first, verdict("done")])
    info, _ = await run(agent, clock, Loop("look", **LIVE))
    assert (info.met, info.ticks) == (True, 1)
    constrained, plain = agent.judge_model.requests
    assert "done" in constrained.output_schema["properties"]["verdict"]["enum"]
    assert plain.output_schema is None
    assert 'exactly one of: "done"' in plain.messages[0].text


async def test_the_judges_reason_is_marked_as_the_judges_everywhere(clock):
    agent = judged(progress(), [verdict("continue"), verdict("blocked")])
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("ship it", name="x"))
        await clock.advance(1)
        (notice,), tick = await runtime.reports(), (await runtime.log("x"))[-1]
        info, why = await runtime.get("x"), await runtime.why("x")
    for text in (notice.text, tick.detail, info.detail, why.because):
        assert 'The judge says: "judged blocked"' in text
    assert 'The judge says: "judged continue"' in agent.model.requests[1].messages[-1].text


# A quiet tick that looked at nothing


@tool(effect="read")
def status():
    return "fine"


def restart():
    pass


@pytest.mark.parametrize(
    ("script", "tools", "expected"),
    [
        ([], [], "Nothing was checked: the agent has no tool"),
        ([], [status], "Nothing was checked: the agent called no tool"),
        ([], [restart], "Withheld, since it may only read: restart."),
        ([Call("memory", action="add", text="hi")], [status, "memory"], "Nothing was checked"),
        ([Call("status")], [status, restart], "the agent looked"),
    ],
)
async def test_why_says_when_a_quiet_heartbeat_checked_nothing(clock, script, tools, expected):
    async with serving(scripted([*script, "HEARTBEAT_OK"], tools=tools), clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
        await clock.advance("31m")
        assert await outcomes(runtime, "x") == ["quiet"]
        because = (await runtime.why("x")).because
    assert expected in because
    assert ("looked" in because) != ("Nothing was checked" in because)
