import asyncio
import json
import time

import pytest

from tests.manual.pages import blocks
from tests.support.outside import Bench, process_named_in, was_killed
from tests.support.runtimes import outcomes, serving
from wakeful import Loop
from wakeful.agents.external.command import CommandAgent
from wakeful.core.clock import Clock
from wakeful.core.errors import UsageError
from wakeful.core.messages import Usage
from wakeful.core.workspace import Workspace

CLAUDE = {
    "type": "result",
    "subtype": "success",
    "session_id": "s1",
    "is_error": False,
    "result": "Tests pass.",
    "total_cost_usd": 0.25,
    "usage": {
        "input_tokens": 10,
        "output_tokens": 5,
        "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 20,
    },
}
CLAUDE_START = {"type": "system", "subtype": "init", "session_id": "s1"}
CODEX_START = {"type": "thread.started", "thread_id": "t1"}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def codex_says(text):
    return {"type": "item.completed", "item": {"id": "i", "type": "agent_message", "text": text}}


@pytest.fixture
def bench(tmp_path, clock):
    def make(command, prompt="Go", timeout=None):
        agent = CommandAgent(command, Workspace(str(tmp_path)), timeout=timeout)
        return Bench(agent, prompt, clock)

    return make


async def test_the_prompt_goes_in_as_data_and_the_answer_comes_out(bench, tmp_path):
    prompt = "  Blåbær $(touch spliced) `touch spliced`"
    result = await bench("cat; echo; echo noise >&2", prompt).run()
    assert (result.outcome, result.text, result.cost_usd) == ("completed", prompt, None)
    assert list(tmp_path.iterdir()) == []


async def test_the_command_keeps_the_users_keys_and_knows_that_it_is_in_a_tick(bench, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k1")
    result = await bench('echo "$ANTHROPIC_API_KEY ${WAKEFUL_TICK:+inside}"', "x" * 10**6).run()
    assert result.text == "k1 inside"


@pytest.mark.parametrize(
    ("command", "kind", "complaint"),
    [
        ("echo Done; seq 9000 >&2; echo no disk >&2; exit 3", "error", "9000 no disk"),
        ("no-such-agent-here", "fatal", "status 127"),
        ("exit 126", "fatal", "status 126"),
    ],
)
async def test_a_non_zero_exit_fails_with_the_end_of_what_was_said(bench, command, kind, complaint):
    result = await bench(command).run()
    assert (result.outcome, result.error.kind) == ("failed", kind)
    assert complaint in result.error.message
    assert len(result.error.message) < 2100


async def test_a_working_directory_that_is_gone_is_fatal(tmp_path):
    result = await Bench(CommandAgent("true", Workspace(str(tmp_path / "gone")))).run()
    assert result.error.kind == "fatal"
    assert "gone" in result.error.message


def test_a_blank_command_is_refused():
    with pytest.raises(UsageError):
        CommandAgent("  ", None)


async def test_exit_75_waits_and_then_runs_again(bench):
    waiting = bench("test -e tried || { touch tried; echo busy; exit 75; }; cat")
    first = await waiting.run()
    assert (first.error.kind, first.error.retry_after) == ("wait", 900)
    assert (await waiting.run()).text == "Go"
    assert [message.text for message in waiting.history] == ["Go", "Go"]


async def test_an_agent_that_always_asks_to_wait_fails_after_a_day(tmp_path, clock):
    # With no time named, a day would take 97 runs of the command.
    command = "echo Usage limit reached. Try again in 8 hours.; exit 75"
    agent = CommandAgent(command, Workspace(str(tmp_path)))
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("Renew the certificate", every="10m", name="x"))
        await clock.advance("23h")
        assert await outcomes(runtime, "x") == ["waiting"]
        await clock.advance("3d")
        assert await outcomes(runtime, "x") == ["failed"] * 3
        assert (await runtime.get("x")).status == "paused"
        told = " ".join(report.text for report in await runtime.reports())
    assert "It kept asking to wait. The agent exited with status 75" in told


@pytest.fixture
def machine_in_tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


