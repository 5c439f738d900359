"""`Runtime.internal.delivery`: reports that a frontend sends or delivers, and idempotency keys."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from wakeful.agents.spec import AgentSpec
from wakeful.core.tasks import first_of
from wakeful.routines.spec import FRONTEND_PREFIX
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.delivery.destinations import is_local
from wakeful.runtime.delivery.outbox import Deliver
from wakeful.runtime.delivery.stored_send import StoredSend
from wakeful.runtime.transactions import records
from wakeful.runtime.views import ListedReport, ReportPage
from wakeful.store import expiring_keys, outbox, reports
from wakeful.store.query import Tx
from wakeful.store.reports import Filter

if TYPE_CHECKING:
    from wakeful.runtime.internal.api import Internal

_FLUSH_TIME = 12.0


class Delivery:
    def __init__(self, internal: Internal) -> None:
        self._internal = internal

    @contextmanager
    def delivering(self, frontend: str, deliver: Deliver) -> Iterator[None]:
        """Have this worker's outbox hand the frontend's reports to `deliver` meanwhile."""
        worker = self._internal._worker
        worker.outbox.frontends[frontend] = deliver
        worker.look_again()
        try:
            yield
        finally:
            del worker.outbox.frontends[frontend]

    def stored_send(self, frontend: str, address: str, report: str) -> StoredSend:
        """Return the files and the progress of a report that the frontend is delivering."""
        destination = f"{FRONTEND_PREFIX}{frontend}:{address}"
        return StoredSend(self._internal._services.store, report, destination)

    async def send_once(
        self,
        key: str,
        seconds: float,
        *,
        kind: str,
        text: str,
        conversation: str,
        scope: str | None,
        to: Sequence[str],
    ) -> None:
        """Put a frontend's own report in the outbox, unless the key was used within `seconds`."""
        context = TurnContext(
            conversation=conversation,
            agent=AgentSpec(),
            tz="UTC",
            source="door",
            scope=scope,
            notify=tuple(to),
        )

        def write(tx: Tx) -> None:
            if not expiring_keys.until(tx, key):
                expiring_keys.put(tx, key, tx.now + seconds)
                records.issue(tx, context, kind, text)

        await self._internal._services.store.write(write)

    async def flush(self, conversation: str) -> int:
        """Try each of a conversation's unsent reports once. Returns how many are still unsent."""
        store, sender = self._internal._services.store, self._internal._worker.outbox

        def all_tried(tx: Tx) -> bool | None:
            unsent = sender.unsent(tx, conversation)
            failing = {each.destination for each in unsent if each.error}
            return all(each.destination in failing for each in unsent) or None

        def is_under_way(tx: Tx) -> bool:
            leased = (
                e for e in sender.unsent(tx, conversation) if not e.error and e.due_at > tx.now
            )
            return not all(is_local(each.destination) for each in leased)

        async def time_is_up() -> None:
            await asyncio.sleep(_FLUSH_TIME)
            while await store.read(is_under_way):  # several parts, or a file, take longer
                await asyncio.sleep(1)

        if await store.read(lambda tx: sender.unsent(tx, conversation)):
            tried = store.wait_for(all_tried, outbox.TOPIC)
            await first_of(tried, sender.run(), time_is_up())
        return len(await store.read(lambda tx: sender.unsent(tx, conversation)))

    async def reports(
        self, wanted: Filter, limit: int, before: int | None = None
    ) -> list[tuple[int, ListedReport]]:
        """Return the newest reports before that number, newest first, each with its own."""
        store = self._internal._services.store
        found = await store.read(lambda tx: reports.newest(tx, wanted, limit, before=before))
        return [(n, ListedReport(**asdict(report), read=read)) for n, report, read in found]

    async def report_page(
        self, wanted: Filter, *, limit: int, before: str | None = None
    ) -> ReportPage:
        """Return the newest reports, or those before the one with that id."""
        store = self._internal._services.store
        number = await store.read(lambda tx: reports.number_of(tx, before)) if before else None
        found = [report for _, report in await self.reports(wanted, limit + 1, number)]
        return ReportPage(found[:limit], found[limit - 1].id if len(found) > limit else None)

    async def mark_all_read(self, wanted: Filter) -> int:
        store = self._internal._services.store
        return await store.write(lambda tx: reports.mark_all_read(tx, wanted))

    # Idempotency keys

    async def use_key(self, key: str, seconds: float) -> bool:
        """Record a key for that long. Returns whether it was unused."""
        store = self._internal._services.store
        return await store.write(lambda tx: expiring_keys.put(tx, key, tx.now + seconds))

    async def release_key(self, key: str) -> None:
        await self._internal._services.store.write(lambda tx: expiring_keys.forget(tx, key))
