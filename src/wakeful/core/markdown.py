"""Markdown's code: finding fences in linear time, and quoting a span."""

from __future__ import annotations

import re
from collections.abc import Iterator

_FENCE = re.compile(r"\s*+(`{3,}+(?!.*`)|~{3,}+)")


def marked_lines(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each line with its ending, and whether a code fence is open where it starts."""
    fence = ""
    for line in text.splitlines(keepends=True):
        yield line, bool(fence)
        if not (found := _FENCE.match(line)):
            continue
        if not fence:
            fence = found[1]
        elif found[1].startswith(fence) and line.strip() == found[1]:
            fence = ""


def open_fence(text: str) -> str:
    """Return the line that opened a code block which the text leaves open, or ""."""
    opening = ""
    for line, is_inside in marked_lines(f"{text}\n."):
        if not is_inside:
            opening = line
    return opening if is_inside else ""


def fenced(text: str) -> str:
    """Return a code block that holds exactly the text."""
    fence = _backticks_around(text, at_least=3)
    return f"{fence}\n{text}\n{fence}"


def code_span(text: str) -> str:
    """Return the text as Markdown's inline code, even if it holds backticks."""
    ticks = _backticks_around(text, at_least=1)
    space = " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _backticks_around(text: str, *, at_least: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
