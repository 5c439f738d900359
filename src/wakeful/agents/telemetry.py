"""Events as OpenTelemetry spans and metrics, in the GenAI semantic conventions.

Wakeful installs no provider. Until the user has, nothing here imports OpenTelemetry.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from wakeful.core import events
from wakeful.core.codec import encode
from wakeful.core.events import Event
from wakeful.core.messages import Usage

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram, MeterProvider
    from opentelemetry.trace import Span, TracerProvider

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_ON = ("true", "span_only", "span_and_event")

# The vendors that the conventions spell differently.
_PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "bedrock": "aws.bedrock",
}
_DURATIONS = {
    "invoke_agent": "gen_ai.invoke_agent.duration",
    "chat": "gen_ai.client.operation.duration",
    "execute_tool": "gen_ai.execute_tool.duration",
}
# The conventions' own steps, carried on past 82 s since turns and tools can take far longer.
_SECONDS = [0.01 * 2**power for power in range(19)]
_TOKENS = [4**power for power in range(14)]


@dataclass
class _Operation:
    """A turn, model call or tool call that has not ended."""

    span: Span
    duration: Histogram
    labels: dict[str, str]  # those attributes that have few enough values for a metric
    started: float = field(default_factory=time.monotonic)
    text: list[str] = field(default_factory=list)

    def end(self, error_type: str | None = None, description: str | None = None) -> None:
        from opentelemetry.trace import StatusCode

        if error_type:
            self.labels["error.type"] = error_type
            self.span.set_attribute("error.type", error_type)
            self.span.set_status(StatusCode.ERROR, description)
        self.duration.record(time.monotonic() - self.started, self.labels)
        self.span.end()


# Weak, so that a turn that was abandoned in the middle of a call leaves nothing here.
_running_tools: WeakValueDictionary[str, _Operation] = WeakValueDictionary()


def telemetry_observer() -> Callable[[Event], None] | None:
    """Return an observer for one turn, or for calls outside any turn.

    None while telemetry is off.
    """
    if "opentelemetry.trace" not in sys.modules and "opentelemetry.metrics" not in sys.modules:
        return None
    from opentelemetry import metrics, trace

    instruments = _instruments(trace.get_tracer_provider(), metrics.get_meter_provider())
    return _Observer(instruments) if instruments else None


def tool_span(call_id: str) -> AbstractContextManager[object]:
    """Make current the span that the call's `ToolStarted` opened, so that others nest in it."""
    operation = _running_tools.get(call_id)
    if operation is None:
        return nullcontext()
    from opentelemetry.trace import use_span

    return use_span(operation.span, record_exception=False, set_status_on_exception=False)


class _Instruments:
    def __init__(self, traces: TracerProvider, meters: MeterProvider) -> None:
        self.tracer = traces.get_tracer("wakeful")
        histogram = meters.get_meter("wakeful").create_histogram
        self.tokens = histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self.durations = {
            operation: histogram(name, "s", explicit_bucket_boundaries_advisory=_SECONDS)
            for operation, name in _DURATIONS.items()
        }


@cache
def _instruments(traces: TracerProvider, meters: MeterProvider) -> _Instruments | None:
    # The API's own providers are placeholders, there because some library imported it.
    placeholders = ("opentelemetry.trace", "opentelemetry.metrics")
    if all(type(each).__module__.startswith(placeholders) for each in (traces, meters)):
        return None
    return _Instruments(traces, meters)


