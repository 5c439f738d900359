"""Making the store agree with a file: all of it in one transaction, or none of it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from msgspec.structs import replace

from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import machine_zone, to_datetime
from wakeful.core.errors import ConflictError, UsageError, suggest
from wakeful.core.files import read_text
from wakeful.core.workspace import Workspace
from wakeful.routines import endings
from wakeful.routines.budgets import GLOBAL
from wakeful.routines.presets import check_option
from wakeful.routines.resolve import split_options
from wakeful.routines.spec import CALLABLE_PREFIX, Budget, RoutineSpec
from wakeful.routines.state import Routine
from wakeful.routines.times import still_means
from wakeful.routines.values import written_time
from wakeful.routines.wording import status_words
from wakeful.runtime.control import commands, create, worktrees
from wakeful.runtime.control.budgets import check_prices, wake_waiting
from wakeful.runtime.manifest.diff import (
    FILE_PREFIX,
    Action,
    Applied,
    Change,
    differences,
    restore_secrets,
)
from wakeful.runtime.manifest.parse import (
    LARGEST_FILE,
    Declaration,
    Table,
    budget_table,
    located,
    read_declaration,
)
from wakeful.runtime.registry import DEFAULT
from wakeful.runtime.services import Services
from wakeful.runtime.transactions.limits import set_budgets
from wakeful.runtime.views import Draft
from wakeful.store import ledger, routines
from wakeful.store.query import Tx

PRUNED = "pruned"


async def apply_file(
    services: Services, path: str | os.PathLike[str], *, prune: bool = False, dry_run: bool = False
) -> Applied:
    text = read_text(path, what="file", limit=LARGEST_FILE)
    folder = os.path.realpath(os.path.dirname(path))
    source = os.path.join(folder, os.path.basename(path))
    return await apply(services, text, source=source, folder=folder, prune=prune, dry_run=dry_run)


async def apply(
    services: Services,
    text: str,
    *,
    source: str,
    folder: str,
    prune: bool = False,
    dry_run: bool = False,
) -> Applied:
    """Store what the text declares. Its relative paths start from `folder`.

    `source` names the text in errors, and `prune` stops what the same source declared earlier.
    """
    file = _File(source, folder, read_declaration(text, source, zone=machine_zone()))
    names = file.declared.routines
    if prune and not names:
        raise UsageError(f"{source} declares no routine, so pruning would stop all. Is it whole?")
    drafts = []
    for name in names:
        with file.at(name):
            drafts.append(await _draft(services, file, name))
    await _check_others_prices(services, file, prune=prune)

    def write(tx: Tx) -> Applied:
        applied = _write(tx, file, drafts, prune=prune, dry_run=dry_run)
        if dry_run:  # doing it all and undoing it meets every refusal that a real run would
            raise _Undo(applied)
        return applied

    for drafted in () if dry_run else drafts:
        await worktrees.create(services, drafted.spec)
    try:
        applied = await services.store.write(write)
    except _Undo as undone:
        return undone.applied
    for change in applied.changes:
        if change.type == "budget" and change.action == "changed":
            await wake_waiting(services, change.name)
    return applied


def is_declarable(spec: RoutineSpec) -> bool:
    """Return whether a file can declare the routine: not a follow-up, job or replica's child."""
    return spec.traits.made_by == "person" and spec.parent is None


def needs_code(spec: RoutineSpec) -> bool:
    """Return whether a probe or a destination is a callable of some application."""
    return bool(spec.callable_probes) or any(to.startswith(CALLABLE_PREFIX) for to in spec.notify)


def wider_accounts(scope: str | None, shared_budget: str | None) -> set[str]:
    """Return the accounts beyond its own that a routine spends from."""
    named = {"scope": scope, "shared": shared_budget}
    return {GLOBAL, *(f"{kind}:{name}" for kind, name in named.items() if name)}


class _Undo(Exception):
    def __init__(self, applied: Applied) -> None:
        self.applied = applied


