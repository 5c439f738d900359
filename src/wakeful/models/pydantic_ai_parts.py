"""Our messages as Pydantic AI's parts, and its stream events as our chunks."""

from __future__ import annotations

from typing import Any, cast

from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings, ThinkingEffort
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_jsonable_python

from wakeful.core.messages import AssistantMessage, Reasoning, ToolCall, ToolResult, Usage
from wakeful.models.base import ArgumentsChunk, Chunk, ReasoningChunk, Request, TextChunk
from wakeful.models.decoding import Draft, Finish, assemble, draft_call
from wakeful.models.requests import (
    CallIds,
    Input,
    Text,
    call_arguments,
    call_name,
    parts_for,
    sendable,
    text_of,
)
from wakeful.models.schemas import with_plain_root

_CALL_IDS = r"[A-Za-z0-9_-]{1,40}"
_OPAQUE_FIELDS = ("id", "signature", "provider_name", "provider_details")
_FINISHES: dict[str | None, Finish] = {"length": "length", "content_filter": "refusal"}


def settings(request: Request) -> ModelSettings:
    chosen = ModelSettings()
    if request.max_output:
        chosen["max_tokens"] = request.max_output
    if request.effort:
        chosen["thinking"] = request.effort != "none" and cast(ThinkingEffort, request.effort)
    return chosen


def parameters(request: Request, profile: ModelProfile) -> ModelRequestParameters:
    """Return the tools and the output schema. Pydantic AI fits schemas to its own providers."""
    tools = [
        ToolDefinition(name=t.name, description=t.description, parameters_json_schema=t.parameters)
        for t in request.tools
    ]
    # Many providers refuse a schema beside tools, and its profiles do not say which.
    if request.output_schema is None or tools or not profile.get("supports_json_schema_output"):
        return ModelRequestParameters(function_tools=tools)
    output = OutputObjectDefinition(with_plain_root(request.output_schema), name="output")
    return ModelRequestParameters(output_mode="native", output_object=output)


def history(model: str, request: Request) -> list[ai.ModelMessage]:
    ids = CallIds(_CALL_IDS)
    messages: list[ai.ModelMessage] = []
    inputs: list[ai.ModelRequestPart] = []
    if request.system:
        inputs.append(ai.SystemPromptPart(request.system))
    for message in sendable(request.messages, first=True):
        if not isinstance(message, AssistantMessage):
            inputs.append(_input(message, ids))
            continue
        if inputs:
            messages.append(ai.ModelRequest(inputs))
            inputs = []
        parts = [_output(part, ids) for part in parts_for(model, message)]
        made_by = next((part.provider_name for part in parts if part.provider_name), None)
        messages.append(ai.ModelResponse(parts, provider_name=made_by))
    return [*messages, ai.ModelRequest(inputs)] if inputs else messages


def _input(message: Input, ids: CallIds) -> ai.ModelRequestPart:
    images = [ai.BinaryContent(each.data, media_type=each.media_type) for each in message.images]
    content: Any = [text_of(message), *images] if images else text_of(message)
    if isinstance(message, ToolResult):
        part = ai.ToolReturnPart(message.name, content, ids.of(message))
        part.outcome = "failed" if message.is_error else "success"
        return part
    return ai.UserPromptPart(content)


def _output(
    part: Text | Reasoning | ToolCall, ids: CallIds
) -> ai.TextPart | ai.ThinkingPart | ai.ToolCallPart:
    kept = (part.opaque or {}).get("part", {})
    if isinstance(part, ToolCall):
        return ai.ToolCallPart(call_name(part), call_arguments(part), ids.assign(part), **kept)
    return (ai.TextPart if isinstance(part, Text) else ai.ThinkingPart)(part.text, **kept)


class Reader:
    """Reads one response. The reply is built from the final message, not from the events."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._calls: dict[int, Draft] = {}

    def feed(self, event: ai.ModelResponseStreamEvent) -> list[Chunk]:
        match event:
            case ai.PartStartEvent(part=ai.TextPart(content=text)) if text:
                return [TextChunk(text)]
            case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)) if text:
                return [TextChunk(text)]
            case ai.PartStartEvent(part=ai.ThinkingPart(content=thought)) if thought:
                return [ReasoningChunk(thought)]
            case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=str(thought))):
                return [ReasoningChunk(thought)]
            case ai.PartStartEvent(part=ai.ToolCallPart() as part):
                call = self._calls[event.index] = draft_call(part.tool_name, part.tool_call_id)
                return [call.add_arguments(part.args_as_json_str())] if part.args else []
            case ai.PartDeltaEvent(delta=ai.ToolCallPartDelta(args_delta=str(piece))):
                if known := self._calls.get(event.index):
                    return [ArgumentsChunk(known.id, known.name, piece)]
            case ai.PartEndEvent(part=ai.ToolCallPart() as part) if event.index in self._calls:
                call = _fill(self._calls[event.index], part)
                if part.args and not call.whole and call.has_whole_arguments():
                    return [call.announce()]
        return []

    def close(self, response: ai.ModelResponse) -> list[Chunk]:
        drafts, calls = [], [self._calls[index] for index in sorted(self._calls)]
        for part in response.parts:
            if isinstance(part, ai.ToolCallPart):
                drafts.append(_fill(calls.pop(0) if calls else draft_call(None, None), part))
            elif isinstance(part, ai.TextPart):
                drafts.append(Draft("text", [part.content], _opaque(part)))
            elif isinstance(part, ai.ThinkingPart):
                drafts.append(Draft("reasoning", [part.content], _opaque(part)))
        counts = response.usage
        usage = Usage(
            input_tokens=counts.input_tokens,
            output_tokens=counts.output_tokens,
            cache_read_tokens=counts.cache_read_tokens,
            cache_write_tokens=counts.cache_write_tokens,
            reasoning_tokens=counts.details.get("reasoning_tokens", 0),
        )
        finish = _FINISHES.get(response.finish_reason, "end")
        counted = usage if usage.total_tokens else None
        return assemble(self._model, drafts, finish, counted, keep_order=True)


def _fill(call: Draft, part: ai.ToolCallPart) -> Draft:
    call.name, call.wire_id, call.opaque = part.tool_name, part.tool_call_id, _opaque(part)
    call.pieces = [part.args if isinstance(part.args, str) else part.args_as_json_str()]
    return call


def _opaque(part: ai.TextPart | ai.ThinkingPart | ai.ToolCallPart) -> dict[str, Any] | None:
    kept = {name: value for name in _OPAQUE_FIELDS if (value := getattr(part, name, None))}
    return {"part": to_jsonable_python(kept, bytes_mode="base64")} if kept else None
