"""Finding the part of a file that a mistaken `old_text` most likely meant."""

from __future__ import annotations

from collections import Counter, defaultdict
from difflib import get_close_matches

from wakeful.core.text import clip

_SHOWN = 4000  # characters
_COMPARED_LINES = 5000  # difflib is slow, so it sees only this many lines, cut to `_WIDTH`
_WIDTH = 200
_COMMON = 50  # a line that occurs more often says little about the place


def describe_nearest(wanted: str, text: str) -> str | None:
    """Return where the text comes nearest to `wanted`, and what differs. None if it is nowhere."""
    asked = wanted.replace("\r\n", "\n").strip("\n").split("\n")
    lines = text.replace("\r\n", "\n").split("\n")
    start = _likeliest_start([_squeezed(each) for each in asked], [_squeezed(e) for e in lines])
    if start is None:
        return None
    found = lines[start : start + len(asked)]
    pairs = enumerate(zip(found, asked, strict=False), start + 1)
    difference = next((_difference(n, has, got) for n, (has, got) in pairs if has != got), "")
    excerpt = clip("\n".join(found), _SHOWN)
    return f"The nearest match starts at line {start + 1}.{difference} The file has:\n{excerpt}"


def _squeezed(line: str) -> str:
    return " ".join(line.split())


def _likeliest_start(asked: list[str], lines: list[str]) -> int | None:
    """Return where most of the asked lines match `lines`, or else where one nearly does."""
    places = defaultdict(list)
    for index, line in enumerate(lines):
        places[line].append(index)
    votes = Counter(
        index - offset
        for offset, line in enumerate(asked)
        for index in (places.get(line, [])[:_COMMON] if line else ())
    )
    if votes:
        return max(votes.most_common(1)[0][0], 0)
    offset, longest = max(enumerate(asked), key=lambda each: len(each[1]))
    if not longest:
        return None
    index_of = next((index for index, line in enumerate(lines) if longest in line), None)
    if index_of is None:
        cut = [line[:_WIDTH] for line in lines[:_COMPARED_LINES]]
        close = get_close_matches(longest[:_WIDTH], set(cut), n=1, cutoff=0.7)
        index_of = cut.index(close[0]) if close else None
    return None if index_of is None else max(index_of - offset, 0)


def _difference(number: int, has: str, got: str) -> str:
    if _squeezed(got) not in _squeezed(has):
        cause = "differs"
    elif "\t" in has and "\t" not in got:
        cause = "has tabs where old_text has spaces"
    elif "\t" in got and "\t" not in has:
        cause = "has spaces where old_text has tabs"
    else:
        cause = "differs in white space"
    return f" Line {number} {cause}: {clip(has, _WIDTH)!r}, not {clip(got, _WIDTH)!r}."
