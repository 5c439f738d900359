import asyncio
import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.outside import Bench, process_named_in, was_killed
from wakeful.agents.external.acp import AcpAgent
from wakeful.core.messages import ToolResult, Usage, open_calls
from wakeful.core.workspace import Workspace
from wakeful.tools.policy import command_line_policy

AGENT = shlex.join([sys.executable, "-P", str(Path(__file__).parents[1] / "support/acp_agent.py")])


@pytest.fixture
def bench(tmp_path):
    def make(script, *, command=AGENT, allow=(), deny=(), **setup):
        policy = command_line_policy(allow, deny, ())
        return Bench(
            AcpAgent(command, Workspace(str(tmp_path)), policy), json.dumps(script), **setup
        )

    return make


async def test_the_policy_answers_each_request_and_every_rejection_is_visible(bench, clock):
    calls = [
        ("edit", {}, ["docs/a"]),
        ("execute", {"command": ["bash", "-lc", "git status -s"]}),
        ("execute", {"command": "git status; touch a"}),
        ("execute", {"command": "make test"}),
        ("edit", {}, ["docs/a", "src/b"]),
        ("fetch", {}),
    ]
    session = bench(
        {"calls": calls},
        allow=["shell(git status*)", "edit_file(docs/*)"],
        deny=["fetch"],
        clock=clock,
    )
    result = await clock.run(session.run())
    assert result.text.split() == ["allow_once"] * 2 + ["reject_once"] * 4
    assert (result.outcome, result.calls, result.failed_calls) == ("completed", 6, 4)
    assert (result.usage, result.cost_usd) == (Usage(110, 5, 100), 0.5)
    assert session.types[:6] == [
        "turn_started",
        "reasoning_delta",
        "text_delta",
        "tool_called",
        "tool_started",
        "tool_result",
    ]
    errors = [event.text for event in session.events if event.type == "tool_error"]
    assert "--allow 'shell(make test)'" in errors[1]
    assert "--allow edit_file" in errors[2]
    assert "--allow" not in errors[3]
    results = [each for each in session.history if isinstance(each, ToolResult)]
    assert [each.text for each in results] == ["output"] * 2 + errors
    assert open_calls(session.history) == []


def titled(*commands):
    """A script of shell calls as Gemini CLI sends them: a title, and no `rawInput`."""
    return {"calls": [("execute", None, [], command) for command in commands]}


async def test_patterns_bind_gemini_clis_shell_calls_by_their_title(bench):
    script = titled("touch a", "touch a; rm b", "make")
    session = bench(script, command=f"{AGENT} gemini-cli", allow=["shell(touch*)"])
    assert (await session.run()).text.split() == ["allow_once", "reject_once", "reject_once"]
    errors = [event.text for event in session.events if event.type == "tool_error"]
    assert "--allow 'shell(make)'" in errors[1]


async def test_another_agents_title_is_not_taken_for_its_command(bench):
    session = bench(titled("touch up the docs"), command=f"{AGENT} x", allow=["shell(touch*)"])
    assert (await session.run()).text == "reject_once"
    [error] = [event.text for event in session.events if event.type == "tool_error"]
    assert "did not name the command, so no pattern can be checked" in error


async def test_a_turn_that_may_not_act_only_reads_whatever_is_allowed(bench):
    calls = [(kind, {}) for kind in ("search", "delete", "execute", "switch_mode", None)]
    script = {"calls": calls, "stop": "max_turn_requests"}
    result = await bench(script, allow=["all"], may_act=False).run()
    assert result.text.split() == ["allow_once"] + ["reject_once"] * 4
    assert (result.outcome, result.reason) == ("stopped", "max_rounds_reached")


async def test_cancel_ends_the_agent_and_its_open_calls_and_keeps_the_cost(bench, tmp_path):
    session = bench({"hang": True})
    turn = session.begin()
    task = asyncio.create_task(turn.run())
    process = await process_named_in(tmp_path / "pid")
    while "tool_started" not in session.types:
        await asyncio.sleep(0.01)
    turn.cancel()
    result = await task
    assert (result.outcome, result.cost_usd) == ("cancelled", 0.5)
    assert session.types[-2:] == ["tool_error", "turn_ended"]
    assert was_killed(process.pid)


def replying(*replies):
    """A command that answers its first requests so, and then neither reads nor exits."""
    lines = [json.dumps({"jsonrpc": "2.0", "id": n, **each}) for n, each in enumerate(replies)]
    return "".join(f"read -r _; echo {shlex.quote(line)}; " for line in lines) + "sleep 60"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ({"error": {"code": -32000, "message": "Log in"}}, "fatal"),
        ({"error": {"code": -32603, "message": "You've hit your limit"}}, "wait"),
        ({"error": {"code": 429, "message": "Rate limit exceeded. Try again later."}}, "wait"),
        ({"result": {"protocolVersion": 99}}, "fatal"),
        ({"result": "nonsense"}, "error"),
    ],
)
async def test_a_failure_says_whether_waiting_helps(bench, reply, kind):
    assert (await bench({}, command=replying(reply)).run()).error.kind == kind


@pytest.mark.timeout(50)
async def test_an_agent_that_never_reads_its_prompt_is_stopped_at_the_time_out(bench):
    command = replying({"result": {"protocolVersion": 1}}, {"result": {"sessionId": "s1"}})
    session = bench("x" * 10**6, command=command)
    session.agent.timeout = 0.5
    assert (await session.run()).reason == "timeout_reached"


async def test_a_missing_program_is_fatal(bench):
    assert (await bench({}, command="no-such-agent-here").run()).error.kind == "fatal"


async def test_a_command_that_does_not_speak_the_protocol_fails_with_its_last_words(bench):
    rude = await bench({}, command="echo Usage; echo bad flag >&2; exit 2").run()
    assert rude.error.message == "The agent exited with status 2: bad flag"
    silent = await bench({}, command="true").run()
    assert "hung up" in silent.error.message
