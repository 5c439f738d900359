"""Repairs for sloppy replies, applied to every model call whoever serves the model.

`mend_stream` repairs one response as it streams. `Mending` looks at finished steps, and says when
the model has to be asked again and what the turn's answer is.
"""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from wakeful.core.errors import ModelError
from wakeful.core.messages import AssistantMessage, Reasoning, ToolCall, ToolResult
from wakeful.models.base import (
    Chunk,
    Model,
    ReasoningChunk,
    Reply,
    Request,
    TextChunk,
)
from wakeful.models.decoding import parse_arguments

# Of one response. Both are beyond the output limit of any model that has one.
MAX_DELTAS = 500_000
MAX_CHARACTERS = 16_000_000

_REASONING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # Gemma
    "[THINK]": "[/THINK]",  # Magistral
}
# The chat templates of DeepSeek R1 and QwQ put the opening tag in the prompt.
_LONE_CLOSING_TAG = re.compile(r"^</think>[ \t\r]*+$", re.MULTILINE)

# How models' chat templates open a call, which a server with no parser for them passes on as text.
_CALL_MARKUP = re.compile(
    r"^[ \t]*+(?:<(?:\w{1,20}:)?(?:tool_call|function_calls)>|<function=\w|\[TOOL_CALLS\]"
    r"|<\|python_tag\|>|<\|tool_calls?(?:_section_begin|_start)?\|>"
    r"|<\uff5ctool\u2581calls\u2581begin\uff5c>)",
    re.MULTILINE,
)
_FENCED = re.compile(r"```\w*+\n(.*)```", re.DOTALL)

# Tools that only record something, so the text beside a call of them can be the answer.
_RECORDING_TOOLS = frozenset({"memory", "schedule_followup", "cancel_followup"})
_SHORT = 160  # characters
_ANNOUNCEMENT = re.compile(
    r"\b(?:let me|i['\u2019]ll|i will|going to|saving|updating)\b|(?::|\.\.\.|…)\Z", re.IGNORECASE
)
_CONFIRMATION = re.compile(r"\b(?:saved|noted|stored|memory|remembered|done)\b", re.IGNORECASE)
_MARKER = re.compile(r"[A-Z]\\?_[A-Z]")  # such as HEARTBEAT_OK, which is an answer in itself

Slip = Literal["call_as_text", "empty_answer", "memory_errors"]

CORRECTIONS: dict[Slip, str] = {
    "call_as_text": (
        "You wrote a tool call as text, so it was not run. Call the tool through the tool-calling "
        "interface if you have that tool. Otherwise give your answer."
    ),
    "empty_answer": (
        "Your reply was empty. Give your answer now, from the results that you have. "
        "Do not repeat calls that have succeeded."
    ),
    "memory_errors": "Leave the memory as it is: do not call it again. Give your whole answer now.",
}
CALL_AS_TEXT = (
    "The model wrote a tool call as text twice, so it was not run. Turn on tool calling in the "
    "model's server, or use another model."
)


async def mend_stream(model: Model, request: Request) -> AsyncGenerator[Chunk, None]:
    """Stream one response, with reasoning that the model wrote inline turned into reasoning.

    Raises `ModelError` once the response passes `MAX_DELTAS` or `MAX_CHARACTERS`.
    """
    splitter, deltas, characters = _ReasoningSplitter(), 0, 0
    async with aclosing(model.stream(request)) as chunks:
        async for chunk in chunks:
            if type(chunk) is Reply:
                for piece in splitter.flush():
                    yield piece
                yield replace(chunk, message=_separate_reasoning(chunk.message))
                continue
            deltas += 1
            characters += len(getattr(chunk, "text", ""))
            if deltas > MAX_DELTAS or characters > MAX_CHARACTERS:
                raise ModelError(
                    "error",
                    f"The response of {model.name} did not end within the limit of "
                    f"{MAX_DELTAS:,} deltas or {MAX_CHARACTERS:,} characters.",
                )
            if not splitter.in_answer and type(chunk) is TextChunk:
                for piece in splitter.feed(chunk.text):
                    yield piece
            else:
                yield chunk


