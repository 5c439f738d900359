import json
import re

import msgspec
import pytest

from tests.support.protocols import assert_valid_for_every_protocol, body_for, builder_for
from tests.support.provider import delta
from tests.support.streams import block, decode, ending, item_done, stop
from wakeful.core.codec import encode
from wakeful.core.messages import AssistantMessage, Image, ToolCall, ToolResult, UserMessage
from wakeful.models.base import Request, ToolSchema
from wakeful.models.tokens import estimate_request, estimate_tokens, upper_estimate

ASK = UserMessage("Look")
SCHEMA = {"type": "object", "properties": {}}
TOOLS = [ToolSchema("look", "Looks.", SCHEMA)]
PICTURE = Image(b"png")
URL = "data:image/png;base64,cG5n"
MARK = {"type": "ephemeral"}
EVERY = ["openai-chat:m", "openai:m", "anthropic:m", "mistral:m"]


def step(number, wire_id="", **result):
    call = ToolCall(f"call_{number}", "look", '{"n": 1}', wire_id)
    return [AssistantMessage(calls=(call,)), ToolResult(call.id, "look", "seen", **result)]


def answered(name, *events):
    """A history around a decoded response, which has been through the store."""
    message = msgspec.json.decode(encode(decode(name, *events)[-1].message), type=AssistantMessage)
    return [ASK, message, *(ToolResult(call.id, call.name, "seen") for call in message.calls)]


def test_a_chat_completions_request():
    history = [UserMessage("Look", (PICTURE,)), *step(1, "w1", images=(PICTURE,))]
    body = body_for("openai-chat:m", history, tools=TOOLS, max_output=99, effort="low")
    picture = {"type": "image_url", "image_url": {"url": URL}}
    function = {"name": "look", "arguments": '{"n": 1}'}
    assert len(body.pop("prompt_cache_key")) == 32
    assert body == {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_completion_tokens": 99,
        "reasoning_effort": "low",
        "tools": [
            {
                "type": "function",
                "function": {"name": "look", "description": "Looks.", "parameters": SCHEMA},
            }
        ],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Look"}, picture]},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "w1", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": "w1", "content": "seen"},
            {
                "role": "user",
                "content": [{"type": "text", "text": "Images from the result of look:"}, picture],
            },
        ],
    }


def test_a_responses_request():
    history = [ASK, *step(1, "w1", images=(PICTURE,))]
    body = body_for("openai:m", history, tools=TOOLS, max_output=99, effort="low")
    picture = {"type": "input_image", "image_url": URL, "detail": "auto"}
    tool = {"name": "look", "description": "Looks.", "parameters": SCHEMA}
    assert len(body.pop("prompt_cache_key")) == 32
    assert body == {
        "model": "m",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "instructions": "Be brief.",
        "max_output_tokens": 99,
        "reasoning": {"effort": "low"},
        "tools": [{"type": "function", "strict": False, **tool}],
        "input": [
            {"role": "user", "content": "Look"},
            {"type": "function_call", "call_id": "w1", "name": "look", "arguments": '{"n": 1}'},
            {
                "type": "function_call_output",
                "call_id": "w1",
                "output": [{"type": "input_text", "text": "seen"}, picture],
            },
        ],
    }


def test_a_messages_request():
    history = [ASK, *step(1, "w1", images=(PICTURE,), is_error=True), UserMessage("Hurry")]
    source = {"type": "base64", "media_type": "image/png", "data": "cG5n"}
    content = [{"type": "text", "text": "seen"}, {"type": "image", "source": source}]
    result = {"type": "tool_result", "tool_use_id": "w1", "is_error": True, "content": content}
    call = {"type": "tool_use", "id": "w1", "name": "look", "input": {"n": 1}}
    assert body_for("anthropic:m", history, tools=TOOLS) == {
        "model": "m",
        "stream": True,
        "max_tokens": 32_000,
        "cache_control": MARK,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": MARK}],
        "tools": [{"name": "look", "description": "Looks.", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Look"}]},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result, {"type": "text", "text": "Hurry"}]},
        ],
    }


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("groq:openai/gpt-oss-20b", {"stream_options", "max_tokens", "reasoning_effort"}),
        ("gemini:m", {"stream_options", "max_tokens", "reasoning_effort"}),
        ("ollama:m", {"stream_options", "max_tokens", "reasoning_effort"}),
        ("mistral:mistral-small-latest", {"max_tokens", "reasoning_effort"}),
        ("openrouter:openai/m", {"stream_options", "max_tokens", "reasoning"}),
        ("openrouter:anthropic/m", {"stream_options", "max_tokens", "reasoning", "cache_control"}),
    ],
)
def test_a_vendor_gets_only_the_fields_that_it_takes(name, fields):
    body = body_for(name, [ASK], max_output=99, effort="low")
    assert set(body) == {"model", "stream", "messages", *fields}


