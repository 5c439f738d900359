"""A conversation's history, in a form that belongs to no provider."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple


class Image(Struct, frozen=True):
    """A picture in a message or a tool's result."""

    data: bytes
    media_type: str = "image/png"


class Usage(Struct, frozen=True):
    """Token counts. Input includes the cached tokens, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )

    def __sub__(self, other: Usage) -> Usage:
        return self + Usage(*(-count for count in astuple(other)))


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """A call that the model asked for."""

    id: str  # ours, since providers' ids can be blank or recur
    name: str
    arguments: str  # as the model wrote them, which may not be JSON
    wire_id: str = ""  # the provider's id
    opaque: dict[str, Any] | None = None  # to be echoed to the model that made the call


class Reasoning(Struct, frozen=True, omit_defaults=True):
    """One block of a model's reasoning."""

    text: str = ""
    opaque: dict[str, Any] | None = None  # a signature or an encrypted blob


class _Message(Struct, frozen=True, omit_defaults=True, tag_field="role"):
    @property
    def role(self) -> str:
        return str(self.__struct_config__.tag)


class UserMessage(_Message, frozen=True, tag="user"):
    """What a person or a routine said."""

    text: str
    images: tuple[Image, ...] = ()
    ids: tuple[str, ...] = ()  # the waiting messages that were joined into this one
    situation: str = ""  # such as the date and time; the model reads it after the text

    @property
    def text_for_model(self) -> str:
        """The text with the situation after it, which is what a provider is sent."""
        return "\n\n".join(filter(None, (self.text, self.situation)))


class AssistantMessage(_Message, frozen=True, tag="assistant"):
    """One response. Its opaque parts are replayed only to the model named in `model`."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: tuple[Reasoning, ...] = ()
    id: str = ""
    model: str = ""
    opaque: dict[str, Any] | None = None
    input_tokens: int = 0  # of its request, as reported, so a later turn knows how full it is


class ToolResult(_Message, frozen=True, tag="tool"):
    """The answer to one call."""

    call_id: str
    name: str
    text: str  # what the model sees
    is_error: bool = False
    images: tuple[Image, ...] = ()
    full_text: str | None = None  # set when `text` is only the head and the tail
    metadata: dict[str, Any] | None = None


Message = UserMessage | AssistantMessage | ToolResult


def in_request_order(messages: Iterable[Message]) -> list[Message]:
    """Put each result after its call, in the order of the calls, and drop results with no call.

    Results are journalled as they finish, so that a crash loses none.
    """
    history = list(messages)
    results = {each.call_id: each for each in history if isinstance(each, ToolResult)}
    ordered: list[Message] = []
    for message in history:
        if isinstance(message, ToolResult):
            continue
        ordered.append(message)
        if isinstance(message, AssistantMessage):
            ordered += [results[call.id] for call in message.calls if call.id in results]
    return ordered


def open_calls(messages: Iterable[Message]) -> list[ToolCall]:
    """Return the calls that have no result yet."""
    calls: dict[str, ToolCall] = {}
    for message in messages:
        if isinstance(message, AssistantMessage):
            calls.update((call.id, call) for call in message.calls)
        elif isinstance(message, ToolResult):
            calls.pop(message.call_id, None)
    return list(calls.values())
