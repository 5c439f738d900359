"""Parsing the replies of agents and judges: markers, fingerprints and verdicts.

A reply can be a megabyte of anything, so every pattern here runs in linear time.
"""

from __future__ import annotations

import hashlib
import json
import re
import string
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from wakeful.core.durations import read_duration
from wakeful.core.markdown import marked_lines

COMPLETE = "LOOP_COMPLETE"
ALL_CLEAR = "HEARTBEAT_OK"
QUIET = (ALL_CLEAR, "NO_REPLY", "[SILENT]")  # models learn the last two from other agents

_EMPHASIS = string.whitespace + "*_`.!。…"
_LEADING = re.compile(r"[*_`]*+HEARTBEAT\\?_OK[*_`]*+(?!\w)[*_`.!:,;]*+(?: [-\u2013—] )?", re.I)
_TRAILING = re.compile(r"(?<!\w)[*_`]*+HEARTBEAT\\?_OK[*_`.!]*+\Z", re.I)
_LONGEST_ALL_CLEAR = 300
_LONGEST_MARKER = 200  # with all that is around it

_BRACKETS = dict(zip("[({<【「『《〈\uff08\uff3b⟦«", "])}>】」』》〉\uff09\uff3d⟧»", strict=True))
_TAGGED = re.compile(r"<([\w-]++)>(.*)</\1>|<([\w-]++) ?/>", re.DOTALL)
_QUOTES = "\"'“”„\u2018\u2019"
_FENCED = re.compile(r"(`{3,}+|~{3,}+)\w*+\s*?\n(.*)\n\s*+\1", re.DOTALL)

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_INCIDENTAL = re.compile(
    rf"""
    (?<![\w.:])(?:
        # A time of day, with the date before it and the zone after it.
        (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}},?\ )?
        (?:\d{{4}}[-/]\d\d[-/]\d\d(?:t|,?\ )
          |(?:\d\d?\ {_MONTH}|{_MONTH}\ \d\d?)(?:,?\ \d{{4}})?,?\ (?:at\ )?)?
        (?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:[.,]\d{{1,9}})?)?
        (?:\ ?[ap]\.?m\b)?(?:z|\ ?[+-]\d\d:?\d\d)?(?!\w|:\d)
      | \d\d?\ ?[ap]m\b
      | (?:(?:\d{{1,9}}(?:\.\d{{1,9}})?\ ?|an?\ )
           (?:ms|[smhdw]|(?:sec|second|min|minute|hr|hour|day|week)s?)\ ?){{1,4}}ago\b
      | (?:tick|iteration):?\ ?\#?\d{{1,9}}\b
    )""",
    re.VERBOSE,
)

_OBJECT_START = re.compile(r'\{\s*+"')
_JUDGED_CHARACTERS = 20_000
_LONGEST_WAIT = 7 * 86400.0

_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_UNDERLINED = re.compile(r"^.++\n[ \t]*+=++[ \t]*+$", re.MULTILINE)
_NO_TASK = re.compile(
    r"#++(?:\s.*)?|[-*+]\s*+\[[ xX]?\]|[-*+_=\s]*+|(?:`{3,}+|~{3,}+) ?(?:markdown|md|text|txt)?",
    re.I,
)
_FRONT_MATTER = re.compile(
    r"\s*+---[ \t]*+\n((?:[\w-]++:.*+\n)(?:(?:[\w-]++:|[ \t#]|- ).*+\n|\n)*+)---"
)
_LISTS_TASKS = re.compile(r"^(?:tasks?|to-?dos?|checks?|checklist|prompt):", re.I | re.MULTILINE)


class Verdict(Struct, frozen=True):
    """What the judge found. A `wait` always has `seconds` or a `pid`."""

    verdict: Literal["done", "continue", "wait", "blocked"]
    reason: str = ""
    seconds: float | None = None
    pid: int | None = None


def is_marker(line: str, *markers: str) -> bool:
    """Return whether the line is one of the markers, in any case, emphasis, brackets or tags."""
    if len(line := line.strip().strip(_EMPHASIS)) > _LONGEST_MARKER:
        return False
    line = line.replace("\\", "").upper()
    if line in markers:
        return True
    if tagged := _TAGGED.fullmatch(line):
        inner = (tagged[2] or "").strip() or f"[{tagged[1] or tagged[3]}]"
        return is_marker(inner, *markers)
    if len(line) > 2 and _BRACKETS.get(line[0]) == line[-1]:
        return f"[{line[1:-1].strip(_EMPHASIS)}]" in markers or is_marker(line[1:-1], *markers)
    return False


def mentions(text: str, *markers: str) -> bool:
    """Return whether the text has a marker's word anywhere. If not, no line of it is a marker."""
    folded = text.replace("\\", "").upper()
    return any(marker.strip("[]") in folded for marker in markers)


def _is_only_a_quiet_marker(text: str) -> bool:
    """Return whether the whole reply is one. Here it may also be in quotes or in a code fence."""
    if len(text) <= _LONGEST_MARKER and (fenced := _FENCED.fullmatch(text)):
        text = fenced[2]
    around = (_QUOTES + _EMPHASIS, string.punctuation + string.whitespace)
    return any(is_marker(text.strip(each), *QUIET) for each in around)