@dataclass(frozen=True)
class _File:
    source: str
    folder: str
    declared: Declaration

    @property
    def origin(self) -> str:
        return FILE_PREFIX + self.source

    def at(self, routine: str) -> AbstractContextManager[None]:
        return located(f"{self.source}: routines.{routine}")


# From a table to a routine


async def _draft(services: Services, file: _File, name: str) -> Draft:
    old, stored = await services.store.read(lambda tx: _stored(tx, name))
    if old and not is_declarable(old.spec):
        raise ConflictError("A follow-up, a job or a replica's routine has this name already.")
    table = restore_secrets(
        _with_agent(services, file.declared.agents, file.declared.routines[name]), stored
    )
    kind = table.pop("kind")
    create.refuse_code(table, "file")
    if old and "at" in table:
        table["at"] = _same_appointment(table, old)
    has_agent_keys = bool(split_options(table)[1])
    if "path" in table:  # the virtual environment of another shell would contradict it
        table.setdefault("virtual_env", None)

    # A PATH that the file does not name stays as it was stored, whichever shell applies it.
    earlier = (old and old.spec.agent.unlinked().workspace) or Workspace.here()
    workspace = Workspace(file.folder, earlier.search_path, earlier.virtual_env)
    if table.get("directory") == earlier.path:
        workspace = replace(workspace, path=earlier.path)  # it may be on another machine
    budgets = file.declared.budgets
    accounts = wider_accounts(table.get("scope"), table.get("shared_budget"))
    drafted = await create.draft(
        services,
        kind,
        table,
        agent=AgentSpec(workspace=workspace),
        origin=file.origin,
        folder=file.folder,
        min_interval=_minimum_for(old, services.settings.min_interval),
        budgets={account: budgets[account] for account in accounts & budgets.keys()},
        declared=file.declared.routines,
    )
    spec = drafted.spec
    was_unset = old and old.spec.agent.model and old.spec.agent.project_files is None
    if was_unset and not table.get("project_files"):  # made by 0.1.0, or in Python
        spec = replace(spec, agent=replace(spec.agent, project_files=None))
    if spec.say and not has_agent_keys and not spec.runs_commands:
        spec = replace(spec, agent=replace(spec.agent, workspace=None))  # nothing would run there
    return drafted._replace(spec=spec)


def _stored(tx: Tx, name: str) -> tuple[Routine | None, Table]:
    routine = routines.get(tx, name)
    return routine, commands.all_options(tx, routine) if routine else {}


def _with_agent(services: Services, agents: Mapping[str, Table], routine: Table) -> Table:
    """Return the routine's keys over those of its agent.

    `agent` stays only if it names the runtime's.
    """
    name = routine.get("agent")
    if name is None:
        if not agents or routine.keys() & {"say", "model", "exec", "acp"}:
            return routine
        if DEFAULT not in agents and len(agents) > 1:
            raise UsageError(f"`agent` is missing. Say which answers: {', '.join(agents)[:200]}.")
        name = DEFAULT if DEFAULT in agents else next(iter(agents))
    if name in agents:
        return agents[name] | {key: value for key, value in routine.items() if key != "agent"}
    if name in services.registry.given:
        return routine
    raise UsageError(f"Bad `agent`: there is no [agents.{name}].{suggest(name, agents)}")


async def _check_others_prices(services: Services, file: _File, *, prune: bool) -> None:
    """Check the prices of routines outside the file, since a new dollar budget binds them too."""
    stored = await services.store.read(ledger.all_budgets)
    leaving = await services.store.read(lambda tx: _undeclared(tx, file)) if prune else []
    for account, limits in file.declared.budgets.items():
        if _has_dollars(limits) and not _has_dollars(stored.get(account, ())):
            with located(f"{file.source}: budgets.{account.replace(':', '.', 1)}"):
                await check_prices(services, account, besides={*file.declared.routines, *leaving})


def _has_dollars(limits: tuple[Budget, ...]) -> bool:
    return any(budget.unit == "usd" for budget in limits)


