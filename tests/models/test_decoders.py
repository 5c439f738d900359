import json
import random

import pytest

from tests.support.protocols import assert_valid_for_every_protocol
from tests.support.provider import delta, sse
from tests.support.streams import block, decode, decode_bytes, decoder_for, ending, item_done, stop
from wakeful.core.codec import encode
from wakeful.core.errors import ModelError
from wakeful.core.messages import ToolResult, Usage, UserMessage
from wakeful.models.base import CallChunk, Reply, TextChunk

CHAT, RESPONSES, MESSAGES = "openai-chat:m", "openai:m", "anthropic:m"


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def calls_in(chunks):
    return [(call.name, call.arguments) for call in chunks[-1].message.calls]


def failure_of(name, *events):
    with pytest.raises(ModelError) as caught:
        decode(name, *events)
    return caught.value


A, B = ("a", '{"x":1}'), ("b", '{"y":2}')


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        pytest.param([piece(*A, id="1"), piece(*B, id="2")], [A, B], id="no index"),
        pytest.param([piece(*A, id="1", index=0), piece(*A, id="2", index=0)], [A, A], id="all 0"),
        pytest.param(
            [piece(*A, id="", index=0), piece(*B, id="", index=0)], [A, B], id="blank ids"
        ),
        pytest.param([piece(*A), piece("a", B[1])], [A, ("a", B[1])], id="no id and no index"),
        pytest.param([piece(*A, id="1", index=0), piece(*A, id="1", index=1)], [A, A], id="one id"),
        pytest.param([piece(*A, id="1", index=0)] * 2, [A], id="the whole call repeated"),
        pytest.param(
            [piece("a", '{"x"', id="1", index=0), piece("", ":1}", id="", index=0)],
            [A],
            id="continued with an empty id",
        ),
        pytest.param(
            [piece("a", '{"x"', id="1", index=0), piece("a", ":1}", id="1", index=0)],
            [A],
            id="continued with id and name",
        ),
        pytest.param(
            [
                piece("a", '{"x"', id="1", index=0),
                piece("b", '{"y"', id="2", index=1),
                piece(None, ":1}", index=0),
                piece(None, ":2}", index=1),
            ],
            [A, B],
            id="interleaved",
        ),
        pytest.param([piece("a", None, id="1")], [("a", "{}")], id="null arguments"),
        pytest.param([piece("a", {"x": 1}, id="1")], [A], id="arguments as an object"),
        pytest.param([piece("a", "{oops", id="1")], [("a", "{oops")], id="not JSON"),
    ],
)
@pytest.mark.parametrize("end", [delta("tool_calls"), delta("stop"), "[DONE]"])
def test_calls_are_told_apart_however_a_server_marks_them(pieces, calls, end):
    chunks = decode(CHAT, *pieces, end)
    ids = [call.id for call in chunks[-1].message.calls]
    assert calls_in(chunks) == calls
    assert chunks[-1].finish == "tool_calls"
    assert len(set(ids)) == len(calls)
    assert [each.call.id for each in chunks if isinstance(each, CallChunk)] == ids


def test_a_call_is_announced_with_its_closing_brace_and_no_sooner():
    decoder = decoder_for(CHAT)
    pieces = [piece("a", '{"x":{"y":"}', id="1"), piece(None, '"}'), piece(None, "}")]
    last = [decoder.feed(json.dumps(each).encode())[-1] for each in pieces]
    assert [isinstance(each, CallChunk) for each in last] == [False, False, True]


def test_a_signature_in_a_delta_of_its_own_stays_with_its_call():
    extra = {"google": {"thought_signature": "sig"}}
    chunks = decode(CHAT, piece(*A, id="1"), piece(extra_content=extra), delta("stop"))
    assert [call.opaque for call in chunks[-1].message.calls] == [{"extra_content": extra}]


def tool_use(index, name, arguments):
    start = {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}}
    return block(index, start, {"type": "input_json_delta", "partial_json": arguments})


def function_call(index, name, arguments, **more):
    return item_done(index, type="function_call", name=name, arguments=arguments, **more)


@pytest.mark.parametrize(
    ("name", "events"),
    [
        (CHAT, [piece(*A, id="1"), piece("b", '{"y', id="2"), delta("length"), delta("stop")]),
        (MESSAGES, [*tool_use(0, *A), *tool_use(1, "b", ""), *stop("max_tokens")]),
        (
            RESPONSES,
            [
                function_call(0, *A),
                function_call(1, "b", '{"y', status="incomplete"),
                ending("incomplete", incomplete_details={"reason": "max_output_tokens"}),
            ],
        ),
    ],
)
def test_a_call_cut_off_by_the_output_limit_is_dropped(name, events):
    chunks = decode(name, *events)
    assert (chunks[-1].finish, calls_in(chunks)) == ("length", [A])
    assert [each.call.name for each in chunks if isinstance(each, CallChunk)] == ["a"]


