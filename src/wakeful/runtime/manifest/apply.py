"""Making the store agree with a file: all of it in one transaction, or none of it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import to_datetime
from wakeful.core.errors import ConflictError, UsageError, suggest
from wakeful.core.files import read_text
from wakeful.routines.options import from_options
from wakeful.routines.presets import At, Preset
from wakeful.routines.resolve import FUNCTION_PREFIX
from wakeful.routines.spec import Budget, RoutineSpec
from wakeful.routines.state import Routine
from wakeful.routines.times import parse_instant, read_clock
from wakeful.runtime.control import commands, create
from wakeful.runtime.control.budgets import check_prices
from wakeful.runtime.control.create import Prepared
from wakeful.runtime.manifest.agents import AGENT_KEYS, WORKPLACE_KEYS, to_agent, to_workplace
from wakeful.runtime.manifest.diff import (
    Action,
    Change,
    differences,
    flat_settings,
    restore_secrets,
)
from wakeful.runtime.manifest.parse import (
    KINDS,
    LARGEST_FILE,
    Declaration,
    Table,
    budget_table,
    located,
    read_declaration,
)
from wakeful.runtime.registry import DEFAULT
from wakeful.runtime.services import Services, machine_zone
from wakeful.runtime.transactions.limits import set_budgets
from wakeful.store import ledger, routines
from wakeful.store.query import Tx

FILE_PREFIX = "file:"  # of a routine's origin, which for other doors is their bare name
PRUNED = "pruned"


class Applied(Struct, frozen=True):
    changes: list[Change]  # one for each budget and routine of the file, and each that is pruned
    undeclared: list[str]  # what `prune` would have stopped
    dry_run: bool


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
    stored = await services.store.read(lambda tx: {name: routines.get(tx, name) for name in names})
    prepared = []
    for name in names:
        with file.at(name):
            prepared.append(await _prepare(services, file, name, stored[name]))
    await _check_others_prices(services, file, prune=prune)

    def write(tx: Tx) -> Applied:
        applied = _write(tx, file, prepared, prune=prune, dry_run=dry_run)
        if dry_run:  # doing it all and undoing it meets every refusal that a real run would
            raise _Undo(applied)
        return applied

    try:
        return await services.store.write(write)
    except _Undo as undone:
        return undone.applied


def is_declarable(spec: RoutineSpec) -> bool:
    """Follow-ups, jobs and a replica's children are made by others, though they share an origin."""
    return spec.kind in KINDS and spec.parent is None


def needs_code(spec: RoutineSpec) -> bool:
    """Whether a probe or a destination is a callable of some application."""
    probes = (spec.precheck, spec.watch, spec.check, spec.until_cmd)
    return any(probe and probe.kind == "function" for probe in probes) or any(
        destination.startswith(FUNCTION_PREFIX) for destination in spec.notify
    )


def wider_accounts(spec: RoutineSpec | Preset) -> set[str]:
    """The accounts beyond its own that a routine spends from."""
    named = {"scope": spec.scope, "shared": spec.shared_budget}
    return {ledger.GLOBAL, *(f"{kind}:{name}" for kind, name in named.items() if name)}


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


async def _prepare(services: Services, file: _File, name: str, old: Routine | None) -> Prepared:
    if old and not is_declarable(old.spec):
        raise ConflictError("A follow-up, a job or a replica's routine has this name already.")
    table = _with_agent(services, file.declared.agents, file.declared.routines[name])
    table = restore_secrets(table, flat_settings(old.spec) if old else {})
    keys = {key: table.pop(key) for key in list(table) if key in AGENT_KEYS}
    preset = from_options(table.pop("kind"), table)
    if old:
        services, preset = _no_slower(services, old.spec), _same_appointment(preset, old)
    workspace = to_workplace(keys, file.folder, old.spec.agent.workspace if old else None)
    agent = replace(_agent(services, file, preset, keys), workspace=workspace)
    budgets = file.declared.budgets
    coming = {account: budgets[account] for account in wider_accounts(preset) & budgets.keys()}
    spec, notes = await create.prepare(
        services, preset, agent=agent, origin=file.origin, budgets=coming
    )
    if needs_code(replace(spec, notify=spec.notify if preset.notify else ())):
        raise UsageError(f"`{FUNCTION_PREFIX}` names an application's code, which no file can.")
    probes = (spec.precheck, spec.watch, spec.check, spec.until_cmd)
    if spec.say and not keys and not any(probe and probe.kind == "command" for probe in probes):
        spec = replace(spec, agent=replace(spec.agent, workspace=None))  # nothing would run there
    return Prepared(spec, notes)


