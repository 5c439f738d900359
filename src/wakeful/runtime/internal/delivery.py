"""`Runtime.internal.delivery`: reports that a frontend sends or delivers, and idempotency keys."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from wakeful.agents.spec import AgentSpec
from wakeful.core.tasks import first_of
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.delivery.outbox import Deliver
from wakeful.runtime.transactions import records
from wakeful.store import expiring_keys, outbox, pages
from wakeful.store.outbox import Report
from wakeful.store.query import Tx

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

        if await store.read(lambda tx: sender.unsent(tx, conversation)):
            tried = store.wait_for(all_tried, outbox.TOPIC)
            await first_of(tried, sender.run(), asyncio.sleep(_FLUSH_TIME))
        return len(await store.read(lambda tx: sender.unsent(tx, conversation)))

    async def reports(
        self, before: int, limit: int, **equal: str | None
    ) -> list[tuple[int, Report]]:
        """Return the newest reports before that number, oldest first, each with its own."""
        store = self._internal._services.store
        return await store.read(lambda tx: pages.reports_before(tx, before, limit, **equal))

    # Idempotency keys

    async def use_key(self, key: str, seconds: float) -> bool:
        """Record a key for that long. Returns whether it was unused."""
        store = self._internal._services.store
        return await store.write(lambda tx: expiring_keys.put(tx, key, tx.now + seconds))

    async def is_used(self, key: str) -> bool:
        return bool(
            await self._internal._services.store.read(lambda tx: expiring_keys.until(tx, key))
        )

    async def release_key(self, key: str) -> None:
        await self._internal._services.store.write(lambda tx: expiring_keys.forget(tx, key))
