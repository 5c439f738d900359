"""Which workers are alive, and which of them can run a routine."""

from __future__ import annotations

from collections.abc import Collection

from wakeful.routines.requirements import BUILT, agent_requirements
from wakeful.routines.spec import RoutineSpec
from wakeful.store import workers
from wakeful.store.query import Tx
from wakeful.store.workers import WorkerInfo


def live_workers(tx: Tx, lease: float) -> list[WorkerInfo]:
    return workers.seen_since(tx, tx.real_now - lease)


def can_run(worker: WorkerInfo, spec: RoutineSpec) -> bool:
    """Return whether a worker can run the work, as far as its row shows.

    The row lists no callables.
    """
    if worker.conversation not in (None, spec.conversation):
        return False
    if spec.replica not in (None, worker.name) or (spec.per_replica and not worker.name):
        return False
    if agent_requirements(spec.agent).agent == BUILT:
        return not worker.agents
    return spec.agent.given in (None, *worker.agents)


def another_can_run(tx: Tx, spec: RoutineSpec, lease: float, besides: Collection[str]) -> bool:
    """Return whether a live worker, other than those with these ids, can run the routine."""
    return any(can_run(each, spec) for each in live_workers(tx, lease) if each.id not in besides)
