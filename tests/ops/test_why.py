import asyncio
import shlex

import pytest

from tests.support.rows import execute
from tests.support.runtimes import scripted, serving
from tests.support.shell import wakeful
from tests.support.sinks import WebhookSink
from wakeful import At, Heartbeat, Loop, ModelError, Policy, Runtime
from wakeful.testing import Call, Say

QUIET = "HEARTBEAT_OK"


def ignore(report):
    pass


def deploy():
    pass


def always(line):
    return lambda _: line


@pytest.mark.parametrize(
    ("cause", "line", "options", "words", "fix"),
    [
        ("quiet", QUIET, {}, "had nothing to report", None),
        ("unchanged", QUIET, {"watch": lambda: "same"}, "is unchanged", "fire x"),
        ("precheck", QUIET, {"precheck": lambda: False}, "precheck found nothing", "fire x"),
        ("outside_hours", QUIET, {"active": "08:00-10:00"}, "08:00-10:00 (UTC)", "fire x"),
        ("budget", QUIET, {"tick_budget": "1/day"}, "is spent", "edit x --tick-budget 2/day"),
        (
            "budget",
            QUIET,
            {"tick_budget": 1},
            "is paused",
            "edit x --tick-budget 2 && wakeful resume x",
        ),
        ("quota", ModelError("wait", "Back at six.", retry_after=9000), {}, "Back at six.", None),
        ("unreachable", ModelError("unreachable", "No route."), {"grace": "2h"}, "No route.", None),
        ("failing", ModelError("error", "It broke."), {}, "2 in a row so far. It broke.", "log x"),
        ("paused", ModelError("fatal", "Bad key."), {}, "a person). Bad key.", "resume x"),
        ("repeat", "Disk full", {}, "a repeat", "edit x --notify-on always"),
        ("notify_on", "News", {"notify_on": "failure"}, "is failure", "edit x --notify-on always"),
        ("reported", "News", {"notify_on": "always"}, "addressed to", None),
        (
            "no_destination",
            "News",
            {"notify": (), "notify_on": "always"},
            "",
            "edit x --notify URL",
        ),
        ("done", QUIET, {"times": 1}, "Nothing more happens", None),
        ("running", Say("...", hang=True), {"every": "1h"}, "A tick is running", None),
        ("not_started", QUIET, {"every": "2h"}, "due at Mon 2026-01-05 11:00 UTC, in 50m", None),
    ],
)
async def test_why_names_the_cause_and_the_fix(clock, cause, line, options, words, fix):
    async with serving(scripted(always(line)), clock, notify=ignore) as runtime:
        await runtime.add(Heartbeat(name="x", tz="UTC", **options))
        await clock.advance("70m")
        found = await runtime.why("x")
    assert (found.cause, found.fix) == (cause, fix and f"wakeful {fix}")
    assert words in found.text


async def test_why_names_an_empty_checklist(clock, tmp_path):
    checklist = tmp_path / "my {list}.md"
    checklist.write_text("# Nothing yet\n")
    async with serving(scripted(QUIET), clock) as runtime:
        await runtime.add(Heartbeat(name="x", checklist=checklist))
        await clock.advance("30m")
        found = await runtime.why("x")
    assert found.cause == "empty_checklist"
    assert shlex.split(found.fix) == ["$EDITOR", str(checklist)]


async def test_why_names_the_wider_budget_that_is_in_the_way(clock):
    async with serving(scripted(QUIET), clock) as runtime:
        await runtime.set_budget(scope="a b", ticks="1/day", tz="UTC")
        await runtime.add(Heartbeat(name="x", scope="a b"))
        await clock.advance("1h")
        fix = (await runtime.why("x")).fix
        assert fix == "wakeful budget set --scope 'a b' --ticks 2/day --tz UTC"


async def test_the_command_that_raises_a_budget_keeps_its_other_limits_and_its_zone(clock):
    async with serving(scripted(QUIET), clock) as runtime:
        await runtime.set_budget(ticks=["1/day", "50/month"], tokens="1m", tz="Asia/Tokyo")
        await runtime.add(Heartbeat(name="x"))
        await clock.advance("1h")
        _, *words = shlex.split((await runtime.why("x")).fix)
        assert (await asyncio.to_thread(wakeful, *words)).code == 0
        kept = {(each.limit, each.period, each.tz) for each in await runtime.budgets()}
        limits = [(2, "day"), (50, "month"), (1e6, None)]
        assert kept == {(*each, "Asia/Tokyo") for each in limits}
        assert (await runtime.why("x")).because.startswith("A budget was spent, and has room")


