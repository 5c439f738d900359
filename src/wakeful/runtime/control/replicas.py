"""The children of per-replica routines: one for each named worker that is alive."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.routines.requirements import routine_requirements
from wakeful.routines.state import Routine
from wakeful.runtime.control import commands
from wakeful.runtime.registry import Registry
from wakeful.store import routines, workers
from wakeful.store.query import Tx

_RETIRED = "replica_gone"


def to_update(tx: Tx, registry: Registry, lease: float) -> list[Routine]:
    """Return the routines that `update` may have to act on: templates, and children to retire."""
    replicated = routines.replicated(tx)
    if not replicated:
        return []
    # Longer than a lease, so that a restart or a short stall retires nothing.
    alive = {each.name for each in workers.seen_since(tx, tx.real_now - 4 * lease)}
    templates = {each.spec.name for each in replicated if each.spec.per_replica}

    def is_due(routine: Routine) -> bool:
        spec = routine.spec
        if spec.per_replica:
            return routine.state.status == "active" and registry.replica is not None
        return spec.replica not in alive or (spec.parent not in templates and not spec.is_follow_up)

    return [each for each in replicated if is_due(each)]


def update(tx: Tx, registry: Registry, routine: Routine) -> None:
    """Give this worker its child of a per-replica routine, or stop a child that has no worker."""
    template, replica = routine.spec, registry.replica
    if not template.per_replica:
        commands.stop(tx, template.name, _RETIRED)
        return
    name = f"{template.name}@{replica}"
    own = {"name": name, "conversation": name, "replica": replica}
    spec = replace(template, **own, per_replica=False, parent=template.name)
    child = routines.get(tx, name)
    reason = child.state.reason if child else None
    if registry.can(routine_requirements(spec)) and reason != routines.DAMAGED:
        commands.put(tx, spec, restart=reason in (_RETIRED, commands.PARENT_STOPPED))