def _minimum_for(old: Routine | None, least: float) -> float:
    """Return the minimum interval. One that was accepted once stays so, in any shell."""
    if old is None or (schedule := old.spec.schedule).mode == "once":
        return least
    accepted = schedule.pace[0] if schedule.mode == "paced" else schedule.every
    return min(accepted or least, least)


def _same_appointment(table: Table, old: Routine) -> object:
    """Return the table's `at`, where `18:30` goes on meaning the 18:30 that it first meant."""
    when, at = written_time(table["at"]), old.spec.schedule.at
    if at is None or old.state.reason == PRUNED or not isinstance(when, str):
        return when
    check_option("tz", zone := table.get("tz") or machine_zone())
    is_same = still_means(when, at, since=old.state.started_at, tz=zone)
    return to_datetime(at) if is_same else when


# The transaction


def _write(tx: Tx, file: _File, drafts: list[Draft], *, prune: bool, dry_run: bool) -> Applied:
    changes = list(_set_budgets(tx, file.declared.budgets))
    for drafted in drafts:
        with file.at(drafted.spec.name):
            changes.append(_put(tx, drafted))
    gone = _undeclared(tx, file)
    if not prune:
        return Applied(changes, gone, dry_run)
    for name in gone:
        commands.stop(tx, name, PRUNED)
    return Applied([*changes, *(Change("routine", name, "pruned") for name in gone)], [], dry_run)


def _undeclared(tx: Tx, file: _File) -> list[str]:
    return [
        routine.spec.name
        for routine in routines.find(tx, origin=file.origin, live=True)
        if is_declarable(routine.spec)
        and routine.spec.name not in file.declared.routines
        and routine.state.reason != routines.DAMAGED
    ]


def _set_budgets(tx: Tx, budgets: Mapping[str, tuple[Budget, ...]]) -> Iterator[Change]:
    stored = ledger.all_budgets(tx)
    for account, limits in budgets.items():
        differing = differences(budget_table(stored.get(account, ())), budget_table(limits))
        if differing:
            set_budgets(tx, account, limits)
        action: Action = "changed" if account in stored else "created"
        yield Change("budget", account, action if differing else "unchanged", differing)


def _put(tx: Tx, drafted: Draft) -> Change:
    spec, options, notes, _ = drafted
    old, before = _stored(tx, spec.name)
    if old is None:
        settings = {"kind": spec.kind} | commands.all_options(
            tx, commands.put(tx, spec, options).routine
        )
        settings.pop("path", None)  # this shell's own, and long
        return Change("routine", spec.name, "created", differences({}, settings), notes)
    revive = old.state.reason == PRUNED
    if spec.conversation == old.spec.conversation and old.spec.scope and not spec.scope:
        notes = [*notes, f"It keeps the scope of its conversation, {old.spec.scope}."]
        spec = replace(spec, scope=old.spec.scope)
    # One that was made elsewhere, and that the file only describes, is not taken over.
    if not revive and replace(spec, origin=old.spec.origin) == old.spec:
        commands.put(tx, old.spec, options)
        owner = old.spec.origin or ""
        if owner == spec.origin or not owner.startswith(FILE_PREFIX):
            return Change("routine", spec.name, "unchanged")
        note = f"It still belongs to {owner.removeprefix(FILE_PREFIX)}, whose --prune can stop it."
        return Change("routine", spec.name, "unchanged", notes=[note])
    if old.spec.origin != spec.origin:
        commands.refuse_other_scope(tx, spec)
    new, _ = commands.put(tx, spec, options, restart=revive, exactly=True)
    if old.spec.origin != spec.origin:
        source = (old.spec.origin or "elsewhere").removeprefix(FILE_PREFIX)
        notes = [*notes, f"It came from {source}, and belongs to this file from now on."]
    if new.state.status != "active":
        stands = status_words(new.state.status, new.state.reason, endings.met(new))
        notes = [*notes, f"It is {stands}, and stays so."]
    differing = differences(
        {"kind": old.spec.kind} | before, {"kind": spec.kind} | commands.all_options(tx, new)
    )
    return Change("routine", spec.name, "revived" if revive else "changed", differing, notes)
