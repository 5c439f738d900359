"""Sending a report's parts in order, and going on after a failure or a crash where it stopped."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from wakeful.core.errors import NotSent
from wakeful.runtime.views import SEND_TIMEOUT
from wakeful.store import attachments, outbox, send_progress
from wakeful.store.attachments import Attachment
from wakeful.store.query import Tx
from wakeful.store.send_progress import Progress
from wakeful.store.store import Store

T = TypeVar("T")

SEND_LEASE = SEND_TIMEOUT + 2


class StoredSend:
    """What the store holds for one report on its way to one destination."""

    def __init__(self, store: Store, report: str, destination: str) -> None:
        self._store, self._report, self._destination = store, report, destination

    async def files(self) -> list[Attachment]:
        return await self._store.read(lambda tx: attachments.of_report(tx, self._report))

    async def send_parts(self, parts: Sequence[T], send: Callable[[T], Awaitable[None]]) -> None:
        """Send each part that has not gone yet. `send` must end within SEND_TIMEOUT.

        Each part renews the lease, so no other worker takes the send over between two of them.
        """
        progress = await self._store.read(self._find) if len(parts) > 1 else None
        first = min(progress.parts_sent, len(parts) - 1) if progress else 0
        for number, part in enumerate(parts[first:], first + 1):
            await send(part)
            if progress and number < len(parts):  # the outbox records the last
                save = partial(_save, progress=progress._replace(parts_sent=number))
                if not await self._store.write(save, only=outbox.part(progress.send)):
                    raise NotSent("The report was discarded, or another worker is sending it.")

    def _find(self, tx: Tx) -> Progress | None:
        return send_progress.find(tx, self._report, self._destination)


def _save(tx: Tx, progress: Progress) -> bool:
    return send_progress.save(tx, progress, tx.now + SEND_LEASE)
