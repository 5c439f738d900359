"""`Runtime.internal.subagents`: what a routine's sub-agents do and have done."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wakeful.core.clock import to_datetime
from wakeful.core.errors import NotFoundError
from wakeful.core.messages import Message
from wakeful.runtime.views import SubagentInfo
from wakeful.store import routines, subagents
from wakeful.store.query import Tx
from wakeful.store.subagents import StoredSubagent

if TYPE_CHECKING:
    from wakeful.runtime.internal.api import Internal


class Subagents:
    def __init__(self, internal: Internal) -> None:
        self._internal = internal

    async def of_routine(self, name: str, *, limit: int = 100) -> list[SubagentInfo]:
        """Return the sub-agents of a routine's latest ticks, oldest first."""

        def read(tx: Tx) -> list[SubagentInfo]:
            routines.require(tx, name)
            found = [_info(*each) for each in subagents.of_routine(tx, name, limit)]
            return sorted(found, key=lambda each: (each.tick or 0, each.started_at))

        return await self._internal._services.store.read(read)

    async def transcript(self, id: str) -> list[Message]:
        """Return all that one sub-agent was told, said and did."""

        def read(tx: Tx) -> list[Message]:
            if not (id.isprintable() and subagents.get(tx, id)):
                raise NotFoundError(f"There is no sub-agent {id[:100]!r}.")
            return subagents.transcript(tx, id)

        return await self._internal._services.store.read(read)


def _info(subagent: StoredSubagent, turn_ended_at: float | None) -> SubagentInfo:
    result = subagent.result
    if result and subagent.ended_at is not None:
        status: str = result.outcome
    elif turn_ended_at is not None:
        status = "cancelled"
    else:
        status = "waiting" if result else "running"
    return SubagentInfo(
        id=subagent.id,
        name=subagent.name,
        parent=subagent.parent,
        tick=subagent.tick,
        task=subagent.task,
        status=status,
        text=result.text if result else "",
        tokens=result.usage.total_tokens if result else None,
        cost_usd=result.cost_usd if result else None,
        started_at=to_datetime(subagent.started_at),
        ended_at=to_datetime(subagent.ended_at or turn_ended_at),
    )
