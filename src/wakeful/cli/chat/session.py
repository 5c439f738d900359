"""A person in a conversation: their lines go in, and its events and status come out."""

from __future__ import annotations

import asyncio
from typing import NamedTuple

from wakeful.cli.chat.transcript import Transcript, View
from wakeful.cli.output import BAD_USAGE, FAILED, FINISHED, PAUSED
from wakeful.core import events as ev
from wakeful.core.errors import UsageError, WakefulError
from wakeful.core.text import mask
from wakeful.runtime.conversation import Conversation
from wakeful.runtime.event_bus import Subscription
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.slash.syntax import CANCELLED
from wakeful.runtime.views import ConversationStatus

_RECALLED = 20  # messages
# After these the status line is out of date.
_MOVING = (
    *(ev.TurnStarted, ev.TickStarted, ev.ModelCallStarted, ev.ModelSwitched),
    *(ev.RoutineChanged, ev.ApprovalAnswered, ev.CompactionEnded),
)
_CODES = {"failed": FAILED, "stopped": PAUSED}


class Chat(NamedTuple):
    runtime: Runtime
    conversation: Conversation

    async def status(self) -> ConversationStatus:
        return await self.runtime.internal.conversations.status(self.conversation)


class Session:
    def __init__(
        self, chat: Chat, view: View, events: Subscription, status: ConversationStatus
    ) -> None:
        self.status = status
        self.code = FINISHED  # of the first thing that went wrong
        self.changed = asyncio.Event()
        self._chat, self._view, self._events = chat, view, events
        self._conversations = chat.runtime.internal.conversations
        self._transcript = Transcript(view)
        self._asked: set[str] = set()
        self._showing = asyncio.Lock()

    async def recall(self) -> None:
        self._transcript.recall(await self._chat.conversation.history(_RECALLED))

    async def handle(self, line: str) -> None:
        """Run a command, or send a message and wait for its turn, which the events show."""
        try:
            reply = await self._conversations.command(self._chat.conversation, line)
            if reply is None:
                await self._chat.conversation.run(line)
            elif news := reply.removeprefix(CANCELLED).lstrip():  # the turn's end says that much
                self._view.result(news)
        except WakefulError as error:
            self._view.note(mask(str(error)), "red")
            self.code = self.code or (BAD_USAGE if isinstance(error, UsageError) else FAILED)
        self.changed.set()
        self._events.arrived.set()

    async def follow(self) -> None:
        listen, name = self._conversations.listen, self.status.conversation
        with listen(name, self.changed), listen(name, self._events.arrived):
            self.changed.set()
            while True:
                await self.catch_up()
                await self._events.arrived.wait()

    async def catch_up(self) -> None:
        """Show all that has happened so far, and ask about the calls that wait."""
        async with self._showing:
            await self._show_events()
            while self.changed.is_set():
                self.changed.clear()
                status = await self._chat.status()
                await self._show_events()  # a question comes after the text that led to it
                for approval in status.approvals:
                    if approval.id not in self._asked:
                        self._transcript.ask(approval)
                self.status, self._asked = status, {each.id for each in status.approvals}
                self._view.refresh()

    async def finish_due_work(self) -> None:
        """Wait until nothing runs or is due, and show what happened."""
        await self._conversations.finish_due_work(self.status.conversation)
        self.changed.set()
        self._events.stale.set()
        await self.catch_up()

    async def _show_events(self) -> None:
        while event := await self._events.poll():
            if isinstance(event, _MOVING):
                self.changed.set()
            if isinstance(event, ev.TickStarted):
                self._transcript.begin_tick(event, await self._is_shown_live(event.routine or ""))
                continue
            if isinstance(event, ev.TurnEnded) and event.routine is None:
                self.code = self.code or _CODES.get(event.outcome, FINISHED)
            self._transcript.show(event)

    async def _is_shown_live(self, name: str) -> bool:
        routine = await self._chat.runtime.internal.routines.find(name)
        return bool(routine and routine.spec.traits.shown_live)
