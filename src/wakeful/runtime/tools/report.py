"""The `report` tool. What it is given is stored with the turn, and sent when the turn commits."""

from __future__ import annotations

from typing import Literal

from msgspec.structs import replace

from wakeful.agents.spec import RUNTIME_TOOLS
from wakeful.core.errors import UsageError
from wakeful.core.messages import ToolResult
from wakeful.routines import alerts, sending
from wakeful.routines.state import Routine, Tick, ToolReport
from wakeful.runtime.tools.base import TEXT, Turn, one_of, transaction_tool
from wakeful.runtime.transactions.turn_end import tick_of
from wakeful.store import turns
from wakeful.store.query import Tx
from wakeful.store.turns import StoredTurn
from wakeful.tools.base import Tool
from wakeful.tools.schema import object_schema

_MAX_REPORTS = 10

_DESCRIPTION = (
    "Notify the person, in place of your final reply. For a problem that may last, use status "
    "`alert` and a short `key`: they are told once, and later ticks follow it up. Use `failed` if "
    "you could not do the task."
)
_MEANINGS: dict[str | None, Literal["alert", "worse", "cleared"]] = {
    "alert": "alert",
    "worse": "worse",
    "ok": "cleared",
}
_SENT = "It is sent when this turn ends."
_RESULTS = {
    "sent": _SENT,
    "opened": f"The alert is open. {_SENT}",
    "worse": _SENT,
    "reminder": f"{_SENT} It goes out as a reminder.",
    "cleared": f"The alert is closed, unless this tick fails. {_SENT}",
    "repeat": (
        "Not sent: this alert is already open. If it is worse or different, or you are unsure, "
        "report it again with status `worse` and say what changed."
    ),
    "same_text": "Not sent: the person was told the same within a day.",
    "same_key": (
        "Not sent: the person got a report with this key within a day. If this one says "
        "something new, or you are unsure, report it again without a key."
    ),
    "not_wanted": "Not sent: it says nothing.",
}
_FAILED = "This tick counts as failed. The person is told of the first failure in a row."
_NO_ALERT = (
    f"No alert is opened, which needs a `key`, a later tick, and fewer than {alerts.MAX_OPEN} open."
)
_REPLY_STAYS = "Your final reply is not sent, so `report` anything else that is new."


def tool(turn: Turn) -> Tool:
    schema = object_schema(
        {"text": TEXT}, status=one_of("ok", "alert", "worse", "failed"), key=TEXT
    )
    return transaction_tool(turn, "report", _DESCRIPTION, schema, _report)


def _report(
    tx: Tx, turn: Turn, call_id: str, text: str, status: str | None = None, key: str | None = None
) -> str:
    stored = turns.get(tx, turn.id)
    assert stored
    if not text.strip():
        raise UsageError("The text is blank.")
    others = [each for each in stored.declared if each.call_id != call_id]
    if len(others) >= _MAX_REPORTS:
        raise UsageError(f"A turn may make {_MAX_REPORTS} reports.")
    report = ToolReport(call_id, text, status == "failed", key or None, _MEANINGS.get(status))
    stored = replace(stored, declared=(*others, report))
    ticking = tick_of(tx, stored)
    result = _result_in_tick(tx, stored, *ticking) if ticking else _SENT
    turns.save(tx, stored)
    return result


def _result_in_tick(tx: Tx, turn: StoredTurn, routine: Routine, tick: Tick) -> str:
    """Return what becomes of the turn's newest report. Raises if it may not be made."""
    if (report := turn.declared[-1]).failed:
        return _FAILED
    said = [each for each in turn.declared if not each.failed]
    effect = sending.decide(routine, tick, said, tx.now)[1][-1].effect
    if effect == "cleared" and not _has_looked(tx, turn):
        raise UsageError(
            "Not sent, and the alert stays open: you have checked nothing in this tick. "
            "Check with a tool first, and report once you have its result."
        )
    is_unopened = report.alert in ("alert", "worse") and effect in ("sent", "same_text")
    return " ".join([_RESULTS[effect], *([_NO_ALERT] if is_unopened else []), _REPLY_STAYS])


def _has_looked(tx: Tx, turn: StoredTurn) -> bool:
    """Return whether the agent has seen anything of the world in this turn."""
    if turn.watched is not None or turn.payloads or turn.task:
        return True
    return any(
        isinstance(each, ToolResult) and not each.is_error and each.name not in RUNTIME_TOOLS
        for each in turns.transcript(tx, turn.id)
    )
