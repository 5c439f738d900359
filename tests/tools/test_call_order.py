"""The order in which one step's calls use the workspace's files."""

import os

import pytest

from tests.support.runtimes import scripted, serving
from wakeful import Loop, Policy, ToolResult, Workspace
from wakeful.testing import Call, Say

READ, CAT = Call("read_file", path="a"), Call("shell", command="cat a")
WRITE = Call("write_file", path="a", content="new")


def stepping(folder, calls, **options):
    (folder / "a").write_text("old")
    tools = ["read_file", "write_file", "edit_file", "shell"]
    return scripted(
        [Say(calls=calls), "Done."], tools=tools, workspace=Workspace(folder), **options
    )


def results(agent):
    messages = agent.model.requests[-1].messages
    return [each.text.strip() for each in messages if isinstance(each, ToolResult)]


@pytest.mark.parametrize(
    ("calls", "seen"),
    [
        ([WRITE, READ], "new"),
        ([WRITE, CAT], "new"),
        ([Call("shell", command="echo new > a"), READ], "new"),
        ([WRITE, Call("edit_file", path="a", old_text="new", new_text="newer"), READ], "newer"),
    ],
    ids=["write, read", "write, command", "command, read", "write, edit, read"],
)
async def test_a_call_sees_what_those_before_it_wrote(tmp_path, calls, seen):
    agent = stepping(tmp_path, calls)
    await agent.run("Go.")
    assert results(agent)[-1] == seen


@pytest.mark.parametrize("look", [READ, CAT], ids=["read", "command"])
async def test_a_call_does_not_see_what_a_later_one_writes(tmp_path, look):
    agent = stepping(tmp_path, [look, WRITE])
    await agent.run("Go.")
    assert results(agent)[0] == "old"


async def test_a_read_waits_for_the_approval_of_the_write_before_it(tmp_path, clock):
    agent = stepping(tmp_path, [WRITE, READ], policy=Policy(ask=["write"]))
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("Go.", times=1))
        await clock.advance(1)
        (approval,) = await runtime.approvals()
        await runtime.approve(approval.id)
        await clock.advance(1)
    assert results(agent)[-1] == "new"


async def test_commands_in_a_row_run_side_by_side(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    commands = [Call("shell", command=each) for each in ("cat pipe", "echo met > pipe")]
    agent = stepping(tmp_path, commands)
    await agent.run("Go.")
    assert results(agent)[0] == "met"
