"""The local driver: one query and one timer, however many routines sleep."""

from __future__ import annotations

from wakeful.routines.requirements import Capabilities
from wakeful.runtime.services import repeat
from wakeful.runtime.worker.driver import Advancer
from wakeful.store import conversations
from wakeful.store.query import Tx


class LocalDriver:
    name = "local"

    def __init__(self, worker: Advancer, only: str | None = None) -> None:
        self._worker, self._services, self._only = worker, worker.services, only

    async def run(self) -> None:
        with self._services.store.listen(conversations.WAKES, self._worker.finished):
            await repeat(self._start_due)

    async def _start_due(self) -> None:
        worker, limit = self._worker, self._services.settings.concurrency
        next_at = None
        if len(worker.running) < limit and worker.admission.has_room:
            can = self._services.registry.capabilities
            due, next_at = await self._services.store.read(lambda tx: self._look(tx, can, limit))
            running = worker.running
            waiting = [each for each in due if each not in running]
            for conversation in worker.admission.choose(waiting, limit - len(running)):
                worker.start(conversation)
        await self._services.clock.wait(worker.finished, next_at)

    def _look(self, tx: Tx, can: Capabilities, limit: int) -> tuple[list[str], float | None]:
        """Return what is due now, and when to look again."""
        if self._only is None:
            tx.expect(conversations.next_wake)
            return conversations.due(tx, can, limit, by=tx.now), conversations.next_wake(tx)
        found = conversations.get(tx, self._only)
        if found is None or found.wake_at is None or not can.meet(found.requirements):
            return [], None
        return ([found.id], None) if found.wake_at <= tx.now else ([], found.wake_at)
