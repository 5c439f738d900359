"""The `report` tool. What it is given is stored with the turn, and sent when the turn commits."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.errors import UsageError
from wakeful.routines.state import ToolReport
from wakeful.runtime.tools.base import TEXT, Turn, one_of, transaction_tool
from wakeful.store import turns
from wakeful.store.query import Tx
from wakeful.tools.base import Tool
from wakeful.tools.schema import object_schema

_MAX_REPORTS = 10


def tool(turn: Turn) -> Tool:
    return transaction_tool(
        turn,
        "report",
        "Notify the person, in place of your final reply. Use status `failed` if you could not "
        "do the task. Give the same `key` for the same matter, and they are told only once.",
        object_schema({"text": TEXT}, status=one_of("ok", "failed"), key=TEXT),
        _report,
    )


def _report(
    tx: Tx, turn: Turn, call_id: str, text: str, status: str = "ok", key: str | None = None
) -> str:
    stored = turns.get(tx, turn.id)
    assert stored
    if not text.strip():
        raise UsageError("The text is blank.")
    others = [each for each in stored.declared if each.call_id != call_id]
    if len(others) >= _MAX_REPORTS:
        raise UsageError(f"A turn may make {_MAX_REPORTS} reports.")
    report = ToolReport(call_id, text, failed=status == "failed", key=key or None)
    turns.save(tx, replace(stored, declared=(*others, report)))
    return "Noted. It is sent when this turn ends."
