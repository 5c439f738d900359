"""The sub-agents of a stored turn, whose journals are written under that turn's lease."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from wakeful.agents.base import Child, TurnResult
from wakeful.agents.subagents import check_room
from wakeful.core.messages import Message, UserMessage
from wakeful.runtime.services import Write
from wakeful.runtime.tick import situation
from wakeful.runtime.tools.base import Turn
from wakeful.runtime.tools.offer import offered
from wakeful.store import subagents, turns
from wakeful.store.query import Tx
from wakeful.store.subagents import StoredSubagent
from wakeful.tools.base import Tool


class StoredChildren:
    def __init__(self, turn: Turn, write: Write) -> None:
        self._turn, self._write = turn, write

    async def open(self, call_id: str, name: str, task: str, parent: str | None) -> Child:
        turn = self._turn
        id = f"{turn.id}-{call_id}"  # so that a call that is run again finds the same sub-agent

        def write(tx: Tx) -> Child:
            checkpoint = None
            if found := subagents.get(tx, id):
                subagents.save(tx, replace(found[0], result=None, ended_at=None))
                checkpoint = found[1]
            else:
                check_room(subagents.count(tx, turn.id))
                new = StoredSubagent(
                    id=id,
                    turn=turn.id,
                    parent=parent,
                    name=name,
                    task=task,
                    routine=turn.context.routine,
                    tick=turn.context.tick,
                    started_at=tx.now,
                )
                subagents.add(tx, new)
                told = situation.of_message(tx, turn.context)
                subagents.append(tx, id, [UserMessage(task, situation=told)])
            return Child(
                id, _Journal(self._write, turn.id, id), subagents.context(tx, id), checkpoint
            )

        return await self._write(write)

    async def record(self, child: Child, result: TurnResult) -> None:
        def write(tx: Tx) -> None:
            if found := subagents.get(tx, child.id):
                ended_at = None if result.held else tx.now
                subagents.save(tx, replace(found[0], result=result, ended_at=ended_at))

        await self._write(write)

    def tools(self, names: frozenset[str]) -> Sequence[Tool]:
        return offered(names, self._turn)


class _Journal:
    def __init__(self, write: Write, turn: str, id: str) -> None:
        self._write, self._turn, self._id = write, turn, id

    async def append(self, messages: Sequence[Message], checkpoint: str) -> None:
        added = tuple(messages)

        def write(tx: Tx) -> None:
            subagents.append(tx, self._id, added)
            subagents.set_checkpoint(tx, self._id, checkpoint)
            if added:  # the stored turn is getting further, though its own journal stands still
                turns.set_recoveries(tx, self._turn, 0)

        await self._write(write)

    async def replace(self, messages: Sequence[Message], checkpoint: str) -> None:
        kept = tuple(messages)

        def write(tx: Tx) -> None:
            subagents.replace_context(tx, self._id, kept)
            subagents.set_checkpoint(tx, self._id, checkpoint)

        await self._write(write)
