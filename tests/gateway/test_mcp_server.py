"""`wakeful mcp` as a child process, driven by the official client."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

from tests.support.runtimes import serving
from tests.support.sinks import WebhookSink
from wakeful import At, Runtime
from wakeful.routines.presets import Preset
from wakeful.runtime.control import guests

COMMAND = [str(Path(sys.executable).with_name("wakeful")), "mcp"]
AGENT_FLAGS = "model instructions tools mcp allow deny read_only exec acp directory origin parent"


def connect(*flags, **variables):
    env = dict(os.environ) | variables
    return Client(StdioServerParameters(command=COMMAND[0], args=["mcp", *flags], env=env))


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def test_an_assistant_creates_a_routine_that_a_worker_runs_then_reads_and_stops_it():
    with WebhookSink() as sink:
        destinations = json.dumps({"ops": sink.url})
        async with connect(
            "--exec", "echo it is live", WAKEFUL_DESTINATIONS=destinations
        ) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert {name: tool.annotations.read_only_hint for name, tool in tools.items()} == {
                "create_routine": False,
                "list_routines": True,
                "inspect_routine": True,
                "show_status": True,
                "list_reports": True,
                "list_alerts": True,
                "ack_alert": False,
                "snooze_alert": False,
                "pause_routine": False,
                "stop_routine": False,
            }
            offered = tools["create_routine"].input_schema["properties"]
            assert offered["notify"]["items"]["enum"] == ["ops"]
            assert offered.keys() <= {"kind", *guests.OPTIONS}

            options = {"prompt": "look", "every": "1h", "name": "deploy", "notify": ["ops"]}
            made = await call(client, "create_routine", kind="loop", until=None, **options)
            assert (made["result"], made["routine"]["notify"]) == ("created", ["ops"])
            assert "No worker is alive" in made["warnings"][0]
            assert (await call(client, "inspect_routine", name="deploy"))["ticks"] == []

            async with serving(None, None):
                await asyncio.to_thread(sink.wait_for, 1)
                seen = await call(client, "inspect_routine", name="deploy")
            assert [tick["text"].strip() for tick in seen["ticks"]] == ["it is live"]
            assert seen["warnings"] == [] and "deploy" in seen["why"]
            assert sink.url not in json.dumps([made, seen])
            assert sink.accepted[0]["routine"] == "deploy"

            stopped = await call(client, "stop_routine", name="deploy")
            assert stopped["routine"]["status"] == "stopped"
            assert (await call(client, "list_routines"))["routines"] == []
            assert len((await call(client, "list_routines", include_ended=True))["routines"]) == 1


async def test_an_assistant_is_held_to_a_guests_options_routines_and_cap():
    loop = {"kind": "loop", "prompt": "look"}
    forbidden = {field.name for field in fields(Preset)} - set(guests.OPTIONS)
    async with (
        Runtime() as owner,
        connect("--exec", "cat", WAKEFUL_MAX_GUEST_ROUTINES="1") as client,
    ):
        await owner.add(At("1h", say="private", name="owned"))
        for option in [*forbidden, *AGENT_FLAGS.split()]:
            said = await refusal(client, "create_routine", **loop, **{option: "true"})
            assert f"`{option}` cannot be set" in said
        for change, cause in [
            ({"notify": ["http://127.0.0.1:9/"]}, "None has been set up"),
            ({"name": "owned"}, "is taken"),
            ({"kind": ["loop"]}, "one of loop"),
            ({"prompt": " "}, "blank"),
            ({"every": "soon"}, "every"),
            ({"kind": "cron"}, "`cron` is missing"),
        ]:
            assert cause in await refusal(client, "create_routine", **loop | change)
        for tool in ("inspect_routine", "stop_routine"):
            assert "no routine named" in await refusal(client, tool, name="owned")
            assert "name" in await refusal(client, tool)
        with pytest.raises(MCPError, match="no tool 'approve'"):
            await client.call_tool("approve", {"id": "ask_1"})
        assert (await call(client, "list_routines", include_ended=True))["routines"] == []

        made = await call(client, "create_routine", **loop, name="one")
        assert any("no destination" in warning for warning in made["warnings"])
        assert "Stop one first" in await refusal(client, "create_routine", **loop, name="two")
        assert {r.name: r.status for r in await owner.list()} == {
            "one": "active",
            "owned": "active",
        }


def test_standard_output_carries_only_the_protocol():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    env = os.environ | {"WAKEFUL_MODLE": "a slip that is warned of"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "--exec", "cat"], env=env, text=True, **pipes) as server:
        print(request, file=server.stdin, flush=True)
        answer = json.loads(server.stdout.readline())
        rest, notes = server.communicate(timeout=30)
    assert answer["result"]["serverInfo"]["name"] == "wakeful"
    assert (server.returncode, rest) == (0, "")
    assert "WAKEFUL_MODLE" in notes


@pytest.mark.parametrize(
    ("flags", "tick", "cause"),
    [
        (["--model", "openai:x", "--tools", "nope"], "", "nope"),
        (["--exec", "cat"], "x/1", "inside a tick"),
    ],
)
def test_it_does_not_start_with_bad_flags_or_for_an_agent(flags, tick, cause, monkeypatch, capsys):
    from wakeful.cli.main import main

    monkeypatch.setenv("WAKEFUL_TICK", tick)
    assert main(["mcp", *flags]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err and not printed.out
