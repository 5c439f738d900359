"""What can wake a routine in place of a clock, and the limits on the events that wait for it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from wakeful.core.errors import ConflictError, UsageError, suggest
from wakeful.core.options import NAME

MOST_WAITING = 1000  # events of one routine
LONGEST_PAYLOAD = 100_000  # characters
MOST_PER_TICK = 100  # events
MOST_FAILURES = 3  # of the ticks that one event is given to

_TEXT_PER_TICK = 50_000  # characters, unless one event alone is longer
_PID = re.compile(r"([1-9][0-9]{0,8})(?:@([^\s:]{1,255}):(-?[0-9]{1,12}\.[0-9]{2}))?")
_FORMS = "webhook, routine:NAME or pid:N"


class TooManyEventsError(ConflictError):
    """As many events wait as a routine may have."""


class PayloadTooLongError(UsageError):
    """An event is longer than a tick can be shown."""


class Source(NamedTuple):
    kind: Literal["webhook", "routine", "pid"]
    routine: str = ""
    pid: int = 0
    # These two tell a process from any other with its number. They are noted at creation.
    host: str = ""
    started: float | None = None


class Payload(NamedTuple):
    """An event that waits for a tick."""

    id: int
    heading: str  # where it came from, if the text does not say
    text: str
    is_checked: bool  # the precheck has had its say, or has none
    failures: int

    @property
    def shown(self) -> str:
        return "\n".join(filter(None, (self.heading, self.text))) or "(empty)"


@lru_cache(maxsize=1024)
def read_source(text: str) -> Source:
    """Return the source that `webhook`, `routine:NAME` or `pid:N` names, or raise a UsageError."""
    kind, _, target = text.partition(":")
    if text == "webhook":
        return Source("webhook")
    if kind == "routine" and target:
        NAME.check(target)
        return Source("routine", routine=target)
    if kind == "pid" and (found := _PID.fullmatch(target)):
        started = float(found[3]) if found[3] else None
        return Source("pid", pid=int(found[1]), host=found[2] or "", started=started)
    hint = suggest(text[:60].lower(), ["webhook"])
    raise UsageError(f"{text[:60]!r} is not a source. Write {_FORMS}.{hint}")


def describe_source(text: str) -> str:
    source = read_source(text)
    if source.kind == "pid":
        return f"when the process {source.pid}{source.host and f' on {source.host}'} exits"
    return f"when {source.routine} reports" if source.routine else "when a webhook arrives"


def check_room(name: str, waiting: int, text: str) -> None:
    """Raise if one more event would pass a limit."""
    if len(text) > LONGEST_PAYLOAD:
        raise PayloadTooLongError(
            f"The payload has {len(text):,} characters, and the limit is {LONGEST_PAYLOAD:,}."
        )
    if waiting >= MOST_WAITING:
        raise TooManyEventsError(f"{name} has {waiting:,} events waiting, which is the limit.")


def fits(taken: Sequence[Payload], payload: Payload) -> bool:
    """Return whether a tick has room for one more event.

    One that was in a failed tick goes alone, so that it cannot make the others fail again.
    """
    if not taken:
        return True
    events = [*taken, payload]
    is_short = sum(len(each.text) for each in events) <= _TEXT_PER_TICK
    return is_short and not any(each.failures for each in events)
