"""Sending a report's parts in order, and going on after a failure or a crash where it stopped."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from wakeful.core.errors import NotSent
from wakeful.runtime.views import SEND_TIMEOUT
from wakeful.store import attachments, outbox, send_progress
from wakeful.store.attachments import Attachment
from wakeful.store.query import Tx
from wakeful.store.send_progress import Progress
from wakeful.store.store import Store

SEND_LEASE = SEND_TIMEOUT + 2
_SLOW_UPLOAD = 100_000  # bytes a second


class Part(Protocol):
    @property
    def file_bytes(self) -> int: ...


P = TypeVar("P", bound=Part)


class StoredSend:
    """What the store holds for one report on its way to one destination."""

    def __init__(self, store: Store, report: str, destination: str) -> None:
        self._store, self._report, self._destination = store, report, destination

    async def files(self) -> list[Attachment]:
        return await self._store.read(lambda tx: attachments.of_report(tx, self._report))

    async def send_parts(
        self, parts: Sequence[P], send: Callable[[P, float], Awaitable[None]]
    ) -> None:
        """Call `send` with each part that has not gone yet, and the seconds that it may take.

        The lease is renewed for that long, so no other worker takes the send over meanwhile.
        """
        is_simple = len(parts) == 1 and not parts[0].file_bytes  # the outbox's own lease covers it
        progress = None if is_simple else await self._store.read(self._find)
        first = min(progress.parts_sent, len(parts) - 1) if progress else 0
        for sent, part in enumerate(parts[first:], first):
            extra = part.file_bytes / _SLOW_UPLOAD
            if progress:
                save = partial(_save, progress._replace(parts_sent=sent), SEND_LEASE + extra)
                if not await self._store.write(save, only=outbox.part(progress.send)):
                    raise NotSent("The report was discarded, or another worker is sending it.")
            await send(part, SEND_TIMEOUT + extra)

    def _find(self, tx: Tx) -> Progress | None:
        return send_progress.find(tx, self._report, self._destination)


def _save(progress: Progress, seconds: float, tx: Tx) -> bool:
    return send_progress.save(tx, progress, tx.now + seconds)
