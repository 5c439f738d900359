"""What the turn loop needs from a model, whoever serves it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Hashable, Sequence
from typing import Any, Literal

from msgspec import Struct

from wakeful.core.events import Purpose
from wakeful.core.messages import AssistantMessage, Message, ToolCall, Usage


class Price(Struct, frozen=True, omit_defaults=True):
    """Dollars per million tokens. Cached tokens cost as much as input unless priced apart."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def cost(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        return (
            max(usage.input_tokens - read - written, 0) * self.input
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


class ModelSpec(Struct, frozen=True, omit_defaults=True):
    """A model as a routine pins it: enough to reach the same one later, and never a key."""

    name: str  # PROVIDER:MODEL
    protocol: str = ""
    base_url: str | None = None
    price: Price | None = None  # the user's own figure


class ToolSchema(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class Request(Struct, frozen=True):
    """One model call. Every call in `messages` has its result, and `tools` is sorted.

    `output_schema` is a JSON schema for the text of the reply. A model that cannot be constrained
    to it does not see it, so describe the format in the prompt too, and validate the reply.
    """

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()
    max_output: int | None = None
    effort: str | None = None
    purpose: Purpose = "chat"
    output_schema: dict[str, Any] | None = None


class TextChunk(Struct, frozen=True):
    text: str


class ReasoningChunk(Struct, frozen=True):
    text: str


class ArgumentsChunk(Struct, frozen=True):
    call_id: str
    name: str
    text: str


class CallChunk(Struct, frozen=True):
    """A call whose arguments are whole, while the response may still be streaming."""

    call: ToolCall


class Reply(Struct, frozen=True):
    """The last chunk of every stream that does not raise."""

    message: AssistantMessage
    usage: Usage | None = None
    finish: Literal["end", "tool_calls", "length", "pause", "refusal"] = "end"
    billed_usd: float | None = None  # the provider's own figure, which replaces `Model.cost`


Chunk = TextChunk | ReasoningChunk | ArgumentsChunk | CallChunk | Reply


class Model(ABC):
    """One model behind one account."""

    name: str
    account: str  # models with the same account share their rate limits
    has_own_key: bool = False  # given in code, and not read from the environment
    context_window: int
    max_output: int | None = None
    price: Price | None = None  # None is unknown, not free
    identity: Hashable = None  # if set, models with the same one are interchangeable

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Make one attempt: end with a `Reply`, or raise `ModelError`."""

    def cost(self, usage: Usage) -> float | None:
        return self.price.cost(usage) if self.price else None

    async def aclose(self) -> None:  # noqa: B027  (many models have nothing open)
        """Close connections. The model opens them again if it is used again."""
