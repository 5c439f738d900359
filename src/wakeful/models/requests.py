"""What the request builders share: repairing a history, and encoding each message only once."""

from __future__ import annotations

import base64
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from msgspec.structs import replace

from wakeful.core.codec import encode
from wakeful.core.logs import log
from wakeful.core.messages import (
    AssistantMessage,
    Image,
    Message,
    Reasoning,
    ToolCall,
    ToolResult,
    UserMessage,
)
from wakeful.models import schemas
from wakeful.models.base import Chunk, Reply, Request, ToolSchema
from wakeful.models.decoding import parse_arguments
from wakeful.models.offered_tools import OfferedTools, wire_name
from wakeful.models.profiles import ModelProfile, profile_of
from wakeful.models.vendors import Endpoint

if TYPE_CHECKING:
    from hashlib import _Hash as Hash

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
    """Builds the request bodies of one history. It does no I/O, and keeps what it has encoded.

    Some models refuse their own reasoning once the system prompt, the tools or an earlier message
    has changed. Their replies are stored with a digest of all that the request held, and a reply's
    reasoning is sent back only where what precedes it has the same digest.
    """

    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._vendor = endpoint.vendor
        self._profile = profile_of(endpoint)
        self._sent_digest = ""
        self._reset("", ())

    def _reset(self, system: str, tools: tuple[ToolSchema, ...]) -> None:
        self._preamble = system, tools
        self._tools = OfferedTools(self._endpoint.name, self._profile, tools)
        self._messages: list[Message] = []  # those that `_encoded` holds
        self._encoded = bytearray()
        self._ids = CallIds(self._vendor.call_ids)
        self._digest = sha256(encode((system, self._tools.schemas)).encode())

    @property
    def size(self) -> int:
        return len(self._encoded)

    def build(self, request: Request) -> bytes:
        """Return the body. If the request extends the last one, only what is new is encoded."""
        messages, preamble = list(request.messages), (request.system, tuple(request.tools))
        # Both comparisons are quick, since they compare the same objects.
        if preamble != self._preamble or messages[: len(self._messages)] != self._messages:
            self._reset(*preamble)
        request = replace(request, tools=self._tools.schemas)
        # What follows the last response may yet be joined by more input, so it is not kept.
        start, end = len(self._messages), len(messages)
        while end > start and not _is_response(messages[end - 1]):
            end -= 1
        self._encoded += self._encode(messages[start:end], self._digest)
        self._messages = messages[:end]
        digest = self._digest.copy()
        opening, tail = _items(self._opening(request)), self._encode(messages[end:], digest)
        self._sent_digest = digest.hexdigest()
        items = b"".join((opening, self._encoded, tail))
        fields = encode({"model": self._endpoint.model, "stream": True, **self._fields(request)})
        return b'%s,"%s":[%s]}' % (fields[:-1].encode(), self.history_field.encode(), items[1:])

    def received(self, chunk: Chunk) -> Chunk:
        """Return a chunk of the response to the last body, with real tool names and the digest."""
        chunk = self._tools.with_real_names(chunk)
        if self._profile.binds_reasoning and isinstance(chunk, Reply) and chunk.message.reasoning:
            opaque = {**(chunk.message.opaque or {}), "prefix": self._sent_digest}
            return replace(chunk, message=replace(chunk.message, opaque=opaque))
        return chunk

    def _encode(self, messages: Sequence[Message], digest: Hash) -> bytes:
        encoded = bytearray()

        def add(items: list[Json]) -> None:
            data = _items(items)
            encoded.extend(data)
            if self._profile.binds_reasoning:
                digest.update(data)

        for _, run in groupby(sendable(messages, first=not self._encoded), _is_response):
            inputs: list[Input] = []
            for message in run:
                if isinstance(message, AssistantMessage):
                    add(self._response(self._without_stale_reasoning(message, digest)))
                else:
                    inputs.append(message)
            if inputs:
                add(self._inputs(inputs))
        return bytes(encoded)

    def _without_stale_reasoning(self, message: AssistantMessage, digest: Hash) -> AssistantMessage:
        if not (self._profile.binds_reasoning and message.reasoning):
            return message
        if (message.opaque or {}).get("prefix") == digest.hexdigest():
            return message
        return replace(message, reasoning=(), opaque=None)

    def _opening(self, request: Request) -> list[Json]:
        """Return the items that go before the history."""
        return []

    def _cache_key(self, request: Request) -> str:
        prefix = encode((self._endpoint.model, request.system, request.tools))
        return sha256(prefix.encode()).hexdigest()[:32]

    @abstractmethod
    def _fields(self, request: Request) -> Json:
        """Return the body apart from the history."""

    @abstractmethod
    def _response(self, message: AssistantMessage) -> list[Json]: ...

    @abstractmethod
    def _inputs(self, messages: Sequence[Input]) -> list[Json]:
        """Return the items for the tool results and user messages between two responses."""