def _lines(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each line with its ending, and whether it is prose rather than fenced code."""
    for line, is_fenced in marked_lines(text):
        yield line, not is_fenced and not line.lstrip().startswith("```")


def _without_lines(text: str, *markers: str) -> str:
    if not mentions(text, *markers):
        return text.strip()
    kept = (line for line, prose in _lines(text) if not (prose and is_marker(line, *markers)))
    return "".join(kept).strip()


def _trailing(text: str) -> re.Match[str] | None:
    return _TRAILING.search(text, max(len(text) - 40, 0))


def says_complete(text: str) -> bool:
    """Return whether LOOP_COMPLETE stands on a line of its own, outside any code fence."""
    lines = _lines(text) if mentions(text, COMPLETE) else ()
    return any(prose and is_marker(line, COMPLETE) for line, prose in lines)


def read_silence(text: str) -> Literal["quiet", "unclear", "report"]:
    """Return whether a reply is quiet or a report.

    `unclear` is HEARTBEAT_OK beside a little text, which may be an all-clear or an alert.
    """
    if text in QUIET:
        return "quiet"
    text = _without_lines(text, COMPLETE)
    if _is_only_a_quiet_marker(text) or (text and not _without_lines(text, *QUIET)):
        return "quiet"
    if not (_LEADING.match(text) or _trailing(text)):
        return "report"
    rest = without_markers(text)
    if not rest:
        return "quiet"
    return "unclear" if len(rest) <= _LONGEST_ALL_CLEAR else "report"


def without_markers(text: str) -> str:
    """Return the text without its markers. One that it mentions mid-sentence stays."""
    text = _without_lines(text, COMPLETE, *QUIET)
    if found := _LEADING.match(text):
        text = text[found.end() :]
    if found := _trailing(text):
        text = text[: found.start()]
    return text.strip()


def split_marker(text: str) -> tuple[str, str]:
    """Return a reply without its markers, and the marker that ends the routine or is all of it."""
    is_quiet = read_silence(text) == "quiet"
    marker = COMPLETE if says_complete(text) else ALL_CLEAR if is_quiet else ""
    return "" if is_quiet else without_markers(text), marker


def fingerprint(text: str) -> str:
    """Return a hash that ignores case, spacing, times and the tick number."""
    words = _INCIDENTAL.sub(" ", " ".join(text.casefold().split())).split()
    return hashlib.blake2b(" ".join(words).encode(errors="replace"), digest_size=8).hexdigest()


def read_verdict(text: str) -> Verdict | None:
    """Return the judge's verdict from among any fences and prose, or None if there is none."""
    word, answer = _last_answer(text)
    reason = answer.get("reason")
    reason = " ".join(reason.split())[:1000] if isinstance(reason, str) else ""
    if word == "wait":
        seconds, pid = _seconds(answer.get("seconds")), _pid(answer.get("pid"))
        # A wait for nothing would never end.
        return (
            Verdict("wait", reason, seconds, pid) if seconds or pid else Verdict("continue", reason)
        )
    match word:
        case "done" | "continue" | "blocked":
            return Verdict(word, reason)
    return None


def read_all_clear(text: str) -> bool:
    """Return whether the judge plainly answered that nothing needs a person."""
    return re.sub("[ -]", "_", _last_answer(text)[0]) == "all_clear"


def _last_answer(text: str) -> tuple[str, dict[str, Any]]:
    """Return the last JSON object with a verdict: a judge may quote or think before it answers."""
    text = text[-_JUDGED_CHARACTERS:]
    decoder, position = json.JSONDecoder(strict=False), 0
    answer: dict[str, Any] = {"verdict": ""}
    for start in islice(_OBJECT_START.finditer(text), 500):
        if start.start() < position:
            continue
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue  # a brace in the prose
        if isinstance(value.get("verdict"), str):
            answer = value
    return answer["verdict"].strip().lower(), answer


def _seconds(value: object) -> float | None:
    if isinstance(value, str):
        value = read_duration(value) or read_duration(value + "s")
    if isinstance(value, int | float) and not isinstance(value, bool) and value > 0:
        return float(min(max(value, 1), _LONGEST_WAIT))
    return None


def _pid(value: object) -> int | None:
    if isinstance(value, str) and re.fullmatch("[0-9]{1,10}", value):
        value = int(value)
    return value if type(value) is int and 0 < value < 2**31 else None


def checklist_is_empty(text: str) -> bool:
    """Return whether it holds only front matter, headings, comments, fences and empty bullets."""
    text = "\n".join(text.removeprefix("\ufeff").splitlines())
    if (front := _FRONT_MATTER.match(text)) and not _LISTS_TASKS.search(front[1]):
        text = text[front.end() :]
    # A comment that never closes counts as text, so that no task is skipped.
    closed, end, rest = text.rpartition("-->")
    visible = _UNDERLINED.sub("", _COMMENT.sub("", closed + end) + rest)
    return all(_NO_TASK.fullmatch(line.strip()) for line in visible.splitlines())
