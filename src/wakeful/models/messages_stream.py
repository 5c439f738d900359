"""Streams in Anthropic's Messages protocol."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from wakeful.core.codec import encode
from wakeful.core.messages import Usage
from wakeful.models.base import Chunk, ReasoningChunk, TextChunk
from wakeful.models.decoding import Count, Decoder, Draft, Finish, draft_call
from wakeful.models.vendors import Endpoint


class _Details(Struct):
    thinking_tokens: Count = None


class _Usage(Struct):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    output_tokens_details: _Details | None = None


class _Block(Struct):
    """The start of a block, or a delta: the two share their fields."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: Any = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Message(Struct):
    usage: _Usage | None = None


class _Event(Struct):
    type: str = ""
    index: int = 0
    message: _Message | None = None
    content_block: _Block | None = None
    delta: _Block | None = None
    usage: _Usage | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_FINISHES: dict[str, Finish] = {"max_tokens": "length", "pause_turn": "pause", "refusal": "refusal"}


class MessagesDecoder(Decoder):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._blocks: dict[int, Draft] = {}
        self._counts = _Usage()

    def feed(self, data: bytes) -> list[Chunk]:
        if data == b"[DONE]":  # proxies add it
            return []
        event = self._parse(_EVENT, data)
        match event.type:
            case "content_block_delta" if event.delta and event.index in self._blocks:
                return _add(self._blocks[event.index], event.delta)
            case "content_block_start" if event.content_block:
                return self._start(event.index, event.content_block)
            case "content_block_stop" if draft := self._blocks.pop(event.index, None):
                # A block that the output limit cuts off is stopped too.
                if draft.kind == "call" and draft.has_whole_arguments():
                    return [draft.announce()]
            case "message_start" if event.message:
                self._count(event.message.usage)
            case "message_delta":
                self._count(event.usage)
                self._stop(event.delta.stop_reason if event.delta else None)
            case "message_stop":
                self.done = True
            case _ if event.type == "error" or event.error:
                raise self._failure(event.error)
        return []

    def _start(self, index: int, block: _Block) -> list[Chunk]:
        match block.type:
            case "text":
                draft = Draft("text")
            case "thinking":
                draft = Draft("reasoning")
            case "redacted_thinking":
                draft = Draft("reasoning", opaque={"redacted": block.data})
            case "tool_use":
                draft = draft_call(block.name, block.id)
                block.partial_json = encode(block.input) if block.input else None
            case _:
                return []  # the provider's own tools are not ours to run
        self._blocks[index] = self._begin(draft)
        return _add(draft, block)

    def _count(self, usage: _Usage | None) -> None:
        """Update the token counts. They are running totals, and each event has only some."""
        if usage:
            present = {key: value for key, value in asdict(usage).items() if value is not None}
            self._counts = replace(self._counts, **present)

    def _stop(self, reason: str | None) -> None:
        counts = self._counts
        read, written = counts.cache_read_input_tokens or 0, counts.cache_creation_input_tokens or 0
        usage = Usage(
            input_tokens=(counts.input_tokens or 0) + read + written,
            output_tokens=counts.output_tokens or 0,
            cache_read_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=(counts.output_tokens_details or _Details()).thinking_tokens or 0,
        )
        self._record_usage(usage)
        if reason == "model_context_window_exceeded":
            raise self._failure("the reply exceeds the context window")
        if reason:
            self._finish = _FINISHES.get(reason, "end")


def _add(draft: Draft, delta: _Block) -> list[Chunk]:
    if draft.kind == "text" and delta.text:
        draft.pieces.append(delta.text)
        return [TextChunk(delta.text)]
    if draft.kind == "call" and delta.partial_json:
        return [draft.add_arguments(delta.partial_json)]
    if draft.kind == "reasoning" and delta.signature:
        draft.opaque = {"signature": (draft.opaque or {}).get("signature", "") + delta.signature}
    if draft.kind == "reasoning" and delta.thinking:
        draft.pieces.append(delta.thinking)
        return [ReasoningChunk(delta.thinking)]
    return []