async def test_why_gives_the_approval_to_answer_and_forgets_it_once_answered(clock):
    agent = scripted([Call("deploy"), QUIET], tools=[deploy], policy=Policy(ask=["write"]))
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("ship", every="1h", name="x"))
        await clock.advance("150m")
        (approval,) = await runtime.approvals()
        found = await runtime.why("x")
        assert (found.cause, found.fix) == ("awaiting_approval", f"wakeful approve {approval.id}")
        await runtime.approve(approval.id)
        await clock.advance()
        assert (await runtime.why("x")).cause == "quiet"


@pytest.mark.parametrize(("status", "cause"), [(410, "dead_letter"), (503, "send_retrying")])
async def test_why_says_that_a_finished_routines_report_never_arrived(clock, status, cause):
    with WebhookSink(status=status) as sink:
        async with serving(None, clock) as runtime:
            await runtime.add(At("1m", say="tea", name="x", notify=f"{sink.url}?token=hunter2"))
            await clock.advance("61s")
            found = await runtime.why("x")
    assert found.causes == (cause, "done")
    assert str(status) in found.text
    assert "hunter2" not in found.text


@pytest.mark.parametrize(("verb", "cause"), [("pause", "paused"), ("stop", "stopped")])
async def test_why_names_what_a_person_did(clock, verb, cause):
    async with Runtime(scripted(QUIET), clock=clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
        await getattr(runtime, verb)("x")
        assert (await runtime.why("x")).cause == cause


async def test_a_worker_that_is_gone_becomes_the_main_cause_once_a_tick_is_due(clock):
    async with serving(scripted(QUIET), clock, notify=ignore) as runtime:
        await runtime.add(Heartbeat(name="x"))
        await clock.advance("40m")
    async with Runtime(clock=clock) as runtime:
        assert (await runtime.why("x")).causes == ("quiet", "no_worker")
        await clock.advance("1h")
        assert (await runtime.why("x")).causes == ("no_worker", "quiet")


async def test_why_says_that_a_slot_was_missed(clock):
    async with serving(scripted(QUIET), clock) as runtime:
        await runtime.add(Heartbeat(name="x", cron="0 11 * * *", tz="UTC"))
        clock.jump(10 * 3600)
        await clock.advance()
        found = await runtime.why("x")
    assert (found.cause, found.fix) == ("missed", "wakeful fire x")


@pytest.mark.parametrize(
    ("theirs", "options", "words"),
    [("other", {}, "its agent (mine)"), ("mine", {"precheck": lambda: True}, "its callables")],
)
async def test_why_says_that_the_workers_lack_its_code(clock, theirs, options, words):
    async with Runtime({"mine": scripted(QUIET)}, clock=clock) as runtime:
        await runtime.add(Loop("go", name="x", **options))
    async with serving({theirs: scripted(QUIET)}, clock) as runtime:
        await clock.advance("30s")
        found = await runtime.why("x")
    assert found.cause == "no_agent"
    assert words in found.text


async def test_why_shows_standby_until_a_silent_workers_lease_lapses(clock):
    async with serving(scripted(QUIET), clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
        held = f"owner = 'gone', lease_until = {clock.now() + 1805}"
        await execute(runtime, f"UPDATE conversations SET {held}")
        await clock.advance("30m")
        found = await runtime.why("x")
        await clock.advance("6s")
        assert (found.cause, (await runtime.why("x")).cause) == ("standby", "quiet")
    assert "lapses, in 5s" in found.text


async def test_why_points_from_a_per_replica_routine_to_its_children(clock):
    async with Runtime(scripted(QUIET), clock=clock) as runtime:
        await runtime.add(Heartbeat(name="x", per_replica=True))
        assert (await runtime.why("x")).cause == "no_worker"
    async with serving(scripted(QUIET), clock, name="web1") as runtime:
        await clock.advance()
        assert (await runtime.why("x")).fix == "wakeful why x@web1"


async def test_why_names_a_damaged_routine(clock):
    async with Runtime(scripted(QUIET), clock=clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
        await execute(runtime, "UPDATE routines SET spec = '{'")
        found = await runtime.why("x")
    assert (found.cause, found.fix) == ("damaged", "wakeful remove x")


def test_the_command_says_that_no_worker_runs():
    assert wakeful("at", "1h", "--say", "tea", "--name", "tea", "--detach").code == 0
    found = wakeful("why", "tea", "--json").json
    assert (found["cause"], found["fix"]) == ("no_worker", "wakeful worker")
    assert wakeful("why", "tea").out.endswith("Run: wakeful worker\n")
    assert "Did you mean 'tea'?" in wakeful("why", "teaa").refusal()
