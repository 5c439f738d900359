"""Requests in OpenAI's Responses protocol. Nothing is stored at the provider."""

from __future__ import annotations

from collections.abc import Sequence

from wakeful.core.messages import AssistantMessage, Reasoning, ToolCall, ToolResult
from wakeful.models.base import Request
from wakeful.models.requests import (
    Builder,
    Input,
    Json,
    Text,
    call_arguments,
    call_name,
    data_url,
    openai_format,
    parts_for,
    text_of,
)

_LEAST_CAP = 16


class ResponsesBuilder(Builder):
    path = "/responses"
    history_field = "input"

    def _fields(self, request: Request) -> Json:
        profile = self._profile
        fields: Json = {"store": False}
        if profile.efforts:  # a model that does not reason refuses this
            fields["include"] = ["reasoning.encrypted_content"]
        if request.system and profile.caches_instructions:
            fields["instructions"] = request.system
        if request.tools:
            fields["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                    "strict": False,  # the default would make every parameter required
                }
                for tool in request.tools
            ]
        if request.max_output:
            fields["max_output_tokens"] = max(request.max_output, _LEAST_CAP)
        if effort := profile.nearest_effort(request.effort):
            fields["reasoning"] = {"effort": effort}  # a summary needs a verified organisation
        if described := openai_format(request, profile):
            fields["text"] = {"format": {"type": "json_schema", **described}}
        if self._vendor.takes_cache_key:
            fields["prompt_cache_key"] = self._cache_key(request)
        return fields

    def _opening(self, request: Request) -> list[Json]:
        as_input = request.system and not self._profile.caches_instructions
        return [{"role": "developer", "content": request.system}] if as_input else []

    def _response(self, message: AssistantMessage) -> list[Json]:
        parts = parts_for(self._endpoint.name, message)
        # An item's id refers to the reasoning before it, so ids are sent only if all of that is.
        replayable = [each for each in parts if isinstance(each, Reasoning) and _item(each)]
        with_ids = len(replayable) == len(message.reasoning)
        items = []
        for part in parts:
            if isinstance(part, Text):
                items.append(_text(part, with_ids))
            elif isinstance(part, ToolCall):
                items.append(self._call(part, with_ids))
            elif with_ids:
                items.append(_item(part))
        return items

    def _call(self, call: ToolCall, with_id: bool) -> Json:
        return {
            **(_item(call) if with_id else {}),
            "type": "function_call",
            "call_id": self._ids.assign(call),
            "name": call_name(call),
            "arguments": call_arguments(call),
        }

    def _inputs(self, messages: Sequence[Input]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": self._ids.of(m), "output": _content(m)}
            if isinstance(m, ToolResult)
            else {"role": "user", "content": _content(m)}
            for m in messages
        ]


def _item(part: Text | Reasoning | ToolCall) -> Json:
    """Return what the decoder kept of the item that this part came in."""
    return dict((part.opaque or {}).get("item", {}))


def _text(part: Text, with_id: bool) -> Json:
    kept = _item(part)
    if with_id and "id" in kept:
        content = [{"type": "output_text", "text": part.text, "annotations": []}]
        fixed = {"type": "message", "role": "assistant", "status": "completed"}
        return {**kept, **fixed, "content": content}
    kept.pop("id", None)
    return {**kept, "role": "assistant", "content": part.text}


def _content(message: Input) -> str | list[Json]:
    if not message.images:
        return text_of(message)
    images = [
        {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
        for image in message.images
    ]
    return [{"type": "input_text", "text": text_of(message)}, *images]
