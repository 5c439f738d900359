"""Checking the source of a routine that has no clock."""

from __future__ import annotations

import socket
from collections.abc import Collection

from wakeful.core.errors import UsageError, suggest
from wakeful.core.pids import started_at
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.triggers import read_source
from wakeful.store import conversations, routines
from wakeful.store.query import Tx


def pin_process(text: str, stored: str | None) -> str:
    """Return the source, with this machine's name and the start time added to a bare `pid:N`.

    `stored` is the source of the routine's namesake, which goes on meaning an exited process.
    """
    source = read_source(text)
    if source.kind != "pid" or source.host:
        return text
    if (started := started_at(source.pid)) is not None:
        return f"{text}@{socket.gethostname()}:{started:.2f}"
    if stored and stored.startswith(f"{text}@"):
        return stored
    raise UsageError(f"No process {source.pid} is running on this machine.")


def check_exists(tx: Tx, spec: RoutineSpec, declared: Collection[str]) -> None:
    """Raise unless the routine that wakes this one is in its scope, or is `declared` with it."""
    name, old = _woken_by(spec), routines.get(tx, spec.name)
    if not name or name in (spec.name, *declared) or (old and _woken_by(old.spec) == name):
        return
    conversation = conversations.get(tx, spec.conversation)
    scope = spec.scope or (conversation.scope if conversation else None)
    if (found := routines.get(tx, name)) is None or found.spec.scope != scope:
        near = routines.find(tx, scope=scope, live=True, limit=1000)
        hint = suggest(name, (each.spec.name for each in near if each.spec.scope == scope))
        where = f"in the scope {scope}" if scope else "without a scope"
        raise UsageError(f"There is no routine named {name!r} {where}.{hint}")


def refuse_cycle(tx: Tx, spec: RoutineSpec) -> None:
    """Raise if the routine's results would come back to wake it."""
    chain, name = [spec.name], _woken_by(spec)
    while name and name not in chain:
        chain.append(name)
        found = routines.get(tx, name)
        name = _woken_by(found.spec) if found else ""
    if name:
        cycle = " wakes ".join(reversed([*chain, name]))
        raise UsageError(f"That would be a cycle, which never ends: {cycle}.")


def _woken_by(spec: RoutineSpec) -> str:
    return read_source(spec.schedule.source).routine if spec.schedule.source else ""
