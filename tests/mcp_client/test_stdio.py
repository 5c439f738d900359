import asyncio
import json
import re
import sys

import psutil
import pytest

from tests.support.mcp_helpers import SDK_SERVER, call, eventually, old_server, received, tools_of
from tests.support.outside import was_killed
from wakeful.core.errors import WakefulError
from wakeful.core.messages import Image
from wakeful.core.workspace import Workspace
from wakeful.tools.base import ToolContext, ToolError
from wakeful.tools.mcp.client import mcp_toolsets


async def where(toolset):
    return json.loads((await call(toolset, "where")).text)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def text(value):
    return {"type": "text", "text": value}


async def test_every_page_is_listed_under_names_that_providers_accept(connect, log, capfd):
    toolset = connect(old_server(log))
    tools = await toolset.tools()

    assert len({tool.name for tool in tools}) == 13
    assert all(re.fullmatch(r"s__[\w-]{1,61}", tool.name) for tool in tools)
    reached = {tool.name: (await tool.call({}, ToolContext())).text for tool in tools[-4:]}
    assert list(reached.values()) == ["files.read", "a.b", "a_b", "long" * 30]
    assert (reached["s__files_read"], reached["s__a_b"]) == ("files.read", "a_b")
    assert tools[0].parameters == {"type": "object", "properties": {}}
    assert toolset.instructions() == "Echo before you leap."
    assert capfd.readouterr() == ("", "")


async def test_the_list_is_fetched_again_only_when_the_server_says_it_changed(connect, log):
    toolset = connect(old_server(log))
    assert await toolset.tools() is await toolset.tools()
    assert len(received(log, "tools/list")) == 2

    await call(toolset, "grow")

    assert "grown" in await tools_of(toolset)


async def test_a_list_that_never_ends_is_refused(connect, log):
    with pytest.raises(WakefulError, match="'s' lists more than 100 pages"):
        await connect(old_server(log, "endless")).tools()


async def test_only_the_chosen_tools_are_offered(connect, log):
    toolset = connect(old_server(log, includeTools=["echo", "die"], excludeTools=["die"]))
    assert list(await tools_of(toolset)) == ["echo"]


@pytest.mark.parametrize(
    ("trusted", "expected"),
    [
        (False, [("external", False), ("external", False), ("external", False)]),
        (True, [("read", True), ("external", True), ("external", False)]),
    ],
)
async def test_hints_count_only_on_a_trusted_server(connect, log, trusted, expected):
    tools = await tools_of(connect(old_server(log, trusted=trusted)))
    chosen = [tools[name] for name in ("echo", "grow", "die")]
    assert [(tool.effect, tool.idempotent) for tool in chosen] == expected


async def test_a_server_gets_its_own_variables_and_no_provider_keys(
    connect, log, tmp_path, monkeypatch
):
    (tmp_path / "inner").mkdir()
    entry = old_server(log, env={"A": "x-${LATE}", "B": "${env:LATE}"}, cwd="inner")
    toolset = connect(entry, Workspace(str(tmp_path)))
    monkeypatch.setenv("LATE", "set after reading")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")

    seen = await where(toolset)

    assert (seen["A"], seen["B"]) == ("x-set after reading", "set after reading")
    assert seen["cwd"] == str(tmp_path / "inner")
    assert "OPENAI_API_KEY" not in seen
    assert "WAKEFUL_TICK" in seen


