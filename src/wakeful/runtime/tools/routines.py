"""The `create_routine` tool, with which a person's chat sets up a routine. It always asks first."""

from __future__ import annotations

from functools import partial
from typing import Any

from wakeful.core.errors import UsageError
from wakeful.routines.presets import ROUTINE_OPTIONS
from wakeful.routines.traits import KINDS
from wakeful.runtime.control import commands, create
from wakeful.runtime.tools.base import TEXT, Turn, one_of
from wakeful.runtime.views import describe_next
from wakeful.store import routines
from wakeful.store.query import Tx
from wakeful.tools.base import Tool, ToolContext
from wakeful.tools.schema import SchemaTool, object_schema

# Every property costs tokens on every call, so only these are offered, without their help.
_OFFERED = ("name", "every", "cron", "at", "tz", "until", "times")


def tool(turn: Turn) -> Tool:
    optional = {name: {"type": ROUTINE_OPTIONS[name].type.json_types[0]} for name in _OFFERED}
    return SchemaTool(
        "create_routine",
        "Set up a standing routine that the person asked for. A cron needs `cron` (five fields), "
        "an at needs `at` (20m, 18:30 or an ISO time), a loop or heartbeat takes `every` (5m).",
        object_schema({"kind": one_of(*KINDS), "prompt": TEXT}, **optional),
        "write",
        partial(_create, turn),
        idempotent=True,
        always_asks=True,
    )


async def _create(turn: Turn, arguments: dict[str, Any], _: ToolContext) -> str:
    context, kind = turn.context, arguments.pop("kind")
    fixed = {name: getattr(context, name) for name in ("conversation", "scope", "shared_budget")}
    drafted = await create.draft(
        turn.services, kind, arguments | fixed, agent=context.agent, notify=context.notify or None
    )

    def write(tx: Tx) -> str:
        existing = routines.get(tx, drafted.spec.name)
        if existing and existing.spec != drafted.spec:
            raise UsageError(f"Another routine is named {drafted.spec.name}. Choose another name.")
        routine = commands.create(tx, drafted, restart=True).routine
        return " ".join([f"Created {describe_next(routine, context.tz, tx.now)}.", *drafted.notes])

    return await turn.write(write)
