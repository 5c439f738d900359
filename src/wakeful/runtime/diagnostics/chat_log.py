"""A conversation as a person reads it: messages, reports, notices and commands, in order."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Literal, NamedTuple

from wakeful.agents.base import TurnResult
from wakeful.core.clock import to_datetime
from wakeful.core.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)
from wakeful.routines.replies import without_markers
from wakeful.store import approvals, inbox, timeline, turns
from wakeful.store.approvals import StoredApproval
from wakeful.store.outbox import Report
from wakeful.store.query import LAST_ID, Tx
from wakeful.store.timeline import Dated
from wakeful.store.turns import StoredTurn

_ROWS = 60

Kind = Literal[
    "person",
    "waiting",  # a person's message that no turn has taken yet
    "dropped",  # one that was cancelled while it waited
    "prompt",  # what Wakeful told the model
    "reply",
    "ending",  # of a turn that gave no full answer
    "report",
    "notice",
    "asked",  # approvals or a question that no longer wait
    "command",
]


class Cursor(NamedTuple):
    """Where a page ends: it has the rows of each table that are below that table's number."""

    messages: int = LAST_ID
    items: int = LAST_ID
    reports: int = LAST_ID


@dataclass(frozen=True)
class Line:
    """One thing in the log. Its id is the same in every page that has it."""

    kind: Kind
    id: str
    at: datetime
    text: str = ""
    routine: str | None = None
    tick: int | None = None
    images: Sequence[str] = ()  # each is `TABLE/NUMBER/INDEX`
    reasoning: Sequence[str] = ()
    calls: Sequence[tuple[ToolCall, ToolResult | None]] = ()
    result: TurnResult | None = None  # of an ending
    asked: Sequence[StoredApproval] = ()
    reply: str | None = None  # of a command that has run
    is_refused: bool = False


class Log(NamedTuple):
    lines: list[Line]  # oldest first
    earlier: Cursor | None


def read_log(tx: Tx, conversation: str, before: Cursor) -> Log:
    """Return the page of the log that ends at a cursor.

    The three tables are merged by time, and each keeps its own order. So a clock that steps back
    can neither hide a row nor swap two messages.
    """
    said = timeline.messages(tx, conversation, before.messages, _ROWS + 1)
    tables: dict[str, Sequence[Dated[Any]]] = {  # of two rows with one time, the first is later
        "reports": timeline.reports_in(tx, conversation, before.reports, _ROWS + 1),
        "items": timeline.turnless(tx, conversation, before.items, _ROWS + 1),
        "messages": said,
    }
    named = ([(name, row) for row in rows] for name, rows in tables.items())
    newest = list(islice(heapq.merge(*named, key=lambda each: -each[1].at), _ROWS + 1))
    shown, reader = newest[:_ROWS], _Reader(tx, said)
    earlier = before._replace(**{name: row.number for name, row in shown})
    lines = [line for _, row in reversed(shown) for line in reader.lines(row)]
    return Log(lines, earlier if len(newest) > _ROWS else None)


def item_line(row: Dated[inbox.Item]) -> Line | None:
    """Return the line of a command, or of a message that waits or was dropped."""
    item, id, at = row.value, f"item-{row.number}", to_datetime(row.at)
    if item.kind not in ("message", "command"):
        return None
    (message,) = item.messages
    if item.kind == "command":
        return Line("command", id, at, message.text, reply=item.reply, is_refused=item.is_refused)
    kind: Kind = "waiting" if row.turn is None else "dropped"
    return Line(
        kind, f"{kind}-{row.number}", at, message.text, images=_images("items", row, message)
    )


def _images(table: str, row: Dated[Any], message: Message) -> list[str]:
    count = len(message.images) if isinstance(message, UserMessage) else 0
    return [f"{table}/{row.number}/{index}" for index in range(count)]


