"""The store's routines and budgets as a file that `apply` reads back unchanged."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tomli_w

from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.core.codec import encode
from wakeful.core.errors import UsageError
from wakeful.core.settings import Settings
from wakeful.routines.spec import Budget
from wakeful.routines.state import Routine
from wakeful.runtime.control import commands
from wakeful.runtime.manifest.apply import is_declarable, needs_code, wider_accounts
from wakeful.runtime.manifest.diff import hide_secrets
from wakeful.runtime.manifest.parse import Table, budget_table
from wakeful.runtime.registry import DEFAULT
from wakeful.runtime.services import Services
from wakeful.store import ledger, routines
from wakeful.store.query import Tx

# TOML allows these in a string as they are, but a terminal would obey them.
_CONTROL = re.compile("[\x80-\x9f\u202a-\u202e\u2066-\u2069]")


class Exported(NamedTuple):
    text: str
    notes: list[str]  # which the text repeats, as comments


async def export(
    services: Services, names: Sequence[str] = (), *, secrets: bool = False
) -> Exported:
    """Return those routines, or all that are active or paused, with their budgets.

    Unless `secrets` is set they are masked, and only this store can then take the text.
    """
    found, budgets = await services.store.read(lambda tx: _read(tx, names))
    notes: list[str] = []
    tables: dict[str, Table] = {}
    for routine, options in found:
        name, status = routine.spec.name, routine.state.status
        if cause := _unfit(routine):
            notes.append(f"{name} is left out: {cause}.")
            continue
        full = _routine_table(routine, options, services.settings)
        tables[name] = full if secrets else hide_secrets(full)
        if tables[name] != full:
            notes.append(f"{name} has a secret masked. For another store, export with --secrets.")
        if status != "active":
            notes.append(f"{name} is {status} here, but would start in another store.")
    agents = _lift_agents(tables)
    parts = [
        *(_dump(budget_table(limits), "budgets", *key.split(":", 1)) for key, limits in budgets),
        *(_dump(table, "agents", name) for name, table in agents.items()),
        *(_dump(table, "routines", name) for name, table in tables.items()),
    ]
    comments = "".join(f"# {note}\n" for note in notes)
    return Exported("\n".join(filter(None, [comments, *parts])), notes)


def _read(
    tx: Tx, names: Sequence[str]
) -> tuple[list[tuple[Routine, Table]], list[tuple[str, tuple[Budget, ...]]]]:
    budgets = list(ledger.all_budgets(tx).items())
    if names:
        found = [commands.intact(tx, name) for name in dict.fromkeys(names)]
        binding = set[str]()
        for spec in (each.spec for each in found):
            if not is_declarable(spec):
                raise UsageError(f"{spec.name} is a follow-up, a job or a replica's routine.")
            binding |= wider_accounts(spec.scope, spec.shared_budget)
        budgets = [(account, limits) for account, limits in budgets if account in binding]
    else:
        found = [each for each in routines.find(tx, live=True) if is_declarable(each.spec)]
    return [(each, commands.all_options(tx, each)) for each in found], budgets


def _unfit(routine: Routine) -> str | None:
    if routine.state.reason == routines.DAMAGED:
        return "it is damaged"
    if routine.spec.agent.given or needs_code(routine.spec):
        return "it needs the code of the application that added it"
    return None


def _routine_table(routine: Routine, options: Table, settings: Settings) -> Table:
    table = {"kind": routine.spec.kind} | options
    del table["name"]
    if settings.fallback and routine.spec.agent.model:
        table.setdefault("fallback", [])
    if settings.project_files and routine.spec.agent.model:
        table.setdefault("project_files", False)
    if settings.judge_model and not routine.spec.say:
        table.setdefault("judge_model", False)
    if _holds_null(table.get("data", {})):
        table["data"] = json.dumps(table["data"], ensure_ascii=False)
    return table


def _holds_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_null, value.values() if isinstance(value, dict) else value))
    return value is None


def _lift_agents(tables: dict[str, Table]) -> dict[str, Table]:
    """Move agent keys out of the routines. An agent is named after the first that has it."""
    agents: dict[str, Table] = {}
    names: dict[str, str] = {}
    for name, table in tables.items():
        if agent := {key: table.pop(key) for key in list(table) if key in AGENT_OPTIONS}:
            table["agent"] = names.setdefault(encode(agent), name)
            agents[table["agent"]] = agent
    if len(agents) != 1:
        return agents
    for table in tables.values():
        if "agent" in table:
            table["agent"] = DEFAULT
    return {DEFAULT: agents.popitem()[1]}


def _dump(table: Table, *path: str) -> str:
    # A multi-line string cannot keep a carriage return.
    multiline = "\\r" not in encode(table)
    for key in reversed(path):
        table = {key: table}
    text = tomli_w.dumps(table, multiline_strings=multiline)
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