class KeptBuilders:
    """The builders of turns that are between two steps.

    A cancelled turn never takes its builder again, so past a limit the oldest are dropped.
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
    """Return the messages without empty responses. If `first`, they start with the user."""
    kept = [m for m in messages if not isinstance(m, AssistantMessage) or _is_response(m)]
    return [UserMessage(NOTHING), *kept] if first and kept and _is_response(kept[0]) else kept


def parts_for(model: str, message: AssistantMessage) -> list[Text | Reasoning | ToolCall]:
    """Return a response's parts in order, with nothing opaque unless `model` made it."""
    if message.model == model:
        parts = _laid_out(message) or [*message.reasoning, Text(message.text), *message.calls]
    else:
        calls = (ToolCall(c.id, c.name, c.arguments, c.wire_id) for c in message.calls)
        parts = [Text(message.text), *calls]
    parts = [part for part in parts if not isinstance(part, Text) or part.text.strip()]
    while parts and isinstance(parts[-1], Reasoning):  # providers refuse trailing reasoning
        parts.pop()
    return parts


def _laid_out(message: AssistantMessage) -> list[Text | Reasoning | ToolCall]:
    """Return the parts in their recorded order, or none if the record is absent or outdated."""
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


def output_schema(request: Request, profile: ModelProfile) -> tuple[Json, bool] | None:
    """Return the schema to constrain the reply with, and whether it is closed; or None."""
    schema, support = request.output_schema, profile.output_schema
    if schema is None or support == "never" or (request.tools and support == "without_tools"):
        return None
    if not profile.closed_schemas:
        return schema, False
    try:
        schema = schemas.with_plain_root(schema)
        if schema.get("type") != "object":
            return None
        return schemas.closed(schema), True
    except schemas.UnfitSchemaError as error:
        log.debug("The output schema cannot be enforced: %s.", error)
        return schema, False


def openai_format(request: Request, profile: ModelProfile) -> Json | None:
    """Return the output schema as both of OpenAI's protocols describe one, or None."""
    if (chosen := output_schema(request, profile)) is None:
        return None
    schema, is_closed = chosen
    strict = is_closed and schemas.requires_everything(schema)
    return {"name": "output", "schema": schema, "strict": strict}


def call_name(call: ToolCall) -> str:
    """Return the name to send. A model can invent one that its provider refuses in a history."""
    return wire_name(call.name)


def call_input(call: ToolCall) -> Json:
    """Return the arguments as an object. Servers refuse a history that holds anything else."""
    parsed = parse_arguments(call.arguments.strip() or "{}")
    return {"invalid_arguments": call.arguments} if parsed is None else parsed


def call_arguments(call: ToolCall) -> str:
    """Return the arguments as JSON text, unchanged if valid, so that the prompt cache matches."""
    valid = parse_arguments(call.arguments) is not None
    return call.arguments if valid else encode(call_input(call))


def text_of(message: Input) -> str:
    text = message.text_for_model if isinstance(message, UserMessage) else message.text
    return NOTHING if not text or text.isspace() else text


def in_base64(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{in_base64(image)}"


def _is_response(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and bool(message.calls or message.text.strip())


def _items(items: list[Json]) -> bytes:
    """Return the items of a JSON array, each after a comma."""
    return f",{encode(items)[1:-1]}".encode() if items else b""
