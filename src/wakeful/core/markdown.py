"""Finding Markdown's code fences, in linear time."""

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