# The clock reads 2026-01-05 09:00 UTC, which is 18:00 in Tokyo and 10:00 in Oslo.
@pytest.mark.parametrize(
    ("said", "hours"),
    [
        ("Claude AI usage limit reached|1767614400", 3),
        ("Claude usage limit reached. Your limit will reset at 5pm (Europe/Oslo).", 7),
        ("You\u2019ve hit your limit · resets 1:30am (Europe/Oslo)", 15.5),
        ("You've hit your weekly limit · resets Jan 7 at 12pm (UTC)", 51),
        ("You've hit your 5-hour limit · resets 10:02am (UTC)", 62 / 60),
        ("You've hit your channel's monthly spend limit.", 0.25),
        ("You're out of extra usage", 0.25),
        ("You\u2019re out of extra usage · resets 11am (UTC)", 2),
        ("You're out of usage credits. /model to switch models.", 0.25),
        ("TerminalQuotaError: You have exhausted your daily quota on this model.", 0.25),
        (
            "You have exhausted your capacity on this model. Your quota will reset after 2h30m0s.",
            2.5,
        ),
        ("You've hit your limit · resets 10am (Europe/Oslo)", 0.25),
        ("You've hit your limit · resets 4pm (No/Where)", 0.25),
        ("You've hit your usage limit. Upgrade, or try again in 1 day 2 hours 30 minutes.", 26.5),
        ("You've hit your usage limit. Try again at Jan 6th, 2026 9:00 PM.", 27),
        ("You've hit your usage limit. Try again at 8:00 PM.", 2),
        ("You've hit your usage limit. Try again at Feb 31st, 2026 9:00 PM.", 0.25),
    ],
)
async def test_a_quota_message_waits_until_the_reset(bench, machine_in_tokyo, said, hours):
    result = await bench("cat; exit 1", said).run()
    assert (result.error.kind, result.error.retry_after) == ("wait", round(hours * 3600))


def claude_fails(message):
    return lines(CLAUDE | {"is_error": True, "result": message})


def codex_fails(message):
    return lines(CODEX_START, {"type": "turn.failed", "error": {"message": message}})


@pytest.mark.parametrize(
    "printed",
    [
        "Not logged in",
        claude_fails("Not logged in · Please run /login"),
        claude_fails("Invalid API key · Fix external API key"),
        claude_fails("Failed to authenticate. API Error: 401 invalid x-api-key"),
        codex_fails("unexpected status 401 Unauthorized: Missing bearer authentication"),
        codex_fails("exceeded retry limit, last status: 401 Unauthorized"),
        "Please set an Auth method in your settings.json or specify GEMINI_API_KEY",
    ],
)
async def test_a_missing_login_is_fatal_and_says_what_to_do(bench, printed):
    error = (await bench("cat; exit 1", printed).run()).error
    assert error.kind == "fatal"
    assert "Run it by hand once, and log in." in error.message


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("cat; exit 1", "curl: (22) The requested URL returned error: 401"),
        ("cat; exit 1", "FAILED test_redirect: the user is not logged in"),
        ("cat; echo mcp: unexpected status 401 >&2; exit 1", codex_fails("stream disconnected")),
    ],
)
async def test_a_401_from_something_else_is_an_ordinary_failure(bench, command, printed):
    assert (await bench(command, printed).run()).error.kind == "error"


def claude_denied(*calls):
    denials = [{"tool_name": name, "tool_input": arguments} for name, arguments in calls]
    return lines(CLAUDE | {"permission_denials": denials})


async def test_a_denied_edit_fails_and_names_the_flag_that_allows_it(bench, tmp_path):
    path = str(tmp_path / "calc.py")
    result = await bench("cat", claude_denied(("Edit", {"file_path": path}))).run()
    assert (result.outcome, result.error.kind, result.cost_usd) == ("failed", "error", 0.25)
    assert result.error.message == (
        f"Claude Code was denied permission for Edit({path}). To let it edit, add "
        "--permission-mode acceptEdits to its command. It said: Tests pass."
    )


def test_the_manuals_examples_let_their_coding_agent_edit():
    """benchmarks/coding_agents.py shows, with the real programs, that these flags are enough."""
    typed = [line for block in blocks("sh") for line in block.text.splitlines()]
    for program, flag in [("claude -p", "acceptEdits"), ("codex exec", "workspace-write")]:
        example = next(line for line in typed if program in line)
        assert flag in example


async def test_other_denials_are_listed_before_the_answer(bench):
    push = ("Bash", {"command": "git push"})
    printed = claude_denied(push, push, ("Write", {"file_path": "/etc/motd"}), ("WebSearch", {}))
    result = await bench("cat", printed).run()
    assert (result.outcome, result.text) == (
        "completed",
        "Claude Code was denied permission for Bash(git push), Write(/etc/motd), WebSearch.\n\n"
        "Tests pass.",
    )


async def test_a_quota_message_in_a_good_answer_is_only_text(bench):
    assert (await bench("cat", "You've hit your limit").run()).outcome == "completed"


