"""What every worker does besides ticks, under any driver."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import islice

from msgspec.structs import replace

from wakeful.core.clock import to_datetime
from wakeful.routines import notifications
from wakeful.routines.state import Routine
from wakeful.routines.times import local_time
from wakeful.routines.turn_context import TurnContext, routine_needs
from wakeful.runtime.control import commands
from wakeful.runtime.services import Services, repeat
from wakeful.runtime.transactions import records
from wakeful.runtime.worker import retention
from wakeful.store import conversations, feed, ledger, routines, turns, workers
from wakeful.store.query import Tx
from wakeful.store.routines import FIRST_PAGE, Place
from wakeful.store.workers import WorkerInfo

_SWEEP_DELAY = 60.0
_CHECK_IN = 5.0  # at the longest, since a command that looks may assume the default lease
_PAGE = 1000
_RETIRED = "replica_gone"


async def live_routines(services: Services, *, scope: str | None = None) -> AsyncIterator[Routine]:
    """Those that are active or paused, a page at a time, so that other reads get their turn."""
    find = partial(routines.find, limit=_PAGE, live=True, scope=scope)
    page = await services.store.read(find)
    while page:
        for routine in page:
            yield routine
        page = await services.store.read(partial(find, after=page[-1].spec.name))


def overdue(tx: Tx, *, limit: int | None = None) -> list[Routine]:
    """The routines that should have succeeded by now, and are not simply busy or waiting."""
    late = (each for each in _past_their_time(tx) if not _excused_until(tx, each))
    return list(islice(late, limit))


def _past_their_time(tx: Tx) -> Iterator[Routine]:
    place: Place | None = FIRST_PAGE
    while place:
        page, place = routines.past_their_time(tx, place, _PAGE)
        yield from page


def _excused_until(tx: Tx, routine: Routine) -> float | None:
    """One that is not failing is excused while its conversation is at work, or is waiting."""
    if routine.state.failing_since:
        return None
    conversation = conversations.get(tx, routine.spec.conversation)
    if conversation and conversation.is_leased(tx):
        return tx.now + (conversation.lease_until or 0) - tx.lease_now
    unfinished = turns.unfinished(tx, routine.spec.conversation)
    resume_at = unfinished.turn.resume_at if unfinished else None
    return resume_at if resume_at and resume_at > tx.now else None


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
        running = self._running()

        def write(tx: Tx) -> None:
            info = replace(self._info, running=running, seen_at=to_datetime(tx.real_now))
            workers.check_in(tx, info, tx.real_now)
            if info.conversation is None:
                _keep_replicas(self._services, tx)

        await self._services.store.write(write, urgent=True)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as chores:
            chores.create_task(repeat(self._stay))
            chores.create_task(self._prune_on_time())
            if self._info.conversation is None:
                chores.create_task(self._sweep_on_time())

    async def leave(self) -> None:
        await self._services.store.write(lambda tx: workers.leave(tx, self._services.worker))

    async def _stay(self) -> None:
        # Being alive is a fact of real time, whatever clock the routines are on.
        await asyncio.sleep(min(self._services.settings.lease / 3, _CHECK_IN))
        await self.check_in()

    async def _sweep_on_time(self) -> None:
        """When a routine may be overdue, or a minute after any change; so never while idle."""
        clock, store = self._services.clock, self._services.store

        async def sweep() -> None:
            # Having just started or woken, a worker catches up first: late is not yet overdue.
            await clock.sleep(_SWEEP_DELAY)
            changed.clear()
            next_at = await self._sweep()
            await clock.wait(changed, next_at and next_at - _SWEEP_DELAY)

        with store.listen(conversations.WAKES) as changed:
            await repeat(sweep)

    async def _prune_on_time(self) -> None:
        next_at = self._services.clock.now() + _SWEEP_DELAY

        async def prune() -> None:
            nonlocal next_at
            await self._services.clock.wait(asyncio.Event(), next_at)
            next_at = await retention.prune(self._services)

        await repeat(prune)

    async def _sweep(self) -> float | None:
        """Tell of what is overdue, a page to a write. Gives when to look again."""
        times: list[float | None] = []
        place: Place | None = FIRST_PAGE
        while place:
            next_at, place = await self._services.store.write(partial(_sweep_page, place))
            times.append(next_at)
        return min(filter(None, times), default=None)


def _sweep_page(place: Place, tx: Tx) -> tuple[float | None, Place | None]:
    page, following = routines.past_their_time(tx, place, _PAGE)
    next_at = routines.next_overdue(tx)
    for routine in page:
        if routine.state.alerted or routine.state.reason == routines.DAMAGED:
            continue
        if until := _excused_until(tx, routine):
            next_at = min(next_at or until, until)
        else:
            _tell_overdue(tx, routine)
    ledger.charge_lapsed(tx)
    if feed.age(tx) > 2 * retention.EVENTS_KEPT:  # so that most sweeps write nothing
        feed.forget(tx, tx.now - retention.EVENTS_KEPT)
    return next_at, following


def _tell_overdue(tx: Tx, routine: Routine) -> None:
    spec = routine.spec
    due = local_time(routine.slot_at or tx.now, spec.schedule.tz)
    notice = notifications.overdue(spec.name, f"it was due at {due}")
    records.issue(tx, TurnContext.of(spec), notice.kind, notice.text)
    routines.save_state(tx, Routine(spec, replace(routine.state, alerted=True)))


def _keep_replicas(services: Services, tx: Tx) -> None:
    """Give this worker its child of each per-replica routine, and retire those of the dead."""
    replicated = routines.replicated(tx)
    if not replicated:
        return
    # Longer than a lease, so that a restart or a short stall retires nothing.
    alive = {
        each.name for each in workers.seen_since(tx, tx.real_now - 4 * services.settings.lease)
    }
    templates = {each.spec.name for each in replicated if each.spec.per_replica}
    for routine in replicated:
        spec = routine.spec
        orphaned = spec.parent not in templates and spec.kind != "follow_up"
        if spec.replica and (spec.replica not in alive or orphaned):
            commands.stop(tx, spec.name, _RETIRED)
        elif spec.per_replica and routine.state.status == "active" and services.registry.replica:
            _adopt(services, tx, routine, services.registry.replica)


def _adopt(services: Services, tx: Tx, template: Routine, replica: str) -> None:
    name = f"{template.spec.name}@{replica}"
    own = {"name": name, "conversation": name, "replica": replica}
    spec = replace(template.spec, **own, per_replica=False, parent=template.spec.name)
    child = routines.get(tx, name)
    reason = child.state.reason if child else None
    if services.registry.can(routine_needs(spec)) and reason != routines.DAMAGED:
        commands.put(tx, spec, restart=reason in (_RETIRED, commands.PARENT_STOPPED))