class _ReasoningSplitter:
    """Splits streamed text into the reasoning blocks that it starts with, and the answer.

    A tag anywhere else is part of the answer, which may well be about such tags.
    """

    def __init__(self) -> None:
        self.in_answer = False
        self._closing_tag = ""  # set while inside a block
        self._had_block = False
        self._held = ""  # may turn out to be the start of a tag

    def feed(self, text: str) -> list[TextChunk | ReasoningChunk]:
        chunks: list[TextChunk | ReasoningChunk] = []
        text, self._held = self._held + text, ""
        while text:
            if self._closing_tag:
                thought, closed, text = text.partition(self._closing_tag)
                if closed:
                    self._closing_tag = ""
                else:
                    thought = self._hold_partial_tag(thought)
                chunks += [ReasoningChunk(thought)] if thought else []
                continue
            start = text.lstrip()
            text = start if self._had_block else text
            if tag := next(filter(start.startswith, _REASONING_TAGS), None):
                self._closing_tag, self._had_block = _REASONING_TAGS[tag], True
                text = start.removeprefix(tag)
                continue
            if len(text) < _SHORT and any(tag.startswith(start) for tag in _REASONING_TAGS):
                self._held = text
            else:
                self.in_answer = True
                chunks.append(TextChunk(text))
            break
        return chunks

    def flush(self) -> list[TextChunk | ReasoningChunk]:
        held, self._held = self._held, ""
        return [ReasoningChunk(held) if self._closing_tag else TextChunk(held)] if held else []

    def _hold_partial_tag(self, text: str) -> str:
        at = text.rfind(self._closing_tag[0])
        if at < 0 or not self._closing_tag.startswith(text[at:]):
            return text
        self._held = text[at:]
        return text[:at]


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the inline reasoning that a whole reply starts with, and the answer after it."""
    splitter = _ReasoningSplitter()
    pieces = splitter.feed(text) + splitter.flush()
    thought = "".join(each.text for each in pieces if isinstance(each, ReasoningChunk))
    answer = "".join(each.text for each in pieces if isinstance(each, TextChunk))
    if answer == text and (found := _LONE_CLOSING_TAG.search(answer)):
        before = answer[: found.start()]
        if "<think>" not in before and not _in_fence(before):
            return before, answer[found.end() :].lstrip()
    return thought, answer


def _separate_reasoning(message: AssistantMessage) -> AssistantMessage:
    thought, answer = split_reasoning(message.text)
    if answer == message.text:
        return message
    blocks = (Reasoning(thought),) if thought.strip() else ()
    return replace(message, text=answer, reasoning=message.reasoning + blocks)


class Mending(Struct, omit_defaults=True):
    """What a turn's steps so far mean for its answer. It is part of the checkpoint."""

    early_answer: str = ""  # written beside calls that only record something
    reported: bool = False  # the `report` tool has the answer, so the reply may be empty
    corrected: tuple[Slip, ...] = ()  # each slip is corrected once

    def note_calls(
        self, text: str, calls: Sequence[ToolCall], results: Sequence[ToolResult]
    ) -> None:
        """Take note of a finished step that called tools."""
        self.reported |= any(each.name == "report" and not each.is_error for each in results)
        # This model can make real calls, so a long turn is not failed for a second slip.
        self.corrected = tuple(each for each in self.corrected if each != "call_as_text")
        text = text.strip()
        if any(call.name not in _RECORDING_TOOLS for call in calls):
            self.early_answer = ""
        elif len(text) > len(self.early_answer) and not _is_narration(text):
            self.early_answer = text

    def answer(self, final_text: str) -> str:
        """Return the turn's answer, given the text of its last response."""
        early, final = self.early_answer, final_text.strip()
        if not early or self.reported:
            return final_text
        if not final:
            return early
        only_confirms = len(final) < min(len(early) / 2, _SHORT) and _CONFIRMATION.search(final)
        return f"{early}\n\n{final}" if only_confirms and not _MARKER.search(final) else final_text

    def find_slip(self, answer: str, tools: Collection[str], *, after_calls: bool) -> Slip | None:
        """Return what is wrong with a final answer, if anything."""
        if _is_call_as_text(answer.strip(), tools):
            return "call_as_text"
        return "empty_answer" if after_calls and not answer.strip() and not self.reported else None


def stuck_on_memory(stop_reason: str, last_calls: Sequence[ToolCall]) -> bool:
    """Return whether a turn is being stopped only because its calls of `memory` get nowhere."""
    stuck = stop_reason in ("consecutive_errors_exceeded", "loop_detected")
    return stuck and {call.name for call in last_calls} == {"memory"}


def _is_narration(text: str) -> bool:
    return len(text) <= _SHORT and "\n" not in text and bool(_ANNOUNCEMENT.search(text))


def _is_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Return whether the text is a call, or ends with a call of one of these tools."""
    if text.endswith((">", "}", "]", ")")) and (found := _CALL_MARKUP.search(text)):
        before, call = text[: found.start()], text[found.start() :]
        return not before or (not _in_fence(before) and any(name in call for name in tools))
    fenced = _FENCED.fullmatch(text)
    value = parse_arguments(fenced[1] if fenced else text) or {}
    shaped = value.keys() - {"type"} in ({"name", "arguments"}, {"name", "parameters"})
    return shaped and isinstance(value["name"], str) and value["name"] in tools


def _in_fence(text_before: str) -> bool:
    return text_before.count("```") % 2 == 1