@pytest.mark.parametrize(
    "printed",
    [
        json.dumps(CLAUDE, indent=2),
        json.dumps([CLAUDE_START, CLAUDE]),
        lines(CLAUDE_START, {"type": "assistant", "message": {}}, CLAUDE),
        lines(CLAUDE_START, *[{"type": "user", "message": "x" * 10**4}] * 300, CLAUDE),
    ],
    ids=["json", "verbose", "stream", "stream past the output cap"],
)
async def test_claude_codes_json_gives_text_usage_and_cost(bench, printed):
    result = await bench("cat", printed).run()
    assert (result.outcome, result.text, result.cost_usd) == ("completed", "Tests pass.", 0.25)
    assert result.usage == Usage(130, 5, 100, 20)


async def test_claude_codes_sub_agents_count_too(bench):
    models = {"a": {"inputTokens": 10, "outputTokens": 5}, "b": {"cacheReadInputTokens": 700}}
    result = await bench("cat", lines(CLAUDE | {"modelUsage": models})).run()
    assert result.usage == Usage(710, 5, 700)


async def test_what_was_spent_before_a_wait_still_counts(bench):
    waiting = bench("cat", lines(CLAUDE | {"is_error": True, "result": "You've hit your limit"}))
    assert (await waiting.run()).error.kind == "wait"
    assert (await waiting.run()).cost_usd == 0.5


async def test_codexs_json_gives_the_last_message_and_usage_but_no_cost(bench):
    usage = {"input_tokens": 900, "cached_input_tokens": 800, "output_tokens": 7}
    printed = lines(
        CODEX_START,
        codex_says("Looking."),
        {"type": "error", "message": "Reconnecting... 1/5"},
        codex_says("Fixed."),
        {"type": "turn.completed", "usage": usage},
    )
    result = await bench("cat", printed).run()
    assert (result.outcome, result.text, result.cost_usd) == ("completed", "Fixed.", None)
    assert result.usage == Usage(900, 7, 800)


@pytest.mark.parametrize(
    ("printed", "complaint"),
    [
        (lines(CLAUDE | {"is_error": True, "result": "API Error: 500"}), "API Error: 500"),
        (lines(CLAUDE | {"subtype": "error_max_turns", "result": None}), "error_max_turns"),
        (lines(CLAUDE_START), "without a result"),
        (lines(CODEX_START, {"type": "turn.failed", "error": {"message": "No model"}}), "No model"),
        (lines(CODEX_START, codex_says("Looking.")), "without a result"),
    ],
    ids=["is_error", "subtype", "claude cut short", "turn.failed", "codex cut short"],
)
async def test_an_agents_own_word_that_it_failed_beats_exit_0(bench, printed, complaint):
    result = await bench("cat", printed).run()
    assert result.outcome == "failed"
    assert complaint in result.error.message


@pytest.mark.parametrize(
    "printed",
    ['{"type": "result", "result": 7}', '[1, "type"]', "It printed:\n" + json.dumps(CLAUDE)],
    ids=["object", "array", "quoted"],
)
async def test_any_other_output_is_the_answer_as_it_is(bench, printed):
    result = await bench("cat", printed).run()
    assert (result.text, result.usage) == (printed, Usage())


@pytest.mark.parametrize("ending", ["cancelled", "stopped", "abandoned"])
async def test_the_whole_tree_is_gone_when_the_turn_ends(bench, tmp_path, monkeypatch, ending):
    # The time-out is in real time, so the test fires its timer once the tree exists.
    timers, call_later = {}, Clock.call_later

    def note_timer(clock, seconds, callback):
        timers[seconds] = callback
        return call_later(clock, seconds, callback)

    monkeypatch.setattr(Clock, "call_later", note_timer)
    running = bench("sleep 120 & echo $! > pid; wait", timeout=100)
    turn = running.begin()
    task = asyncio.create_task(turn.run())
    grandchild = await process_named_in(tmp_path / "pid")
    {"cancelled": turn.cancel, "abandoned": task.cancel, "stopped": timers[100]}[ending]()
    await asyncio.wait([task])
    assert was_killed(grandchild.pid)
    reasons = {"cancelled": "cancelled", "stopped": "timeout_reached", "abandoned": "interrupted"}
    assert (await running.run()).reason == reasons[ending]


def test_commands_share_an_account_only_when_they_share_a_login():
    def account(command):
        return CommandAgent(command, None).account

    assert account("claude -p") == account("/opt/bin/claude -p --model opus")
    assert account("python a.py") == account("python a.py") != account("python b.py")
    assert "s3cret" not in account("KEY=s3cret agent")
