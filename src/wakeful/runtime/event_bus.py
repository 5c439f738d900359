"""Live events: this process's at once, and other processes' through the store."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from wakeful.core.events import Event
from wakeful.store import feed
from wakeful.store.store import ELSEWHERE, Store

_BACKLOG = 100_000  # a watcher that falls further behind loses the oldest, and slows no turn


class Subscription:
    """The events of one conversation, or of all, from the moment it was opened."""

    def __init__(self, store: Store, worker: str, conversation: str | None) -> None:
        self.arrived = asyncio.Event()
        self.stale = asyncio.Event()  # the store may hold events from elsewhere
        self.cursor = 0
        self._store, self._worker, self._conversation = store, worker, conversation
        self._queue: deque[Event] = deque(maxlen=_BACKLOG)

    def __aiter__(self) -> Subscription:
        return self

    async def __anext__(self) -> Event:
        while (event := await self.poll()) is None:
            await self.arrived.wait()
        return event

    async def poll(self) -> Event | None:
        """Return the next event if there is one. Otherwise `arrived` is set when there may be."""
        if self._queue:
            return self._queue.popleft()
        self.arrived.clear()
        while not self._queue and self.stale.is_set():
            await self._catch_up()
        return self._queue.popleft() if self._queue else None

    def offer(self, event: Event) -> None:
        if self._conversation in (None, event.conversation):
            self._queue.append(event)
            self.arrived.set()

    async def _catch_up(self) -> None:
        self.stale.clear()
        cursor = self.cursor
        try:
            batches = await self._store.read(lambda tx: feed.after(tx, cursor, but=self._worker))
        except BaseException:
            self.stale.set()
            raise
        for self.cursor, events in batches:
            self.stale.set()  # there may be another page
            for event in events:
                self.offer(event)


class EventBus:
    def __init__(self, worker: str) -> None:
        self._worker = worker
        self._watching: dict[str | None, set[Subscription]] = {}

    def publish(self, event: Event) -> None:
        for subscription in self._watching.get(event.conversation, ()):
            subscription.offer(event)
        for subscription in self._watching.get(None, ()):
            subscription.offer(event)

    @asynccontextmanager
    async def subscribe(
        self, store: Store, conversation: str | None, *, elsewhere: bool = True
    ) -> AsyncIterator[Subscription]:
        """Subscribe to events. Without `elsewhere`, only to those of this runtime."""
        subscription = Subscription(store, self._worker, conversation)
        watching = self._watching.setdefault(conversation, set())
        watching.add(subscription)
        try:
            with ExitStack() as listening:
                if elsewhere:
                    listening.enter_context(store.listen(ELSEWHERE, subscription.stale))
                    listening.enter_context(store.listen(ELSEWHERE, subscription.arrived))
                    subscription.cursor = await store.read(feed.newest)
                yield subscription
        finally:
            watching.discard(subscription)
            if not watching:
                del self._watching[conversation]
