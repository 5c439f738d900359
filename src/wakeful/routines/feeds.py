"""Which entries of a watched feed are new, and which of them a tick is offered.

An entry is stored when it is first seen, and waits until a tick has succeeded with it. So it
does not matter if the feed drops it meanwhile.
"""

from __future__ import annotations

from collections import Counter
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from wakeful.core.codec import encode
from wakeful.core.text import counted
from wakeful.tools.documents import Entry

_FIRST = 50  # entries offered of those that a feed has when it is first read
_MOST_WAITING = 1000
_REMEMBERED = 2000  # entries that have left the feed, in case they come back
_SUMMARY, _TITLE, _LINK = 300, 300, 1000  # characters
_PATIENCE = 86_400  # seconds for which a feed may be down before that causes a tick


class Waiting(Struct, frozen=True, array_like=True):
    heading: str
    summary: str


class FeedState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    seen: tuple[str, ...] | None = None  # the keys of entries; None until it has been read
    waiting: tuple[Waiting, ...] = ()  # oldest first
    left_out: int = 0  # entries that will never be offered, of which no tick has been told yet
    down_since: float | None = None
    is_known_down: bool = False  # a tick has been told


def after_reading(state: FeedState, entries: list[Entry] | None) -> FeedState:
    """Return the state with the feed's new entries waiting. None is a feed that is unmodified."""
    state = replace(state, down_since=None, is_known_down=False)
    if not entries:
        return replace(state, seen=state.seen or ())
    current, seen = _by_key(entries), set(state.seen or ())
    new = [entry for key, entry in current.items() if key not in seen]
    waiting = (*state.waiting, *map(_shortened, new))
    kept = waiting[-(_FIRST if state.seen is None else _MOST_WAITING) :]
    gone = [key for key in state.seen or () if key not in current]
    return replace(
        state,
        seen=(*gone[-_REMEMBERED:], *current),
        waiting=kept,
        left_out=state.left_out + len(waiting) - len(kept),
    )


def after_failure(state: FeedState, now: float) -> FeedState:
    return replace(state, down_since=now) if state.down_since is None else state


def is_outage_news(state: FeedState, now: float) -> bool:
    """Return whether the feed has been down so long, or from the start, that a tick should say."""
    if state.down_since is None or state.is_known_down:
        return False
    return state.seen is None or now - state.down_since >= _PATIENCE


def room_wanted(state: FeedState) -> int:
    return sum(len(_in_full(each)) + 1 for each in state.waiting)


def offer(state: FeedState, room: int) -> tuple[str, FeedState]:
    """Return the text for a tick, and the state once that tick has succeeded.

    If the entries do not fit in `room` characters, their summaries are left out. If they still do
    not, the newest wait.
    """
    if not state.waiting:
        return "No new entries.", state
    has_room = room_wanted(state) <= room
    shown: list[str] = []
    for each in state.waiting:
        is_untitled = each.heading.startswith("- (no title)")
        text = _in_full(each) if has_room or is_untitled else each.heading
        if (room := room - len(text) - 1) < 0 and shown:
            break
        shown.append(text)
    rest = state.waiting[len(shown) :]
    lines = ["New entries, oldest first:", *shown]
    if rest:
        lines.append(f"[{len(rest):,} more will come with the next ticks.]")
    if state.left_out:
        lines.append(f"[Left out for good: {counted(state.left_out, 'older item')}.]")
    return "\n".join(lines), replace(state, waiting=rest, left_out=0)


def _by_key(entries: list[Entry]) -> dict[str, Entry]:
    """Return the entries by their keys, oldest first. Feeds list the newest first."""
    ordered = entries[::-1]
    if all(each.date for each in ordered):
        ordered.sort(key=lambda each: each.date)
    uses = Counter(id for id, _ in {(each.id, each.title) for each in entries})
    return {_key(each, has_id=bool(each.id) and uses[each.id] == 1): each for each in ordered}


def _key(entry: Entry, *, has_id: bool) -> str:
    """Return what identifies an entry, so that an edit of its text does not make it new."""
    if has_id:
        identity = [entry.id]
    else:
        is_told_apart = entry.title and (entry.link or entry.date)
        identity = [entry.link, entry.title, entry.date, "" if is_told_apart else entry.summary]
    return blake2b(encode(identity).encode(), digest_size=8).hexdigest()


def _shortened(entry: Entry) -> Waiting:
    short = entry._replace(title=_cut(entry.title, _TITLE), link=_cut(entry.link, _LINK))
    return Waiting(short.heading, _cut(entry.summary, _SUMMARY))


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _in_full(entry: Waiting) -> str:
    return f"{entry.heading}\n  {entry.summary}".rstrip()
