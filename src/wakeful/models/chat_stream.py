"""Streams in the Chat Completions protocol, as its many servers really send them."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from wakeful.core.codec import encode
from wakeful.core.messages import Usage
from wakeful.models.base import Chunk, ReasoningChunk, TextChunk
from wakeful.models.decoding import (
    Billing,
    Count,
    Decoder,
    Draft,
    Finish,
    TokenDetails,
    draft_call,
    nested,
)
from wakeful.models.failures import broken_stream
from wakeful.models.vendors import Endpoint


class _Function(Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: dict[str, Any] | None = None


class _Part(Struct):
    """One part of a delta's content, which Mistral sends as a list."""

    text: str | None = None
    thinking: list[_Part] | None = None


class _Delta(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_CallPiece] | None = None
    provider_metadata: Any = None  # Vercel's gateway


class _Usage(Billing):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    prompt_cache_hit_tokens: Count = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None
    usage: _Usage | None = None  # Moonshot
    error: Any = None


class _Event(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
# OpenRouter's count of reasoning tokens can be a little above the completion that holds them.
_REASONING_MARGIN = 1.25
_FAILED = ("error", "network_error", "insufficient_system_resource")


class ChatDecoder(Decoder):
    keeps_order = False

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._text: Draft | None = None
        self._reasoning: Draft | None = None
        self._latest: Draft | None = None
        self._by_index: dict[int | None, Draft] = {}
        self._refusing = False

    def feed(self, data: bytes) -> list[Chunk]:
        if data == b"[DONE]":
            self.done = True
            return []
        event = self._parse(_EVENT, data)
        choice = event.choices[0] if event.choices else _Choice()
        if usage := event.usage or choice.usage:
            self._record_usage(_usage(usage, choice.delta), usage.billed_usd())
        if error := event.error or choice.error:
            raise self._failure(error)
        chunks = self._delta(choice.delta) if choice.delta else []
        if reason := choice.finish_reason:
            if reason in _FAILED:
                raise broken_stream(self._endpoint, f"it finished with {reason!r}")
            if self._finish in (None, "end"):  # it may come twice
                self._finish = "refusal" if self._refusing else _FINISHES.get(reason, "end")
        return chunks

    def _delta(self, delta: _Delta) -> list[Chunk]:
        chunks: list[Chunk] = []
        if thought := delta.reasoning_content or delta.reasoning:  # some send both
            chunks.append(self._think(thought))
            if delta.reasoning_content:
                self._opaque_reasoning()["reasoning_content"] = True
        for detail in delta.reasoning_details or ():
            _merge_detail(self._opaque_reasoning().setdefault("reasoning_details", []), detail)
        if isinstance(delta.content, list):
            for part in delta.content:
                chunks += [self._think(each.text) for each in part.thinking or () if each.text]
                chunks += [self._say(part.text)] if part.text else []
        elif delta.content:
            chunks.append(self._say(delta.content))
        if delta.refusal:
            self._refusing = True
            chunks.append(self._say(delta.refusal))
        for piece in delta.tool_calls or ():
            chunks += self._call_piece(piece)
        return chunks

    def _say(self, text: str) -> Chunk:
        self._text = self._text or self._begin(Draft("text"))
        self._text.pieces.append(text)
        return TextChunk(text)

    def _think(self, text: str) -> Chunk:
        self._reasoning = self._reasoning or self._begin(Draft("reasoning"))
        self._reasoning.pieces.append(text)
        return ReasoningChunk(text)

    def _opaque_reasoning(self) -> dict[str, Any]:
        self._reasoning = self._reasoning or self._begin(Draft("reasoning"))
        self._reasoning.opaque = self._reasoning.opaque or {}
        return self._reasoning.opaque

    def _call_piece(self, piece: _CallPiece) -> list[Chunk]:
        function = piece.function or _Function()
        name, given = function.name, function.arguments
        arguments = encode(given) if isinstance(given, dict) else given or ""
        chunks: list[Chunk] = []
        call = self._continued(piece, name, arguments)
        if call is None:
            if not (piece.id or name or arguments):
                return []
            previous = self._latest
            if previous and not previous.whole and previous.has_whole_arguments():
                chunks.append(previous.announce())
            call = self._by_index[piece.index] = self._begin(draft_call(name, piece.id))
        self._latest = call
        call.name, call.wire_id = call.name or name or "", call.wire_id or piece.id or ""
        if piece.extra_content:
            call.opaque = {"extra_content": piece.extra_content}
        if not arguments or (call.whole and arguments.strip() in ("", call.text.strip())):
            return chunks  # some servers repeat a whole call, which is still one call
        chunks.append(call.add_arguments(arguments))
        closing = arguments.rstrip().endswith("}")
        if closing and call.name and not call.whole and call.has_whole_arguments():
            chunks.append(call.announce())
        return chunks

    def _continued(self, piece: _CallPiece, name: str | None, arguments: str) -> Draft | None:
        """Return the call that a piece continues. Its index and id are both unreliable."""
        call = self._latest if piece.index is None else self._by_index.get(piece.index)
        if call is None:
            return None if piece.id or name else self._latest
        if piece.id and call.wire_id and piece.id != call.wire_id:
            return None
        if name and call.name and name != call.name:
            return None
        if name and call.whole and arguments.strip() not in ("", call.text.strip()):
            return None
        return call


def _merge_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """Add a piece of OpenRouter's reasoning, which streams in fragments and is sent back whole."""
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(piece.get("type")))
    last = details[-1] if details else {}
    if field and all(last.get(key) == piece.get(key) for key in ("type", "index")):
        joined = f"{last.get(field) or ''}{piece.get(field) or ''}"
        last.update({key: value for key, value in piece.items() if value}, **{field: joined})
    else:
        details.append(piece)


def _usage(usage: _Usage, delta: _Delta | None) -> Usage:
    prompt = usage.prompt_tokens or 0
    reasoning = (usage.completion_tokens_details or TokenDetails()).reasoning_tokens or 0
    # xAI and Gemini count reasoning in the total, but not in the completion.
    output = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt)
    # Vercel's gateway counts Gemini's reasoning in neither, but passes on Gemini's own counts.
    gemini = nested(delta and delta.provider_metadata, "google", "usageMetadata")
    if reasoning > _REASONING_MARGIN * output or nested(gemini, "candidatesTokenCount") == output:
        output += reasoning
    cache = usage.prompt_tokens_details or TokenDetails()
    return Usage(
        input_tokens=prompt,
        output_tokens=output,
        cache_read_tokens=cache.cached_tokens or usage.prompt_cache_hit_tokens or 0,
        cache_write_tokens=cache.cache_write_tokens or 0,
        reasoning_tokens=reasoning,
    )