@pytest.mark.parametrize(
    ("model", "effort", "cap", "thinking"),
    [
        ("claude-opus-4-8", "high", None, {"type": "adaptive", "display": "summarized"}),
        ("claude-haiku-4-5-20251001", "low", None, {"type": "enabled", "budget_tokens": 2048}),
        ("claude-sonnet-4-20250514", "max", 4096, {"type": "enabled", "budget_tokens": 3072}),
        ("claude-haiku-4-5", "high", 1500, None),
        ("claude-opus-4-8", "none", None, None),
    ],
)
def test_effort_is_what_each_claude_takes(model, effort, cap, thinking):
    body = body_for(f"anthropic:{model}", [ASK], effort=effort, max_output=cap)
    assert body.get("thinking") == thinking


def test_the_cache_key_follows_the_model_the_system_prompt_and_the_tools_but_not_the_history():
    def key(name="openai:m", messages=(ASK,), **fields):
        return body_for(name, messages, **fields)["prompt_cache_key"]

    assert key() == key(messages=[ASK, *step(1)])
    assert len({key(), key("openai:n"), key(system="Other."), key(tools=TOOLS)}) == 4


def test_a_one_off_call_does_not_pay_to_write_the_cache():
    assert "cache_control" not in encode(body_for("anthropic:m", [ASK], purpose="judge"))


@pytest.mark.parametrize("name", EVERY)
def test_each_request_extends_the_last_and_is_what_a_fresh_builder_would_send(name):
    builder, history, last = builder_for(name), [ASK], b"{}"
    for number, wire_id in enumerate(["abcdefghi", "abcdefghi", "", "a b", "x" * 70]):
        history += step(number, wire_id)
        body = builder.build(Request("Be brief.", history, TOOLS))
        assert body.startswith(last[:-2])
        assert body == builder_for(name).build(Request("Be brief.", history, TOOLS))
        last = body
    for changed in (history[:3], [ASK, *step(9), *history[3:]], [*history, ASK], []):
        assert json.loads(builder.build(Request("Be brief.", changed))) == body_for(name, changed)


def test_a_providers_id_is_kept_only_where_it_is_valid_and_new():
    history = [ASK, *step(1, "functions.look:0"), *step(2, "same"), *step(3, "same"), *step(4)]

    def ids(name):
        return re.findall(
            r'"(?:tool_call_id|tool_use_id)":"(.*?)"', encode(body_for(name, history))
        )

    assert ids("groq:m") == ["functions.look:0", "same", "call_3", "call_4"]
    assert ids("anthropic:m") == ["call_1", "same", "call_3", "call_4"]
    assert len({each for each in ids("mistral:m") if re.fullmatch("[a-z0-9]{9}", each)}) == 4


def test_mistral_hears_from_the_assistant_between_a_result_and_the_user():
    roles = [each["role"] for each in body_for("mistral:m", [ASK, *step(1), ASK])["messages"]]
    assert roles[-3:] == ["tool", "assistant", "user"]


def test_what_a_provider_would_refuse_is_repaired():
    calls = (ToolCall("call_1", "no.such tool", "{oops"), ToolCall("call_2", "", "[]"))
    assert_valid_for_every_protocol(
        [
            AssistantMessage("Good morning."),
            UserMessage("lone \ud800"),
            AssistantMessage(" \n"),
            UserMessage(" "),
            AssistantMessage("\n", calls),
            *(ToolResult(call.id, call.name, "") for call in calls),
        ]
    )


@pytest.mark.parametrize(
    "history",
    [
        [ASK, step(1)[0]],
        [ASK, step(1)[1]],
        [ASK, step(1)[0], ASK, step(1)[1]],
        [ASK, *step(1), step(1)[1]],
    ],
    ids=["no result", "no call", "parted", "two results"],
)
def test_the_check_of_histories_can_fail(history):
    with pytest.raises(AssertionError):
        assert_valid_for_every_protocol(history)