async def test_results_keep_their_images_structure_and_metadata(connect, log):
    toolset = connect(old_server(log))

    async def reply(*content, **rest):
        return await call(toolset, "reply", json=json.dumps({"content": content, **rest}))

    picture = {"type": "image", "data": "cG5n", "mimeType": "image/png"}
    mixed = await reply(
        text("cut \ud83d"),
        picture,
        picture | {"mimeType": "image/svg+xml"},
        picture | {"data": "c"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
        _meta={"cost": 3},
    )
    assert mixed.text.splitlines() == [
        "cut \ufffd",
        "[Content of type image/svg+xml cannot be shown.]",
        "[A damaged image cannot be shown.]",
        "file:///a:",
        "inside",
        "[b](file:///b)",
    ]
    assert mixed.images == (Image(b"png", "image/png"),)
    assert mixed.metadata == {"_meta": {"cost": 3}}

    extra = await reply(text("Found it."), structuredContent={"id": 7})
    assert extra.text == 'Found it.\n{"id":7}'
    assert extra.metadata == {"structuredContent": {"id": 7}}
    assert (await reply(text('{"id": 7}'), structuredContent={"id": 7})).text == '{"id": 7}'
    assert (await reply(picture, structuredContent={"content": [picture]})).text == ""
    assert (await reply(text("no such row"), isError=True)).is_error
    assert len((await call(toolset, "echo", text="é" * 2**20)).text) == 2**20
    with pytest.raises(ToolError, match="'s' answered with an error: cannot do tools/call"):
        await call(toolset, "fail")
    with pytest.raises(ToolError, match=r"not valid MCP.*outcome is unknown"):
        await reply({"type": "hologram"})


async def test_progress_reaches_the_turn(connect, log):
    seen = []
    context = ToolContext(_on_progress=lambda *step: seen.append(step))
    await call(connect(old_server(log)), "progress", context)
    assert seen == [("warming up", 0.25)]


async def test_many_turns_share_one_server_and_one_may_give_up_on_its_start(connect, log):
    toolset = connect(old_server(log))
    impatient = asyncio.create_task(toolset.tools())
    calls = asyncio.gather(*(call(toolset, "echo", text=str(n)) for n in range(50)))
    await asyncio.sleep(0)
    impatient.cancel()

    assert [output.text for output in await calls] == [str(n) for n in range(50)]
    assert len(received(log, "initialize")) == 1
    assert len(received(log, "tools/list")) == 2


async def test_a_call_that_is_cancelled_or_times_out_is_cancelled_on_the_server(connect, log):
    toolset = connect(old_server(log, callTimeout=3))
    abandoned = asyncio.create_task(call(toolset, "hang"))
    await eventually(lambda: received(log, "tools/call"))
    abandoned.cancel()

    with pytest.raises(ToolError, match=r"did not answer in 3 s.*outcome is unknown"):
        await call(toolset, "hang")

    await eventually(lambda: len(received(log, "notifications/cancelled")) == 2)
    await toolset.tools()
    assert len(received(log, "initialize")) == 1


async def test_a_server_that_has_frozen_is_replaced(connect, log):
    toolset = connect(old_server(log, callTimeout=3, startTimeout=6))
    frozen = (await where(toolset))["pid"]
    with pytest.raises(ToolError, match="outcome is unknown"):
        await call(toolset, "freeze")

    assert (await where(toolset))["pid"] != frozen
    await eventually(lambda: is_gone(frozen))


async def test_a_call_lost_with_its_server_is_not_made_again(connect, log):
    toolset = connect(old_server(log))
    tools = await tools_of(toolset)

    with pytest.raises(ToolError, match=r"outcome is unknown.*status 1.*out of memory"):
        await tools["die"].call({}, ToolContext())

    assert (await tools["echo"].call({"text": "back"}, ToolContext())).text == "back"
    assert [each["name"] for each in received(log, "tools/call")] == ["die", "echo"]


async def test_a_server_that_exits_at_the_newer_greeting_gets_the_older_one(connect, log):
    assert (await call(connect(old_server(log, "strict")), "echo", text="hi")).text == "hi"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "no-such-program"}, "no-such-program"),
        ({"command": "sh", "args": ["-c", "echo no token >&2; exit 3"]}, "status 3.*no token"),
        ({"command": "sh", "args": ["-c", "echo bad ${SECRET} >&2"]}, r"bad \$\{SECRET\}$"),
        ({"command": "sleep", "args": ["60"], "startTimeout": 0.2}, r"no answer in 0\.2 s"),
        ({"command": "sh", "cwd": "/no/such/folder"}, "/no/such/folder is missing"),
        ({"command": "sh", "env": {"A": "${NEVER_SET}"}}, "NEVER_SET"),
    ],
)
async def test_a_failed_start_names_the_server_and_the_cause(connect, monkeypatch, entry, cause):
    monkeypatch.setenv("SECRET", "hunter2hunter2")
    with pytest.raises(WakefulError, match=f"MCP server 's' could not start: .*{cause}"):
        await connect(entry).tools()


async def test_closing_leaves_no_process_or_task_and_the_next_use_connects(connect, log):
    before = asyncio.all_tasks()
    toolset = connect(old_server(log, "stubborn"))
    first = (await where(toolset))["pid"]

    await toolset.aclose()

    assert was_killed(first)
    assert asyncio.all_tasks() == before
    assert (await where(toolset))["pid"] != first


async def test_closing_a_server_that_is_starting_frees_those_who_wait(connect, log):
    toolset = connect(old_server(log, "mute"))
    waiting = asyncio.create_task(toolset.tools())
    await eventually(log.exists)

    await toolset.aclose()

    with pytest.raises(WakefulError, match="could not start: it was closed"):
        await waiting


async def test_the_virtual_clock_waits_for_a_call_but_not_for_an_idle_server(connect, log, clock):
    toolset = connect(old_server(log))

    async def work():
        async with clock.timeout(1):
            output = await call(toolset, "echo", text="in time")
        await clock.sleep(3600)
        return output.text

    assert await clock.run(work()) == "in time"


def test_a_toolset_serves_one_event_loop_after_another(log):
    [toolset] = mcp_toolsets({"servers": {"s": old_server(log)}})
    pids = {asyncio.run(where(toolset))["pid"] for _ in range(2)}
    assert len(pids) == 2
    assert all(map(was_killed, pids))


async def test_killing_the_worker_leaves_no_server(log):
    program = f"""
import asyncio
from wakeful.tools.base import ToolContext
from wakeful.tools.mcp.client import mcp_toolsets

async def main():
    [toolset] = mcp_toolsets({{"servers": {{"s": {old_server(log, "stubborn")!r}}}}})
    print((await (await toolset.tools())[1].call({{}}, ToolContext())).text, flush=True)
    await asyncio.Future()

asyncio.run(main())
"""
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, stdout=asyncio.subprocess.PIPE
    )
    try:
        server = json.loads(await worker.stdout.readline())["pid"]
        assert not is_gone(server)
    finally:
        worker.kill()
        await worker.wait()
    await eventually(lambda: is_gone(server))


async def test_a_server_of_the_newer_protocol_works_over_stdio(connect):
    toolset = connect({"command": sys.executable, "args": [SDK_SERVER]})

    assert (await call(toolset, "about")).text.startswith("2026-")
    assert (await call(toolset, "add", a=2, b=3)).text == "5"
    assert toolset.instructions() == "Add with care."
    await call(toolset, "grow")
    async with asyncio.timeout(30):
        while "grown" not in await tools_of(toolset):
            await asyncio.sleep(0.01)
