"""Token counts without a tokenizer: an estimate for compaction, an upper bound for budgets."""

from __future__ import annotations

from collections.abc import Callable

from wakeful.core.codec import encode
from wakeful.core.messages import AssistantMessage, Message, UserMessage
from wakeful.models.base import Request

_FRAME = 4  # the role and delimiters around a message or a call
_IMAGE = 1600

_FRAME_AT_MOST = 48  # with the id of a call
_IMAGE_AT_MOST = 48_200  # gpt-4o-mini, at eight tiles
_TOOL_PREAMBLE_AT_MOST = 800  # what providers add to the system prompt when tools are offered


def estimate_tokens(message: Message) -> int:
    """Return about how many tokens of the context window a message takes."""
    return _count(message, _likely, _FRAME, _IMAGE)


def estimate_request(request: Request) -> int:
    """Return about how many tokens of the context window a request takes."""
    tools = _likely(encode(request.tools)) if request.tools else 0
    return _likely(request.system) + tools + sum(map(estimate_tokens, request.messages))


def estimate_images(message: Message) -> int:
    """Return the part of `estimate_tokens` that is images, on which models differ widely."""
    return 0 if isinstance(message, AssistantMessage) else _IMAGE * len(message.images)


def upper_estimate(request: Request) -> int:
    """Return the most input tokens that a provider could bill: no token is shorter than a byte."""
    tools = _bytes(encode(request.tools)) + _TOOL_PREAMBLE_AT_MOST if request.tools else 0
    messages = sum(
        _count(message, _bytes, _FRAME_AT_MOST, _IMAGE_AT_MOST) for message in request.messages
    )
    return _FRAME_AT_MOST + _bytes(request.system) + tools + messages


def _count(message: Message, measure: Callable[[str], int], frame: int, image: int) -> int:
    text = message.text_for_model if isinstance(message, UserMessage) else message.text
    total = frame + measure(text)
    if not isinstance(message, AssistantMessage):
        return total + image * len(message.images)
    for call in message.calls:
        total += frame + measure(call.name) + measure(call.arguments)
        if call.opaque:
            total += measure(encode(call.opaque))
    for block in message.reasoning:
        # An encrypted blob stands for the full reasoning, of which the text is a summary.
        total += max(measure(block.text), measure(encode(block.opaque)) if block.opaque else 0)
    return total


def _likely(text: str) -> int:
    """Count a token for four ASCII characters, and about one for each other character."""
    return (len(text) + 3) // 4 + (_bytes(text) - len(text)) * 3 // 8


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))
