"""The diff that a person is shown before approving a write."""

from __future__ import annotations

import re
from difflib import unified_diff

from wakeful.core.text import spelled_out

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_CONTEXT = 3
_COMPARED_LINES = 1000  # difflib can take cubic time, so a longer change is shown whole


def write_diff(path: str, before: str | None, after: str) -> str:
    """Return a unified diff, with invisible characters spelled out. None is a missing file."""
    name = spelled_out(path).replace("\n", "\\n")
    old, new = _LINE.findall(before or ""), _LINE.findall(after)
    heading = [f"--- {'/dev/null' if before is None else name}", f"+++ {name}"]
    if old == new:
        return "\n".join([*heading, "(An empty file.)" if before is None else "(No change.)"])
    start = max(_shared(old, new) - _CONTEXT, 0)
    old, new = old[start:], new[start:]
    if end := max(min(_shared(old[::-1], new[::-1]), len(old), len(new)) - 2 * _CONTEXT, 0):
        old, new = old[:-end], new[:-end]
    if max(len(old), len(new)) <= _COMPARED_LINES:
        lines = list(unified_diff(old, new, n=_CONTEXT))[2:]
    else:
        lines = [f"@@ -1,{len(old)} +1,{len(new)} @@\n"]
        lines += [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    return "\n".join([*heading, *(_shown(line, start) for line in lines)])


def _shared(one: list[str], other: list[str]) -> int:
    """Return how many lines both start with."""
    differing = (n for n, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def _shown(line: str, skipped: int) -> str:
    if line.startswith("@@"):
        return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line.strip())
    text = "\t".join(map(spelled_out, line.removesuffix("\n").split("\t")))
    return text if line.endswith("\n") else f"{text}\n\\ No newline at end of file"