COUNTS = {"prompt_tokens": 10, "completion_tokens": 5}


@pytest.mark.parametrize(
    ("events", "usage"),
    [
        ([{"choices": [], "usage": COUNTS}], Usage(10, 5)),
        ([{"choices": [{"delta": None, "usage": COUNTS}]}], Usage(10, 5)),
        ([{"usage": {"prompt_tokens": 10}}, {"usage": COUNTS}, {"usage": None}], Usage(10, 5)),
        ([{"usage": {**COUNTS, "total_tokens": 45}}], Usage(10, 35)),
        ([{"usage": {**COUNTS, "prompt_cache_hit_tokens": 8}}], Usage(10, 5, 8)),
        ([{"usage": {"prompt_tokens": 0, "completion_tokens": 0}}], None),
        ([], None),
    ],
)
def test_usage_is_the_last_that_was_reported_and_otherwise_unknown(events, usage):
    assert decode(CHAT, delta("stop", content="hi"), *events)[-1].usage == usage


def test_anthropic_usage_adds_the_cache_and_overwrites_running_totals():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25}
    start = {"type": "message_start", "message": {"usage": {**usage, "output_tokens": 1}}}
    end = stop("end_turn", output_tokens=9, output_tokens_details={"thinking_tokens": 4})
    assert decode(MESSAGES, start, *end)[-1].usage == Usage(100, 9, 70, 25, 4)


def test_reasoning_is_read_once_from_whichever_field_holds_it():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "c"}]}
    reply = decode(
        CHAT,
        delta(reasoning="a", reasoning_content="a"),
        delta(reasoning="b"),
        delta("stop", content=[thinking, {"type": "text", "text": "hi"}]),
    )[-1]
    assert (reply.message.reasoning[0].text, reply.message.text) == ("abc", "hi")


@pytest.mark.parametrize(
    ("name", "events", "finish"),
    [
        (CHAT, [delta(refusal="No."), delta("stop")], "refusal"),
        (CHAT, [delta("content_filter")], "refusal"),
        (RESPONSES, [{"type": "response.refusal.delta", "delta": "No."}, ending()], "refusal"),
        (
            RESPONSES,
            [ending("incomplete", incomplete_details={"reason": "content_filter"})],
            "refusal",
        ),
        (MESSAGES, stop("refusal"), "refusal"),
        (MESSAGES, stop("pause_turn"), "pause"),
        (MESSAGES, [{"type": "ping"}, {"type": "news"}, *stop("stop_sequence")], "end"),
    ],
)
def test_each_ending_has_one_meaning(name, events, finish):
    assert decode(name, *events)[-1].finish == finish


def test_the_providers_own_tools_are_not_ours_to_run():
    server = block(0, {"type": "server_tool_use", "id": "s"}, {"partial_json": "{}"})
    assert calls_in(decode(MESSAGES, *server, *tool_use(1, "a", ""), *stop("tool_use"))) == [
        ("a", "{}")
    ]
    assert calls_in(decode(RESPONSES, item_done(0, type="web_search_call"), ending())) == []


@pytest.mark.parametrize(
    ("name", "events", "kind", "refused"),
    [
        (CHAT, [delta(content="half")], "transient", False),
        (CHAT, [delta("error")], "transient", False),
        (CHAT, [delta("stop", content="hi"), {"error": {"code": 400}}], "error", False),
        (CHAT, [{"error": {"code": "tool_use_failed", "status_code": 400}}], "transient", True),
        (RESPONSES, [function_call(0, *A), "[DONE]"], "transient", False),
        (RESPONSES, [{"type": "error", "code": "insufficient_quota"}], "fatal", True),
        (RESPONSES, [{"type": "error", "error": {"type": "insufficient_quota"}}], "fatal", True),
        (RESPONSES, [ending("failed", error={"code": "server_error"})], "transient", True),
        (MESSAGES, tool_use(0, *A), "transient", False),
        (MESSAGES, [{"type": "error", "error": {"type": "overloaded_error"}}], "transient", True),
        (MESSAGES, stop("model_context_window_exceeded", output_tokens=3), "overflow", False),
    ],
)
def test_a_stream_that_fails_or_stops_short_is_an_error(name, events, kind, refused):
    error = failure_of(name, *events)
    assert (error.failure.kind, error.refused) == (kind, refused)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_are_found_byte_by_byte_among_comments_with_any_line_end(newline):
    data = ': busy\n\nevent: x\ndata: {"choices":\ndata:[{"delta":{"content":"é\u2028"}}]}\n\n'
    data = (data + "data: [DONE]").encode().replace(b"\n", newline)
    chunks = decode_bytes(CHAT, [bytes([each]) for each in data])
    assert chunks[0] == TextChunk("é\u2028")


