"""The data of the dashboard's chat."""

from __future__ import annotations

from typing import NamedTuple

from wakeful.agents.base import TurnResult
from wakeful.core.messages import Message, UserMessage
from wakeful.store import conversations, inbox, pages, turns
from wakeful.store.query import Tx

_MESSAGES = 200


class Chat(NamedTuple):
    messages: list[Message]
    waiting: list[str]
    is_busy: bool
    last: TurnResult | None  # how the newest turn ended
    recent: list[str]


def chat(tx: Tx, conversation: str) -> Chat:
    waiting = (message for item in inbox.waiting(tx, conversation) for message in item.messages)
    last = turns.get(tx, pages.last_turn(tx, conversation) or "")
    return Chat(
        messages=turns.context(tx, conversation)[-_MESSAGES:],
        waiting=[each.text for each in waiting if isinstance(each, UserMessage)],
        is_busy=turns.unfinished(tx, conversation) is not None,
        last=last.result if last and last.ended_at is not None else None,
        recent=[each.id for each in conversations.recent(tx, 20)],
    )
