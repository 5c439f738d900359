"""The Temporal driver: Temporal keeps the timers and picks the worker, and the store keeps the
state.

A workflow can only be early or late, never wrong, since all that it does is call `advance()`.
It hears of a change from outside by a poke, which is committed with the change and sent from here.
If it is late all the same, the sweep pokes it. A worker goes ahead without Temporal, and adopts a
conversation, only if another has declined it or has died in the middle of its turn.
"""

from __future__ import annotations

import asyncio
import random
import time
from functools import partial

from wakeful.core.errors import StoreError, UsageError
from wakeful.core.logs import log
from wakeful.runtime.services import repeat
from wakeful.runtime.worker.driver import Advancer
from wakeful.runtime.worker.temporal.mask import Mask
from wakeful.store import conversations
from wakeful.store.query import Tx

try:
    from temporalio import activity
    from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

    from wakeful.runtime.worker.temporal.client import TemporalClient
    from wakeful.runtime.worker.temporal.workflow import ADVANCE
except ImportError as error:
    raise UsageError(
        "The Temporal driver needs the temporal extra. Run: pip install 'wakeful[temporal]'"
    ) from error

_PAGE = 100
_POKES_AT_ONCE = 8  # more would only time out together when Temporal is slow
_BEAT_EVERY = 1.0
_SWEEP_EVERY = 1.0
_OVERDUE_AFTER = 3.0  # Temporal's own timers can be a second late
_POKE_AGAIN = 30.0
_BACKLOG_FADES = 5.0


class TemporalDriver:
    name = "temporal"

    def __init__(self, worker: Advancer) -> None:
        self._worker, self._services = worker, worker.services
        self._room = asyncio.Semaphore(self._services.settings.concurrency)
        self._adopted: set[str] = set()
        self._swept: dict[str, float] = {}
        self._backlog_until = 0.0
        self._changed = asyncio.Event()
        self._leaving = False
        self._mask: Mask

    async def run(self) -> None:
        store = self._services.store
        self._mask = Mask(await store.identity())
        link = TemporalClient(self._services, self._mask)
        await link.connect()
        with store.listen(conversations.WAKES, self._changed):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(link.work(self._activity))
                tasks.create_task(repeat(lambda: self._relay(link, tasks)))
                tasks.create_task(repeat(lambda: self._sweep(link)))
                tasks.create_task(repeat(lambda: self._rescue(tasks)))
                try:
                    await asyncio.Future()
                finally:
                    self._leaving = True

    @activity.defn(name=ADVANCE)
    async def _activity(self, shown: str) -> float | None:
        """Advance a conversation.

        Returns the seconds until its next wake, so that no clocks are compared.
        """
        conversation, info = self._mask.reveal(shown), activity.info()
        queued = info.started_time - info.current_attempt_scheduled_time
        if queued.total_seconds() > _OVERDUE_AFTER:
            self._backlog_until = time.monotonic() + _BACKLOG_FADES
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
                    advancing.cancel()
                    await asyncio.wait([advancing])

    async def _next_delay(self, conversation: str, wake_at: float | None) -> float | None:
        if wake_at is None:
            return None
        if (delay := wake_at - self._services.clock.now()) > 0:
            return delay
        declined = await self._services.store.write(partial(self._decline, conversation))
        return None if declined else 0.0

    def _decline(self, conversation: str, tx: Tx) -> bool:
        """Leave work that this worker cannot do for another to adopt, since Temporal would offer it
        again.
        """
        found = conversations.get(tx, conversation)
        if found is None or self._services.registry.can(found.requirements):
            return False
        conversations.mark_declined(tx, conversation)
        return True

    def _adopt(self, waiting: list[str], tasks: asyncio.TaskGroup) -> None:
        for conversation in waiting:
            has_room = len(self._adopted) < self._services.settings.concurrency
            if has_room and conversation not in self._adopted:
                self._adopted.add(conversation)
                tasks.create_task(self._advance_and_poke(conversation))

    async def _advance_and_poke(self, conversation: str) -> None:
        try:
            advancing = asyncio.create_task(self._advance(conversation))
            try:
                await asyncio.wait([advancing])
            finally:
                advancing.cancel()
            if not advancing.cancelled() and advancing.exception() is None:  # else it is logged
                await self._services.store.write(
                    lambda tx: conversations.mark_untold(tx, conversation)
                )
        except StoreError as error:  # the sweep makes up for the poke
            log.error("%s", error)
        finally:
            self._adopted.discard(conversation)
            self._changed.set()

    async def _relay(self, link: TemporalClient, tasks: asyncio.TaskGroup) -> None:
        """Send the pokes that the store holds, and adopt what other workers have declined."""
        services, can = self._services, self._services.registry.capabilities
        poked, declined = await services.store.read(
            lambda tx: (
                conversations.poked(tx, _PAGE),
                conversations.due(tx, can, _PAGE, by=tx.now, only="declined"),
            )
        )
        self._adopt(declined, tasks)
        if not poked:
            return await services.clock.wait(self._changed, None)
        random.shuffle(poked)  # every worker sends them, so each had better begin with others
        if told := await link.poke([each.id for each in poked[:_POKES_AT_ONCE]]):
            await services.store.write(
                partial(_mark_told, [each for each in poked if each.id in told])
            )
        return None

    async def _rescue(self, tasks: asyncio.TaskGroup) -> None:
        """Advance the conversations whose lease has lapsed, since Temporal's retry may be far back
        in a queue.
        """
        await asyncio.sleep(_SWEEP_EVERY)
        if not self._room.locked():
            self._adopt(await self._overdue("lapsed"), tasks)

    async def _overdue(self, only: conversations.Only = None) -> list[str]:
        can = self._services.registry.capabilities
        return await self._services.store.read(
            lambda tx: conversations.due(tx, can, _PAGE, by=tx.now - _OVERDUE_AFTER, only=only)
        )

    async def _sweep(self, link: TemporalClient) -> None:
        """Poke what is overdue: its workflow was lost, or a turn that ran outside it moved it."""
        await asyncio.sleep(_SWEEP_EVERY)
        now = time.monotonic()
        if self._room.locked() or now < self._backlog_until:
            return  # work is late because there is too much of it, and pokes would add more
        overdue, swept = await self._overdue(), self._swept
        recent = {c: swept[c] for c in overdue if c in swept and now - swept[c] < _POKE_AGAIN}
        told = await link.poke([each for each in overdue if each not in recent][:_POKES_AT_ONCE])
        self._swept = recent | dict.fromkeys(told, now)


def _mark_told(told: list[conversations.Conversation], tx: Tx) -> None:
    for conversation in told:
        conversations.mark_told(tx, conversation)


async def _beat() -> None:
    while True:
        await asyncio.sleep(_BEAT_EVERY)
        activity.heartbeat()
