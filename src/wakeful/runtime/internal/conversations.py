"""`Runtime.internal.conversations`: opening, watching and commanding conversations."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from wakeful.agents.base import TurnResult
from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import to_datetime
from wakeful.core.codec import new_id
from wakeful.core.errors import NotFoundError, UsageError, describe_error
from wakeful.core.messages import Image, Message, UserMessage
from wakeful.core.text import mask, printable
from wakeful.routines.memory import PERSONAL_SCOPE
from wakeful.routines.spec import FRONTEND_PREFIX
from wakeful.runtime.control import answers, commands, create, guests, memory
from wakeful.runtime.conversation import Conversation, open_conversation, send_without_delivery
from wakeful.runtime.diagnostics import chat
from wakeful.runtime.diagnostics.chat import Chat, Listed, Table
from wakeful.runtime.diagnostics.chat_log import Cursor
from wakeful.runtime.views import Activity, ConversationInfo, ConversationStatus
from wakeful.store import (
    approvals,
    conversations,
    expiring_keys,
    inbox,
    outbox,
    pages,
    routines,
    turns,
)
from wakeful.store.conversations import ConversationSettings
from wakeful.store.query import Tx

if TYPE_CHECKING:
    from wakeful.runtime.internal.api import Internal

_REDELIVERED_FOR = 7 * 86400.0


class Conversations:
    def __init__(self, internal: Internal) -> None:
        self._internal = internal

    def open(
        self,
        id: str,
        *,
        agent: str | AgentSpec | None = None,
        scope: str | None = None,
        notify: Sequence[Any] | None = None,
        shared_budget: str | None = None,
    ) -> Conversation:
        """Return a conversation. What is None stays as the conversation has it stored."""
        settings: dict[str, Any] = {} if shared_budget is None else {"shared_budget": shared_budget}
        if notify is not None:
            settings["notify"] = create.name_destinations(self._internal._services, notify, id)
        return Conversation(self._internal._worker, id, agent=agent, scope=scope, settings=settings)

    async def open_for_guest(self, frontend: str) -> Conversation:
        """Return the one conversation of a chat, under the guests' budget."""
        services = self._internal._services
        agent = create.default_agent(services)
        settings = guests.conversation_settings(frontend, [FRONTEND_PREFIX + frontend])
        await services.store.write(guests.ensure_budget)
        worker = self._internal._worker
        return Conversation(worker, frontend, agent=agent, scope=frontend, settings=settings)

    async def check(self, agent: AgentSpec, *, shared_budget: str | None = None) -> None:
        """Raise now what building the agent, or spending from that budget, would raise later."""
        services = self._internal._services
        async with services.registry.agent(agent):
            pass
        if shared_budget is not None:
            await services.store.read(lambda tx: commands.require_shared_budget(tx, shared_budget))

    async def settings(self, id: str) -> ConversationSettings | None:
        """Return what a stored conversation's own turns run under; None if it is not stored."""
        found = await self._internal._services.store.read(lambda tx: conversations.get(tx, id))
        return found.settings if found else None

    async def scope_for_chat(self, id: str) -> str | None:
        """Return the scope that the owner's chat is to be given, or None to leave it as it is.

        A stored conversation keeps its memory, and an application gives out its own scopes.
        """
        is_new = await self.settings(id) is None
        return PERSONAL_SCOPE if is_new and not self._internal._services.registry.given else None

    async def agent(self, conversation: Conversation) -> AgentSpec:
        """Return the agent that would answer a message sent now."""
        from wakeful.runtime.slash.caller import Caller

        return await Caller(conversation).answering()

    async def status(self, conversation: Conversation) -> ConversationStatus:
        from wakeful.runtime.slash.caller import Caller

        return await Caller(conversation).status()

    async def command(
        self, conversation: Conversation, text: str, *, guest: bool = False
    ) -> str | None:
        """Run a slash command and return its reply; None if the text is no command."""
        from wakeful.runtime.slash.caller import Caller
        from wakeful.runtime.slash.dispatch import dispatch

        return await dispatch(Caller(conversation, guest=conversation.id if guest else None), text)

    async def kept_command(
        self,
        conversation: Conversation,
        text: str,
        key: str | None,
        stored: asyncio.Event | None = None,
    ) -> str:
        """Run a known slash command, and keep it in the conversation with its reply or refusal.

        Under a key that is kept already, return that reply instead. A refusal uses up no key.
        `stored` is set once the command is kept, before it runs.
        """
        store = self._internal._services.store
        key = chat.command_key(conversation.id, new_id("item") if key is None else key)
        item = inbox.Item(key=key, kind="command", messages=(UserMessage(text),))

        def begin(tx: Tx) -> str | None:
            if (known := inbox.get(tx, item.key)) and not known.is_refused:
                return known.reply or "This command has been started already."
            open_conversation(tx, conversation, agent=None)
            inbox.put_command(tx, conversation.id, item)
            return None

        async def keep(reply: str, *, is_refused: bool = False) -> None:
            ended = replace(item, reply=reply, is_refused=is_refused)
            await store.write(lambda tx: inbox.put_command(tx, conversation.id, ended))

        if earlier := await store.write(begin):
            return earlier
        if stored:
            stored.set()
        try:
            reply = await self.command(conversation, text) or ""
        except UsageError as error:
            await keep(mask(describe_error(error)), is_refused=True)
            raise
        await keep(reply)
        return reply

    async def send_without_delivery(
        self, conversation: Conversation, text: str, images: Sequence[Image], key: str | None
    ) -> None:
        """Store a message whose reply stays in the conversation, and does not leave as a report."""
        await send_without_delivery(conversation, text, images, key)

    async def answer_for_guest(self, frontend: str, approval: str, *, approved: bool) -> None:
        """Approve or reject one of the chat's own calls."""

        def write(tx: Tx) -> None:
            try:
                (answers.approve if approved else answers.reject)(tx, approval, scope=frontend)
            except NotFoundError:
                raise NotFoundError("This chat has no such approval.") from None

        await self._internal._services.store.write(write)

    async def reply_for_guest(self, frontend: str, question: str, text: str, *, key: str) -> bool:
        """Answer the chat's waiting question that reads like that. Return False if there is none.

        A reply that is delivered again under the same `key` counts once.
        """

        def write(tx: Tx) -> bool:
            if expiring_keys.until(tx, f"replied {key}"):
                return True
            for each in approvals.pending(tx):
                asked = each.call.wait.subject if each.call.wait else ""
                if each.scope == frontend and printable(asked).split() == question.split():
                    answers.answer(tx, each.id, text)
                    return expiring_keys.put(tx, f"replied {key}", tx.now + _REDELIVERED_FOR)
            return False

        return await self._internal._services.store.write(write)

    async def replace_memory(
        self, owner: str, block: str, before: list[str], after: list[str]
    ) -> list[str]:
        """Store a block of memory that a person has edited, unless it has changed meanwhile."""
        store = self._internal._services.store
        return await store.write(lambda tx: memory.replace_block(tx, owner, block, before, after))

    # Reading

    async def chat(self, id: str, before: Cursor) -> Chat:
        """Return the page of a conversation's log that ends there, and what goes on in it now."""
        store, lease = self._internal._services.store, self._internal.settings.lease
        return await store.read(lambda tx: chat.chat(tx, id, before, lease))

    async def image(self, id: str, table: Table, number: int, index: int) -> Image:
        store = self._internal._services.store
        return await store.read(lambda tx: chat.image(tx, id, table, number, index))

    async def search(self, text: str, page: int) -> tuple[list[Listed], bool]:
        """Return a page of the conversations whose id holds the text, and whether more follow."""
        return await self._internal._services.store.read(lambda tx: chat.listing(tx, text, page))

    async def require(self, id: str) -> None:
        await self._internal._services.store.read(lambda tx: _require(tx, id))

    async def page(self, after: str, limit: int) -> list[ConversationInfo]:
        def read(tx: Tx) -> list[ConversationInfo]:
            found = (_require(tx, id) for id in pages.conversation_ids(tx, after, limit))
            return [
                ConversationInfo(each.id, each.scope, each.is_leased(tx), to_datetime(each.used_at))
                for each in found
            ]

        return await self._internal._services.store.read(read)

    async def messages(self, id: str, before: int, limit: int) -> list[tuple[int, Message]]:
        """Return the newest messages before that number, oldest first, each with its own."""
        return await self._internal._services.store.read(
            lambda tx: pages.messages_before(tx, _require(tx, id).id, before, limit)
        )

    # Waiting

    async def activity(self, id: str, routine: str | None = None) -> Activity:
        """Return what is going on in a conversation, and with one of its routines."""
        return await self._internal._services.store.read(lambda tx: self._activity(tx, id, routine))

    async def wait_for(
        self, id: str, is_wanted: Callable[[Activity], bool], routine: str | None = None
    ) -> Activity:
        """Return the first `activity` that is wanted. `is_wanted` runs on the store's thread."""

        def look(tx: Tx) -> Activity | None:
            found = self._activity(tx, id, routine)
            return found if is_wanted(found) else None

        store = self._internal._services.store
        return await store.wait_for(look, conversations.topic_of(id), outbox.TOPIC)

    async def finish_turn(self, id: str, turn: str) -> TurnResult:
        """Drive a turn whose approvals are answered, until it ends or asks again."""
        from wakeful.runtime.slash.status import waiting_calls

        def look(tx: Tx) -> TurnResult | None:
            if (found := turns.get(tx, turn)) is None:
                return TurnResult(outcome="cancelled", reason="removed")
            return found.result if found.ended_at or waiting_calls(tx, id) else None

        return await self._internal._worker.until(id, look, drive=True)

    async def finish_due_work(self, id: str) -> None:
        """Drive a conversation until nothing in it runs or is due."""
        registry = self._internal._services.registry

        def is_idle(tx: Tx) -> bool | None:
            found = conversations.get(tx, id)
            if found is None or found.wake_at is None:
                return True
            is_due = found.wake_at <= tx.now and registry.can(found.requirements)
            return None if found.owner or is_due else True

        await self._internal._worker.until(id, is_idle, drive=True)

    @contextmanager
    def listen(self, id: str, changed: asyncio.Event) -> Iterator[None]:
        """Set the event after each commit that may concern the conversation."""
        with self._internal._services.store.listen(conversations.topic_of(id), changed):
            yield

    def _activity(self, tx: Tx, id: str, routine: str | None) -> Activity:
        from wakeful.runtime.slash.status import waiting_calls

        stored = conversations.get(tx, id)
        holder = stored.owner if stored and stored.is_leased(tx) else None
        is_here = holder == self._internal._services.worker
        booked = (
            routines.find(tx, parent=routine, kind="follow_up", status="active") if routine else []
        )
        return Activity(
            routine=routines.get(tx, routine) if routine else None,
            follow_ups=[each for each in booked if each.spec.conversation == id],
            approvals=waiting_calls(tx, id),
            unsent=len(self._internal._worker.outbox.unsent(tx, id)),
            leased_elsewhere=holder is not None and not is_here,
            running_here=bool(stored and is_here and stored.working_on == routine),
        )


def _require(tx: Tx, id: str) -> conversations.Conversation:
    if (found := conversations.get(tx, id)) is None:
        raise NotFoundError(f"There is no conversation {id[:100]!r}.")
    return found
