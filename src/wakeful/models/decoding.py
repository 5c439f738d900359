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

_TICKS_PER_USD = 10**10


class TokenDetails(msgspec.Struct):
    """The breakdown of an input or output count, in both of OpenAI's protocols."""

    cached_tokens: Count = None
    cache_write_tokens: Count = None
    reasoning_tokens: Count = None


class Billing(msgspec.Struct):
    """The fields of a usage object in which providers say what a call cost.

    They have any type, since a figure that cannot be read must not lose the reply.
    """

    cost: Any = None  # dollars: OpenRouter and Vercel. Perplexity sends an object.
    is_byok: Any = None  # OpenRouter called the upstream provider with the user's own key
    cost_details: Any = None
    cost_in_usd_ticks: Any = None  # xAI

    def billed_usd(self) -> float | None:
        """Return what the call cost in dollars, or None if the provider does not say."""
        if (ticks := _amount(self.cost_in_usd_ticks)) is not None:
            return ticks / _TICKS_PER_USD
        cost = _amount(nested(self.cost, "total_cost") if type(self.cost) is dict else self.cost)
        if cost is None or not self.is_byok:
            return cost
        # `cost` is then only the gateway's fee, and the upstream provider bills the rest.
        upstream = _amount(nested(self.cost_details, "upstream_inference_cost"))
        return cost + upstream if upstream else None


def nested(value: object, *keys: str) -> object:
    """Return `value[key][key]...`, or None where the JSON has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _amount(value: object) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15:
        return float(value)
    return None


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
    """Return the JSON object that the text holds, or None if it holds anything else."""
    try:
        return msgspec.json.decode(well_formed(text), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None


def assemble(
    model: str,
    drafts: list[Draft],
    finish: Finish,
    usage: Usage | None,
    *,
    keep_order: bool,
    billed_usd: float | None = None,
) -> list[Chunk]:
    """Return a chunk for each call that is not announced yet, and then the reply.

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
    finish = "tool_calls" if calls and finish == "end" else finish
    return [*chunks, Reply(message, usage, finish, billed_usd)]


class Decoder(ABC):
    """Decodes one response. It raises only `ModelError`, whatever its input."""

    keeps_order = True

    def __init__(self, endpoint: Endpoint) -> None:
        self.done = False  # the protocol's last event has come
        self._endpoint = endpoint
        self._drafts: list[Draft] = []
        self._finish: Finish | None = None
        self._usage: Usage | None = None
        self._billed_usd: float | None = None

    @abstractmethod
    def feed(self, data: bytes) -> list[Chunk]:
        """Decode the data of one event, and return its chunks."""

    def close(self) -> list[Chunk]:
        """Return the chunks that remain once the stream has ended. The last is the `Reply`."""
        if self._finish is None and not self.done:
            raise broken_stream(self._endpoint, "the stream ended before the reply did")
        name, finish = self._endpoint.name, self._finish or "end"
        return assemble(
            name,
            self._drafts,
            finish,
            self._usage,
            keep_order=self.keeps_order,
            billed_usd=self._billed_usd,
        )

    def _record_usage(self, usage: Usage, billed_usd: float | None = None) -> None:
        if usage.total_tokens:  # a server that does not count tokens sends zeros
            self._usage = usage
            self._billed_usd = self._billed_usd if billed_usd is None else billed_usd

    def _begin(self, draft: Draft) -> Draft:
        self._drafts.append(draft)
        return draft

    def _parse(self, shape: msgspec.json.Decoder[T], data: bytes) -> T:
        try:
            try:
                return shape.decode(data)
            except ValueError:
                # Some servers cut a character in two. Replace it, and keep the reply.
                mended = json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False)
                return shape.decode(well_formed(mended))
        except (ValueError, RecursionError) as error:
            raise broken_stream(self._endpoint, f"an event could not be read ({error})") from error

    def _failure(self, body: object) -> ModelError:
        began = bool(self._drafts or self._usage)
        error = provider_error(self._endpoint, body, refused=not began)
        error.usage, error.billed_usd = self._usage, self._billed_usd
        return error
