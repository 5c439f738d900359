"""Whether a report says the same as an earlier one. Only the tick's own time is incidental."""

from __future__ import annotations

import re
from datetime import UTC, datetime, tzinfo
from hashlib import blake2b
from zoneinfo import ZoneInfo

from wakeful.routines.state import Tick

_SLACK = 60.0  # a time that is written without seconds is up to this much early
_STAMP = re.compile(
    r"""(?<![\w.:])(?:
        (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},?\ (?=\d{4}))?
        (?:(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)(?:t|,?\ ))?
        (?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::[0-5]\d(?:[.,]\d{1,9})?)?
        (?:\ ?(?P<half>[ap])\.?m\b)?(?:z|\ ?[+-]\d\d:?\d\d)?(?!\w|:\d)
      | (?:tick|iteration):?\ ?\#?(?P<number>\d{1,9})\b
    )""",
    re.VERBOSE,
)


def digest(text: str) -> str:
    """Return a hash of the text that ignores case and spacing."""
    words = " ".join(text.casefold().split())
    return blake2b(words.encode(errors="replace"), digest_size=8).hexdigest()


def digests(text: str, tick: Tick, *, shown_number: int, tz: str, now: float) -> set[str]:
    """Return the text's hashes with and without the tick's own time. A repeat shares one of them.

    `shown_number` is the tick's number as its prompt gave it.
    """
    zones: tuple[tzinfo, ...] = (ZoneInfo(tz), UTC)

    def without_own(stamp: re.Match[str]) -> str:
        if stamp["number"]:
            return " " if int(stamp["number"]) in (tick.number, shown_number) else stamp[0]
        is_own = any(_is_between(stamp, tick.started_at, now, zone) for zone in zones)
        return " " if is_own else stamp[0]

    return {digest(text), digest(_STAMP.sub(without_own, " ".join(text.casefold().split())))}


def _is_between(stamp: re.Match[str], start: float, end: float, zone: tzinfo) -> bool:
    hour = int(stamp["hour"])
    if stamp["half"]:
        hour = hour % 12 + 12 * (stamp["half"] == "p")
    for instant in (start, end):  # they may fall on two dates
        moment = datetime.fromtimestamp(instant, zone)
        written = tuple(int(stamp[part] or 0) for part in ("year", "month", "day"))
        if stamp["year"] and written != (moment.year, moment.month, moment.day):
            continue
        at = moment.replace(hour=hour, minute=int(stamp["minute"]), second=0, microsecond=0)
        if start - _SLACK < at.timestamp() <= end:
            return True
    return False
