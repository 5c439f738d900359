"""Reading a model's stream in a test, from a live model or from a decoder."""

import pytest

from tests.support.protocols import endpoint
from tests.support.provider import sse
from wakeful.core.errors import ModelError
from wakeful.core.messages import UserMessage
from wakeful.models.base import Request
from wakeful.models.chat_stream import ChatDecoder
from wakeful.models.messages_stream import MessagesDecoder
from wakeful.models.responses_stream import ResponsesDecoder
from wakeful.models.sse import EventSplitter
from wakeful.models.vendors import CHAT, MESSAGES, RESPONSES

DECODERS = {CHAT: ChatDecoder, RESPONSES: ResponsesDecoder, MESSAGES: MessagesDecoder}
HELLO = Request("Be brief.", [UserMessage("Hello")])


async def chunks_of(model, request=HELLO):
    return [chunk async for chunk in model.stream(request)]


async def error_of(model, request=HELLO):
    with pytest.raises(ModelError) as caught:
        await chunks_of(model, request)
    return caught.value


def decoder_for(name):
    return DECODERS[endpoint(name).vendor.protocol](endpoint(name))


def decode_bytes(name, pieces):
    decoder, splitter = decoder_for(name), EventSplitter()
    events = [data for piece in pieces for data in splitter.feed(piece)] + splitter.close()
    return [chunk for data in events for chunk in decoder.feed(data)] + decoder.close()


def decode(name, *events):
    return decode_bytes(name, [sse(*events)])


def block(index, start, *deltas):
    """The events of one content block in Anthropic's protocol."""
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def stop(reason, **usage):
    """The last events of a response in Anthropic's protocol."""
    ending = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    return [ending, {"type": "message_stop"}]


def item_done(index, **item):
    """A finished item in the Responses protocol."""
    return {"type": "response.output_item.done", "output_index": index, "item": item}


def ending(kind="completed", **response):
    """The last event of a response in the Responses protocol."""
    return {"type": f"response.{kind}", "response": response}