def call_delta(**more):
    return delta("tool_calls", tool_calls=[{"id": "w", "function": {"name": "look"}, **more}])


@pytest.mark.parametrize(
    ("made_by", "sent_to", "replayed"),
    [("deepseek:m", "deepseek:m", "hm"), ("groq:m", "deepseek:m", ""), ("groq:m", "groq:m", None)],
)
def test_reasoning_text_goes_back_only_where_it_is_demanded(made_by, sent_to, replayed):
    history = answered(made_by, delta(reasoning_content="hm"), call_delta())
    assert body_for(sent_to, history)["messages"][2].get("reasoning_content") == replayed


def test_gemini_gets_its_own_signature_or_the_placeholder():
    history = answered("gemini:m", call_delta(extra_content={"google": {"thought_signature": "s"}}))

    def extra(name):
        return body_for(name, history)["messages"][2]["tool_calls"][0].get("extra_content")

    assert extra("gemini:m") == {"google": {"thought_signature": "s"}}
    assert extra("gemini:n") == {
        "google": {"thought_signature": "skip_thought_signature_validator"}
    }
    assert extra("groq:m") is None


def test_openrouter_gets_its_reasoning_details_back_in_one_piece():
    text = {"type": "reasoning.text", "index": 0}
    pieces = [{**text, "text": "a"}, {**text, "text": "b"}, {**text, "signature": "s"}]
    history = answered("openrouter:m", delta(reasoning_details=pieces), call_delta())
    sent = body_for("openrouter:m", history)["messages"][2]
    assert sent["reasoning_details"] == [{**text, "text": "ab", "signature": "s"}]
    assert "reasoning_details" not in body_for("openrouter:n", history)["messages"][2]


def test_claude_gets_its_signed_thinking_back_in_place_and_no_other_model_does():
    history = answered(
        "anthropic:m",
        *block(0, {"type": "thinking"}, {"signature": "s"}),
        *block(1, {"type": "text"}, {"text": "So."}),
        *block(2, {"type": "redacted_thinking", "data": "d"}),
        *block(3, {"type": "thinking"}, {"thinking": "unsigned"}),
        *block(4, {"type": "tool_use", "id": "w", "name": "look"}),
        *stop("tool_use"),
    )
    said = {"type": "text", "text": "So."}
    call = {"type": "tool_use", "id": "w", "name": "look", "input": {}}
    assert body_for("anthropic:m", history)["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "", "signature": "s"},
        said,
        {"type": "redacted_thinking", "data": "d"},
        call,
    ]
    assert body_for("anthropic:n", history)["messages"][1]["content"] == [said, call]


def responses_history(blob):
    return answered(
        "openai:m",
        item_done(0, type="reasoning", id="rs_1", encrypted_content=blob),
        item_done(1, type="message", id="msg_1", phase="commentary", content=[{"text": "So."}]),
        item_done(2, type="function_call", id="fc_1", call_id="w", name="look", arguments="{}"),
        ending(),
    )


def test_encrypted_reasoning_and_item_ids_go_back_only_to_their_own_model():
    own = body_for("openai:m", responses_history("blob"))["input"][1:4]
    assert [each["id"] for each in own] == ["rs_1", "msg_1", "fc_1"]
    assert (own[0]["encrypted_content"], own[1]["phase"]) == ("blob", "commentary")
    other = body_for("openai:n", responses_history("blob"))["input"]
    assert not re.search("blob|rs_1|msg_1|fc_1", encode(other))


def test_ids_that_depend_on_reasoning_without_a_blob_are_left_out():
    sent = body_for("openai:m", responses_history(None))["input"]
    assert not re.search("rs_1|msg_1|fc_1", encode(sent))
    assert sent[1] == {"role": "assistant", "content": "So.", "phase": "commentary"}


def test_the_estimate_is_fair_for_prose_and_for_other_scripts():
    assert 90 <= estimate_tokens(UserMessage("the quick brown fox " * 22)) <= 130
    assert 90 <= estimate_tokens(UserMessage("漢" * 100)) <= 130


@pytest.mark.parametrize("name", EVERY)
def test_the_upper_estimate_exceeds_a_token_for_each_byte_of_content(name):
    history = [UserMessage("🦅" * 500), *responses_history("b" * 900)[1:], *step(1)]
    request = Request("é" * 300, history, TOOLS)
    assert upper_estimate(request) >= len(builder_for(name).build(request))
    assert upper_estimate(request) > estimate_request(request)
