"""What every worker does besides ticks, under any driver."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable
from functools import partial

from msgspec.structs import replace

from wakeful.core.clock import to_datetime
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Routine
from wakeful.routines.terms import BUILT, Terms, agent_needs, routine_needs
from wakeful.routines.times import local_time
from wakeful.runtime import records, retention, steering
from wakeful.runtime.host import Host, repeat
from wakeful.store import conversations, feed, ledger, routines, turns, workers
from wakeful.store.query import Tx
from wakeful.store.workers import WorkerInfo

_SWEEP_SOONEST, _SWEEP_LATEST = 60.0, 3600.0
_PAGE = 1000
_RETIRED = "replica_gone"


def live_workers(tx: Tx, lease: float) -> list[WorkerInfo]:
    return workers.seen_since(tx, tx.real_now - lease)


def can_run(worker: WorkerInfo, spec: RoutineSpec) -> bool:
    """As far as its row tells, which does not list the callables that it has."""
    if worker.conversation not in (None, spec.conversation):
        return False
    if spec.replica not in (None, worker.name) or (spec.per_replica and not worker.name):
        return False
    if agent_needs(spec.agent) == BUILT:
        return not worker.agents
    return spec.agent.given in (None, *worker.agents)


async def live_routines(host: Host, *, scope: str | None = None) -> AsyncIterator[Routine]:
    """Those that are active or paused, a page at a time, so that other reads get their turn."""
    find = partial(routines.find, most=_PAGE, live=True, scope=scope)
    page = await host.store.read(find)
    while page:
        for routine in page:
            yield routine
        page = await host.store.read(partial(find, after=page[-1].spec.name))


def overdue(tx: Tx) -> list[Routine]:
    """The routines that should have succeeded by now, and are not simply busy or waiting."""
    found: list[Routine] = []
    page = routines.past_their_time(tx, most=_PAGE)
    while page:
        found += [each for each in page if each.state.streak or not _is_engaged(tx, each)]
        page = routines.past_their_time(tx, after=page[-1].spec.name, most=_PAGE)
    return found


def _is_engaged(tx: Tx, routine: Routine) -> bool:
    conversation = conversations.get(tx, routine.spec.conversation)
    if conversation and conversation.is_leased(tx):
        return True
    unfinished = turns.unfinished(tx, routine.spec.conversation)
    return bool(unfinished and (unfinished.turn.resume_at or 0) > tx.now)


class Housekeeping:
    def __init__(
        self, host: Host, *, driver: str, conversation: str | None, running: Callable[[], int]
    ) -> None:
        self._host, self._running = host, running
        self._sweep_wanted = asyncio.Event()
        started = to_datetime(host.clock.now())
        self._info = WorkerInfo(
            id=host.worker,
            name=host.catalog.replica,
            host=socket.gethostname(),
            pid=os.getpid(),
            driver=driver,
            conversation=conversation,
            agents=tuple(host.catalog.given),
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
                _keep_replicas(self._host, tx)

        await self._host.store.write(write, urgent=True)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as chores:
            chores.create_task(repeat(self._stay))
            chores.create_task(self._prune_on_time())
            if self._info.conversation is None:
                chores.create_task(self._sweep_often())
                chores.create_task(self._sweep_on_time())

    async def leave(self) -> None:
        await self._host.store.write(lambda tx: workers.leave(tx, self._host.worker))

    async def _stay(self) -> None:
        # Being alive is a fact of real time, whatever clock the routines are on.
        await asyncio.sleep(self._host.settings.lease / 3)
        await self.check_in()

    async def _sweep_often(self) -> None:
        """Since a routine added meanwhile may be overdue sooner than the sweep expects."""
        while True:
            await asyncio.sleep(_SWEEP_SOONEST)
            self._sweep_wanted.set()

    async def _sweep_on_time(self) -> None:
        # A worker that has just started catches up first: what is merely late is not overdue.
        next_at = self._host.clock.now() + _SWEEP_SOONEST

        async def sweep() -> None:
            nonlocal next_at
            await self._host.clock.wait(self._sweep_wanted, next_at)
            next_at = await self._host.store.write(self._sweep)

        await repeat(sweep)

    async def _prune_on_time(self) -> None:
        next_at = self._host.clock.now() + _SWEEP_SOONEST

        async def prune() -> None:
            nonlocal next_at
            await self._host.clock.wait(asyncio.Event(), next_at)
            next_at = await retention.prune(self._host)

        await repeat(prune)

    def _sweep(self, tx: Tx) -> float:
        for routine in overdue(tx):
            if not routine.state.alerted and routine.state.reason != routines.DAMAGED:
                _tell_overdue(tx, routine)
        ledger.charge_lapsed(tx)
        feed.forget(tx, tx.now - retention.EVENTS_KEPT)
        soonest = routines.next_overdue(tx) or tx.now + _SWEEP_LATEST
        return min(max(soonest, tx.now + _SWEEP_SOONEST), tx.now + _SWEEP_LATEST)


def _tell_overdue(tx: Tx, routine: Routine) -> None:
    spec = routine.spec
    due = local_time(routine.slot_at or tx.now, spec.schedule.tz)
    text = f"{spec.name} is overdue: it was due at {due}. To see why: wakeful why {spec.name}"
    records.issue(tx, Terms.of(spec), "notice", text)
    routines.save_state(tx, Routine(spec, replace(routine.state, alerted=True)))


def _keep_replicas(host: Host, tx: Tx) -> None:
    """Give this worker its child of each per-replica routine, and retire those of the dead."""
    replicated = routines.replicated(tx)
    if not replicated:
        return
    # Longer than a lease, so that a restart or a short stall retires nothing.
    alive = {each.name for each in workers.seen_since(tx, tx.real_now - 4 * host.settings.lease)}
    templates = {each.spec.name for each in replicated if each.spec.per_replica}
    for routine in replicated:
        spec = routine.spec
        orphaned = spec.parent not in templates and spec.kind != "follow_up"
        if spec.replica and (spec.replica not in alive or orphaned):
            steering.stop(tx, spec.name, _RETIRED)
        elif spec.per_replica and routine.state.status == "active" and host.catalog.replica:
            _adopt(host, tx, routine, host.catalog.replica)


def _adopt(host: Host, tx: Tx, template: Routine, replica: str) -> None:
    name = f"{template.spec.name}@{replica}"
    own = {"name": name, "conversation": name, "replica": replica}
    spec = replace(template.spec, **own, per_replica=False, parent=template.spec.name)
    child = routines.get(tx, name)
    reason = child.state.reason if child else None
    if host.catalog.can(routine_needs(spec)) and reason != routines.DAMAGED:
        steering.put(tx, spec, restart=reason in (_RETIRED, steering.PARENT_STOPPED))
