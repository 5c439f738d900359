"""The Temporal driver: Temporal keeps the timers and picks the worker; the store has the state.

All that a workflow does is call `advance()`, so calling early or late does no harm. It hears of a
change from outside by a poke, which is committed with the change and sent from here. If it is late
all the same, the sweep pokes it.

Temporal's queue is first come, first served. So a worker *adopts* a conversation, which is to
advance it without Temporal and then poke its workflow, in these cases: a person waits; the worker
is full or work is queueing, until the store's queue is empty; another worker has declined it; or
its lease has lapsed.
"""

from __future__ import annotations

import asyncio
import random
import time
from functools import partial

from wakeful.core.clock import PendingIO
from wakeful.core.errors import StoreError, UsageError
from wakeful.core.logs import log
from wakeful.routines.fairness import LANES, Lane, Scope
from wakeful.runtime.services import Services, repeat
from wakeful.runtime.worker.dispatch import Dispatcher
from wakeful.runtime.worker.driver import Advancer
from wakeful.runtime.worker.temporal.mask import Mask
from wakeful.store import conversations
from wakeful.store.query import Tx

try:
    from temporalio import activity
    from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

    from wakeful.runtime.worker.temporal.client import TemporalClient, UnreachableError, connect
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
_CHECK_TIME = 5.0


async def check_temporal(services: Services) -> None:
    """Raise `UsageError`, with the cause, unless Temporal answers and accepts the settings."""
    silent = f"Temporal at {services.settings.temporal} does not answer"
    try:
        with PendingIO():
            await asyncio.wait_for(connect(services), _CHECK_TIME)
    except TimeoutError:
        raise UsageError(f"{silent} within {_CHECK_TIME:g} s.") from None
    except UnreachableError as error:
        raise UsageError(f"{silent}. {error}") from None


