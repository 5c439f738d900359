"""The data of the dashboard's chat, and of its list of conversations."""

from __future__ import annotations

from datetime import datetime
from typing import Literal, NamedTuple

from wakeful.core.clock import to_datetime
from wakeful.core.errors import NotFoundError
from wakeful.core.messages import Image, Message, ToolResult, UserMessage
from wakeful.runtime.diagnostics.chat_log import Cursor, Line, Log, item_line, read_log
from wakeful.runtime.peers import live_workers
from wakeful.store import approvals, conversations, routines, timeline, turns
from wakeful.store.query import LAST_ID, Tx
from wakeful.store.turns import StoredTurn

_NEWEST_ITEMS, _LISTED = 100, 50

Table = Literal["messages", "items"]


class Busy(NamedTuple):
    """What a conversation is doing, for as long as there is something to cancel."""

    state: Literal[
        "working", "no_worker", "retrying", "awaiting_approval", "awaiting_answer", "awaiting_event"
    ]
    routine: str | None = None
    cause: str = ""  # of a retry
    until: datetime | None = None


class Chat(NamedTuple):
    log: Log
    waiting: list[Line]
    busy: Busy | None
    keys: list[str]  # under which the newest messages and commands were sent


class Listed(NamedTuple):
    id: str
    scope: str | None
    at: datetime
    text: str  # the last that was said or reported
    is_running: bool


def chat(tx: Tx, conversation: str, before: Cursor, lease: float) -> Chat:
    rows = timeline.waiting(tx, conversation, LAST_ID, _NEWEST_ITEMS)
    keys = timeline.newest_keys(tx, conversation, _NEWEST_ITEMS)
    return Chat(
        log=read_log(tx, conversation, before),
        waiting=[line for row in reversed(rows) if (line := item_line(row))],
        busy=_busy(tx, conversation, lease, has_waiting=bool(rows)),
        keys=[key.removeprefix(f"{conversation} ").removeprefix("/") for key in keys],
    )


def command_key(conversation: str, key: str) -> str:
    """Return the inbox key of a command, which differs from a message's under the same key."""
    return f"{conversation} /{key}"


def image(tx: Tx, conversation: str, table: Table, number: int, index: int) -> Image:
    """Return an image of a person's message."""
    found: list[Message] = []
    if table == "messages":
        said = timeline.messages(tx, conversation, number + 1, 1)
        found += [row.value for row in said if row.number == number]
    else:
        items = timeline.items(tx, conversation, number + 1, 1)
        found += [each for row in items if row.number == number for each in row.value.messages]
    images = [image for each in found if isinstance(each, UserMessage) for image in each.images]
    if index >= len(images):
        raise NotFoundError("There is no such image.")
    return images[index]


def listing(tx: Tx, search: str, page: int) -> tuple[list[Listed], bool]:
    """Return a page of the conversations whose id holds the text, and whether there are more."""
    ids = timeline.search_conversations(tx, search, skip=(page - 1) * _LISTED, limit=_LISTED + 1)
    found = filter(None, (conversations.get(tx, id) for id in ids[:_LISTED]))
    return [_listed(tx, each) for each in found], len(ids) > _LISTED


def _listed(tx: Tx, found: conversations.Conversation) -> Listed:
    reports = timeline.reports_in(tx, found.id, LAST_ID, 1)
    newest = [(row.at, row.value.text) for row in reports if row.value.kind != "approval"]
    for row in timeline.messages(tx, found.id, LAST_ID, 2):
        is_prompt = isinstance(row.value, UserMessage) and not row.value.ids
        if row.value.text and not is_prompt and not isinstance(row.value, ToolResult):
            newest.append((row.at, row.value.text))
    at, text = max(newest, key=lambda each: each[0], default=(found.used_at, ""))
    return Listed(found.id, found.scope, to_datetime(at), text, found.is_leased(tx))


def _busy(tx: Tx, conversation: str, lease: float, *, has_waiting: bool) -> Busy | None:
    unfinished = turns.unfinished(tx, conversation)
    if unfinished and (waits := _wait_of(tx, unfinished.turn)):
        return waits
    routine = unfinished.turn.routine if unfinished else None
    if not (unfinished or has_waiting):
        active = routines.find(tx, conversation=conversation, status="active")
        goals = (each for each in active if each.spec.traits.pursues_goal)
        due = [each.spec.name for each in goals if (each.due_at or LAST_ID) <= tx.now]
        if not due:
            return None
        routine = due[0]
    found = conversations.get(tx, conversation)
    is_served = (found and found.is_leased(tx)) or any(
        each.conversation in (None, conversation) for each in live_workers(tx, lease)
    )
    return Busy("working" if is_served else "no_worker", routine)


def _wait_of(tx: Tx, turn: StoredTurn) -> Busy | None:
    if turn.parked == "awaiting_approval":
        kinds = {each.call.kind for each in approvals.open_in_turn(tx, turn.id)}
        if "approval" in kinds:
            return Busy("awaiting_approval", turn.routine)
        return Busy("awaiting_answer" if "question" in kinds else "awaiting_event", turn.routine)
    if turn.parked:
        cause = turn.result.error.message if turn.result and turn.result.error else ""
        return Busy("retrying", turn.routine, cause, to_datetime(turn.resume_at))
    if turn.retry and turn.retry.at > tx.now:
        return Busy("retrying", turn.routine, turn.retry.error, to_datetime(turn.retry.at))
    return None
