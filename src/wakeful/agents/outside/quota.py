"""The words in which coding agents say that a quota is spent, and when it comes back."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from wakeful.core.durations import read_duration

DEFAULT_WAIT = 15 * 60.0
_LONGEST_WAIT = 32 * 86400.0

_SPENT = re.compile(
    r"you.ve hit your (?:\w+ ){0,2}limit"  # Claude Code and Codex
    r"|\b(?:usage|session|weekly|5-hour) limit reached"  # older Claude Code
    r"|\busage_limit_reached\b",  # the error type behind Codex's message
    re.IGNORECASE,
)
_EPOCH = re.compile(r"limit reached\|([0-9]{10})\b")
_SPAN = re.compile(r"try again in ((?:[0-9]+ [a-z]+ ?)+)", re.IGNORECASE)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# "resets 4pm (Europe/Oslo)", "resets May 5 at 9pm", "try again at Feb 27th, 2026 11:03 AM"
_MOMENT = re.compile(
    r"(?:resets?(?: at)?|try again at) "
    rf"(?:(?P<month>{'|'.join(_MONTHS)}) (?P<day>[0-9]{{1,2}})[a-z]*,? (?:[0-9]{{4}},? )?(?:at )?)?"
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2}))? ?(?P<half>am|pm)"
    r"(?: \((?P<zone>[\w/+-]{1,64})\))?",
    re.IGNORECASE,
)


def quota_wait(text: str, now: float) -> float | None:
    """Seconds until the quota returns, or None when the text says nothing of a spent one."""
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
    """The next time that the clock reads so: in the zone named, or else the machine's."""
    today = datetime.fromtimestamp(now, ZoneInfo(moment["zone"]) if moment["zone"] else None)
    hour = int(moment["hour"]) % 12 + (12 if moment["half"].lower() == "pm" else 0)
    reset = today.replace(hour=hour, minute=int(moment["minute"] or 0), second=0, microsecond=0)
    if moment["month"]:
        month = _MONTHS.index(moment["month"].lower()) + 1
        year = today.year + (month < today.month)
        reset = reset.replace(year=year, month=month, day=int(moment["day"]))
    elif reset < today - timedelta(hours=1):  # one just past is late, not tomorrow's
        reset += timedelta(days=1)
    return reset.timestamp()
