"""What the stream decoders share. They do no I/O: events in, chunks out."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from wakeful.core.codec import new_id, well_formed
from wakeful.core.errors import ModelError
from wakeful.core.messages import AssistantMessage, Reasoning, ToolCall, Usage
from wakeful.models.base import ArgumentsChunk, CallChunk, Chunk, Reply
from wakeful.models.failures import broken_stream, provider_error
from wakeful.models.vendors import Endpoint

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)] | None
Finish = Literal["end", "tool_calls", "length", "pause", "refusal"]


class TokenDetails(msgspec.Struct):
    """The breakdown of an input or output count, in both of OpenAI's protocols."""

    cached_tokens: Count = None
    cache_write_tokens: Count = None
    reasoning_tokens: Count = None


@dataclass(slots=True)
class Draft:
    """A text, a block of reasoning or a call, while it streams."""

    kind: Literal["text", "reasoning", "call"]
    pieces: list[str] = field(default_factory=list)
    opaque: dict[str, Any] | None = None
    id: str = ""
    name: str = ""
    wire_id: str = ""
    whole: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def as_call(self) -> ToolCall:
        return ToolCall(self.id, self.name, self.text.strip() or "{}", self.wire_id, self.opaque)

    def add_arguments(self, text: str) -> ArgumentsChunk:
        self.pieces.append(text)
        return ArgumentsChunk(self.id, self.name, text)

    def announce(self) -> CallChunk:
        self.whole = True
        return CallChunk(self.as_call())

    def has_whole_arguments(self) -> bool:
        return parse_arguments(self.text) is not None


def draft_call(name: str | None, wire_id: str | None) -> Draft:
    return Draft("call", id=new_id("call"), name=name or "", wire_id=wire_id or "")


def parse_arguments(text: str) -> dict[str, Any] | None:
    """None unless the text is one whole JSON object."""
    try:
        return msgspec.json.decode(well_formed(text), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None


def assemble(
    model: str, drafts: list[Draft], finish: Finish, usage: Usage | None, *, keep_order: bool
) -> list[Chunk]:
    """The calls that are not announced yet, and then the reply.

    With `keep_order`, the message records how its parts were laid out: signed reasoning is
    valid only in its own place.
    """
    if finish in ("length", "refusal"):  # a call that was cut off must not run
        drafts = [each for each in drafts if each.kind != "call" or each.whole]
    calls = [each for each in drafts if each.kind == "call"]
    chunks: list[Chunk] = [call.announce() for call in calls if not call.whole]
    layout = [
        [each.kind, len(each.text), each.opaque] if each.kind == "text" else [each.kind]
        for each in drafts
    ]
    message = AssistantMessage(
        text="".join(each.text for each in drafts if each.kind == "text"),
        calls=tuple(call.as_call() for call in calls),
        reasoning=tuple(
            Reasoning(each.text, each.opaque) for each in drafts if each.kind == "reasoning"
        ),
        model=model,
        opaque={"layout": layout} if keep_order and any(each.opaque for each in drafts) else None,
    )
    # Vendors end a step that has calls with any reason, or none.
    return [*chunks, Reply(message, usage, "tool_calls" if calls and finish == "end" else finish)]


class Decoder(ABC):
    """Reads one response. Whatever it is fed, it raises nothing but `ModelError`."""

    keeps_order = True

    def __init__(self, endpoint: Endpoint) -> None:
        self.done = False  # the protocol's last event has come
        self._endpoint = endpoint
        self._drafts: list[Draft] = []
        self._finish: Finish | None = None
        self._usage: Usage | None = None

    @abstractmethod
    def feed(self, data: bytes) -> list[Chunk]:
        """Take the data of one event."""

    def close(self) -> list[Chunk]:
        """The stream has ended. The last chunk is the `Reply`."""
        if self._finish is None and not self.done:
            raise broken_stream(self._endpoint, "the stream ended before the reply did")
        name, finish = self._endpoint.name, self._finish or "end"
        return assemble(name, self._drafts, finish, self._usage, keep_order=self.keeps_order)

    def _report(self, usage: Usage) -> None:
        if usage.total_tokens:  # zeros are a server that does not count, not a call that was free
            self._usage = usage

    def _begin(self, draft: Draft) -> Draft:
        self._drafts.append(draft)
        return draft

    def _parse(self, shape: msgspec.json.Decoder[T], data: bytes) -> T:
        try:
            try:
                return shape.decode(data)
            except ValueError:
                # Some servers cut a character in two. That costs the character, not the reply.
                mended = json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False)
                return shape.decode(well_formed(mended))
        except (ValueError, RecursionError) as error:
            raise broken_stream(self._endpoint, f"an event could not be read ({error})") from error

    def _failure(self, body: object) -> ModelError:
        began = bool(self._drafts or self._usage)
        error = provider_error(self._endpoint, body, refused=not began)
        error.usage = self._usage
        return error
