"""Streams in OpenAI's Responses protocol."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from wakeful.core.messages import Usage
from wakeful.models.base import Chunk, ReasoningChunk, TextChunk
from wakeful.models.decoding import Billing, Count, Decoder, Draft, TokenDetails, draft_call
from wakeful.models.vendors import Endpoint


class _Part(Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct):
    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None  # text for a function; the provider's own tools have other forms


class _Usage(Billing):
    input_tokens: Count = None
    output_tokens: Count = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None


class _Response(Struct):
    output: list[_Item] | None = None
    usage: _Usage | None = None
    error: Any = None
    incomplete_details: dict[str, Any] | None = None


class _Event(Struct):
    type: str = ""
    output_index: int = 0
    summary_index: int = 0
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    # The SDK's types have an error's fields at the top; real traffic nests them.
    error: Any = None
    code: Any = None
    message: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ITEM_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}


class ResponsesDecoder(Decoder):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._items: dict[tuple[int, str], Draft] = {}
        self._refusing = False

    def feed(self, data: bytes) -> list[Chunk]:
        if data == b"[DONE]":  # proxies add it
            return []
        event = self._parse(_EVENT, data)
        kind, index = event.type, event.output_index
        if kind in _ITEM_OF_DELTA and isinstance(event.delta, str):
            self._refusing |= kind == "response.refusal.delta"
            return _add(self._draft(index, _ITEM_OF_DELTA[kind]), event.delta)
        if kind == "response.reasoning_summary_part.added" and event.summary_index:
            return _add(self._draft(index, "reasoning"), "\n\n")
        if kind.startswith("response.output_item.") and event.item:
            return self._item(index, event.item, done=kind.endswith(".done"))
        if kind == "error" or event.error:
            raise self._failure(event.error or {"code": event.code, "message": event.message})
        if kind in _ENDINGS:
            return self._end(kind, event.response or _Response())
        return []

    def _draft(self, index: int, kind: str) -> Draft:
        if (index, kind) not in self._items:
            if kind == "function_call":
                draft = draft_call(None, None)
            else:
                draft = Draft("text" if kind == "message" else "reasoning")
            self._items[index, kind] = self._begin(draft)
        return self._items[index, kind]

    def _item(self, index: int, item: _Item, *, done: bool) -> list[Chunk]:
        if item.type not in _ITEM_OF_DELTA.values():
            return []  # the provider's own tools are not ours to run
        draft = self._draft(index, item.type)
        if item.call_id and draft.wire_id not in ("", item.call_id):  # every index is 0, or absent
            del self._items[index, item.type]
            draft = self._draft(index, item.type)
        draft.name, draft.wire_id = item.name or draft.name, item.call_id or draft.wire_id
        return _complete(draft, item) if done else []

    def _catch_up(self, output: list[_Item]) -> list[Chunk]:
        """Return the chunks for items that the server sent only in its last event."""
        calls = {each.wire_id: each for each in self._drafts if each.kind == "call"}
        has_text = any(each.kind == "text" and each.text for each in self._drafts)
        chunks: list[Chunk] = []
        for item in output:
            if item.type == "message" and not has_text:
                chunks += _complete(self._begin(Draft("text")), item)
            elif item.type == "function_call" and not calls:
                chunks += _complete(self._begin(draft_call(item.name, item.call_id)), item)
            elif item.call_id in calls and not calls[item.call_id].whole:
                chunks += _complete(calls[item.call_id], item)
        return chunks

    def _end(self, kind: str, response: _Response) -> list[Chunk]:
        if usage := response.usage:
            cache = usage.input_tokens_details or TokenDetails()
            output = usage.output_tokens_details or TokenDetails()
            counted = Usage(
                input_tokens=usage.input_tokens or 0,
                output_tokens=usage.output_tokens or 0,
                cache_read_tokens=cache.cached_tokens or 0,
                cache_write_tokens=cache.cache_write_tokens or 0,
                reasoning_tokens=output.reasoning_tokens or 0,
            )
            self._record_usage(counted, usage.billed_usd())
        if kind == "response.failed":
            raise self._failure(response.error)
        self.done = True
        if self._refusing or (response.incomplete_details or {}).get("reason") == "content_filter":
            self._finish = "refusal"
        else:
            self._finish = "length" if kind == "response.incomplete" else "end"
        return self._catch_up(response.output or []) if self._finish == "end" else []


def _complete(draft: Draft, item: _Item) -> list[Chunk]:
    """Replace what streamed with the finished item, which is all that some servers send."""
    draft.opaque = _opaque(item)
    whole, streamed = _text_of(item), draft.text
    chunks = _add(draft, whole[len(streamed) :]) if whole.startswith(streamed) else []
    draft.pieces = [whole or streamed]
    if draft.kind == "call" and item.status != "incomplete" and not draft.whole:
        chunks.append(draft.announce())
    return chunks


def _add(draft: Draft, text: str) -> list[Chunk]:
    if not text:
        return []
    if draft.kind == "call":
        return [draft.add_arguments(text)]
    draft.pieces.append(text)
    return [TextChunk(text) if draft.kind == "text" else ReasoningChunk(text)]


def _text_of(item: _Item) -> str:
    if item.type == "function_call":
        return item.arguments if isinstance(item.arguments, str) else ""
    if item.summary:
        return "\n\n".join(part.text or "" for part in item.summary)
    return "".join(part.text or part.refusal or "" for part in item.content or ())


def _opaque(item: _Item) -> dict[str, Any] | None:
    """Return the fields that later requests must send back with the item."""
    kept: dict[str, Any] = {k: v for k, v in (("id", item.id), ("phase", item.phase)) if v}
    if item.type == "reasoning":
        if not item.encrypted_content:
            return None  # a bare id is refused, since nothing was stored under it
        summary = [{"type": "summary_text", "text": each.text} for each in item.summary or ()]
        kept.update(type="reasoning", summary=summary, encrypted_content=item.encrypted_content)
    return {"item": kept} if kept else None
