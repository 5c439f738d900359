"""The shell tool: which shell runs, editors, and background processes."""

import os
import shutil

import pytest

from tests.support.outside import was_killed
from tests.support.runtimes import serving
from wakeful import Agent, Loop, Policy, ToolResult, Workspace
from wakeful.core import background
from wakeful.testing import Call, ScriptedModel

SERVER = (
    "nohup sh -c 'echo up; echo $$ > pid; read -r line < pipe; echo $line; : > echoed;"
    " exec sleep 120' & until [ -s pid ]; do sleep 0.01; done"
)


def shell(command):
    return Call("shell", command=command)


def agent_in(folder, *calls, **options):
    model = ScriptedModel([*calls, "Done."])
    return Agent(model, tools=["shell"], workspace=Workspace(folder), **options)


async def results(agent):
    assert (await agent.run("Go.")).text == "Done."
    return [m.text for m in agent.model.requests[-1].messages if isinstance(m, ToolResult)]


async def test_a_background_process_lasts_the_turn_and_its_new_output_can_be_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    echoed = "until [ -e echoed ]; do sleep 0.01; done"
    agent = agent_in(
        tmp_path,
        shell(SERVER),
        shell(f"echo ping > pipe; {echoed}; kill -0 $(cat pid) && echo alive"),
        Call("process", id=1, wait=1),
        Call("process", id=1),
        Call("process", id=7),
        policy=Policy(allow=["shell"], default="deny"),
    )
    started, alive, new, nothing, unknown = await results(agent)
    assert started.startswith("up\n[Background process 1 ") and alive == "alive"
    assert new == "ping\n[Process 1 is still running.]"
    assert nothing.startswith("(No new output.)")
    assert "There is no background process 7. Running: 1." in unknown
    assert was_killed((tmp_path / "pid").read_text())
    offered = [[tool.name for tool in request.tools] for request in agent.model.requests]
    assert offered[:2] == [["shell"], ["process", "shell"]]


async def test_background_processes_are_limited_and_can_be_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "MAX_BACKGROUND", 1)
    monkeypatch.setattr(background, "_SETTLE", 0.3)
    starts = [shell(f"sleep 120 & echo $! > {name}; exit 3") for name in "ab"]
    count = "ps -o stat= -p $(cat a),$(cat b) | grep -vc Z"
    # A killed process may take the kernel a moment to clear away.
    states = shell(f"for _ in $(seq 200); do {count} >/dev/null || break; sleep 0.1; done; {count}")
    agent = agent_in(tmp_path, *starts, Call("process", id=1, stop=True), states)
    first, second, stopped, running = await results(agent)
    assert "[Exit status 3.]\n[Background process 1" in first
    assert "Its background process was ended" in second
    assert stopped.endswith("[Process 1 was stopped.]") and running.startswith("0\n")


async def test_a_background_process_lasts_through_the_checks_and_ends_with_the_tick(
    tmp_path, clock
):
    agent = agent_in(tmp_path, shell("sleep 120 & echo $! > pid"))
    async with serving(agent, clock) as runtime:
        routine = await runtime.add(Loop("Go", until_cmd="kill -0 $(cat pid)"))
        await clock.advance("1s")
        assert (await runtime.get(routine.name)).reason == "until_met"
        assert was_killed((tmp_path / "pid").read_text())


async def test_a_command_that_wants_an_editor_fails_at_once(tmp_path, monkeypatch):
    for name in ("EDITOR", "VISUAL", "GIT_EDITOR"):
        monkeypatch.setenv(name, "touch opened; false")
    commit = "git -c user.name=a -c user.email=a@example.com commit --allow-empty"
    [said] = await results(agent_in(tmp_path, shell(f"git init -q && {commit}")))
    assert "-m" in said and said.endswith("[Exit status 1.]")
    assert not (tmp_path / "opened").exists()


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
async def test_the_shell_and_probes_run_bash_and_the_model_is_told(tmp_path):
    (tmp_path / "activate").write_text("WORD=active")
    command = "source ./activate && [[ $WORD ]] && echo $WORD"
    agent = agent_in(tmp_path, shell(command))
    assert await results(agent) == ["active"]
    assert "in bash" in agent.model.requests[0].system
    assert (await Workspace(tmp_path).run(command, tick="t", timeout=20)).stdout == "active\n"
