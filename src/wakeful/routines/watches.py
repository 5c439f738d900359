"""Comparing what a routine's watches show with its baseline."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from wakeful.core.codec import encode
from wakeful.core.text import clip, mask
from wakeful.routines import feeds
from wakeful.routines.conditions import conditions
from wakeful.routines.differences import ROOM, describe_change
from wakeful.routines.feeds import FeedState
from wakeful.routines.spec import Probe, RoutineSpec
from wakeful.routines.times import local_time
from wakeful.tools.documents import Entry

_FEED_ROOM = 16_000  # characters of a prompt, for all feeds together
_LEAST_ROOM = 1000  # for each text that changed
_FOR_JUDGE = 50_000


class Validators(Struct, frozen=True, omit_defaults=True):
    """What a conditional request needs."""

    url: str  # a hash of the address that answered, which may hold a secret
    etag: str | None = None
    last_modified: str | None = None


class SourceState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    text: str | None = None  # as the last successful tick saw it
    feed: FeedState | None = None
    validators: Validators | None = None  # of the response that `text` or `feed` came from


class Baseline(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is stored of a routine's watches."""

    sources: dict[str, SourceState] = {}  # by `key_of`
    released: str | None = None  # the output of its one watch, as 0.1.0 stored it
    needs_tick: bool = False  # its condition was edited, and has not been judged since

    def of(self, source: Probe) -> SourceState:
        return self.sources.get(key_of(source), SourceState())


class Reading(NamedTuple):
    """What one source shows now. With no text, entries or failure, it is unmodified."""

    text: str | None = None
    entries: list[Entry] | None = None
    failure: str | None = None  # why a feed could not be read
    validators: Validators | None = None
    is_converted: bool = False  # the text is that of a page, feed or PDF


class Watched(Struct, frozen=True, omit_defaults=True):
    """What a tick's turn keeps of its watches."""

    text: str  # for the judge
    change: str | None  # for the judge
    baseline: Baseline  # if the tick succeeds


class Comparison(NamedTuple):
    has_news: bool
    prompt: str
    watched: Watched
    to_store: Baseline  # at once, whatever becomes of the tick


class _Part(NamedTuple):
    """One source's share of a comparison."""

    has_news: bool
    prompt: str
    text: str
    change: str | None
    to_store: SourceState
    on_success: SourceState


def key_of(source: Probe) -> str:
    return blake2b(encode(source).encode(), digest_size=8).hexdigest()


def as_watched(stored: Watched | str) -> Watched:
    """Return what a turn kept, also if 0.1.0 began that turn."""
    return Watched(stored, None, Baseline(released=stored)) if isinstance(stored, str) else stored


def after_edit(baseline: Baseline, old: RoutineSpec, new: RoutineSpec) -> Baseline:
    """Return the baseline once the watches or the condition were edited.

    Texts are shown afresh. A feed that is still watched keeps what it has seen.
    """
    kept = {key_of(each): baseline.of(each) for each in new.watches if baseline.of(each).feed}
    needs_tick = baseline.needs_tick or conditions(old) != conditions(new)
    return Baseline(sources=kept, needs_tick=bool(kept) and needs_tick)


def never_read(baseline: Baseline, readings: Mapping[Probe, Reading]) -> str | None:
    """Return the failures if every source is a feed that has never been read, as after a typo."""
    states = (baseline.of(source).feed or FeedState() for source in readings)
    if all(each.failure for each in readings.values()) and all(s.seen is None for s in states):
        return "\n".join(f"{_label(source)}: {each.failure}" for source, each in readings.items())
    return None


def compare(
    baseline: Baseline, readings: Mapping[Probe, Reading], *, now: float, tz: str, in_full: bool
) -> Comparison:
    """Return what is new in the readings. With `in_full`, a text that is unchanged is shown too."""
    states = {source: _state(baseline, source, each, now) for source, each in readings.items()}
    wanted = {source: feeds.room_wanted(each.feed) for source, each in states.items() if each.feed}
    rooms = _shares(wanted, _FEED_ROOM)
    shown = sum(
        in_full or readings[source].text not in (None, each.text)
        for source, each in states.items()
        if not each.feed
    )
    room = max(ROOM // max(shown, 1), _LEAST_ROOM)
    parts = {
        source: _of_feed(states[source], reading, rooms[source], now, tz)
        if source.kind == "feed"
        else _of_text(states[source], reading, room, in_full)
        for source, reading in readings.items()
    }

    def joined(texts: Mapping[Probe, str | None]) -> str:
        if len(parts) == 1 and not wanted:
            return next(iter(texts.values())) or ""
        return "\n\n".join(f"## {_label(key)}\n{text}" for key, text in texts.items() if text)

    watched = Watched(
        joined({s: clip(each.text, _FOR_JUDGE // len(parts)) for s, each in parts.items()}),
        joined({source: each.change for source, each in parts.items()}) or None,
        Baseline(sources={key_of(source): each.on_success for source, each in parts.items()}),
    )
    known = {
        key_of(s): each.to_store for s, each in parts.items() if each.to_store != SourceState()
    }
    return Comparison(
        has_news=baseline.needs_tick or any(each.has_news for each in parts.values()),
        prompt=joined({source: each.prompt for source, each in parts.items()}),
        watched=watched,
        to_store=Baseline(sources=known, needs_tick=baseline.needs_tick),
    )


def _state(baseline: Baseline, source: Probe, reading: Reading, now: float) -> SourceState:
    """Return a source's state, with a feed's new entries waiting."""
    state = baseline.of(source)
    if source.kind == "feed":
        feed = state.feed or FeedState()
        if reading.failure:
            return replace(state, feed=feeds.after_failure(feed, now))
        feed = feeds.after_reading(feed, reading.entries)
        return SourceState(feed=feed, validators=reading.validators)
    if baseline.released is not None and not reading.is_converted:  # 0.1.0 kept a page's markup
        return SourceState(text=baseline.released)
    return state


def _of_text(state: SourceState, reading: Reading, room: int, in_full: bool) -> _Part:
    text = (state.text or "") if reading.text is None else reading.text
    new = state if reading.text is None else SourceState(text=text, validators=reading.validators)
    if new.text == state.text:
        prompt = describe_change(None, text, room) if in_full else "Unchanged."
        return _Part(False, prompt, text, None, new, new)
    prompt = describe_change(state.text, text, room)
    return _Part(True, prompt, text, None if state.text is None else prompt, state, new)


def _of_feed(state: SourceState, reading: Reading, room: int, now: float, tz: str) -> _Part:
    assert state.feed
    prompt, after = feeds.offer(state.feed, room)
    if is_outage_news := feeds.is_outage_news(state.feed, now):
        after = replace(after, is_known_down=True)
    if (since := state.feed.down_since) is not None:
        outage = f"The feed has been unreadable since {local_time(since, tz)}. {reading.failure}"
        prompt = f"{prompt}\n{outage}" if state.feed.waiting else outage
    has_news = bool(state.feed.waiting) or is_outage_news
    return _Part(has_news, prompt, prompt, None, state, replace(state, feed=after))


def _shares(wanted: Mapping[Probe, int], room: int) -> dict[Probe, int]:
    """Share the room equally. What one feed does not need goes to the others."""
    shares: dict[Probe, int] = {}
    for source in sorted(wanted, key=wanted.__getitem__):
        shares[source] = min(wanted[source], room // (len(wanted) - len(shares)))
        room -= shares[source]
    return shares


def _label(source: Probe) -> str:
    name = source.target.partition("@")[0] if source.kind == "function" else source.target
    return clip(" ".join(mask(name).split()), 200)
