"""`Runtime.internal.monitoring`: the reads behind the dashboard, the metrics and the event feed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import date
from typing import TYPE_CHECKING, TypeVar

from wakeful.core.events import Event
from wakeful.runtime.diagnostics import dashboard, metrics, spend
from wakeful.runtime.views import DeadLetter
from wakeful.store import feed, pages
from wakeful.store.query import Tx

if TYPE_CHECKING:
    from wakeful.runtime.internal.api import Internal

T = TypeVar("T")


class Monitoring:
    """Reads for monitoring. Each method reads one snapshot, so its result is consistent."""

    def __init__(self, internal: Internal) -> None:
        self._internal, self._lease = internal, internal.settings.lease

    async def overview(self, search: str, status: str, page: int) -> dashboard.Overview:
        return await self._read(
            lambda tx: dashboard.overview(tx, search, status, page, self._lease)
        )

    async def routine(
        self, name: str, tick: int | None, before: int | None
    ) -> dashboard.RoutinePage:
        return await self._read(lambda tx: dashboard.routine(tx, name, tick, before))

    async def spend(self, day: date | None, page: int) -> spend.SpendPage:
        return await self._read(lambda tx: spend.read_spend(tx, day, page))

    async def memory(self, search: str, page: int) -> dashboard.MemoryPage:
        return await self._read(lambda tx: dashboard.remembered(tx, search, page))

    async def dead_letters(self) -> tuple[list[DeadLetter], int]:
        """Return the newest dead letters, and how many there are."""
        return await self._read(dashboard.dead_letters)

    async def problems(self) -> list[str]:
        """Return which of `no_worker` and `overdue` hold."""
        return await self._read(lambda tx: metrics.problems(tx, self._lease))

    async def metrics(self) -> metrics.Metrics:
        return await self._read(lambda tx: metrics.collect(tx, self._lease))

    async def feed_position(self, following: str | None = None) -> int:
        """Return the batch after which a reader gets all that is new, and any streaming reply."""
        return await self._read(lambda tx: dashboard.feed_position(tx, following))

    async def feed(self, after: int) -> tuple[int, list[tuple[int, list[Event]]]]:
        """Return the id of the oldest batch of events that is kept, and the batches after one."""
        return await self._read(lambda tx: (pages.oldest_batch(tx), list(feed.after(tx, after))))

    def listen_to_feed(self) -> AbstractContextManager[asyncio.Event]:
        return self._internal._services.store.listen(feed.TOPIC)

    async def _read(self, work: Callable[[Tx], T]) -> T:
        return await self._internal._services.store.read(work)
