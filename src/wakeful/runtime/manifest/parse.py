"""The form of a file that declares agents, routines and budgets. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.core.errors import UsageError, suggest
from wakeful.core.toml import parse_toml
from wakeful.routines.budgets import Unit, budget_text, parse_budget
from wakeful.routines.presets import ROUTINE_OPTIONS, check_kind, check_option
from wakeful.routines.spec import Budget
from wakeful.routines.traits import KINDS

Table = dict[str, Any]

LARGEST_FILE = 10_000_000

_SECTIONS = ("agents", "routines", "budgets")
_UNITS: dict[str, Unit] = {"cost": "usd", "tokens": "tokens", "ticks": "ticks"}


class Declaration(NamedTuple):
    agents: dict[str, Table]
    routines: dict[str, Table]  # each with its `kind`, and perhaps with agent keys of its own
    budgets: dict[str, tuple[Budget, ...]]  # by account


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix a UsageError from the block with the place in the file."""
    try:
        yield
    except UsageError as error:
        raise type(error)(f"{where}: {error}") from None


def read_declaration(text: str, source: str, *, zone: str) -> Declaration:
    """Return what the text declares. `source` names it in errors, and `zone` is the machine's."""
    if len(text.encode(errors="replace")) > LARGEST_FILE:
        raise UsageError(f"{source} is larger than the limit of 10 MB.")
    top = parse_toml(text.removeprefix("\ufeff"), source)
    with located(source):
        _keys(top, _SECTIONS, "A file holds [agents.NAME], [routines.NAME] and [budgets].")
        declaration = Declaration(
            {name: _agent(name, table) for name, table in _named(top, "agents")},
            {name: _routine(name, table) for name, table in _named(top, "routines")},
            dict(_budgets(top, zone)),
        )
    if not (declaration.routines or declaration.budgets):
        raise UsageError(f"{source} declares no routine. Is it empty, or cut short?")
    return declaration


def budget_table(limits: Sequence[Budget]) -> Table:
    """Return one account's budgets as a file writes them."""
    table: Table = {}
    zones: dict[str, str] = {}
    for key, unit in _UNITS.items():
        if own := [budget for budget in limits if budget.unit == unit]:
            texts, zones[key] = [budget_text(budget) for budget in own], own[0].tz
            table[key] = texts[0] if len(texts) == 1 else texts
    if zones:
        table["tz"] = limits[0].tz if len(set(zones.values())) == 1 else zones
    return table


def _named(parent: Table, key: str, path: str = "") -> Iterator[tuple[str, Table]]:
    section = parent.get(key, {})
    if not isinstance(section, dict):
        raise UsageError(f"Write each of `{path}{key}` as a table: [{path}{key}.NAME].")
    for name, table in section.items():
        if not isinstance(table, dict):
            raise UsageError(f"{path}{key}.{name[:100]}: put this key under [{path}{key}.NAME].")
        yield name, table


def _keys(table: Table, known: Collection[str], otherwise: str = "") -> Table:
    """Return the table with its keys checked. A key may be spelled like its flag, with dashes."""
    checked: Table = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key not in known:
            hint = suggest(key[:60].lower(), known) or f" {otherwise}".rstrip()
            raise UsageError(f"Unknown key {written[:60]!r}.{hint}")
        if key in checked:
            raise UsageError(f"`{key}` is given twice.")
        if key in AGENT_OPTIONS:
            AGENT_OPTIONS[key].check(value)
        checked[key] = value
    return checked


def _agent(name: str, table: Table) -> Table:
    with located(f"agents.{name[:100]}"):
        for key in table:
            if key.replace("-", "_") in {"kind", *ROUTINE_OPTIONS}:
                raise UsageError(f"`{key}` belongs to a routine: put it under [routines.NAME].")
        return _keys(table, AGENT_OPTIONS)


def _routine(name: str, table: Table) -> Table:
    with located(f"routines.{name[:100]}"):
        check_option("name", name)
        dotted = "A name that holds a dot needs quotes." if "kind" not in table else ""
        table = _keys(table, {"kind", *ROUTINE_OPTIONS, *AGENT_OPTIONS}, dotted)
        if "kind" not in table:
            raise UsageError(f"`kind` is missing. It is one of {', '.join(KINDS)}.")
        check_kind(table["kind"])
        if table.setdefault("name", name) != name:
            raise UsageError("`name` differs from the name of its table. Leave it out.")
        if "agent" in table:
            check_option("agent", table["agent"])
        if isinstance(table.get("data"), str):  # TOML has no null, so JSON text is taken too
            with located("Bad `data`"):
                table["data"] = ROUTINE_OPTIONS["data"].type.parse(table["data"])
        return table


def _budgets(top: Table, zone: str) -> Iterator[tuple[str, tuple[Budget, ...]]]:
    section = dict(_named(top, "budgets"))
    with located("budgets"):
        forms = "Write [budgets.global], [budgets.shared.NAME] or [budgets.scope.NAME]."
        _keys(section, ("global", "shared", "scope"), forms)
    if "global" in section:
        with located("budgets.global"):
            yield "global", _limits(section["global"], zone)
    for kind, option in (("shared", "shared_budget"), ("scope", "scope")):
        for name, table in _named(section, kind, "budgets."):
            with located(f"budgets.{kind}.{name[:100]}"):
                check_option(option, name)
                yield f"{kind}:{name}", _limits(table, zone)


def _limits(table: Table, zone: str) -> tuple[Budget, ...]:
    table = _keys(table, (*_UNITS, "tz"), "A budget has cost, tokens, ticks and tz.")
    tz = table.get("tz", zone)
    zones: Table = _keys(tz, _UNITS) if isinstance(tz, dict) else dict.fromkeys(_UNITS, tz)
    limits: list[Budget] = []
    for key, unit in _UNITS.items():
        written = table.get(key, [])
        check_option("tz", zones.setdefault(key, zone))
        with located(f"Bad `{key}`"):
            several = written if isinstance(written, list) else [written]
            own = [parse_budget(unit, each, zones[key]) for each in several]
            if len({budget.period for budget in own}) < len(own):
                raise UsageError("two of its limits have the same period.")
        limits += own
    if not limits:  # a file that is cut short here must not lift the limit
        raise UsageError("Give at least one of cost, tokens and ticks.")
    return tuple(limits)
