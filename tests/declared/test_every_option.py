"""Every declared option goes in through every frontend that takes it, and comes out of `export`."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w
from mcp import Client, StdioServerParameters

from tests.support.sandbox import need_sandbox
from tests.support.shell import wakeful
from tests.support.web import TOKEN, api_of, client_of
from wakeful import At, Loop, On, Runtime, create_app
from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.routines.presets import ROUTINE_OPTIONS
from wakeful.runtime.slash.caller import Caller
from wakeful.runtime.slash.dispatch import dispatch
from wakeful.web.forms import groups

pytestmark = pytest.mark.slow

OPTIONS = ROUTINE_OPTIONS | AGENT_OPTIONS
HOOK = "http://127.0.0.1:9/hook"
PRICE = {"input": 1.5, "output": 6.0}

# Each routine holds options that can stand together. A new option needs a sample in one of them.
# A sample is written as it is exported, with HERE for the working folder.
SAMPLES = {
    "most": {
        "prompt": "Look around",
        "conversation": "room",
        "scope": "ada",
        "data": {"plan": "pro"},
        "allow_actions": True,
        "every": "10m",
        "fixed_rate": True,
        "tz": "Europe/Oslo",
        "active": "08:00-22:00",
        "grace": "7m",
        "precheck": "test -f go",
        "watch": ["cat status", "feed:https://example.com/rss"],
        "checklist": "HERE/list.md",
        "times": 4,
        "count_failed": False,
        "until": "it is live",
        "criteria": ["it is fast", "it is safe"],
        "until_cmd": "test -f done",
        "check": "test -f fine",
        "probe_timeout": "45s",
        "max_ticks": 9,
        "max_failures": 2,
        "token_budget": "100000/day",
        "tick_budget": "48/day",
        "shared_budget": "pool",
        "notify": [HOOK],
        "notify_on": "end",
        "silence": "strict",
    },
    "model": {
        "prompt": "Think",
        "pace": ["2m", "20m"],
        "self_paced": True,
        "model": "openai:one",
        "price": PRICE,
        "fallback": ["openai:two"],
        "judge_model": "openai:three",
        "instructions": "Be brief.",
        "skills": ["HERE/sub"],
        "project_files": False,
        "output_schema": '{"type":"object"}',
        "effort": "low",
        "context_window": 50_000,
        "stop": [{"type": "max_rounds", "rounds": 7}],
        "tools": ["read_file", "shell"],
        "mcp": ["HERE/mcp.json"],
        "allow": ["shell(ls*)"],
        "deny": ["shell(rm*)"],
        "on_ask": "deny",
        "read_only": ["shell(ls*)"],
        "directory": "HERE/sub",
        "path": "/usr/bin:/bin",
        "virtual_env": "HERE/sub",
    },
    "program": {"prompt": "Go", "cron": "0 9 * * *", "exec": "cat", "cost_budget": "2/day"},
    "editor": {"prompt": "Go", "acp": "cat", "per_replica": True},
    "confined": {
        "prompt": "Mend it",
        "sandbox": True,
        "net": ["example.com"],
        "worktree": True,
        "protect": ["tests"],
    },
    "trigger": {"source": "webhook", "prompt": "Go"},
    "reminder": {"at": "2099-01-02T03:04:00+00:00", "tz": "UTC", "say": "Tea"},
}
# How a value is typed after a flag, where that differs from how it is exported.
TYPED = {"data": '{"plan": "pro"}', "pace": "2m,20m", "price": "1.5,6", "stop": "max_rounds=7"}
NOT_EXPORTED = {"name", "agent"}  # the key of a routine's table; and code, which export leaves out


@pytest.fixture(params=SAMPLES)
def sample(request, tmp_path, monkeypatch):
    monkeypatch.setenv("WAKEFUL_MODEL", "openai:gpt-4o")  # a cost budget needs a known price
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", "never-used")
    Path("sub").mkdir()
    Path("list.md").write_text("- mail\n")
    Path("mcp.json").write_text('{"mcpServers": {"notes": {"command": "true"}}}')
    if "sandbox" in SAMPLES[request.param]:
        need_sandbox()
    if "worktree" in SAMPLES[request.param]:
        commit = "git -c user.name=a -c user.email=a@example.com commit -qm first --allow-empty"
        subprocess.run(f"git init -q && {commit}", shell=True, check=True)
    assert wakeful("budget", "set", "--shared", "pool", "--ticks", "99/day").code == 0
    return json.loads(json.dumps(SAMPLES[request.param]).replace("HERE", str(tmp_path)))


def kind_of(options):
    return "at" if "at" in options else "on" if "source" in options else "loop"


def taken_by(frontend, options):
    return {
        name: value
        for name, value in options.items()
        if name in ("prompt", "at", "source") or frontend in OPTIONS[name].frontends
    }


def flags_of(options, *, positional=("at", "source", "prompt")):
    words = [options[name] for name in positional if name in options]
    for name, value in options.items():
        if name not in positional:
            value = TYPED.get(name, value)
            for each in value if isinstance(value, list) else [value]:
                words += [OPTIONS[name].flag, *([] if isinstance(each, bool) else [str(each)])]
    return words


def succeed(*arguments, **more):
    ran = wakeful(*arguments, **more)
    assert ran.code == 0, ran.err
    return ran.out


def by_flags(options):
    options = taken_by("flag", options)
    succeed(kind_of(options), *flags_of(options), "--name", "it", "--detach")
    return options


def by_edit(options):
    options = taken_by("flag", options)
    placed = {name: options[name] for name in ("scope", "per_replica") if name in options}
    first = [kind_of(options), options.get("source", "5h")]
    succeed(*first, "Something else", *flags_of(placed), "--name", "it", "--detach")
    succeed("edit", "it", *flags_of(options, positional=()))
    return options


def by_slash_command(options):
    options = taken_by("slash", options)
    words = (f'"{each}"' if " " in each and '"' not in each else each for each in flags_of(options))
    line = " ".join(shlex.quote(each) if each == TYPED["data"] else each for each in words)

    async def type_it():
        async with Runtime() as runtime:
            conversation = runtime.conversation("room")
            await dispatch(Caller(conversation), f"/{kind_of(options)} {line} --name it")

    asyncio.run(type_it())
    return options


def by_file(options):
    routine = {"kind": kind_of(options), **options}
    Path("routines.toml").write_text(tomli_w.dumps({"routines": {"it": routine}}))
    succeed("apply", "routines.toml")
    return options


def by_http(options):
    async def post():
        async with Runtime() as runtime, api_of(runtime) as api:
            body = {"kind": kind_of(options), "name": "it", **options}
            response = await api.post("/routines", json=body)
            assert response.is_success, response.text

    asyncio.run(post())
    return options


def by_form(options):
    """Fill in a new routine's form with the text that the edit form shows for these options."""

    async def post():
        async with Runtime() as runtime, client_of(create_app(runtime, token=TOKEN)) as site:
            kind, stored = kind_of(options), (await runtime.internal.routines.details("it")).options
            await runtime.remove("it")
            offered = {each.name for group in groups([kind], {}, []) for each in group.fields}
            assert options.keys() <= offered
            shown = [each for group in groups([kind], stored, []) for each in group.fields]
            fields = {each.name: each.text for each in shown} | {"name": "it"}
            response = await site.post("/editor/save", json={"kind": kind, "fields": fields})
            assert response.json() == {"name": "it"}

    by_http(options)
    asyncio.run(post())
    return options


