"""Models on the real SDKs, against a server on a loopback port."""

import asyncio
import gc
import json
import re
import socket
import threading
import traceback
import warnings
from contextlib import aclosing

import pytest
from msgspec.structs import replace

from tests.support.provider import Provider, Raw, Refuse, Say, delta, sse
from tests.support.streams import HELLO, block, chunks_of, error_of, stop
from wakeful import Runtime
from wakeful.core.clock import PendingIO
from wakeful.core.messages import Image, ToolResult, Usage, UserMessage
from wakeful.models.anthropic import MessagesModel
from wakeful.models.base import CallChunk, Request, TextChunk, ToolSchema
from wakeful.models.openai import ChatModel
from wakeful.models.pydantic_ai import PydanticAiModel
from wakeful.models.resolve import open_model
from wakeful.models.vendors import VENDORS, Endpoint

KEY = "sk-test-0123456789"
VIA_EXTRA = "pydantic-ai:openai-chat:m"
both_sdks = pytest.mark.parametrize("name", ["openai:m", "anthropic:m"])
every_client = pytest.mark.parametrize("name", ["openai:m", "anthropic:m", VIA_EXTRA])


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.root)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        yield provider


def hi(name, **how):
    if name.startswith("anthropic"):
        text = block(0, {"type": "text"}, {"text": "hi"})
        return Raw([sse(*text)], ending=sse(*stop("end_turn")), **how)
    return Say("hi", **how)


@pytest.mark.parametrize("name", ["openai:m", VIA_EXTRA])
async def test_a_step_with_a_call_and_the_step_after_it(provider, name):
    provider.script = [Say("So.", [("look", {"n": 1})], reasoning="hm"), "Done."]
    model, tools = open_model(name), [ToolSchema("look", "Looks.", {"type": "object"})]
    history = [UserMessage("Look", (Image(b"png"),))]
    chunks = await chunks_of(model, Request("Be brief.", history, tools, max_output=99))
    reply = chunks[-1]
    (call,) = reply.message.calls
    assert (reply.message.text, reply.finish, reply.usage) == ("So.", "tool_calls", Usage(10, 5))
    assert TextChunk("So.") in chunks
    assert [each.call for each in chunks if isinstance(each, CallChunk)] == [call]

    history += [reply.message, ToolResult(call.id, "look", "seen")]
    assert (await chunks_of(model, Request("Be brief.", history, tools)))[-1].finish == "end"
    system, user, said, result = provider.requests[1]["messages"]
    assert system["content"] == "Be brief."
    assert user["content"][1]["image_url"]["url"] == "data:image/png;base64,cG5n"
    assert said["reasoning_content"] == "hm"
    assert json.loads(said["tool_calls"][0]["function"]["arguments"]) == {"n": 1}
    assert result == {"role": "tool", "tool_call_id": call.wire_id, "content": "seen"}
    assert provider.requests[1]["tools"][0]["function"]["name"] == "look"


@both_sdks
async def test_steps_share_a_connection_and_carry_the_key(provider, name):
    provider.script = lambda _: hi(name)
    model = open_model(name)
    for _ in range(3):
        await chunks_of(model)
    assert provider.connections == 1
    assert {KEY, f"Bearer {KEY}"} & set(provider.headers[0].values())
    assert provider.paths[0] in ("/v1/chat/completions", "/v1/messages")


@both_sdks
async def test_a_server_of_your_own_needs_no_key(provider, monkeypatch, name):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    provider.script = [hi(name)]
    assert (await chunks_of(open_model(name)))[-1].message.text == "hi"


async def test_a_login_and_a_query_in_the_base_url_reach_the_server(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url.replace("//", "//me:pw@") + "?version=1")
    provider.script = ["hi"]
    await chunks_of(open_model("openai:m"))
    assert provider.headers[0]["authorization"] == "Basic bWU6cHc="
    assert provider.paths == ["/v1/chat/completions?version=1"]


