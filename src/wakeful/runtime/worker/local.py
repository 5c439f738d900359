"""The local driver: one read and one timer, however many routines sleep."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

from wakeful.runtime.services import repeat
from wakeful.runtime.worker.dispatch import Dispatcher
from wakeful.runtime.worker.driver import Advancer
from wakeful.store import conversations


class LocalDriver:
    name = "local"

    def __init__(self, worker: Advancer, only: str | None = None) -> None:
        self._worker, self._services, self._only = worker, worker.services, only
        self._dispatcher = Dispatcher(worker, worker.start)

    async def run(self) -> None:
        with self._services.store.listen(conversations.WAKES, self._worker.finished):
            await repeat(self._step)

    async def _step(self) -> None:
        store, finished = self._services.store, self._worker.finished
        if self._only is None:
            next_at = await self._dispatcher.start_due()
        else:
            next_at = await self._start_if_due(self._only)
        # A claim makes nothing due, so it matters only if work is waiting for room.
        is_behind = self._dispatcher.is_behind
        with store.listen(conversations.CLAIMS, finished) if is_behind else nullcontext():
            await self._services.clock.wait(finished, next_at)

    async def _start_if_due(self, conversation: str) -> float | None:
        """Start the one conversation of a foreground command, or return when it is due."""
        services = self._services
        found = await services.store.read(partial(conversations.get, conversation=conversation))
        if found is None or found.wake_at is None or not services.registry.can(found.requirements):
            return None
        if found.wake_at > services.clock.now():
            return found.wake_at
        self._worker.start(conversation)
        return None
