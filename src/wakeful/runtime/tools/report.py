"""The `report` tool. What it is given is stored with the turn, and sent when the turn commits."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, Literal

from msgspec.structs import replace

from wakeful.agents.spec import RUNTIME_TOOLS
from wakeful.core.errors import UsageError
from wakeful.core.messages import ToolResult
from wakeful.core.text import printable
from wakeful.routines import alerts, sending
from wakeful.routines.state import Routine, Tick, ToolReport
from wakeful.runtime.delivery.destinations import may_take_files
from wakeful.runtime.tools.base import TEXT, Turn, one_of
from wakeful.runtime.transactions.turn_end import tick_of
from wakeful.store import attachments, turns
from wakeful.store.attachments import Attachment
from wakeful.store.query import Tx
from wakeful.store.turns import StoredTurn
from wakeful.tools.base import Tool, ToolContext, ToolError
from wakeful.tools.builtin import ReadBytes
from wakeful.tools.schema import SchemaTool, object_schema

_MAX_REPORTS = 10
_MAX_FILES = 5
_MAX_BYTES = 8_000_000  # for one report; encoded, it is still within what mail servers take
_FILES = {"type": "array", "items": TEXT, "description": "Paths to attach."}
_UNFIT_FOR_A_NAME = re.compile(r'[\t\n"\\<>?\u2028\u2029]')  # it goes into headers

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


class _ReportTool(SchemaTool):
    def runs_last(self, arguments: Mapping[str, Any]) -> bool:
        return bool(arguments.get("files"))


def tool(turn: Turn, read: ReadBytes | None) -> Tool:
    """Return the tool. It has `files` only if the agent can read some, and they could arrive."""
    schema = object_schema(
        {"text": TEXT}, status=one_of("ok", "alert", "worse", "failed"), key=TEXT
    )
    if read and any(map(may_take_files, turn.context.notify)):
        schema["properties"]["files"] = _FILES

    async def run(arguments: dict[str, Any], call: ToolContext) -> str:
        paths = arguments.pop("files", ())
        if paths and arguments.get("status") == "failed":
            raise ToolError("A `failed` report takes no files. Attach them to another report.")
        files = await _read_files(read, paths) if read else []
        return await turn.write(lambda tx: _report(tx, turn, call.call_id, files, **arguments))

    return _ReportTool("report", _DESCRIPTION, schema, "internal", run, idempotent=True)


async def _read_files(read: ReadBytes, paths: Sequence[object]) -> list[Attachment]:
    """Return the files as they are now. Raises ToolError unless all of them can be attached."""
    files, room = [], _MAX_BYTES
    try:
        names = list(dict.fromkeys(each for each in paths if isinstance(each, str)))
        if len(names) > _MAX_FILES or not all(each in names for each in paths):
            raise ToolError(f"`files` is a list of at most {_MAX_FILES} paths.")
        for path in names:
            if not (data := await read(path, room + 1)):
                raise ToolError(f"{path} is empty.")
            if (room := room - len(data)) < 0:
                raise ToolError(f"With {path}, the files are over {_MAX_BYTES / 1e6:g} MB.")
            name = printable(os.path.basename(os.path.normpath(path)))
            files.append(Attachment(_UNFIT_FOR_A_NAME.sub("_", name), data))
    except ToolError as error:
        raise ToolError(f"Not sent. {error}") from error
    return files


def _digest(files: Sequence[Attachment]) -> str | None:
    each = b"".join(blake2b(file.data).digest() for file in files)
    return blake2b(each, digest_size=12).hexdigest() if files else None


def _report(
    tx: Tx,
    turn: Turn,
    call_id: str,
    files: Sequence[Attachment],
    text: str,
    status: str | None = None,
    key: str | None = None,
) -> str:
    stored = turns.get(tx, turn.id)
    assert stored
    if not text.strip():
        raise UsageError("The text is blank.")
    others = [each for each in stored.declared if each.call_id != call_id]
    if len(others) >= _MAX_REPORTS:
        raise UsageError(f"A turn may make {_MAX_REPORTS} reports.")
    report = ToolReport(
        call_id, text, status == "failed", key or None, _MEANINGS.get(status), _digest(files)
    )
    stored = replace(stored, declared=(*others, report))
    ticking = tick_of(tx, stored)
    result = _result_in_tick(tx, stored, *ticking) if ticking else _SENT
    turns.save(tx, stored)
    if files:
        attachments.put(tx, turn.id, call_id, files)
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