class _Reader:
    """Turns a page's rows into lines, with what it knows of their turns."""

    def __init__(self, tx: Tx, said: Sequence[Dated[Message]]) -> None:
        self._tx = tx
        ids = {row.turn for row in said if row.turn}
        self._turns: Mapping[str | None, StoredTurn | None] = {id: turns.get(tx, id) for id in ids}
        self._results = _results_in([row.value for row in said])
        self._read_whole: set[str] = set()
        self._replies = [
            (self._owner(row), text)
            for row in said
            if isinstance(row.value, AssistantMessage) and (text := without_markers(row.value.text))
        ]

    def lines(self, row: Dated[Any]) -> Iterator[Line]:
        if isinstance(row.value, Report):
            found = [self._report(row)]
        elif isinstance(row.value, inbox.Item):
            found = [item_line(row)]
        else:
            found = [self._message(row), self._ending(row)]
        return filter(None, found)

    def _owner(self, row: Dated[Message]) -> tuple[str | None, int | None]:
        turn = self._turns[row.turn]
        return (turn.routine, turn.tick) if turn else (None, None)

    def _message(self, row: Dated[Message]) -> Line | None:
        message, id, at = row.value, f"said-{row.number}", to_datetime(row.at)
        routine, tick = self._owner(row)
        if isinstance(message, ToolResult):
            return None
        if isinstance(message, UserMessage):
            kind: Kind = "person" if message.ids else "prompt"
            return Line(
                kind, id, at, message.text, routine, tick, _images("messages", row, message)
            )
        return Line(
            "reply",
            message.id or id,  # the id under which it streamed
            at,
            without_markers(message.text) if routine else message.text,
            routine,
            tick,
            reasoning=[each.text for each in message.reasoning if each.text],
            calls=[(call, self._result(call, row.turn or "")) for call in message.calls],
        )

    def _result(self, call: ToolCall, turn: str) -> ToolResult | None:
        """Return a call's result, which may be on a later page."""
        if call.id not in self._results and turn not in self._read_whole:
            self._read_whole.add(turn)
            self._results |= _results_in(turns.transcript(self._tx, turn))
        return self._results.get(call.id)

    def _ending(self, row: Dated[Message]) -> Line | None:
        """Return how the turn ended, if this is its last message and it gave no full answer."""
        turn = self._turns[row.turn]
        if not (turn and turn.ended_at is not None and (result := turn.result)):
            return None
        is_answered = result.text.strip() or turn.routine
        if result.outcome == "completed" and not result.reason and is_answered:
            return None
        if timeline.last_number(self._tx, turn.id) != row.number:
            return None
        at = to_datetime(turn.ended_at)
        return Line("ending", turn.id, at, turn.cut_off, turn.routine, turn.tick, result=result)

    def _report(self, row: Dated[Report]) -> Line | None:
        """Return a report's line, or None if another line or a waiting approval says the same."""
        report, at = row.value, to_datetime(row.at)
        owner = report.routine, report.tick
        if report.calls:
            stored = filter(None, (approvals.get(self._tx, call.id) for call in report.calls))
            asked = [each for each in stored if each.status != "pending"]
            return Line("asked", report.id, at, "", *owner, asked=asked) if asked else None
        if report.kind == "result":
            text = self._without_reply(report)
            return Line("report", report.id, at, text, *owner) if text else None
        is_ending = report.routine is None and report.outcome is not None
        return None if is_ending else Line("notice", report.id, at, report.text, *owner)

    def _without_reply(self, report: Report) -> str:
        """Return what a result adds to the reply that it starts with, such as that a loop ended."""
        text = f"{without_markers(report.text)}\n\n"
        for owner, reply in self._replies:
            if owner == (report.routine, report.tick) and text.startswith(f"{reply}\n\n"):
                return text.removeprefix(reply).strip()
        return report.text


def _results_in(messages: Sequence[Message]) -> dict[str, ToolResult]:
    return {each.call_id: each for each in messages if isinstance(each, ToolResult)}
