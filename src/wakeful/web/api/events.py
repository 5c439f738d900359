"""Live events as SSE. Readers follow the store's feed, so a slow one holds up only itself."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Annotated, NamedTuple

from fastapi import Header, HTTPException, Query
from sse_starlette import EventSourceResponse

from wakeful.core.codec import encode
from wakeful.core.errors import StoreError, UsageError
from wakeful.core.events import Event
from wakeful.core.logs import log
from wakeful.web.api.routing import Api
from wakeful.web.site import Here, Site

api = Api("Events")

_LOST = "Some events after that id are no longer kept. Read the present state again."


class _Position(NamedTuple):
    """Events are stored in batches. This is after a whole batch and some of the next."""

    batch: int
    more: int = 0

    def __str__(self) -> str:
        return f"{self.batch}.{self.more}" if self.more else str(self.batch)


@api.route("GET", "/events")
async def stream_events(
    site: Here,
    routine: str | None = None,
    conversation: str | None = None,
    types: Annotated[str | None, Query(description="Only these, parted by commas.")] = None,
    after: Annotated[str | None, Query(description="An id; 0 gives all that is kept.")] = None,
    last_event_id: Annotated[str | None, Header(description="Comes before `after`.")] = None,
) -> EventSourceResponse:
    """Stream what happens from now on, or after an id, in any process.

    Each message is one event as JSON. `events_lost` says that some have been pruned meanwhile.
    """
    kinds = set(types.split(",")) if types else None

    def is_wanted(event: Event) -> bool:
        is_ours = routine in (None, event.routine) and conversation in (None, event.conversation)
        return is_ours and (kinds is None or event.type in kinds)

    newest = await site.runtime.internal.monitoring.feed_position()
    given = last_event_id or after
    start = _position(given) if given else _Position(newest)
    return EventSourceResponse(_follow(site, start, newest, is_wanted), sep="\n")


def _position(text: str) -> _Position:
    if not (found := re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,9}))?", text)):
        raise UsageError(f"{text[:40]!r} is not the id of an event.")
    return _Position(int(found[1]), int(found[2] or 0))


async def _follow(
    site: Site, at: _Position, newest: int, is_wanted: Callable[[Event], bool]
) -> AsyncIterator[bytes]:
    if at.batch > newest:  # all of the feed has been pruned, or the id is another store's
        at = _Position(newest)
        yield _lost(at)
    yield f"retry: 1000\nid: {at}\n\n".encode()
    with site.runtime.internal.monitoring.listen_to_feed() as grown:
        try:
            while not site.closing.is_set():
                grown.clear()
                oldest, batches = await site.runtime.internal.monitoring.feed(at.batch)
                if at.batch and oldest > at.batch + 1:
                    at = _Position(oldest - 1)
                    yield _lost(at)
                if not batches:
                    await site.until_closing(grown.wait())
                    continue
                # One write for each read: writes in a row would go on to a reader who has left.
                if messages := b"".join(_messages(batches, at.more, is_wanted)):
                    yield messages
                at = _Position(batches[-1][0])
        except StoreError as error:
            log.error("%s", error)  # the reader comes back with its id, and is told then
        except HTTPException:
            return  # the server is stopping


def _messages(
    batches: list[tuple[int, list[Event]]], seen: int, is_wanted: Callable[[Event], bool]
) -> Iterator[bytes]:
    """Yield a batch's events as SSE messages, without the first `seen` of them."""
    for batch, events in batches:
        for count, event in enumerate(events[seen:], seen + 1):
            if is_wanted(event):
                is_last = count == len(events)
                at = _Position(batch) if is_last else _Position(batch - 1, count)
                yield _message(at, event)
        seen = 0


def _lost(at: _Position) -> bytes:
    return _message(at, {"type": "events_lost", "text": _LOST})


def _message(at: _Position, event: object) -> bytes:
    return f"id: {at}\ndata: {encode(event)}\n\n".encode()
