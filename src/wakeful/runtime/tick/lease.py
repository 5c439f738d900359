"""Leases: fenced writes, renewal, and noticing what others ask of the holder."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from typing import TypeVar

from msgspec.structs import replace

from wakeful.core.errors import LeaseLostError
from wakeful.core.events import (
    Event,
    ReasoningDelta,
    TextDelta,
    ToolArgumentsDelta,
    ToolFailed,
    ToolSucceeded,
)
from wakeful.core.interrupts import Interruptible
from wakeful.core.text import clip
from wakeful.runtime.services import Services, repeat
from wakeful.runtime.tick.admission import Admission
from wakeful.runtime.transactions.agenda import reschedule
from wakeful.store import conversations, inbox, ledger, workers
from wakeful.store.conversations import Claim, Conversation
from wakeful.store.query import Tx

T = TypeVar("T")
Steer = Callable[[Conversation, Sequence[inbox.Item]], None]

_FLUSH_EVERY = 0.2
_STORED_RESULT = 4000  # of a tool's result in a stored event; the transcript has it whole
_DELTAS = (TextDelta, ReasoningDelta, ToolArgumentsDelta)


class Lease:
    """The right to write to one conversation. It is lost only when the epoch changes."""

    def __init__(
        self, services: Services, claim: Claim, revision: int, unflushed: asyncio.Event
    ) -> None:
        self.services, self.claim, self.revision = services, claim, revision
        self.last_revision = revision  # as the last write found it, which may be before `hear`
        self.releasing = False
        self.turn: str | None = None  # once one is running
        self.may_have_reserved = False
        self._writes = 0  # under way
        self._is_flush_due = False
        self.scope = asyncio.timeout(None)  # expired by hand when the lease is lost
        self._unflushed = unflushed
        self._events: list[Event] = []
        self._deferred: list[Callable[[Tx], object]] = []
        self._steer: Steer | None = None
        self._heard: tuple[Conversation, Sequence[inbox.Item]] | None = None

    def emit(self, event: Event) -> None:
        """Show an event here at once, and to other processes within a moment."""
        self.services.event_bus.publish(event)
        self._events.append(event)
        self._unflushed.set()

    def defer(self, work: Callable[[Tx], object]) -> None:
        """Have the next write do this first. It saves a commit, and needs no await."""
        self._deferred.append(work)
        self._unflushed.set()

    async def write(
        self,
        work: Callable[[Tx], T],
        *,
        with_events: bool = True,
        expect: Callable[[Tx], object] | None = None,
    ) -> T:
        """Run `work` in a narrow write that first checks the lease's epoch: see `Store.write`.

        Work that announces nothing itself may leave the events to the next flush.
        """
        events: list[Event] = []
        if with_events or self._is_flush_due:
            events, self._events, self._is_flush_due = self._events, [], False
        deferred, self._deferred = self._deferred, []
        name = self.claim.conversation

        def expected(tx: Tx) -> None:
            if self.turn:
                tx.own("turn", self.turn)  # a turn never moves to another conversation
            if self.may_have_reserved and (self.releasing or deferred):
                tx.expect(ledger.left_open, name)
            if expect:
                expect(tx)

        def fenced(tx: Tx) -> T:
            self.last_revision = conversations.fence(tx, self.claim)
            if self.last_revision != self.revision:
                tx.topics.add(conversations.STEERING)  # it may have come before we listened
            for each in deferred:
                each(tx)
            if events:
                tx.shown += _condensed(events)
            return work(tx)

        self._writes += 1
        try:
            part = conversations.part(name)
            return await self.services.store.write(fenced, only=part, expect=expected)
        except Exception:
            self._events[:0], self._deferred[:0] = events, deferred
            raise
        finally:
            self._writes -= 1

    async def flush(self) -> None:
        """Store the events and the deferred work. A busy lease leaves them to its next write."""
        if self.releasing or not (self._events or self._deferred):
            return
        if self._writes:
            self._is_flush_due = True
            self._unflushed.set()
            return
        with suppress(LeaseLostError):  # its holder learns that from a write or from the listener
            await self.write(lambda tx: None)

    async def release(
        self,
        last: Callable[[Tx], object] | None = None,
        *,
        expect: Callable[[Tx], object] | None = None,
    ) -> float | None:
        """Do a last write and free the lease, in one transaction. Returns the next wake time."""

        def commit(tx: Tx) -> float | None:
            if self.may_have_reserved:
                ledger.charge_left_open(tx, self.claim.conversation)
            if last:
                last(tx)
            conversations.free(tx, self.claim.conversation)
            return reschedule(tx, self.claim.conversation)

        self.releasing = True
        return await self.write(commit, expect=expect)

    def hear(self, conversation: Conversation, waiting: Sequence[inbox.Item]) -> None:
        self.revision, self._heard = conversation.revision, (conversation, waiting)
        if self._steer:
            self._steer(conversation, waiting)

    @asynccontextmanager
    async def steered_by(self, steer: Steer) -> AsyncIterator[None]:
        """Pass on what others ask, starting with what they have asked already."""
        self._steer = steer
        try:
            if self._heard:
                steer(*self._heard)
            yield
        finally:
            self._steer = None

    @asynccontextmanager
    async def cancellable(self) -> AsyncIterator[None]:
        """Raise `Interrupt` from a wait outside a turn, such as a probe, if a person cancels."""
        interruptible = Interruptible()

        def steer(conversation: Conversation, _: object) -> None:
            if conversation.cancel:
                interruptible.interrupt("cancelled", conversation.cancel)

        async with interruptible, self.steered_by(steer):
            yield


class Leases:
    """All the leases of one worker, and the tasks that renew them."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._held: dict[Claim, Lease] = {}
        self._taken, self._unflushed = asyncio.Event(), asyncio.Event()
        self.admission = Admission(services.store.writers)

    @asynccontextmanager
    async def hold(self, claim: Claim, revision: int) -> AsyncIterator[Lease]:
        """Hold a lease during the block.

        Losing it cancels the body, with its child processes, and raises.
        """
        lease = Lease(self._services, claim, revision, self._unflushed)
        try:
            async with lease.scope:
                self._held[claim] = lease
                self._taken.set()
                try:
                    yield lease
                finally:
                    del self._held[claim]
        except TimeoutError:
            if not lease.scope.expired():
                raise
            raise LeaseLostError(f"Another worker has taken over {claim.conversation}.") from None

    async def keep(self) -> None:
        with self._services.store.listen(conversations.STEERING) as steered:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(repeat(self._renew))
                tasks.create_task(repeat(self._flush))
                tasks.create_task(repeat(lambda: self._listen(steered)))

    async def _renew(self) -> None:
        services, seconds = self._services, self._services.settings.lease
        if not self._held:
            self._taken.clear()
            await self._taken.wait()
        await services.clock.sleep(seconds / 3)
        if claims := list(self._held):
            await services.store.write(
                lambda tx: conversations.renew(tx, claims, seconds),
                only=workers.part(services.worker),
                urgent=True,
            )

    async def _flush(self) -> None:
        await self._unflushed.wait()
        await asyncio.sleep(_FLUSH_EVERY)
        self._unflushed.clear()
        await asyncio.gather(*(lease.flush() for lease in self._held.values()))

    async def _listen(self, steered: asyncio.Event) -> None:
        await steered.wait()
        steered.clear()
        if not (known := {claim: lease.revision for claim, lease in self._held.items()}):
            return
        try:
            changes = await self._services.store.read(lambda tx: self._changes(tx, known))
        except BaseException:
            steered.set()
            raise
        for claim, heard in changes.items():
            lease = self._held.get(claim)
            if lease is None or lease.releasing or lease.scope.expired():
                continue
            if heard:
                lease.hear(*heard)
            else:
                lease.scope.reschedule(0)

    def _changes(
        self, tx: Tx, known: dict[Claim, int]
    ) -> dict[Claim, tuple[Conversation, list[inbox.Item]] | None]:
        """Return what has changed for each lease, or None for one that is lost."""
        owned = conversations.owned_by(tx, self._services.worker)
        changes: dict[Claim, tuple[Conversation, list[inbox.Item]] | None] = {}
        for claim, revision in known.items():
            if owned.get(claim) != revision:
                found = conversations.get(tx, claim.conversation) if claim in owned else None
                changes[claim] = (found, inbox.waiting(tx, found.id)) if found else None
        return changes


def _condensed(events: list[Event]) -> list[Event]:
    """Return the events with runs of deltas joined and long results clipped."""
    kept: list[Event] = []
    for stream, run in groupby(events, _stream_of):
        if stream:
            deltas = [each for each in run if isinstance(each, _DELTAS)]
            kept.append(replace(deltas[0], text="".join(each.text for each in deltas)))
        else:
            kept += map(_clipped, run)
    return kept


def _stream_of(event: Event) -> tuple[object, ...] | None:
    if isinstance(event, _DELTAS):
        return type(event), event.message_id, getattr(event, "call_id", None)
    return None


def _clipped(event: Event) -> Event:
    if isinstance(event, ToolSucceeded | ToolFailed) and len(event.text) > _STORED_RESULT:
        return replace(event, text=clip(event.text, _STORED_RESULT))
    return event
