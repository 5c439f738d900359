"""Each provider's rules for a history, checked on the bodies that Wakeful would send."""

import json
import re

from wakeful.models.base import Request
from wakeful.models.chat_request import ChatBuilder
from wakeful.models.messages_request import MessagesBuilder
from wakeful.models.responses_request import ResponsesBuilder
from wakeful.models.vendors import CHAT, MESSAGES, RESPONSES, VENDORS, Endpoint

BUILDERS = {CHAT: ChatBuilder, RESPONSES: ResponsesBuilder, MESSAGES: MessagesBuilder}
_PLAIN = r"[A-Za-z0-9_-]{1,64}"


def endpoint(name):
    """A model at its vendor's own address, for builders and decoders, which connect to nothing."""
    prefix, _, model = name.partition(":")
    return Endpoint(name, model, VENDORS[prefix].base_url, VENDORS[prefix])


def builder_for(name):
    return BUILDERS[endpoint(name).vendor.protocol](endpoint(name))


def body_for(name, messages, system="Be brief.", **fields):
    return json.loads(builder_for(name).build(Request(system, messages, **fields)))


def assert_valid_for_every_protocol(messages):
    """Fail unless all three protocols would take this history.

    The builders neither invent nor move results, so a call without its result, a result without
    its call, or a message between the two fails here.
    """
    assert_valid_chat(body_for("openai-chat:m", messages)["messages"])
    assert_valid_responses(body_for("openai-responses:m", messages)["input"])
    assert_valid_messages(body_for("anthropic:m", messages)["messages"])


class _Pairing:
    def __init__(self, valid_id):
        self.valid_id, self.seen, self.waiting = valid_id, set(), []

    def call(self, call_id, name, arguments):
        assert re.fullmatch(self.valid_id, call_id), f"invalid call id {call_id!r}"
        assert call_id not in self.seen, f"call id {call_id} recurs"
        assert re.fullmatch(_PLAIN, name), f"invalid tool name {name!r}"
        assert isinstance(arguments, dict), f"the arguments of {call_id} are not an object"
        self.seen.add(call_id)
        self.waiting.append(call_id)

    def result(self, call_id):
        assert call_id in self.waiting, f"result {call_id} answers no open call"
        self.waiting.remove(call_id)

    def settled(self):
        assert not self.waiting, f"calls {self.waiting} are not followed by their results"


def assert_valid_chat(items):
    pairing = _Pairing(r".{1,40}")
    for item in items:
        assert item["content"] or item.get("tool_calls"), f"empty message {item}"
        if item["role"] == "tool":
            pairing.result(item["tool_call_id"])
            continue
        pairing.settled()
        for call in item.get("tool_calls", ()):
            function = call["function"]
            pairing.call(call["id"], function["name"], json.loads(function["arguments"]))
    pairing.settled()


def assert_valid_responses(items):
    pairing = _Pairing(_PLAIN)
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type")
        if kind == "function_call":
            pairing.call(item["call_id"], item["name"], json.loads(item["arguments"]))
        elif kind == "function_call_output":
            pairing.result(item["call_id"])
        elif kind == "reasoning":
            assert item["encrypted_content"], "reasoning without its blob"
            led_to = following.get("role") or following.get("type")
            assert led_to in ("assistant", "function_call", "reasoning"), "dangling reasoning"
        else:
            assert item["content"], f"empty message {item}"
            if item["role"] == "user":
                pairing.settled()
    pairing.settled()


def assert_valid_messages(items):
    pairing = _Pairing(_PLAIN)
    assert not items or items[0]["role"] == "user", "the history does not open with the user"
    for item in items:
        assert item["content"], f"empty message {item}"
        if item["role"] == "assistant":
            pairing.settled()
        for block in item["content"]:
            if block["type"] == "tool_use":
                pairing.call(block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result":
                assert block["content"], "empty result"
                pairing.result(block["tool_use_id"])
            elif block["type"] == "thinking":
                assert block["signature"], "unsigned thinking"
            elif block["type"] == "text":
                assert block["text"].strip(), "blank text"
                if item["role"] == "user":
                    pairing.settled()  # results come before text
        if item["role"] == "user":
            pairing.settled()
    pairing.settled()
