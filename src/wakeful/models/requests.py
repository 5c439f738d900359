"""What the request builders share: a history repaired for the wire, and encoded only once."""

from __future__ import annotations

import base64
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

from wakeful.core.codec import encode
from wakeful.core.messages import (
    AssistantMessage,
    Image,
    Message,
    Reasoning,
    ToolCall,
    ToolResult,
    UserMessage,
)
from wakeful.models.base import Request
from wakeful.models.decoding import parse_arguments
from wakeful.models.vendors import Endpoint

Json = dict[str, Any]
Input = UserMessage | ToolResult

NOTHING = "(empty)"  # providers refuse blank content
_KEPT_HISTORIES = 512
_KEPT_BYTES = 32 * 2**20


class Text(NamedTuple):
    text: str
    opaque: Json | None = None


class CallIds:
    """The ids of one history's calls on the wire. Each depends only on the calls before it."""

    def __init__(self, valid: str) -> None:
        self._valid = re.compile(valid).fullmatch
        self._given: dict[str, str] = {}
        self._taken: set[str] = set()

    def assign(self, call: ToolCall) -> str:
        chosen = next(c for c in self._candidates(call) if self._valid(c) and c not in self._taken)
        self._given[call.id] = chosen
        self._taken.add(chosen)
        return chosen

    def of(self, result: ToolResult) -> str:
        return self._given.get(result.call_id, result.call_id)

    @staticmethod
    def _candidates(call: ToolCall) -> Iterator[str]:
        yield call.wire_id
        yield call.id
        digest = encode(call.id)
        while True:  # nine letters and digits suit every vendor
            digest = sha256(digest.encode()).hexdigest()
            yield digest[:9]


class Builder(ABC):
    """Builds the request bodies of one history. Pure, but for remembering what it has encoded."""

    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._vendor = endpoint.vendor
        self._reset()

    def _reset(self) -> None:
        self._settled: list[Message] = []
        self._encoded = bytearray()
        self._ids = CallIds(self._vendor.call_ids)

    @property
    def size(self) -> int:
        return len(self._encoded)

    def build(self, request: Request) -> bytes:
        """The body. If the history extends the last one, only what is new is encoded."""
        messages = list(request.messages)
        if messages[: len(self._settled)] != self._settled:  # quick: they are the same objects
            self._reset()
        # What follows the last response may yet be joined by more input, so it is not kept.
        start, end = len(self._settled), len(messages)
        while end > start and not _is_response(messages[end - 1]):
            end -= 1
        self._encoded += self._encode(messages[start:end])
        self._settled = messages[:end]
        opening, tail = _items(self._opening(request)), self._encode(messages[end:])
        items = b"".join((opening, self._encoded, tail))
        fields = encode({"model": self._endpoint.model, "stream": True, **self._fields(request)})
        return b'%s,"%s":[%s]}' % (fields[:-1].encode(), self.history_field.encode(), items[1:])

    def _encode(self, messages: Sequence[Message]) -> bytes:
        items: list[Json] = []
        for _, run in groupby(sendable(messages, first=not self._encoded), _is_response):
            inputs: list[Input] = []
            for message in run:
                if isinstance(message, AssistantMessage):
                    items += self._response(message)
                else:
                    inputs.append(message)
            if inputs:
                items += self._inputs(inputs)
        return _items(items)

    def _opening(self, request: Request) -> list[Json]:
        """Items that go before the history."""
        return []

    def _cache_key(self, request: Request) -> str:
        prefix = encode((self._endpoint.model, request.system, request.tools))
        return sha256(prefix.encode()).hexdigest()[:32]

    @abstractmethod
    def _fields(self, request: Request) -> Json:
        """The body apart from the history."""

    @abstractmethod
    def _response(self, message: AssistantMessage) -> list[Json]: ...

    @abstractmethod
    def _inputs(self, messages: Sequence[Input]) -> list[Json]:
        """All that came between two responses: results, and then what people said."""


class KeptBuilders:
    """The builders of turns that are between two steps.

    A turn that is cut short never comes back for its builder, so the oldest are dropped.
    """

    def __init__(self) -> None:
        self._by_turn: dict[int, Builder] = {}
        self._size = 0
        self._lock = threading.Lock()  # a model may serve several event loops

    def take(self, turn: int) -> Builder | None:
        with self._lock:
            return self._remove(turn)

    def keep(self, turn: int, builder: Builder) -> None:
        with self._lock:
            self._remove(turn)
            self._by_turn[turn] = builder
            self._size += builder.size
            while len(self._by_turn) > _KEPT_HISTORIES or self._size > _KEPT_BYTES:
                self._remove(next(iter(self._by_turn)))

    def _remove(self, turn: int) -> Builder | None:
        if builder := self._by_turn.pop(turn, None):
            self._size -= builder.size
        return builder


def sendable(messages: Sequence[Message], *, first: bool) -> list[Message]:
    """Without empty responses, and opened by the user, as some providers demand."""
    kept = [m for m in messages if not isinstance(m, AssistantMessage) or _is_response(m)]
    return [UserMessage(NOTHING), *kept] if first and kept and _is_response(kept[0]) else kept


def parts_for(model: str, message: AssistantMessage) -> list[Text | Reasoning | ToolCall]:
    """A response's parts in the order they came, with nothing opaque unless `model` made it."""
    if message.model == model:
        parts = _laid_out(message) or [*message.reasoning, Text(message.text), *message.calls]
    else:
        calls = (ToolCall(c.id, c.name, c.arguments, c.wire_id) for c in message.calls)
        parts = [Text(message.text), *calls]
    parts = [part for part in parts if not isinstance(part, Text) or part.text.strip()]
    while parts and isinstance(parts[-1], Reasoning):  # it is refused without what it led to
        parts.pop()
    return parts


def _laid_out(message: AssistantMessage) -> list[Text | Reasoning | ToolCall]:
    """Empty if the message has no layout, or has been changed since."""
    parts: list[Text | Reasoning | ToolCall] = []
    queues: dict[str, list[Any]] = {"reasoning": [*message.reasoning], "call": [*message.calls]}
    at = 0
    for kind, *rest in (message.opaque or {}).get("layout", ()):
        if kind == "text":
            length, opaque = rest
            parts.append(Text(message.text[at : at + length], opaque))
            at += length
        elif queues[kind]:
            parts.append(queues[kind].pop(0))
    return parts if at == len(message.text) and not any(queues.values()) else []


def call_name(call: ToolCall) -> str:
    """A model can invent a name that its provider then refuses to take back."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"


def call_input(call: ToolCall) -> Json:
    """The arguments as an object. Servers refuse a history that holds anything else."""
    parsed = parse_arguments(call.arguments.strip() or "{}")
    return {"invalid_arguments": call.arguments} if parsed is None else parsed


def call_arguments(call: ToolCall) -> str:
    """The arguments as JSON text, to the letter if they are sound, for the provider's cache."""
    sound = parse_arguments(call.arguments) is not None
    return call.arguments if sound else encode(call_input(call))


def text_of(message: Input) -> str:
    return NOTHING if not message.text or message.text.isspace() else message.text


def in_base64(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{in_base64(image)}"


def _is_response(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and bool(message.calls or message.text.strip())


def _items(items: list[Json]) -> bytes:
    """The items of a JSON array, each after a comma."""
    return f",{encode(items)[1:-1]}".encode() if items else b""
