"""How a tool that writes to the store is declared, and bound to one turn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.services import Services, Write
from wakeful.tools.base import ToolContext
from wakeful.tools.schema import SchemaTool

TEXT = {"type": "string"}


@dataclass(frozen=True)
class Turn:
    """The turn that a tool is offered to."""

    id: str
    context: TurnContext
    services: Services
    write: Write  # fenced by the turn's lease


def transaction_tool(
    turn: Turn, name: str, description: str, schema: dict[str, Any], work: Callable[..., str]
) -> SchemaTool:
    """Return a tool whose call is one fenced transaction, `work(tx, turn, call_id, **arguments)`.

    `work` must be idempotent, since a call that a crash cut off is run again.
    """

    async def run(arguments: dict[str, Any], call: ToolContext) -> str:
        return await turn.write(lambda tx: work(tx, turn, call.call_id, **arguments))

    return SchemaTool(name, description, schema, "internal", run, idempotent=True)


def one_of(*words: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(words)}
