"""Requests in the Chat Completions protocol."""

from __future__ import annotations

from collections.abc import Sequence

from wakeful.core.messages import AssistantMessage, Image, ToolCall, ToolResult, UserMessage
from wakeful.models.base import Request
from wakeful.models.requests import (
    Builder,
    Input,
    Json,
    call_arguments,
    call_name,
    data_url,
    openai_format,
    text_of,
)


class ChatBuilder(Builder):
    path = "/chat/completions"

    def _fields(self, request: Request) -> Json:
        vendor, profile, model = self._vendor, self._profile, self._endpoint.model
        fields: Json = {}
        if vendor.asks_for_usage:
            fields["stream_options"] = {"include_usage": True}
        if request.tools:
            fields["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        if request.max_output:
            cap = "max_completion_tokens" if profile.needs_completion_cap else vendor.cap_field
            fields[cap] = request.max_output
        effort = profile.nearest_effort(request.effort)
        if effort and vendor.nests_effort:
            fields["reasoning"] = {"effort": effort}
        elif effort:
            fields["reasoning_effort"] = effort
        if described := openai_format(request, profile):
            fields["response_format"] = {"type": "json_schema", "json_schema": described}
        if vendor.takes_cache_key:
            fields["prompt_cache_key"] = self._cache_key(request)
        if request.purpose == "chat" and model.startswith(vendor.cache_marks_for):
            fields["cache_control"] = {"type": "ephemeral"}
        return fields

    def _opening(self, request: Request) -> list[Json]:
        return [{"role": "system", "content": request.system}] if request.system else []

    def _response(self, message: AssistantMessage) -> list[Json]:
        own = message.model == self._endpoint.name
        item: Json = {"role": "assistant", "content": message.text or None}
        reasoning = message.reasoning if own else ()
        opaque = {key: value for each in reasoning for key, value in (each.opaque or {}).items()}
        if "reasoning_details" in opaque:
            item["reasoning_details"] = opaque["reasoning_details"]
        replay = self._profile.replays_reasoning
        if replay == "always" or (replay == "as_sent" and "reasoning_content" in opaque):
            item["reasoning_content"] = "".join(each.text for each in reasoning)
        if not message.calls:
            return [item]
        calls = item["tool_calls"] = [self._call(call, own) for call in message.calls]
        if signature := self._vendor.unsigned_call:  # only a step's first call is signed
            calls[0].setdefault("extra_content", {"google": {"thought_signature": signature}})
        return [item]

    def _call(self, call: ToolCall, own: bool) -> Json:
        function = {"name": call_name(call), "arguments": call_arguments(call)}
        item: Json = {"id": self._ids.assign(call), "type": "function", "function": function}
        if own and call.opaque and "extra_content" in call.opaque:
            item["extra_content"] = call.opaque["extra_content"]
        return item

    def _inputs(self, messages: Sequence[Input]) -> list[Json]:
        results = [each for each in messages if isinstance(each, ToolResult)]
        items: list[Json] = [
            {"role": "tool", "tool_call_id": self._ids.of(result), "content": text_of(result)}
            for result in results
        ]
        # A result holds only text here, so its images follow in a user message.
        said = [
            _user(f"Images from the result of {result.name}:", result.images)
            for result in results
            if result.images
        ]
        said += [_user(text_of(m), m.images) for m in messages if isinstance(m, UserMessage)]
        if items and said and not self._vendor.user_may_follow_result:
            items.append({"role": "assistant", "content": "I have the results."})
        return items + said


def _user(text: str, images: Sequence[Image]) -> Json:
    if not images:
        return {"role": "user", "content": text}
    pictures = [{"type": "image_url", "image_url": {"url": data_url(each)}} for each in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *pictures]}
