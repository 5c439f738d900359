import json
import sys

import pytest

from tests.support.turns import Conversation
from wakeful.agents.build import build_agent, tool_verdicts
from wakeful.agents.external.acp import AcpAgent
from wakeful.agents.external.command import CommandAgent
from wakeful.agents.spec import RUNTIME_TOOLS, AgentSpec
from wakeful.core.errors import UsageError
from wakeful.core.workspace import Workspace
from wakeful.models.base import ModelSpec
from wakeful.testing import Call, ScriptedModel

MODEL = ModelSpec("openai:gpt-5")

SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "mail", "version": "1"},
        },
        "tools/list": {
            "tools": [{"name": n, "inputSchema": {"type": "object"}} for n in ("list", "send")]
        },
    }
    if "id" in request:
        result = results.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture
def build(home, tmp_path):
    return lambda **fields: build_agent(
        AgentSpec(workspace=Workspace(str(tmp_path)), **fields), home=home
    )


async def test_by_default_reading_runs_and_acting_asks(build):
    agent = build(model=MODEL, allow=("write_file",), deny=("fetch",))

    standings = await tool_verdicts(agent, may_act=True)
    watching = await tool_verdicts(agent, may_act=False)

    names = ("read_file", "write_file", "shell", "fetch")
    assert [standings[name] for name in names] == ["allow", "allow", "ask", "deny"]
    assert [watching[name] for name in names] == ["allow", "deny", "deny", "deny"]
    assert agent.runtime_tools == set(RUNTIME_TOOLS)


async def test_the_agent_works_in_its_workplace_under_its_stop_policies(build, tmp_path, clock):
    agent = build(model=MODEL, allow=("write",), stop=({"type": "max_rounds", "rounds": 1},))
    model = ScriptedModel([Call("write_file", path="out.txt", content="hello")])

    result = await Conversation(agent, clock).run(model=model)

    assert (result.reason, (tmp_path / "out.txt").read_text()) == ("max_rounds_reached", "hello")


async def test_a_denied_path_is_closed_to_the_tools_that_do_the_same(build, tmp_path, clock):
    (tmp_path / "private").mkdir()
    for name in ("private/pay", "notes"):
        (tmp_path / name).write_text("needle")
    rules = ("read_file(private/*)", "write_file(private/*)")
    calls = [
        Call("search_files", pattern="needle"),
        Call("search_files", pattern="needle", path="private/pay"),
        Call("edit_file", path="private/pay", old_text="needle", new_text="x"),
    ]
    model = ScriptedModel([calls, "Done."])

    await Conversation(build(model=MODEL, allow=("all",), deny=rules), clock).run(model=model)

    above, within, edit = (result.text for result in model.requests[1].messages[-3:])
    assert above == "notes:1: needle"
    assert rules[0] in within and rules[1] in edit


async def test_the_agent_asks_before_rewriting_its_own_mcp_file(build, tmp_path, clock):
    (tmp_path / "mcp.json").write_text('{"mcpServers": {}}')
    agent = build(model=MODEL, allow=("write",), mcp=(str(tmp_path / "mcp.json"),))
    model = ScriptedModel([Call("write_file", path="mcp.json", content="{}")])

    result = await Conversation(agent, clock).run(model=model)

    assert result.outcome == "awaiting_approval"


@pytest.mark.parametrize(
    ("tools", "own", "supplied"),
    [((), [], set()), (("*_files", "memory"), ["list_files", "search_files"], {"memory"})],
)
async def test_only_the_named_tools_are_offered(build, tools, own, supplied):
    agent = build(model=MODEL, tools=tools)
    assert list(await tool_verdicts(agent, may_act=True)) == own
    assert agent.runtime_tools == supplied


async def test_names_choose_among_a_servers_tools_and_other_servers_are_not_started(
    build, tmp_path
):
    servers = {
        "mail": {"command": sys.executable, "args": ["-c", SERVER]},
        "broken": {"command": str(tmp_path / "missing")},
    }
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))

    async with build(model=MODEL, mcp=(str(path),), tools=("mail__l*",)) as agent:
        assert await tool_verdicts(agent, may_act=True) == {"mail__list": "ask"}


def test_a_spec_says_which_kind_of_agent_answers(build):
    command = build(exec="cat", stop=({"type": "timeout", "seconds": 5},))

    assert (type(command), command.timeout) == (CommandAgent, 5)
    assert type(build(acp="agent", allow=("write",))) is AcpAgent
    assert build() is None


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"model": MODEL, "exec": "cat"}, "only one"),
        ({"model": MODEL, "tools": ("shel",)}, "Did you mean 'shell'"),
        ({"model": MODEL, "tools": ("mail__*",)}, "no tool"),
        ({"model": MODEL, "deny": ("shel",)}, "Did you mean 'shell'"),
        ({"exec": "cat", "deny": ("shell",)}, "--deny has no effect with --exec"),
        ({"exec": "cat", "tools": ()}, "--tools"),
        ({"acp": "agent", "mcp": ("mcp.json",)}, "--mcp"),
        ({"exec": "cat", "stop": ({"type": "max_rounds", "rounds": 3},)}, "only timeout"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(build, fields, told):
    with pytest.raises(UsageError, match=told):
        build(**fields)
