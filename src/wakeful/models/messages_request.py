"""Requests in Anthropic's Messages protocol."""

from __future__ import annotations

from collections.abc import Sequence

from wakeful.core.messages import AssistantMessage, ToolCall, ToolResult
from wakeful.models.base import Request
from wakeful.models.requests import (
    Builder,
    Input,
    Json,
    Text,
    call_input,
    call_name,
    in_base64,
    output_schema,
    parts_for,
    text_of,
)

_MARK = {"cache_control": {"type": "ephemeral"}}

_LEAST_BUDGET = 1024
_BUDGETS = {"minimal": _LEAST_BUDGET, "low": 2048, "medium": 8192, "high": 16_384}
_LARGEST_BUDGET = 24_576


class MessagesBuilder(Builder):
    path = "/v1/messages"

    def _fields(self, request: Request) -> Json:
        cap = request.max_output or self._vendor.max_output or _LARGEST_BUDGET
        fields: Json = {"max_tokens": cap, **self._thinking(request.effort, cap)}
        schema, is_closed = output_schema(request, self._profile) or (None, False)
        if is_closed:  # any other is refused
            config = fields.setdefault("output_config", {})
            config["format"] = {"type": "json_schema", "schema": schema}
        if request.tools:
            fields["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters}
                for t in request.tools
            ]
        if request.system.strip():
            fields["system"] = [{"type": "text", "text": request.system}]
        if request.purpose == "chat":  # writing to the cache costs extra, so one-off calls do not
            fields.update(_MARK)  # at the top, it marks the end of the history
            if preamble := fields.get("system") or fields.get("tools"):
                preamble[-1].update(_MARK)
        return fields

    def _thinking(self, effort: str | None, cap: int) -> Json:
        profile = self._profile
        if (effort := profile.nearest_effort(effort)) is None:
            return {}
        if effort == "none":
            return {"thinking": {"type": profile.thinking_off}} if profile.thinking_off else {}
        if not profile.thinking_budget:
            return {
                "thinking": {"type": "adaptive", "display": "summarized"},
                "output_config": {"effort": effort},
            }
        budget = min(_BUDGETS.get(effort, _LARGEST_BUDGET), cap - _LEAST_BUDGET)
        if budget < _LEAST_BUDGET:
            return {}  # the cap leaves no room both to think and to answer
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    def _response(self, message: AssistantMessage) -> list[Json]:
        blocks: list[Json] = []
        for part in parts_for(self._endpoint.name, message):
            if isinstance(part, Text):
                blocks.append({"type": "text", "text": part.text})
            elif isinstance(part, ToolCall):
                call = {"id": self._ids.assign(part), "name": call_name(part)}
                blocks.append({"type": "tool_use", **call, "input": call_input(part)})
            elif part.opaque and "signature" in part.opaque:
                signature = part.opaque["signature"]
                blocks.append({"type": "thinking", "thinking": part.text, "signature": signature})
            elif part.opaque and "redacted" in part.opaque:
                blocks.append({"type": "redacted_thinking", "data": part.opaque["redacted"]})
        return [{"role": "assistant", "content": blocks}]

    def _inputs(self, messages: Sequence[Input]) -> list[Json]:
        blocks: list[Json] = []
        for message in messages:
            if isinstance(message, ToolResult):
                blocks.append(
                    {
                        "type": "tool_result",
                        "tool_use_id": self._ids.of(message),
                        "content": _content(message),
                        "is_error": message.is_error,
                    }
                )
            else:
                blocks += _content(message)
        return [{"role": "user", "content": blocks}]


def _content(message: Input) -> list[Json]:
    sources = (
        {"type": "base64", "media_type": image.media_type, "data": in_base64(image)}
        for image in message.images
    )
    images = [{"type": "image", "source": source} for source in sources]
    return [{"type": "text", "text": text_of(message)}, *images]