async def test_another_vendor_sees_nothing_of_the_openai_account(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private\nAuthorization: private")
    monkeypatch.setenv("GROQ_BASE_URL", provider.url)
    monkeypatch.setenv("GROQ_API_KEY", "gsk")
    provider.script = ["hi"]
    await chunks_of(open_model("groq:m"))
    assert provider.headers[0]["authorization"] == "Bearer gsk"
    assert "private" not in str(provider.headers[0])


async def test_a_missing_or_mangled_key_is_fatal_before_anything_is_sent(provider, monkeypatch):
    hosted_here = replace(VENDORS["xai"], base_url=provider.url)
    model = ChatModel(Endpoint("xai:m", "m", provider.url, hosted_here))
    for key in ("", "“pasted”"):
        monkeypatch.setenv("XAI_API_KEY", key)
        error = await error_of(model)
        assert (error.failure.kind, error.refused) == ("fatal", True)
        assert "XAI_API_KEY" in str(error)
    assert provider.requests == []


@both_sdks
async def test_a_refused_key_is_named_but_not_shown(provider, name):
    provider.script = [Refuse(401, f"Incorrect API key provided: {KEY}")]
    error = await error_of(open_model(name))
    assert (error.failure.kind, error.refused) == ("fatal", True)
    assert "_API_KEY" in error.failure.message
    assert KEY not in error.failure.message + str(error)


@every_client
async def test_throttling_is_one_request_and_passes_on_the_wait(provider, name):
    provider.script = lambda _: Refuse(429, headers={"Retry-After": "7"})
    error = await error_of(open_model(name))
    assert (error.failure.kind, error.failure.retry_after, error.refused) == ("transient", 7, True)
    assert len(provider.requests) == 1


@every_client
async def test_a_server_that_is_down_is_unreachable(provider, monkeypatch, name):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # ours, and not listening
        place = f"127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://me:hunter2@{place}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://me:hunter2@{place}")
        error = await error_of(open_model(name))
    assert (error.failure.kind, error.refused) == ("unreachable", True)
    assert name == VIA_EXTRA or place in str(error)
    assert "hunter2" not in str(error)


@every_client
@pytest.mark.parametrize(
    "before",
    ["x" * 385, "x" * 399, "x" + " " * 3984, "x" * 500],
    ids=["across the cut", "one character in", "across the cut of the raw text", "after the cut"],
)
@pytest.mark.parametrize("where", ["response", "stream"])
async def test_no_part_of_a_key_in_a_long_error_is_kept(provider, name, before, where):
    said = f"{before}{KEY} is not valid."
    event = sse({"type": "error", "error": {"type": "authentication_error", "message": said}})
    provider.script = [Refuse(401, said) if where == "response" else Raw([event])]
    error = await error_of(open_model(name))
    assert "refused the key" in str(error)
    assert re.search(r"\((HTTP 401: )?x+ ?(\*\*\*)?…\)", error.failure.message)
    assert KEY[:8] not in "".join(traceback.format_exception(error))


@every_client
async def test_a_broken_stream_is_transient_and_may_have_cost_something(provider, name):
    provider.script = [hi(name, then="break")]
    error = await error_of(open_model(name))
    assert (error.failure.kind, error.refused) == ("transient", False)


@every_client
@pytest.mark.parametrize("when", ["before the headers", "in the stream"])
async def test_silence_is_transient(provider, name, when):
    over = threading.Event()
    provider.script = lambda _: (when == "in the stream" or over.wait(30)) and hi(name, then="hang")
    model = {
        "openai:m": ChatModel(Endpoint(name, "m", provider.url), read_timeout=0.2),
        "anthropic:m": MessagesModel(Endpoint(name, "m", provider.root), read_timeout=0.2),
        VIA_EXTRA: PydanticAiModel(VIA_EXTRA, read_timeout=0.2),
    }[name]
    error = await error_of(model)
    over.set()
    assert (error.failure.kind, error.refused) == ("transient", False)
    assert "silent for 0.2 s" in str(error)


async def test_keep_alives_put_off_the_time_out_but_not_for_ever(provider):
    provider.script = [Raw([b": ping\n\n"] * 3000, gap=0.01)]
    error = await error_of(ChatModel(Endpoint("m", "m", provider.url), read_timeout=1.5))
    assert (error.failure.kind, "silent for 7.5 s" in str(error)) == ("transient", True)


