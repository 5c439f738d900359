"""The `create_routine` tool, with which a person's chat sets up a routine. It always asks first."""

from __future__ import annotations

from functools import partial
from typing import Any

from wakeful.core.errors import UsageError
from wakeful.routines import transitions
from wakeful.routines.presets import ROUTINE_OPTIONS
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.traits import KINDS
from wakeful.runtime.control import commands, create
from wakeful.runtime.tools.base import TEXT, Turn, one_of
from wakeful.runtime.views import Draft, describe_next
from wakeful.store import routines
from wakeful.store.query import Tx
from wakeful.tools.base import Tool, ToolContext
from wakeful.tools.schema import SchemaTool, object_schema

# Every property costs tokens on every call, so only these are offered, without their help.
_OFFERED = ("name", "every", "cron", "at", "source", "tz", "until", "times")
_KIND = one_of(*KINDS) | {"description": "A reminder is an `at`. A heartbeat only reads."}
_PROMPT = TEXT | {"description": "Your task when it runs. Your reply then goes to the person."}


def tool(turn: Turn) -> Tool:
    optional = {name: {"type": ROUTINE_OPTIONS[name].type.json_types[0]} for name in _OFFERED}
    return SchemaTool(
        "create_routine",
        "Set up a standing routine that the person asked for. A cron needs `cron` (weekdays at 8), "
        "an at needs `at` (20m, tomorrow 9am), a loop or heartbeat takes `every` (5m), "
        "an on needs `source` (webhook, routine:NAME, pid:N).",
        object_schema({"kind": _KIND, "prompt": _PROMPT}, **optional),
        "write",
        partial(_create, turn),
        idempotent=True,
        always_asks=True,
        check=partial(_check, turn),
    )


async def _check(turn: Turn, arguments: dict[str, Any]) -> None:
    spec = (await _draft(turn, arguments)).spec
    transitions.create(spec, turn.services.clock.now())  # refuses a time in the past
    await turn.services.store.read(lambda tx: _refuse_taken_name(tx, spec))


async def _create(turn: Turn, arguments: dict[str, Any], _: ToolContext) -> str:
    drafted = await _draft(turn, arguments)

    def write(tx: Tx) -> str:
        _refuse_taken_name(tx, drafted.spec)
        routine = commands.create(tx, drafted, restart=True).routine
        created = f"Created {describe_next(routine, turn.context.tz, tx.now)}."
        return " ".join([created, *drafted.notes])

    return await turn.write(write)


async def _draft(turn: Turn, arguments: dict[str, Any]) -> Draft:
    context = turn.context
    fixed = {name: getattr(context, name) for name in ("conversation", "scope", "shared_budget")}
    kind = (options := arguments | fixed).pop("kind")
    return await create.draft(
        turn.services, kind, options, agent=context.agent, notify=context.notify or None
    )


def _refuse_taken_name(tx: Tx, spec: RoutineSpec) -> None:
    existing = routines.get(tx, spec.name)
    if existing and existing.spec != spec:
        raise UsageError(f"Another routine is named {spec.name}. Choose another name.")
