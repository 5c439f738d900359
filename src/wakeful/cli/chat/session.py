"""A person in a conversation: their lines go in, and its events and standing come out."""

from __future__ import annotations

import asyncio

from wakeful.cli.chat.transcript import Transcript, View
from wakeful.cli.output import BAD_USAGE, FAILED, FINISHED, PAUSED
from wakeful.core import events as ev
from wakeful.core.errors import UsageError, WakefulError
from wakeful.core.text import mask
from wakeful.runtime.event_bus import Subscription
from wakeful.runtime.runtime import worker_of
from wakeful.runtime.slash.dispatch import CANCELLED, Caller, dispatch
from wakeful.runtime.slash.status import ConversationStatus
from wakeful.store import conversations, routines
from wakeful.store.query import Tx

_RECALLED = 20  # messages
# After these the status line is out of date.
_MOVING = (
    *(ev.TurnStarted, ev.TickStarted, ev.ModelCallStarted, ev.ModelSwitched),
    *(ev.RoutineChanged, ev.ApprovalAnswered, ev.CompactionEnded),
)
_CODES = {"failed": FAILED, "stopped": PAUSED}


class Session:
    def __init__(
        self, caller: Caller, view: View, events: Subscription, standing: ConversationStatus
    ) -> None:
        self.standing = standing
        self.code = FINISHED  # of the first thing that went wrong
        self.changed = asyncio.Event()
        self._caller, self._view, self._events = caller, view, events
        self._transcript = Transcript(view)
        self._asked: set[str] = set()
        self._showing = asyncio.Lock()

    async def recall(self) -> None:
        self._transcript.recall(await self._caller.conversation.history(_RECALLED))

    async def handle(self, line: str) -> None:
        """Run a command, or send a message and wait for its turn, which the events show."""
        try:
            reply = await dispatch(self._caller, line)
            if reply is None:
                await self._caller.conversation.run(line)
            elif news := reply.removeprefix(CANCELLED).lstrip():  # the turn's end says that much
                self._view.result(news)
        except WakefulError as error:
            self._view.note(mask(str(error)), "red")
            self.code = self.code or (BAD_USAGE if isinstance(error, UsageError) else FAILED)
        self.changed.set()
        self._events.arrived.set()

    async def follow(self) -> None:
        store, topic = (
            self._caller.services.store,
            conversations.topic_of(self.standing.conversation),
        )
        with store.listen(topic, self.changed), store.listen(topic, self._events.arrived):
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
                standing = await self._caller.standing()
                await self._show_events()  # a question comes after the text that led to it
                for approval in standing.approvals:
                    if approval.id not in self._asked:
                        self._transcript.ask(approval)
                self.standing, self._asked = standing, {each.id for each in standing.approvals}
                self._view.refresh()

    async def settle(self) -> None:
        """Wait until nothing runs or is due, and show what happened."""
        name, registry = self.standing.conversation, self._caller.services.registry

        def is_idle(tx: Tx) -> bool | None:
            found = conversations.get(tx, name)
            if found is None or found.wake_at is None:
                return True
            is_due = found.wake_at <= tx.now and registry.can(found.needs)
            return None if found.owner or is_due else True

        await worker_of(self._caller.runtime).until(name, is_idle, drive=True)
        self.changed.set()
        self._events.stale.set()
        await self.catch_up()

    async def _show_events(self) -> None:
        while event := await self._events.poll():
            if isinstance(event, _MOVING):
                self.changed.set()
            if isinstance(event, ev.TickStarted):
                self._transcript.begin_tick(event, await self._kind_of(event.routine or ""))
                continue
            if isinstance(event, ev.TurnEnded) and event.routine is None:
                self.code = self.code or _CODES.get(event.outcome, FINISHED)
            self._transcript.show(event)

    async def _kind_of(self, name: str) -> str | None:
        routine = await self._caller.services.store.read(lambda tx: routines.get(tx, name))
        return routine.spec.kind if routine else None
