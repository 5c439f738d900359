"""Sending reports: at least once, in order for each destination, without rerunning a turn."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from wakeful.agents.spec import AgentSpec
from wakeful.core.backoff import backoff
from wakeful.core.clock import PendingIO
from wakeful.core.codec import plain
from wakeful.core.errors import NotFoundError, NotSent, Refused, describe_error
from wakeful.core.logs import log
from wakeful.core.text import mask
from wakeful.routines.spec import CALLABLE_PREFIX, FRONTEND_PREFIX
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.delivery.destinations import Sender
from wakeful.runtime.delivery.stored_send import SEND_LEASE, StoredSend
from wakeful.runtime.registry import StillRunningError
from wakeful.runtime.services import Services, repeat
from wakeful.runtime.transactions import records
from wakeful.runtime.views import SEND_TIMEOUT
from wakeful.store import expiring_keys, outbox
from wakeful.store.outbox import DueSend, Report, Send
from wakeful.store.query import ALL_ROWS, Tx

Deliver = Callable[[str, Report], Awaitable[None]]  # given the address; raises NotSent or Refused


_LONGEST_BACKOFF = 900.0
_GIVE_UP_AFTER = 24 * 3600.0
_AT_ONCE = 200  # first tries; retries have as many, so failing destinations use none of these
_LONGEST_PAUSE = 0.5  # after another worker has taken a send first
_HOLD_BACK_AT = 16  # fewer sends behind their heads cost less to read past than to mark


class _Hanging(NotSent):
    """A callable has not returned."""


class _Found(NamedTuple):
    ready: list[tuple[DueSend, bool]]  # each with whether it is a retry
    long_queues: set[int]  # their heads
    next_at: float | None


class Outbox:
    def __init__(self, services: Services) -> None:
        self.frontends: dict[str, Deliver] = {}
        self.wanted = asyncio.Event()
        self._services = services
        self._sending: dict[str, bool] = {}  # by destination: whether it is a retry
        self._has_lost = False

    async def run(self) -> None:
        sender = Sender(self._services.settings.webhook_secret)
        try:
            with self._services.store.listen(outbox.TOPIC, self.wanted):
                async with asyncio.TaskGroup() as sends:
                    await repeat(lambda: self._start_due(sends, sender))
        finally:
            await sender.aclose()

    def unsent(self, tx: Tx, conversation: str) -> list[Send]:
        """Return the conversation's pending sends that this process could make."""
        sends = outbox.find_sends(tx, 1000, status="pending", conversation=conversation)
        return [each for each in sends if self.can_reach(each.destination)]

    def can_reach(self, destination: str) -> bool:
        if destination.startswith(CALLABLE_PREFIX):
            return destination.removeprefix(CALLABLE_PREFIX) in self._services.registry.callables
        return (
            not destination.startswith(FRONTEND_PREFIX)
            or destination.split(":")[1] in self.frontends
        )

    async def _start_due(self, sends: asyncio.TaskGroup, sender: Sender) -> None:
        store = self._services.store
        if self._has_lost and store.writers > 1:
            # Every worker hears of each report, so without this they would all try for each.
            with PendingIO():
                await asyncio.sleep(random.uniform(0, _LONGEST_PAUSE))
        self._has_lost = False
        found = await store.read(partial(self._look, dict(self._sending)))
        for send, is_retry in found.ready:
            if send.destination not in self._sending:
                self._sending[send.destination] = is_retry
                sends.create_task(self._attempt(sender, send.id, send.destination))
        if found.long_queues:
            await asyncio.gather(
                *(
                    store.write(partial(outbox.hold_back, head=head), only=outbox.part(head))
                    for head in found.long_queues
                )
            )
        else:
            await self._services.clock.wait(self.wanted, found.next_at)

    def _look(self, sending: dict[str, bool], tx: Tx) -> _Found:
        """Return the sends that there is room to start, reading few rows besides those."""
        outbox.expect_due(tx)
        ready: list[tuple[DueSend, bool]] = []
        long_queues: set[int] = set()
        for retries in (False, True):
            room, behind = _AT_ONCE - list(sending.values()).count(retries), list[int]()
            for send in outbox.due(tx, retries=retries) if room > 0 else ():
                if send.id != send.head:
                    behind.append(send.head)
                elif send.destination not in sending and self.can_reach(send.destination):
                    ready.append((send, retries))
                    room -= 1
                if not room or len(behind) == _HOLD_BACK_AT:
                    break
            if len(behind) == _HOLD_BACK_AT:
                long_queues.update(behind)
        times = (outbox.next_try(tx, retries=retries) for retries in (False, True))
        return _Found(ready, long_queues, min(filter(None, times), default=None))

    async def _attempt(self, sender: Sender, row: int, destination: str) -> None:
        def expect(tx: Tx) -> None:
            tx.expect(outbox.get, row)

        write = partial(self._services.store.write, only=outbox.part(row), expect=expect)
        try:
            if send := await write(lambda tx: _lease(tx, row)):
                error = await self.deliver(sender, send.destination, send.report)
                await write(lambda tx: self._record(tx, send, error))
            else:
                self._has_lost = True
        except Exception as error:  # the row is still there, and its lease will lapse
            log.error("Sending to %s failed: %s", mask(destination), describe_error(error))
            await self._services.clock.sleep(1)
        finally:
            del self._sending[destination]
            self.wanted.set()

    async def deliver(
        self, sender: Sender, destination: str, report: Report
    ) -> NotSent | Refused | None:
        """Make one attempt. Return the error, or None if the report arrived."""
        try:
            if destination.startswith(CALLABLE_PREFIX):
                key = destination.removeprefix(CALLABLE_PREFIX)
                async with self._services.clock.timeout(SEND_TIMEOUT):
                    await self._services.registry.call(key, report, caller="", always=True)
            elif destination.startswith(FRONTEND_PREFIX):
                _, frontend, address = destination.split(":", 2)
                await self.frontends[frontend](address, report)
            else:
                stored = StoredSend(self._services.store, report.id, destination)
                await sender.send(destination, plain(report), stored)
        except (NotSent, Refused) as error:
            return error
        except (TimeoutError, StillRunningError):
            return _Hanging(f"{mask(destination)} has not returned within {SEND_TIMEOUT:g} s.")
        except Exception as error:
            return NotSent(describe_error(error))
        return None

    def _record(self, tx: Tx, send: Send, error: NotSent | Refused | None) -> None:
        current = outbox.get(tx, send.id)
        if current is None or current.status == "sent":
            return
        if error is None:
            outbox.save(tx, send._replace(status="sent", due_at=tx.now, error=None))
        elif current.attempts != send.attempts:
            return  # another worker has taken it over
        elif isinstance(error, NotSent) and tx.now - send.queued_at < _GIVE_UP_AFTER:
            own = backoff(send.attempts, first=1, longest=_LONGEST_BACKOFF)
            delay = min(max(own, error.retry_after or 0), _LONGEST_BACKOFF)
            outbox.save(tx, send._replace(due_at=tx.now + delay, error=mask(str(error))))
            if isinstance(error, _Hanging):
                self._tell_others(tx, send, "hanging", f"Reports wait for a destination. {error}")
            if send.attempts == 1:
                log.warning("A report was not sent, and will be tried again: %s", mask(str(error)))
        else:
            outbox.save(tx, send._replace(status="dead", error=mask(str(error))))
            log.error("A report could not be sent: %s", mask(str(error)))
            again = f"To try again: wakeful resend {send.report.id}"
            self._tell_others(tx, send, "dead", f"A report could not be sent. {error} {again}")

    def _tell_others(self, tx: Tx, send: Send, topic: str, text: str) -> None:
        """Send a notice to the report's other destinations and the default ones, once a day."""
        report = send.report
        if not expiring_keys.put(tx, f"{topic} {send.destination}", tx.now + _GIVE_UP_AFTER):
            return
        siblings = [each.destination for each in outbox.find_sends(tx, 100, report=report.id)]
        others = dict.fromkeys([*siblings, *self._services.settings.notify])
        others.pop(send.destination)
        context = TurnContext(
            conversation=report.conversation,
            agent=AgentSpec(),
            tz="UTC",
            source=report.source,
            routine=report.routine,
            scope=report.scope,
            notify=tuple(others),
        )
        records.issue(tx, context, "notice", text)


def _lease(tx: Tx, row: int) -> Send | None:
    send = outbox.get(tx, row)
    if send is None or send.status != "pending" or send.due_at > tx.now:
        return None
    send = send._replace(attempts=send.attempts + 1, due_at=tx.now + SEND_LEASE)
    outbox.save(tx, send)
    return send


def resend(tx: Tx, report: str | None) -> int:
    """Queue a report's dead letters again, or all of them, and say how many there were."""
    dead = outbox.find_sends(tx, ALL_ROWS, status="dead", report=report)
    if report is not None and not dead:
        raise NotFoundError(f"There is no dead letter {report[:100]!r}.")
    for send in dead:
        fresh = send._replace(status="pending", attempts=0, due_at=tx.now, queued_at=tx.now)
        outbox.save(tx, fresh)
    return len(dead)
