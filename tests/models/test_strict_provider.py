"""Whole conversations through the real SDKs, against a provider that refuses what vendors do."""

import json
import logging
import re
import shlex
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.support.protocols import body_for
from tests.support.provider import Refuse, Say
from tests.support.shell import Child
from tests.support.streams import chunks_of, error_of
from tests.support.strict import VENDORS, StrictProvider, last_result, read_the_status
from wakeful import Agent, Runtime, tool
from wakeful.core.messages import AssistantMessage, Reasoning, UserMessage
from wakeful.models.base import Request, ToolSchema
from wakeful.models.profiles import EFFORTS
from wakeful.models.resolve import open_model, pin_model
from wakeful.tools.base import Tool, ToolOutput, Toolset
from wakeful.tools.mcp.names import tool_names

ROOT = Path(__file__).parents[2]
ASK = [UserMessage("Look")]
LOOK = [ToolSchema("look", "Looks.", {"type": "object", "properties": {}})]


@tool(effect="read")
def look(size: int = 10) -> str:
    """Look at the logs."""
    return "log line\n" * (size // 9)


def obey(body):
    """Make the call that the last message spells out as `CALL name {arguments}`, or answer."""
    last = json.dumps((body.get("input") or body["messages"])[-1])
    order = re.search(r"CALL (\S+) (\{.*?\})", last.replace('\\"', '"'))
    if order and body.get("tools") and last_result(body) is None:
        return Say(calls=[(order[1], order[2])])
    return "Done."


@pytest.fixture
def provider(monkeypatch):
    with StrictProvider(obey) as provider:
        for vendor in VENDORS:
            provider.serve(vendor, monkeypatch)
        yield provider


async def say(conversation, text):
    result = await conversation.run(text)
    assert (result.outcome, result.error, result.failed_calls) == ("completed", None, 0)
    assert result.text == "Done."
    return result


def thinking_blocks(body):
    return sum(block["type"] == "thinking" for m in body["messages"] for block in m["content"])


@pytest.mark.parametrize(
    "model",
    [
        *VENDORS,
        "openai-responses:gpt-4.1",
        "openai:gpt-6.2-sol",
        "anthropic:claude-opus-5-5",
        "anthropic:claude-haiku-4-5",
    ],
)
async def test_a_whole_conversation_is_never_refused(provider, model):
    other = "openai" if model.startswith("anthropic") else "anthropic"
    async with Runtime(Agent(model, tools=[look, "memory"])) as runtime:
        chat = runtime.conversation("c")
        assert (await say(chat, "CALL look {}")).calls == 1
        await say(chat, 'CALL look {"size": 60000}')
        assert "read_result" in last_result(provider.requests[-1])
        await say(chat, 'CALL memory {"action": "add", "text": "Likes tea."}')
        await say(chat, "CALL look {}")
        assert (await chat.compact()).text == "Done."
        await say(chat, "CALL look {}")
        assert "Hand-over notes" in str(provider.requests[-1])
        assert "Likes tea." in str(provider.requests[-1])
        for name in (other, None):
            await chat.switch_model(name)
            await say(chat, "CALL look {}")
        for effort in EFFORTS:
            await chat.set_effort(effort)
            await say(chat, "CALL look {}" if effort == "none" else "Go on.")
    assert provider.refusals == []
    assert len({body["model"] for body in provider.requests}) == 2


async def test_claude_keeps_its_thinking_until_the_prefix_changes_and_then_starts_again(provider):
    async with Runtime(Agent("anthropic:claude-sonnet-5-5", tools=[look, "memory"])) as runtime:
        chat = runtime.conversation("c")
        await say(chat, 'CALL look {"size": 60000}')  # a long result changes no prefix
        await say(chat, 'CALL memory {"action": "add", "text": "Likes tea."}')
        await say(chat, "CALL look {}")
        await say(chat, "Thanks.")
    assert [thinking_blocks(body) for body in provider.requests] == [0, 1, 2, 3, 0, 1, 2]


async def test_thinking_that_was_stored_without_its_prefix_is_not_sent(provider):
    name = "anthropic:claude-sonnet-5-5"
    old = AssistantMessage("Hi.", reasoning=(Reasoning("hm", {"signature": "s"}),), model=name)
    await chunks_of(open_model(name), Request("", [*ASK, old, *ASK]))
    assert thinking_blocks(provider.requests[0]) == 0


async def test_deepseek_gets_the_reasoning_of_a_final_answer_back(provider):
    async with Runtime(Agent("deepseek", tools=[look])) as runtime:
        for text in ("Hello.", "CALL look {}"):
            await say(runtime.conversation("c"), text)
    said = [each for each in provider.requests[-1]["messages"] if each["role"] == "assistant"]
    assert [each["reasoning_content"] for each in said] == ["Let me think."] * 2


async def test_a_current_gpt_model_uses_tools_at_a_proxys_address(provider):
    await chunks_of(open_model("openai:gpt-6.1-sol"), Request("", ASK, LOOK))
    assert provider.paths == ["/openai/v1/responses"]
    assert pin_model("openai:qwen3").protocol == "openai-chat"


async def test_the_wrong_protocol_gets_a_line_that_names_the_right_one(provider):
    error = await error_of(open_model("openai-chat:gpt-6.1-sol"), Request("", ASK, LOOK))
    assert "Use openai-responses:gpt-6.1-sol." in str(error)
    provider.script = lambda body: Refuse(404, "Not Found")
    assert "use openai-chat:gpt-6.1-sol." in str(await error_of(open_model("openai:gpt-6.1-sol")))


def test_responses_asks_for_no_summary_and_for_encrypted_reasoning_only_if_there_is_any():
    reasoner, plain = (body_for(f"openai:{m}", ASK, effort="low") for m in ("gpt-6-sol", "gpt-4.1"))
    assert reasoner["reasoning"] == {"effort": "low"}
    assert reasoner["include"] == ["reasoning.encrypted_content"]
    assert not {"reasoning", "include"} & set(plain)


@pytest.mark.parametrize(
    ("name", "effort", "field", "value"),
    [
        ("mistral:mistral-medium-latest", "medium", "reasoning_effort", "high"),
        ("mistral:codestral-latest", "medium", "reasoning_effort", None),
        ("anthropic:claude-sonnet-5-5", "none", "thinking", {"type": "between_tools"}),
        ("anthropic:claude-haiku-5-5", "none", "thinking", {"type": "disabled"}),
        ("anthropic:claude-opus-5-5", "none", "output_config", {"effort": "low"}),
        ("openai:gpt-6.1-sol", "minimal", "reasoning", {"effort": "low"}),
        ("openai:gpt-6.1-sol", "max", "reasoning", {"effort": "max"}),
        ("openai-chat:gpt-6.1-sol", "max", "reasoning_effort", "xhigh"),
        ("openrouter:anthropic/claude-opus-5.5", "none", "reasoning", {"effort": "low"}),
    ],
)
def test_an_effort_becomes_the_nearest_that_the_model_takes(name, effort, field, value):
    assert body_for(name, ASK, effort=effort).get(field) == value


async def test_openrouter_gets_an_output_cap_that_fits_the_window(provider):
    small = open_model("openrouter:someone/small")
    small.context_window = 8000
    await chunks_of(open_model("openrouter"))
    await chunks_of(small)
    await chunks_of(small, Request("", ASK, max_output=3000))
    assert [body["max_tokens"] for body in provider.requests] == [16_384, 1000, 3000]


class Served(Tool):
    effect = "read"

    def __init__(self, name, parameters):
        self.name, self.description, self.parameters = name, "A tool.", parameters

    async def call(self, arguments, context):
        return ToolOutput(f"{self.name} ran")


class Server(Toolset):
    def __init__(self, name, schemas):
        names = tool_names(name, schemas)
        self.name, self._tools = name, [Served(names[t], s) for t, s in schemas.items()]

    async def tools(self):
        return self._tools

    def instructions(self):
        return ""

    async def aclose(self):
        pass


@pytest.mark.parametrize(
    "model", ["openai", "anthropic", "gemini", "pydantic-ai:openai-chat:gpt-5.2"]
)
async def test_awkward_mcp_tools_are_fitted_and_still_run(provider, caplog, model):
    either = [{"properties": {key: {"type": "array"}}, "required": [key]} for key in ("id", "url")]
    plain = {"type": "object", "properties": {}}
    servers = [
        Server("21st", {"find": {"type": "object", "anyOf": either}}),
        Server("big", {f"tool{number:03}": plain for number in range(152)}),
    ]
    with caplog.at_level(logging.WARNING, "wakeful"):
        async with Runtime(Agent(model, tools=[look], mcp=servers)) as runtime:
            await say(runtime.conversation("c"), 'CALL _21st__find {"id": []}')
    first, second = provider.requests
    assert last_result(second) == "21st__find ran"
    offered = [each.get("function", each)["name"] for each in first["tools"]]
    assert {"look", "_21st__find"} <= set(offered)
    if "openai" in model:
        [warning] = caplog.messages
        assert len(offered) == 128
        assert "takes 128 tools, and there are 154. Left out: big__tool126," in warning
    else:
        assert len(offered) >= 154


async def test_pydantic_ai_is_given_the_output_schema(provider):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    model = open_model("pydantic-ai:openai-chat:gpt-5.2")
    await chunks_of(model, Request("", ASK, output_schema=schema))
    assert provider.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["n"]


_UNION = {"type": "function", "name": "f", "parameters": {"type": "object", "anyOf": []}}
_STALE = {"type": "thinking", "thinking": "", "signature": "s"}


@pytest.mark.parametrize(
    ("name", "change", "why"),
    [
        ("openai:gpt-5", {}, "does not exist"),
        ("openai:gpt-6-sol", {"reasoning": {"summary": "auto"}}, "verified"),
        ("openai:gpt-4.1", {"include": ["reasoning.encrypted_content"]}, "Encrypted"),
        ("openai:gpt-6-sol", {"tools": [_UNION]}, "top level"),
        ("openai:gpt-6-sol", {"tools": [_UNION] * 129}, "too long"),
        ("anthropic:claude-sonnet-5-5", {"thinking": {"type": "disabled"}}, "not supported"),
        ("anthropic:claude-sonnet-5-5", {"system": "Changed."}, "different conversation"),
        ("mistral:mistral-medium-latest", {"reasoning_effort": "medium"}, "medium"),
        ("groq:m", {"prompt_cache_key": "k"}, "Unknown"),
        ("openrouter:m", {}, "more credits"),
    ],
)
def test_the_provider_does_refuse(provider, name, change, why):
    vendor = name.partition(":")[0]
    body = body_for(name, [*ASK, AssistantMessage("Hi."), *ASK]) | change
    if "system" in change:
        body["messages"][1]["content"].insert(0, _STALE)
    path = {"openai": "responses", "anthropic": "messages"}.get(vendor, "chat/completions")
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.urlopen(f"{provider.root}/{vendor}/v1/{path}", json.dumps(body).encode())
    with refused.value:
        assert why in provider.refusals[0]


@pytest.mark.slow
def test_the_demo_runs_to_its_end_with_only_an_openai_key_or_only_an_anthropic_key(tmp_path):
    script = (ROOT / "scripts/demo").read_text().replace("\\\n", "")
    words = shlex.split(re.search(r"^exec \S+/wakeful (.*) --name", script, re.MULTILINE)[1])
    words[words.index("5s")] = "1s"  # only to be quick
    status = (ROOT / "examples/status.txt").read_text().strip()
    with StrictProvider(read_the_status) as provider:

        def demo(vendor):
            env = {"WAKEFUL_HOME": str(tmp_path / vendor), "WAKEFUL_MIN_INTERVAL": "1s"}
            return Child(*words, env=env | provider.variables(vendor), cwd=ROOT / "examples")

        with demo("openai") as first, demo("anthropic") as second:
            for ran in (first.finish(), second.finish()):
                assert ran.code == 0, ran.err
                assert status in ran.out
    assert provider.refusals == []
    assert sorted(provider.paths) == ["/anthropic/v1/messages"] * 4 + ["/openai/v1/responses"] * 4