class TemporalDriver:
    name = "temporal"

    def __init__(self, worker: Advancer) -> None:
        self._worker, self._services = worker, worker.services
        self._is_queueing = False  # so all work starts from the store's queue, in its fair order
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
        with (
            store.listen(conversations.WAKES, self._changed),
            store.listen(conversations.WAKES, self._worker.finished),
            store.listen(conversations.CLAIMS, self._worker.finished),
        ):
            async with asyncio.TaskGroup() as tasks:
                dispatcher = Dispatcher(self._worker, partial(self._adopt, tasks))
                tasks.create_task(repeat(lambda: self._dispatch(dispatcher)))
                tasks.create_task(link.work(self._activity))
                tasks.create_task(repeat(lambda: self._relay(link)))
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
            return await self._advance_or_decline(conversation)
        except asyncio.CancelledError:
            return 0.0  # to be asked again, of whichever worker is there
        except Exception as error:
            log.debug("Temporal will try %s again.", conversation, exc_info=error)
        finally:
            beating.cancel()
        # Raised out here, so that no cause is attached: its text could quote a prompt.
        raise ApplicationError("See the worker's log.", category=ApplicationErrorCategory.BENIGN)

    async def _advance_or_decline(self, conversation: str) -> float | None:
        """Return the seconds until the next wake, or None if the workflow is to end."""
        services = self._services
        found = await services.store.read(lambda tx: conversations.get(tx, conversation))
        if self._leaving:
            raise asyncio.CancelledError
        wake_at = found.wake_at if found else None
        if conversation in self._worker.running:
            wake_at = await self._join(self._worker.start(conversation))
        elif found and wake_at is not None and wake_at <= services.clock.now():
            lane = found.lane or "tick"
            if self._is_queueing or not self._has_room(lane):
                await services.store.write(
                    lambda tx: conversations.mark_declined(tx, conversation),
                    only=conversations.part(conversation),
                )
                return None
            wake_at = await self._join(self._worker.start(conversation, lane, found.scope))
        if wake_at is None:
            return None
        if (delay := wake_at - services.clock.now()) > 0:
            return delay
        declined = await services.store.write(
            partial(self._decline_if_unable, conversation), only=conversations.part(conversation)
        )
        return None if declined else 0.0

    def _has_room(self, lane: Lane) -> bool:
        room = self._worker.slots.room(lane, self._services.clock.monotonic())
        return room.slots > 0 and not room.is_spare

    async def _join(self, advancing: asyncio.Task[float | None]) -> float | None:
        self._worker.finished.set()  # it may have taken the last slot
        try:
            return await asyncio.shield(advancing)
        finally:
            # Hand the turn back; but at shutdown that is for the worker, after its drain.
            if not advancing.done() and not self._leaving:
                advancing.cancel()
                await asyncio.wait([advancing])

    def _decline_if_unable(self, conversation: str, tx: Tx) -> bool:
        """Leave work that this worker cannot do to another, since Temporal would offer it again."""
        found = conversations.get(tx, conversation)
        if found is None or self._services.registry.can(found.requirements):
            return False
        conversations.mark_declined(tx, conversation)
        return True

    async def _dispatch(self, dispatcher: Dispatcher) -> None:
        """Adopt people's turns, and while work is queueing all that is due."""
        services, can = self._services, self._services.registry.capabilities
        is_late = time.monotonic() < self._backlog_until
        self._is_queueing |= is_late or not all(map(self._has_room, LANES))
        is_declined = not self._is_queueing and await services.store.read(
            lambda tx: bool(conversations.due(tx, can, 1, by=tx.now, only="declined"))
        )
        if self._is_queueing or is_declined:
            next_at = await dispatcher.start_due()
            self._is_queueing = dispatcher.is_behind
        else:
            next_at = await dispatcher.start_due(["person"])
        await services.clock.wait(self._worker.finished, next_at)

    def _adopt(self, tasks: asyncio.TaskGroup, conversation: str, lane: Lane, scope: Scope) -> None:
        advancing = self._worker.start(conversation, lane, scope)
        tasks.create_task(self._poke_after(conversation, advancing))

    async def _poke_after(self, conversation: str, advancing: asyncio.Task[float | None]) -> None:
        await asyncio.wait([advancing])
        if advancing.cancelled() or advancing.exception():  # the worker has logged that
            return
        try:
            await self._services.store.write(
                lambda tx: conversations.mark_untold(tx, conversation),
                only=conversations.part(conversation),
            )
        except StoreError as error:  # the sweep makes up for the poke
            log.error("%s", error)

    async def _relay(self, link: TemporalClient) -> None:
        """Send the pokes that the store holds."""
        services = self._services
        poked = await services.store.read(lambda tx: conversations.poked(tx, _PAGE))
        if not poked:
            return await services.clock.wait(self._changed, None)
        random.shuffle(poked)  # every worker sends them, so each had better begin with others
        if told := await link.poke([each.id for each in poked[:_POKES_AT_ONCE]]):
            await services.store.write(
                partial(_mark_told, [each for each in poked if each.id in told])
            )
        return None

    async def _rescue(self, tasks: asyncio.TaskGroup) -> None:
        """Advance the conversations whose lease has lapsed.

        Temporal's own retry may be far back in a queue.
        """
        await asyncio.sleep(_SWEEP_EVERY)
        if self._is_queueing:
            return  # the dispatcher finds them
        for conversation in await self._overdue("lapsed"):
            if self._has_room("tick") and conversation not in self._worker.running:
                self._adopt(tasks, conversation, "tick", None)

    async def _overdue(self, only: conversations.Only = None) -> list[str]:
        can = self._services.registry.capabilities
        return await self._services.store.read(
            lambda tx: conversations.due(tx, can, _PAGE, by=tx.now - _OVERDUE_AFTER, only=only)
        )

    async def _sweep(self, link: TemporalClient) -> None:
        """Poke what is overdue: its workflow was lost, or a turn that ran outside it moved it."""
        await asyncio.sleep(_SWEEP_EVERY)
        now = time.monotonic()
        if self._is_queueing or now < self._backlog_until:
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
