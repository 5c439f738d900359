"""Reading a model's stream in a test, from a live model or from a decoder."""

import pytest

from tests.support.protocols import endpoint
from tests.support.provider import block, ending, item_done, sse, stop  # noqa: F401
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