def _with_agent(services: Services, agents: Mapping[str, Table], routine: Table) -> Table:
    """The routine's keys over those of its agent. `agent` stays only if it names the runtime's."""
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


def _agent(services: Services, file: _File, preset: Preset, keys: Table) -> AgentSpec:
    described = keys.keys() - set(WORKPLACE_KEYS)
    if preset.agent and described:
        raise UsageError(f"`{min(described)}` cannot change an agent of the application.")
    if preset.agent or (services.registry.given and not described and not preset.say):
        return create.default_agent(services, preset.agent)
    return to_agent(keys, services.settings, file.folder, say=bool(preset.say))


async def _check_others_prices(services: Services, file: _File, *, prune: bool) -> None:
    """A new dollar budget also binds routines that are not in the file."""
    stored = await services.store.read(ledger.all_budgets)
    leaving = await services.store.read(lambda tx: _undeclared(tx, file)) if prune else []
    for account, limits in file.declared.budgets.items():
        if _has_dollars(limits) and not _has_dollars(stored.get(account, ())):
            with located(f"{file.source}: budgets.{account.replace(':', '.', 1)}"):
                await check_prices(services, account, besides={*file.declared.routines, *leaving})


def _has_dollars(limits: tuple[Budget, ...]) -> bool:
    return any(budget.unit == "usd" for budget in limits)


def _no_slower(services: Services, old: RoutineSpec) -> Services:
    """An interval that was accepted once stays so, though this shell's minimum may be longer."""
    schedule = old.schedule
    accepted = schedule.pace[0] if schedule.mode == "paced" else schedule.every
    if schedule.mode == "once" or not accepted or accepted >= services.settings.min_interval:
        return services
    return dataclasses.replace(services, settings=replace(services.settings, min_interval=accepted))


def _same_appointment(preset: Preset, old: Routine) -> Preset:
    """`18:30` goes on meaning the 18:30 that it first meant, also once that has passed."""
    at = old.spec.schedule.at
    if not isinstance(preset, At) or at is None or old.state.reason == PRUNED:
        return preset
    if not isinstance(preset.when, str) or read_clock(preset.when) is None:
        return preset
    if parse_instant(preset.when, now=at - 1, tz=preset.tz or machine_zone()) != at:
        return preset
    return dataclasses.replace(preset, when=to_datetime(at))


# The transaction


def _write(tx: Tx, file: _File, prepared: list[Prepared], *, prune: bool, dry_run: bool) -> Applied:
    changes = list(_set_budgets(tx, file.declared.budgets))
    for spec, notes in prepared:
        with file.at(spec.name):
            changes.append(_put(tx, spec, notes))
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


def _put(tx: Tx, spec: RoutineSpec, notes: list[str]) -> Change:
    old = routines.get(tx, spec.name)
    if old is None:
        settings = flat_settings(commands.put(tx, spec)[0].spec)
        settings.pop("path", None)  # this shell's own, and long
        return Change("routine", spec.name, "created", differences({}, settings), notes)
    revive = old.state.reason == PRUNED
    if spec.conversation == old.spec.conversation and old.spec.scope and not spec.scope:
        notes = [*notes, f"It keeps the scope of its conversation, {old.spec.scope}."]
        spec = replace(spec, scope=old.spec.scope)
    # One that was made elsewhere, and that the file only describes, is not taken over.
    if not revive and replace(spec, origin=old.spec.origin) == old.spec:
        owner = old.spec.origin or ""
        if owner == spec.origin or not owner.startswith(FILE_PREFIX):
            return Change("routine", spec.name, "unchanged")
        note = f"It still belongs to {owner.removeprefix(FILE_PREFIX)}, whose --prune can stop it."
        return Change("routine", spec.name, "unchanged", notes=[note])
    new, _ = commands.put(tx, spec, restart=revive, exactly=True)
    if old.spec.origin != spec.origin:
        before = (old.spec.origin or "elsewhere").removeprefix(FILE_PREFIX)
        notes = [*notes, f"It came from {before}, and belongs to this file from now on."]
    if new.state.status != "active":
        notes = [*notes, f"It is {new.state.status} ({new.state.reason}), and stays so."]
    differing = differences(flat_settings(old.spec), flat_settings(new.spec))
    return Change("routine", spec.name, "revived" if revive else "changed", differing, notes)
