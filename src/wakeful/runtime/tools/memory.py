"""The `memory` tool."""

from __future__ import annotations

from wakeful.core.errors import UsageError
from wakeful.routines.memory import BLOCKS
from wakeful.runtime.control import memory
from wakeful.runtime.tools.base import TEXT, Turn, one_of, transaction_tool
from wakeful.store.query import Tx
from wakeful.tools.base import Tool, ToolError
from wakeful.tools.schema import object_schema


def tool(turn: Turn) -> Tool:
    return transaction_tool(
        turn,
        "memory",
        "Keep short notes for later turns: facts in the block `memory`, facts about the person "
        "in `user`. `old` is a part of the entry to replace or remove.",
        object_schema(
            {"action": one_of("add", "replace", "remove")},
            block=one_of(*BLOCKS),
            text=TEXT,
            old=TEXT,
        ),
        _change,
    )


def _change(
    tx: Tx,
    turn: Turn,
    _: str,
    action: str,
    block: str = "memory",
    text: str | None = None,
    old: str | None = None,
) -> str:
    if action == "remove":
        old, text = old or text, None
    if action != "remove" and text is None:
        raise UsageError(f"To {action}, give `text`.")
    if action != "add" and old is None:
        raise UsageError(f"To {action}, give `old`: a part of the entry.")
    owner = turn.context.memory_owner
    try:
        entries = memory.change(tx, owner, block, old=None if action == "add" else old, new=text)
    except UsageError as error:
        # The system prompt shows the entries as they were when the turn began.
        raise ToolError(f"{error} {memory.describe_block(tx, owner, block)}") from error
    return f"Saved. {sum(map(len, entries))} of {BLOCKS[block]} characters are used."
