"""Recognising the messages of coding agents for a used-up quota and for a missing login."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from wakeful.core.durations import read_duration

DEFAULT_WAIT = 15 * 60.0
_LONGEST_WAIT = 32 * 86400.0

_SPENT = re.compile(
    r"you.ve hit your (?:[\w'\u2019-]+ ){0,3}limit"  # Claude Code and Codex
    r"|you.re out of (?:extra )?usage"  # Claude Code
    r"|you have exhausted your (?:\w+ )?(?:quota|capacity)"  # Gemini CLI
    r"|\b(?:usage|session|weekly|5-hour) limit reached"  # older Claude Code
    r"|\busage_limit_reached\b",  # the error type behind Codex's message
    re.IGNORECASE,
)
# Each is a coding agent's own wording. A bare "401" could come from anything that a script calls.
_NO_LOGIN = re.compile(
    r"^\s*not logged in\b|please run /login|\bAPI Error: 401\b|invalid api key ·"  # Claude Code
    r"|(?:unexpected status|last status:) 401\b|access token could not be refreshed"  # Codex
    r"|please set an auth method",  # Gemini CLI
    re.IGNORECASE | re.MULTILINE,
)
_EPOCH = re.compile(r"limit reached\|([0-9]{10})\b")
_SPAN = re.compile(r"(?:try again in|reset after) ((?:[0-9]+ ?[a-z]+ ?)+)", re.IGNORECASE)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# "resets 4pm (Europe/Oslo)", "resets May 5 at 9pm", "try again at Feb 27th, 2026 11:03 AM"
_MOMENT = re.compile(
    r"(?:resets?(?: at)?|try again at) "
    rf"(?:(?P<month>{'|'.join(_MONTHS)}) (?P<day>[0-9]{{1,2}})[a-z]*,? (?:[0-9]{{4}},? )?(?:at )?)?"
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2}))? ?(?P<half>am|pm)"
    r"(?: \((?P<zone>[\w/+-]{1,64})\))?",
    re.IGNORECASE,
)


def needs_login(text: str) -> bool:
    """Return whether the text says that the agent has no login, or that its key was refused."""
    return bool(_NO_LOGIN.search(text))


def quota_wait(text: str, now: float) -> float | None:
    """Return the seconds until the quota resets, or None if the text names no used-up quota."""
    spent = _SPENT.search(text)
    if not spent:
        return None
    seconds = _stated_wait(text[spent.start() :], now)
    return seconds if seconds and 0 < seconds <= _LONGEST_WAIT else DEFAULT_WAIT


def _stated_wait(text: str, now: float) -> float | None:
    if epoch := _EPOCH.search(text):
        return int(epoch[1]) - now
    if span := _SPAN.search(text):
        return read_duration(span[1])
    if moment := _MOMENT.search(text):
        try:
            return _instant(moment, now) - now
        except (ValueError, LookupError, OSError):  # no such date, or no such zone
            return None
    return None


def _instant(moment: re.Match[str], now: float) -> float:
    """Return the next such time of day, in the zone that it names or else in the machine's."""
    today = datetime.fromtimestamp(now, ZoneInfo(moment["zone"]) if moment["zone"] else None)
    hour = int(moment["hour"]) % 12 + (12 if moment["half"].lower() == "pm" else 0)
    reset = today.replace(hour=hour, minute=int(moment["minute"] or 0), second=0, microsecond=0)
    if moment["month"]:
        month = _MONTHS.index(moment["month"].lower()) + 1
        year = today.year + (month < today.month)
        reset = reset.replace(year=year, month=month, day=int(moment["day"]))
    elif reset < today - timedelta(hours=1):  # a reset under an hour ago is today's
        reset += timedelta(days=1)
    return reset.timestamp()
