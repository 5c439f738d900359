"""The Temporal driver: Temporal keeps the timers and picks the worker. The store stays the truth.

A workflow can only be early or late, never wrong, since all that it does is call `advance()`.
It hears of a change from outside by a poke, which is committed with the change and sent from here.
If it is late all the same, the sweep pokes it.
"""

from __future__ import annotations

import asyncio
import time
from functools import partial

from wakeful.core.errors import StoreError, UsageError
from wakeful.runtime.drivers.base import Advancer
from wakeful.runtime.host import end_tasks, log, repeat
from wakeful.store import conversations
from wakeful.store.query import Tx

try:
    from temporalio import activity
    from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

    from wakeful.runtime.drivers.temporal_link import Link
    from wakeful.runtime.drivers.temporal_workflow import ADVANCE
except ImportError as error:
    raise UsageError(
        "The Temporal driver needs the temporal extra. Run: pip install 'wakeful[temporal]'"
    ) from error

_PAGE = 50
_BEAT_EVERY = 1.0
_SWEEP_EVERY = 1.0
_OVERDUE_AFTER = 3.0  # Temporal's own timers can be a second late
_POKE_AGAIN = 15.0


class TemporalDriver:
    name = "temporal"

    def __init__(self, worker: Advancer) -> None:
        self._worker, self._host = worker, worker.host
        self._room = asyncio.Semaphore(self._host.settings.concurrency)
        self._adopted: set[str] = set()
        self._swept: dict[str, float] = {}
        self._changed = asyncio.Event()
        self._leaving = False

    async def run(self) -> None:
        link = Link(self._host, await self._host.store.identity())
        await link.connect()
        with self._host.store.listen(conversations.WAKES, self._changed):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(link.work(self._activity))
                tasks.create_task(repeat(lambda: self._relay(link, tasks)))
                tasks.create_task(repeat(lambda: self._sweep(link)))
                try:
                    await asyncio.Future()
                finally:
                    self._leaving = True

    @activity.defn(name=ADVANCE)
    async def _activity(self, conversation: str) -> float | None:
        """Gives the seconds until the next wake, so that no two machines' clocks are compared."""
        beating = asyncio.create_task(_beat())
        try:
            return await self._next_delay(conversation, await self._advance(conversation))
        except asyncio.CancelledError:
            return 0.0  # to be asked again, of whichever worker is there
        except Exception as error:
            log.debug("Temporal will try %s again.", conversation, exc_info=error)
        finally:
            beating.cancel()
        # Raised out here, so that no cause is attached: its text could quote a prompt.
        raise ApplicationError("See the worker's log.", category=ApplicationErrorCategory.BENIGN)

    async def _advance(self, conversation: str) -> float | None:
        async with self._room:
            if self._leaving:
                raise asyncio.CancelledError
            advancing = self._worker.start(conversation)
            try:
                return await asyncio.shield(advancing)
            finally:
                # Hand the turn back; but at shutdown that is for the worker, after its drain.
                if not advancing.done() and not self._leaving:
                    await end_tasks(advancing)

    async def _next_delay(self, conversation: str, wake_at: float | None) -> float | None:
        if wake_at is None:
            return None
        if (delay := wake_at - self._host.clock.now()) > 0:
            return delay
        declined = await self._host.store.write(partial(self._decline, conversation))
        return None if declined else 0.0

    def _decline(self, conversation: str, tx: Tx) -> bool:
        """Temporal would offer it here again and again, so a worker that can do it adopts it."""
        found = conversations.get(tx, conversation)
        if found is None or self._host.catalog.can(found.needs):
            return False
        conversations.mark_declined(tx, conversation)
        return True

    async def _adopt(self, conversation: str) -> None:
        try:
            advancing = asyncio.create_task(self._advance(conversation))
            try:
                await asyncio.wait([advancing])
            finally:
                advancing.cancel()
            if not advancing.cancelled() and advancing.exception() is None:  # else it is logged
                await self._host.store.write(lambda tx: conversations.mark_untold(tx, conversation))
        except StoreError as error:  # the sweep makes up for the poke
            log.error("%s", error)
        finally:
            self._adopted.discard(conversation)
            self._changed.set()

    async def _relay(self, link: Link, tasks: asyncio.TaskGroup) -> None:
        """Send the pokes that the store holds, and adopt what other workers have declined."""
        host, needs, limit = self._host, self._host.catalog.needs, self._host.settings.concurrency
        poked, declined = await host.store.read(
            lambda tx: (
                conversations.poked(tx, _PAGE),
                conversations.due(tx, needs, limit, by=tx.now, declined=True),
            )
        )
        for conversation in declined:
            if conversation not in self._adopted and len(self._adopted) < limit:
                self._adopted.add(conversation)
                tasks.create_task(self._adopt(conversation))
        if not poked:
            return await host.clock.wait(self._changed, None)
        if told := await link.poke([each.id for each in poked]):
            await host.store.write(partial(_mark_told, [each for each in poked if each.id in told]))
        return None

    async def _sweep(self, link: Link) -> None:
        """Poke what is overdue: a lapsed lease, a lost workflow, a turn that ran outside one."""
        await asyncio.sleep(_SWEEP_EVERY)
        if self._room.locked():  # then work is late for lack of room, and pokes would not help
            return
        needs, now = self._host.catalog.needs, time.monotonic()
        overdue = await self._host.store.read(
            lambda tx: conversations.due(tx, needs, _PAGE, by=tx.now - _OVERDUE_AFTER)
        )
        swept = self._swept
        recent = {c: swept[c] for c in overdue if c in swept and now - swept[c] < _POKE_AGAIN}
        told = await link.poke([each for each in overdue if each not in recent])
        self._swept = recent | dict.fromkeys(told, now)


def _mark_told(told: list[conversations.Conversation], tx: Tx) -> None:
    for conversation in told:
        conversations.mark_told(tx, conversation)


async def _beat() -> None:
    while True:
        await asyncio.sleep(_BEAT_EVERY)
        activity.heartbeat()
