"""How a page words a diff, a call's arguments, a report and a sentence of the runtime."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from wakeful.core.clock import machine_zone
from wakeful.core.text import spelled_out
from wakeful.routines.cron_words import describe_cron
from wakeful.routines.option_words import value_words
from wakeful.routines.proposals import proposed_by
from wakeful.routines.times import local_time
from wakeful.runtime.manifest.diff import Difference
from wakeful.runtime.views import Approval, Report, RoutineInfo, routine_info

_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}
_CODE = re.compile(r"(?<!`)(`{1,9})(?!`) ?(.+?) ?(?<!`)\1(?!`)", re.DOTALL)
_MARKUP = re.compile(r"^\s*(?:#{1,6} |[-*>] |```.*|[-|: ]{4,}$)|\*\*|`", re.MULTILINE)
_LINK = re.compile(r"\[([^\[\]]*)\]\([^()]*\)")
_COMMAND = re.compile(
    r" ?\bTo [a-z ]{3,24}: (?:wakeful |/)(fire|why|resume|log|resend|ack|diff) "
    r"(\w[\w.:@-]*)(?: --tick (\d+))?$",
    re.MULTILINE | re.ASCII,
)
_MERGE = re.compile(
    r"^To merge it: (git -C (?:[\w@%+=:,./-]+|'[^'\n]+') merge wakeful/[\w.:@-]+)$",
    re.MULTILINE | re.ASCII,
)


class ReportView(NamedTuple):
    text: str
    links: list[tuple[str, str]]  # a label and a path
    merge: str  # the command that merges a worktree's branch, or empty


def diff_lines(patch: str) -> Iterator[tuple[str, str]]:
    """Yield each line's kind, and its text with invisible characters spelled out."""
    in_header = True
    for line in patch.removesuffix("\n").split("\n"):
        in_header = line.startswith("diff --git ") or (in_header and not line.startswith("@@"))
        kind = "heading" if in_header else _LINE_KINDS.get(line[:1], "")
        yield kind, _visible(line)


def argument(value: Any) -> str:
    """Return text as it is, and anything else as JSON. Invisible characters are spelled out."""
    if isinstance(value, str) and value.strip() and _visible(value) == value:
        return value
    return spelled_out(json.dumps(value, ensure_ascii=False))


def proposed_routine(call: Approval, now: float) -> RoutineInfo | None:
    """Return the routine that approving the call would create, if it would create one."""
    routine = proposed_by(call.tool, call.arguments, now, machine_zone())
    return routine_info(routine) if routine else None


def changed_values(change: Difference) -> list[str]:
    """Return an option's old and new value in words; in full, where the words are the same."""
    old, new = change.old, change.new
    in_words = describe_cron if change.key == "cron" else value_words
    words = ["not set" if each is None else in_words(each) for each in (old, new)]
    if words[0] == words[1] and old != new:
        return [json.dumps(each, ensure_ascii=False) for each in (old, new)]
    return words


def report_view(report: Report) -> ReportView:
    return without_commands(report.text, report.routine, is_notice=report.kind == "notice")


def without_commands(text: str, routine: str | None, *, is_notice: bool = False) -> ReportView:
    """Return a report's text with links in place of the terminal commands that Wakeful added."""
    links = []

    def take(found: re.Match[str]) -> str:
        verb, name, tick = found.groups()
        if not is_notice and name != routine:
            return found[0]
        if verb == "log" and tick:
            links.append(("Read that tick", f"/routines/{name}/ticks/{tick}"))
        elif verb == "diff":
            links.append(("Review the changes", f"/routines/{name}/diff"))
        elif verb == "resend":
            links.append(("Undelivered reports", "/undelivered"))
        return ""

    merges = _MERGE.findall(text)
    rest = _MERGE.sub("", _COMMAND.sub(take, text)).strip()
    return ReportView(rest, links, merges[-1] if merges else "")


def sentence(text: str) -> Markup:
    """Return escaped text in which what stands in backticks is set as code."""
    first, *pieces = _CODE.split(text)
    html = [_worded(first)]
    for code, after in zip(pieces[1::3], pieces[2::3], strict=True):
        html += [Markup("<code>{}</code>").format(code), _worded(after)]
    return Markup().join(html)


def excerpt(text: str) -> str:
    """Return the start of Markdown text as one line, without its markup."""
    return " ".join(_LINK.sub(r"\1", _MARKUP.sub("", text[:400])).split())[:200]


def in_zone(at: datetime, tz: str) -> str:
    return local_time(at.timestamp(), tz)


def _visible(text: str) -> str:
    return "\t".join(map(spelled_out, text.split("\t")))


def _worded(text: str) -> Markup:
    return escape(text.replace("--notify-on", "“Notify on”"))
