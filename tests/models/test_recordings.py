"""Real providers' recorded responses, replayed through the real SDKs."""

import json
import random
from itertools import pairwise
from pathlib import Path

import httpx2
import pytest
from msgspec.structs import asdict

from tests.support.provider import Provider, Raw
from tests.support.streams import HELLO
from wakeful import Agent, stop
from wakeful.core.codec import encode
from wakeful.core.errors import ModelError
from wakeful.models.base import ArgumentsChunk, CallChunk, ReasoningChunk, TextChunk
from wakeful.models.resolve import open_model

FOLDER = Path(__file__).parents[3] / "shared" / "streams"
INDEX = FOLDER / "index.json"
RECORDINGS = json.loads(INDEX.read_text()) if INDEX.exists() else []
BILLING = FOLDER / "billing"
BILLED = {  # in dollars, as each provider reports it
    "billing/chat-openrouter-websearch-cost.sse": 0.0133176,
    "billing/chat-perplexity-text.sse": 0.00501,
    "billing/chat-vercel-gemini3-signature.sse": 0.00147,
    "chat-xai-reasoning-tool.sse": 0.00013305,
}
NAMES = {"anthropic-messages": "anthropic"}

pytestmark = pytest.mark.skipif(
    not RECORDINGS, reason="the recordings belong to other projects and are not in this checkout"
)


def splits(data):
    """Whole, cut at random, and with CRLF line ends cut in two."""
    chance = random.Random(len(data))
    cuts = [0, *sorted(chance.sample(range(1, len(data)), 150)), len(data)]
    yield [data]
    yield [data[start:end] for start, end in pairwise(cuts)]
    yield data.replace(b"\n", b"\r\0\n").split(b"\0")


def joined(chunks, kind):
    return "".join(chunk.text for chunk in chunks if isinstance(chunk, kind))


def check(chunks, error, expected):
    assert joined(chunks, TextChunk) == expected["text"]
    assert joined(chunks, ReasoningChunk) == expected["reasoning"]
    usage = (error or chunks[-1]).usage
    assert (usage and asdict(usage)) == expected["usage"]
    if expected["error"]:
        assert expected["error"]["message"] in str(error)
        return
    message = chunks[-1].message
    assert chunks[-1].finish == expected["outcome"]
    assert message.text == expected["text"]
    assert "".join(each.text for each in message.reasoning) == expected["reasoning"]
    assert all(blob in encode(message) for blob in expected["opaque_reasoning"])
    assert expected["tool_calls"] == [
        {"id": call.wire_id, "name": call.name, "arguments": json.loads(call.arguments)}
        for call in message.calls
    ]
    assert tuple(each.call for each in chunks if isinstance(each, CallChunk)) == message.calls
    for call in message.calls:
        pieces = [each for each in chunks if getattr(each, "call_id", None) == call.id]
        assert (joined(pieces, ArgumentsChunk).strip() or "{}") == call.arguments


async def replay(model):
    chunks = []
    try:
        async for chunk in model.stream(HELLO):
            chunks.append(chunk)
    except ModelError as error:
        return chunks, error
    return chunks, None


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda each: each["file"])
async def test_a_recording_reads_the_same_however_its_bytes_are_split(recording, monkeypatch):
    data = (FOLDER / recording["file"]).read_bytes()
    script = [Raw(pieces) for pieces in splits(data)]
    with Provider([*script, Raw([data])]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.root)
        model = open_model(f"{NAMES.get(recording['protocol'], recording['protocol'])}:m")
        for _ in script:
            check(*await replay(model), recording["expected"])
        # A socket joins small writes again, so single bytes are asked of the response itself.
        read = httpx2.Response.aiter_bytes
        monkeypatch.setattr(httpx2.Response, "aiter_bytes", lambda self: read(self, 1))
        check(*await replay(model), recording["expected"])
        await model.aclose()


@pytest.mark.parametrize(("file", "usd"), BILLED.items())
async def test_a_turn_costs_what_the_recorded_provider_billed(file, usd, monkeypatch):
    listed = RECORDINGS + json.loads((BILLING / "index.json").read_text())
    (expected,) = (each["expected"] for each in listed if each["file"] == Path(file).name)
    with Provider([Raw([(FOLDER / file).read_bytes()])]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        result = await Agent("openai-chat:gpt-4.1-mini", stop=[stop.MaxRounds(1)]).run("Go.")
    assert (result.cost_usd, asdict(result.usage)) == (pytest.approx(usd), expected["usage"])