async def test_a_setting_says_how_long_a_model_may_be_silent(provider, home, monkeypatch):
    monkeypatch.setenv("WAKEFUL_MODEL", "openai:m")
    monkeypatch.setenv("WAKEFUL_MODEL_TIMEOUT", "1s")
    provider.script = lambda _: Raw([], then="hang") if len(provider.requests) == 1 else "hi"
    async with Runtime() as runtime:
        events = [event async for event in runtime.conversation("c").stream("Go.")]
    retry = next(event for event in events if event.type == "retry_scheduled")
    assert "silent for 1 s" in retry.error


async def test_a_server_that_lingers_after_its_last_event_delays_nothing(provider):
    provider.script = [Raw([sse(delta("stop", content="hi"), "[DONE]")], then="hang")]
    assert (await chunks_of(open_model("openai:m")))[-1].message.text == "hi"


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (b"<html>Sign in to the hotel network</html>", "transient", "hotel network"),
        (b'{"error": {"code": 402, "message": "Top up"}}', "fatal", "Top up"),
        (b"", "transient", "ended before"),
    ],
)
async def test_an_answer_that_is_no_stream_is_explained(provider, body, kind, words):
    provider.script = [Raw([body])]
    error = await error_of(open_model("openai:m"))
    assert error.failure.kind == kind
    assert words in str(error)


@every_client
@pytest.mark.parametrize("how", ["closed", "cancelled"])
async def test_leaving_a_stream_hangs_up(provider, name, how):
    provider.script = [hi(name, then="hang")]
    model, heard = open_model(name), asyncio.Event()

    async def listen():
        async with aclosing(model.stream(HELLO)) as stream:
            async for _ in stream:
                heard.set()
                if how == "closed":
                    break

    task = asyncio.create_task(listen())
    await heard.wait()
    if how == "cancelled":
        assert PendingIO.in_flight
        task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() if how == "cancelled" else task.exception() is None
    assert await asyncio.to_thread(provider.hung_up.wait, 60)
    assert not PendingIO.in_flight


async def test_two_hundred_calls_are_in_flight_at_once_on_one_model(provider):
    everyone = threading.Barrier(200, timeout=60)

    def echo(body):
        everyone.wait()
        return body["messages"][-1]["content"]

    provider.script = echo
    model, words = open_model("openai:m"), [str(number) for number in range(200)]
    calls = (chunks_of(model, Request("", [UserMessage(word)])) for word in words)
    assert [chunks[-1].message.text for chunks in await asyncio.gather(*calls)] == words


@every_client
def test_a_model_serves_one_event_loop_after_another_and_leaves_nothing_open(provider, name):
    provider.script = lambda _: hi(name)
    model = open_model(name)

    async def ask_around_a_close():
        await chunks_of(model)
        await model.aclose()
        return (await chunks_of(model))[-1].message.text

    gc.collect()  # what earlier tests left is not this model's
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        assert [asyncio.run(ask_around_a_close()) for _ in range(2)] == ["hi", "hi"]
        gc.collect()
    assert [str(each.message) for each in caught if each.category is ResourceWarning] == []


async def test_only_keys_are_masked_for_pydantic_ai_and_each_of_them_whole(provider, monkeypatch):
    monkeypatch.setenv("CACHE_KEY_PREFIX", "production")
    monkeypatch.setenv("LONGER_APIKEY", f"{KEY}-and-more")
    provider.script = [Refuse(401, f"{KEY}-and-more is not for production use")]
    assert "*** is not for production use" in str(await error_of(open_model(VIA_EXTRA)))


async def test_an_unknown_pydantic_ai_provider_is_fatal():
    error = await error_of(open_model("pydantic-ai:nobody:m"))
    assert (error.failure.kind, error.refused) == ("fatal", True)


@pytest.mark.parametrize(
    ("content_type", "ending"), [("text/plain", b"\n\n"), ("text/event-stream", b"\n")]
)
async def test_a_mislabelled_or_unterminated_stream_is_read(provider, content_type, ending):
    body = sse(delta(content="hi"), "[DONE]").rstrip() + ending
    provider.script = [Raw([body], headers={"Content-Type": content_type})]
    assert (await chunks_of(open_model("openai:m")))[-1].message.text == "hi"
