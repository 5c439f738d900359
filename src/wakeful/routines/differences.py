"""How a watched text changed, short enough for a prompt."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from difflib import unified_diff
from itertools import islice

from wakeful.core.text import clip

ROOM = 8000  # characters
_LINE = 1000
_CONTEXT = 200
_DIFFED_LINES = 300  # difflib can take cubic time


def describe_change(before: str | None, after: str, room: int = ROOM) -> str:
    """Return a watch's first output, or how its output changed, in `room` characters."""
    if before is None:
        return clip(f"First output:\n{after or '(empty)'}", room)
    old, new = (text.split("\n") for text in _changed_parts(before, after))
    if max(len(old), len(new)) <= _DIFFED_LINES:
        diff = islice(unified_diff(old, new, n=2, lineterm=""), 3, None)
        lines = ["..." if line.startswith("@@") else line for line in diff]
    else:
        lines = [*_only_in(old, new, "-"), *_only_in(new, old, "+")]
        lines = lines or ["The same lines, in another order."]
    shown = "\n".join(clip(line, _LINE) for line in lines)
    return clip(f"Changes (- before, + now):\n{shown}", room)


def _changed_parts(before: str, after: str) -> tuple[str, str]:
    """Return both texts without the start and end that they share, but for a little context.

    Cutting by characters finds a change in the middle of one enormous line, too.
    """
    head = _shared_start(before, after)
    before, after = before[head:], after[head:]
    tail = _shared_start(before[::-1], after[::-1])
    return before[: len(before) - tail], after[: len(after) - tail]


def _shared_start(one: str, other: str) -> int:
    sizes = range(1, min(len(one), len(other)) + 1)
    shared = bisect_left(sizes, True, key=lambda size: one[:size] != other[:size])
    if shared <= _CONTEXT:
        return 0
    return one.find("\n", shared - _CONTEXT, shared) + 1 or shared - _CONTEXT


def _only_in(lines: list[str], others: list[str], sign: str) -> Iterable[str]:
    return (sign + line for line in (Counter(lines) - Counter(others)).elements())
