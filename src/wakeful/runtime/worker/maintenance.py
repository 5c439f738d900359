"""What every worker does besides ticks, under any driver."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from wakeful.core.clock import to_datetime
from wakeful.core.errors import StoreError, describe_error
from wakeful.core.logs import log
from wakeful.routines import clock_jumps
from wakeful.routines.state import Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.control import replicas
from wakeful.runtime.services import Services, repeat
from wakeful.runtime.transactions import limits, records
from wakeful.runtime.transactions.overdue import notify_page
from wakeful.runtime.worker import retention
from wakeful.store import conversations, feed, ledger, notice_groups, routines, workers
from wakeful.store.query import Tx
from wakeful.store.routines import FIRST_PAGE, Place
from wakeful.store.workers import WorkerInfo

_SWEEP_DELAY = 60.0
_PAGE = 1000
_CHECK_IN = 5.0  # at the longest, since a command that looks may assume the default lease


class Maintenance:
    def __init__(
        self,
        services: Services,
        *,
        driver: str,
        conversation: str | None,
        running: Callable[[], int],
    ) -> None:
        self._services, self._running = services, running
        self._clock_went_back = asyncio.Event()
        started = to_datetime(services.clock.now())
        self._info = WorkerInfo(
            id=services.worker,
            name=services.registry.replica,
            host=socket.gethostname(),
            pid=os.getpid(),
            driver=driver,
            conversation=conversation,
            agents=tuple(services.registry.given),
            running=0,
            started_at=started,
            seen_at=started,
        )

    async def check_in(self) -> None:
        """Record that this worker is alive, and bring its replicas' routines up to date."""
        running, services = self._running(), self._services

        def write(tx: Tx) -> list[Routine]:
            info = replace(self._info, running=running, seen_at=to_datetime(tx.real_now))
            workers.check_in(tx, info, tx.real_now)
            if info.conversation is not None:
                return []
            return replicas.to_update(tx, services.registry, services.settings.lease)

        due = await services.store.write(write, only=workers.part(services.worker), urgent=True)
        await asyncio.gather(*map(self._update_replica, due))

    async def _update_replica(self, routine: Routine) -> None:
        """Update one per-replica routine in its own transaction, so a failure affects no other."""
        services, name = self._services, routine.spec.name

        def update(tx: Tx) -> None:
            if routines.get(tx, name) == routine:  # otherwise the next check-in sees the change
                replicas.update(tx, services.registry, routine)

        try:
            await services.store.write(update, urgent=True)
        except StoreError:
            raise
        except Exception as error:
            worker = services.registry.replica or services.worker
            text = f"{name} cannot run on the worker {worker}. {describe_error(error)}"
            context = TurnContext.of(routine.spec)
            topic = f"replica {name} {worker}"
            if await services.store.write(lambda tx: limits.tell_once(tx, context, topic, text)):
                log.error("%s", text)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat(self._keep_checking_in))
            tasks.create_task(self._prune_on_time())
            tasks.create_task(self._merge_on_time())
            if self._info.conversation is None:
                tasks.create_task(self._sweep_on_time())

    async def leave(self) -> None:
        await self._services.store.write(lambda tx: workers.leave(tx, self._services.worker))

    async def _keep_checking_in(self) -> None:
        # Being alive is a fact of real time, whatever clock the routines are on.
        await asyncio.sleep(min(self._services.settings.lease / 3, _CHECK_IN))
        await self.check_in()
        await self._check_the_clock()

    async def _sweep_on_time(self) -> None:
        """Look for overdue routines when one may be due, or a minute after a change."""
        clock, store = self._services.clock, self._services.store

        async def sweep() -> None:
            # Having just started or woken, a worker catches up first: late is not yet overdue.
            await clock.sleep(_SWEEP_DELAY)
            changed.clear()
            next_at = await self._sweep()
            await clock.wait(changed, next_at and next_at - _SWEEP_DELAY)

        with (
            store.listen(conversations.WAKES) as changed,
            store.listen(conversations.CLAIMS, changed),
        ):
            await repeat(sweep)

    async def _merge_on_time(self) -> None:
        """Issue each merged notice when it is due."""
        clock, store = self._services.clock, self._services.store

        async def merge() -> None:
            due_at = await store.read(notice_groups.next_due)
            if due_at is not None and due_at <= clock.now():
                await store.write(records.issue_merged)
            else:
                await clock.wait(counted, due_at)

        with store.listen(notice_groups.TOPIC) as counted:
            await repeat(merge)

    async def _prune_on_time(self) -> None:
        """Prune daily. A jump of the clock ends the wait early, and so does its correction."""
        clock, store = self._services.clock, self._services.store
        next_at, offset = clock.now() + _SWEEP_DELAY, clock.now() - clock.monotonic()

        async def prune() -> None:
            nonlocal next_at, offset
            await clock.wait(self._clock_went_back, next_at)
            before, offset = offset, clock.now() - clock.monotonic()
            if await store.read(retention.clock_went_back):
                after: str | None = ""
                while after is not None:
                    after = await store.write(partial(_notify_of_clock_jump, after=after))
                await store.write(retention.reschedule)
            jumped = offset - before
            ahead = jumped if jumped > clock_jumps.TOLERATED else 0
            next_at = await retention.prune(self._services, ahead=ahead)

        await repeat(prune)

    async def _check_the_clock(self) -> None:
        if await self._services.store.read(retention.clock_went_back):
            self._clock_went_back.set()

    async def _sweep(self) -> float | None:
        """Send notices of overdue routines, a page to a write. Returns when to look again."""
        times: list[float | None] = []
        place: Place | None = FIRST_PAGE
        while place:
            next_at, place = await self._services.store.write(partial(notify_page, place=place))
            times.append(next_at)
        await self._services.store.write(_tidy)
        await self._check_the_clock()
        return min(filter(None, times), default=None)


def _notify_of_clock_jump(tx: Tx, after: str) -> str | None:
    """Tell of each routine in a page that waits for a wrong time. Return where to go on."""
    page = routines.find(tx, status="active", after=after, limit=_PAGE)
    for routine in page:
        if cause := clock_jumps.explain(routine.state, tx.now):
            name = routine.spec.name
            text = f"{name} is held up. {cause} If the clock is right now: wakeful resume {name}"
            limits.tell_once(tx, TurnContext.of(routine.spec), f"clock {name}", text)
    return page[-1].spec.name if len(page) == _PAGE else None


def _tidy(tx: Tx) -> None:
    ledger.charge_lapsed(tx)
    if feed.age(tx) > 2 * retention.EVENTS_KEPT:  # so that most sweeps write nothing
        feed.forget(tx, tx.now - retention.EVENTS_KEPT)