def by_python(options):
    options = {name: value for name, value in options.items() if name in ROUTINE_OPTIONS}
    keywords = {"when" if name == "at" else name: value for name, value in options.items()}

    async def add():
        async with Runtime() as runtime:
            preset = {"at": At, "on": On, "loop": Loop}[kind_of(options)]
            await runtime.add(preset(name="it", **keywords))

    asyncio.run(add())
    return options


def exported(name="it"):
    document = tomllib.loads(succeed("export", name, "--secrets"))
    table = document["routines"][name]
    table |= document.get("agents", {}).get(table.pop("agent", None), {})
    if isinstance(model := table.get("model"), dict):  # with where it was, and what it costs
        table |= {"model": model["name"], "price": model.get("price")}
    if "fallback" in table:
        table["fallback"] = [each["name"] for each in table["fallback"]]
    if table.get("judge_model"):
        table["judge_model"] = table["judge_model"]["name"]
    return table


def test_every_option_has_a_sample():
    assert {name for each in SAMPLES.values() for name in each} == OPTIONS.keys() - NOT_EXPORTED


@pytest.mark.parametrize(
    "send", [by_flags, by_edit, by_slash_command, by_file, by_http, by_form, by_python]
)
def test_an_option_comes_back_through_export(send, sample):
    sent, table = send(sample), exported()
    assert {name: table.get(name) for name in sent} == sent

    Path("again.toml").write_text(succeed("export", "it", "--secrets"))
    succeed("stop", "it")
    succeed("remove", "it")
    succeed("apply", "again.toml")
    assert exported() == table


async def test_a_guests_option_comes_back_through_export():
    env = os.environ | {"WAKEFUL_DESTINATIONS": json.dumps({"ops": HOOK})}
    server = StdioServerParameters(command=sys.executable, args=["-m", "wakeful", "mcp"], env=env)
    async with Client(server) as client:
        for name, options in SAMPLES.items():
            sent = {"prompt": "Go"} | taken_by("guest", options)
            given = sent | ({"notify": ["ops"]} if "notify" in sent else {})
            arguments = {"kind": kind_of(sent), "name": name, **given}
            result = await client.call_tool("create_routine", arguments)
            assert not result.is_error, result.content
            stored = result.structured_content["routine"]["name"]
            table = await asyncio.to_thread(exported, stored)
            assert {key: table.get(key) for key in sent} == sent
