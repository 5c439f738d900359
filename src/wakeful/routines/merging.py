"""Which notices are alike, and when many of them become one that counts them."""

from __future__ import annotations

import re

from msgspec import Struct
from msgspec.structs import replace

_SENT_APART = 5  # routines whose notices are never merged
_NAMED = 10
_FIRST_WINDOW, _LONGEST_WINDOW = 60.0, 900.0
_AMOUNTS = re.compile(r"\d[\w:.,-]*(?: \d[\w:.,-]*)*")


class NoticeGroup(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The like notices that one audience has had lately."""

    conversation: str  # that of the first notice counted
    source: str
    scope: str | None
    notify: tuple[str, ...]
    until: float  # when the merged notice is sent or, with none to send, the group lapses
    window: float = _FIRST_WINDOW
    apart: tuple[str, ...] = ()
    count: int = 0
    names: tuple[str, ...] = ()  # the first of those counted, and one more
    example: str = ""


def likeness(routine: str, text: str) -> str:
    """Return what like notices share: the first paragraph, less the name, times and amounts."""
    nameless = re.sub(rf"(?<![\w-]){re.escape(routine)}(?![\w-])", "", text.partition("\n\n")[0])
    return _AMOUNTS.sub("", nameless)


def first_window_ends(now: float) -> float:
    return now + _FIRST_WINDOW


def add(
    group: NoticeGroup, routine: str, conversation: str, text: str, now: float
) -> tuple[NoticeGroup, bool]:
    """Return the group with one more notice, and whether that is to be sent by itself."""
    if routine in group.apart:
        return group, True
    if len(group.apart) < _SENT_APART:
        return replace(group, apart=(*group.apart, routine)), True
    names = tuple(dict.fromkeys((*group.names, routine)))[: _NAMED + 1]
    if not group.count:
        group = replace(group, conversation=conversation, example=text, until=now + group.window)
    return replace(group, count=group.count + 1, names=names), False


def merge(group: NoticeGroup, now: float) -> tuple[NoticeGroup, str]:
    """Return the group and the merged notice. The group stays, to count for twice as long."""
    text = group.example
    if group.count > 1:
        names = ", ".join(group.names[:_NAMED]) + (" and others" if group.names[_NAMED:] else "")
        text = f"{group.count:,} more notices are like this one. They are about {names}.\n\n{text}"
    window = min(2 * group.window, _LONGEST_WINDOW)
    emptied = replace(group, count=0, names=(), example="")
    return replace(emptied, until=now + _LONGEST_WINDOW, window=window), text
