"""Cutting a text into parts that each fit in one message."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from wakeful.core.markdown import open_fence

_LONGEST_FENCE = 40  # a longer opening line is not repeated, since it could fill every part


def utf16_length(text: str) -> int:
    """Return the length as chat apps count it, where an emoji is two."""
    return len(text.encode("utf-16-le")) // 2


def split(
    text: str, limit: int, *, size: Callable[[str], int] = utf16_length, is_markdown: bool = False
) -> Iterator[str]:
    """Yield parts whose `size` is within the limit. The same text always gives the same parts.

    A part ends with a paragraph, a line or a word if one is near. In Markdown, a code block that
    is cut is opened again in the next part.
    """
    while text:
        part = _first_part(text, limit, size)
        text = text[len(part) :].lstrip("\n")
        fence = open_fence(part) if is_markdown and text else ""
        if fence and len(fence) < min(_LONGEST_FENCE, len(part) // 2):
            text = fence + text
        if part.strip():
            yield part


def _first_part(text: str, limit: int, size: Callable[[str], int]) -> str:
    room = max(limit, 1)
    while True:
        part = _up_to_a_gap(text, room)
        taken = size(part)
        if taken <= limit or len(part) == 1:
            return part
        room = max(len(part) * limit // taken, 1)


def _up_to_a_gap(text: str, room: int) -> str:
    if len(text) > room:
        for gap in ("\n\n", "\n", " "):
            if (end := text.rfind(gap, room // 2, room)) > 0:
                return text[: end + len(gap)]
    return text[:room]