def test_a_character_cut_in_two_costs_only_that_character():
    data = sse(delta(content="a\ud83d"), delta("stop", content="b?")).replace(b"?", b"\xe2")
    assert decode_bytes(CHAT, [data])[-1].message.text == "a\ufffdb\ufffd"


SAMPLES = {
    CHAT: [
        delta(reasoning="r", reasoning_details=[{"type": "reasoning.text", "text": "r"}] * 2),
        delta(content=[{"text": "t", "thinking": [{"text": "r"}]}]),
        piece(*A, id="1", index=0, extra_content={"google": {}}),
        {**delta("stop"), "error": None, "usage": {**COUNTS, "prompt_tokens_details": {}}},
    ],
    RESPONSES: [
        item_done(0, type="reasoning", id="r", encrypted_content="e", summary=[{"text": "r"}]),
        {"type": "response.output_text.delta", "output_index": 1, "delta": "t", "error": None},
        function_call(2, *A, call_id="c", id="f"),
        ending(usage={"input_tokens": 1}, incomplete_details={}),
    ],
    MESSAGES: [
        {"type": "message_start", "message": {"usage": {"input_tokens": 1}}, "error": None},
        *block(0, {"type": "thinking"}, {"thinking": "r"}, {"signature": "s"}),
        *block(1, {"type": "redacted_thinking", "data": "d"}),
        *tool_use(2, *A),
        *stop("tool_use", output_tokens=1),
    ],
}
JUNK = [None, True, -1, 10**30, 1e999, "", " ", "\ud800", "error", [], [[]], {}, {"code": [4]}]


def mutate(value, chance):
    if chance.random() < 0.04:
        return chance.choice(JUNK)
    if isinstance(value, dict):
        return {key: mutate(each, chance) for key, each in value.items() if chance.random() > 0.03}
    return [mutate(each, chance) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", SAMPLES)
def test_garbage_gives_a_model_error_or_a_reply_that_can_be_stored_and_sent_back(name):
    outcomes = set()
    for seed in range(800):
        chance = random.Random(seed)
        events = SAMPLES[name] if seed % 3 else chance.choices(SAMPLES[name], k=8)
        data = bytearray(sse(*(json.dumps(mutate(each, chance)) for each in events)))
        if seed % 5 == 0:
            data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            reply = decode_bytes(name, [bytes(data)])[-1]
        except ModelError as error:
            assert "\n" not in str(error), seed
            outcomes.add(ModelError)
            continue
        outcomes.add(type(reply))
        assert json.loads(encode(reply.message))["role"] == "assistant", seed
        results = [ToolResult(call.id, call.name, "ok") for call in reply.message.calls]
        assert_valid_for_every_protocol([UserMessage("go"), reply.message, *results])
    assert outcomes == {ModelError, Reply}


@pytest.mark.parametrize("name", SAMPLES)
def test_endless_nesting_is_a_model_error(name):
    assert failure_of(name, '{"error":' + "[" * 100_000).failure.kind == "transient"


def function_call(number, **fields):
    call = {"call_id": f"call_{number}", "name": "a", "arguments": f'{{"x":{number}}}'}
    return {"type": "function_call", **call, **fields}


def added(index, item):
    return {"type": "response.output_item.added", "output_index": index, "item": item}


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([item_done(0, **function_call(n)) for n in (1, 2)], id="every index 0"),
        pytest.param([added(n, function_call(n, arguments="")) for n in (1, 2)], id="never done"),
        pytest.param([], id="only in the last event"),
    ],
)
def test_responses_calls_arrive_whole_and_once_from_a_careless_server(events):
    chunks = decode(RESPONSES, *events, ending(output=[function_call(1), function_call(2)]))
    assert calls_in(chunks) == [("a", '{"x":1}'), ("a", '{"x":2}')]
    assert [c.call for c in chunks if isinstance(c, CallChunk)] == list(chunks[-1].message.calls)


@pytest.mark.parametrize("before", [[], [{"type": "response.output_text.delta", "delta": "Hi."}]])
def test_responses_text_arrives_once_and_a_count_of_zero_is_no_count(before):
    message = {"type": "message", "content": [{"type": "output_text", "text": "Hi."}]}
    usage = {"input_tokens": 0, "output_tokens": 0}
    *chunks, reply = decode(RESPONSES, *before, ending(output=[message], usage=usage))
    assert (chunks, reply.message.text, reply.usage) == ([TextChunk("Hi.")], "Hi.", None)