class _Observer:
    def __init__(self, instruments: _Instruments) -> None:
        self._instruments = instruments
        self._capture = os.environ.get(_CAPTURE, "").strip().lower() in _CAPTURE_ON
        self._turn: _Operation | None = None
        self._open: dict[str, _Operation] = {}  # by message id or call id
        self._arguments: dict[str, dict[str, Any]] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case events.TextDelta():
                if self._capture and event.message_id in self._open:
                    self._open[event.message_id].text.append(event.text)
            case events.TurnStarted():
                self._turn = self._start(event, "invoke_agent", "", {})
            case events.TurnEnded():
                self._end_turn(event)
            case events.ModelCallStarted():
                self._start_model_call(event)
            case events.ModelCallEnded():
                self._end_model_call(event)
            case events.ToolCalled() if self._capture:
                self._arguments[event.call_id] = event.arguments
            case events.ToolStarted():
                self._open[event.call_id] = _running_tools[event.call_id] = self._start_tool(event)
            case events.ToolSucceeded() | events.ToolFailed():
                self._end_tool(event)

    def _start(self, event: Event, kind: str, subject: str, labels: dict[str, str]) -> _Operation:
        from opentelemetry.trace import SpanKind, set_span_in_context

        labels = {"gen_ai.operation.name": kind, **labels}
        place = {
            "gen_ai.conversation.id": event.conversation,
            "wakeful.turn": event.turn,
            "wakeful.routine": event.routine,
            "wakeful.tick": event.tick,
        }
        span = self._instruments.tracer.start_span(
            f"{kind} {subject}".rstrip(),
            context=set_span_in_context(self._turn.span) if self._turn else None,
            kind=SpanKind.CLIENT if kind == "chat" else SpanKind.INTERNAL,
            attributes={**labels, **_known(place)},
        )
        return _Operation(span, self._instruments.durations[kind], labels)

    def _end_turn(self, event: events.TurnEnded) -> None:
        turn, self._turn = self._turn, None
        if turn is None:
            return
        turn.span.set_attributes(
            _spent(event.usage, event.cost_usd)
            | _known({"wakeful.outcome": event.outcome, "wakeful.reason": event.reason})
        )
        self._capture_reply(turn, event.text, failed=event.error is not None)
        if event.error:
            turn.end(event.error.kind, event.error.message)
        else:
            turn.end()

    def _start_model_call(self, event: events.ModelCallStarted) -> None:
        vendor, _, model = event.model.removeprefix("pydantic-ai:").partition(":")
        model = model or vendor
        labels = {
            "gen_ai.provider.name": _PROVIDERS.get(vendor, vendor),
            "gen_ai.request.model": model,
            "wakeful.purpose": event.purpose,
        }
        call = self._open[event.message_id] = self._start(event, "chat", model, labels)
        call.span.set_attribute("wakeful.attempt", event.attempt)

    def _end_model_call(self, event: events.ModelCallEnded) -> None:
        call = self._open.pop(event.message_id, None)
        if call is None:  # telemetry was turned on in the middle of the call
            return
        if usage := event.usage:
            call.span.set_attributes(_spent(usage, event.cost_usd))
            for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
                self._instruments.tokens.record(count, {**call.labels, "gen_ai.token.type": kind})
        self._capture_reply(call, "".join(call.text), failed=event.error is not None)
        call.end(None if event.error is None else "model_error", event.error)

    def _start_tool(
        self, event: events.ToolStarted | events.ToolSucceeded | events.ToolFailed
    ) -> _Operation:
        labels = {"gen_ai.tool.name": event.name, "gen_ai.tool.type": "function"}
        call = self._start(event, "execute_tool", event.name, labels)
        call.span.set_attribute("gen_ai.tool.call.id", event.call_id)
        if (arguments := self._arguments.pop(event.call_id, None)) is not None:
            call.span.set_attribute("gen_ai.tool.call.arguments", encode(arguments))
        return call

    def _end_tool(self, event: events.ToolSucceeded | events.ToolFailed) -> None:
        # A call that was denied ends without having started, and is still worth seeing.
        call = self._open.pop(event.call_id, None) or self._start_tool(event)
        if isinstance(event, events.ToolFailed):
            # A tool's error is its output, which is content like any other.
            call.end("tool_error", event.text if self._capture else None)
            return
        if self._capture:
            call.span.set_attribute("gen_ai.tool.call.result", event.text)
        call.end()

    def _capture_reply(self, operation: _Operation, text: str, *, failed: bool) -> None:
        if self._capture and text:
            reply = {
                "role": "assistant",
                "parts": [{"type": "text", "content": text}],
                "finish_reason": "error" if failed else "stop",
            }
            operation.span.set_attribute("gen_ai.output.messages", encode([reply]))


def _spent(usage: Usage, cost_usd: float | None) -> dict[str, Any]:
    return _known(
        {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
            "wakeful.cost_usd": cost_usd,
        }
    )


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
