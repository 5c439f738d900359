"""Sending reports: at least once, in order for each destination, without rerunning a turn."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from wakeful.agents.spec import AgentSpec
from wakeful.core.backoff import backoff
from wakeful.core.codec import plain
from wakeful.core.errors import NotFoundError, describe_error
from wakeful.core.text import mask
from wakeful.routines.resolve import FUNCTION_PREFIX
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.delivery.destinations import NotSent, Refused, Sender
from wakeful.runtime.services import Services, log, repeat
from wakeful.runtime.tick.probes import call
from wakeful.runtime.transactions import records
from wakeful.store import expiring_keys, outbox
from wakeful.store.outbox import Report, Send
from wakeful.store.query import ALL_ROWS, Tx

Deliver = Callable[[str, Report], Awaitable[None]]  # given the address; raises NotSent or Refused

FRONTEND_PREFIX = "door:"  # door:NAME:ADDRESS is for the worker that has that door open

_SEND_TIME = 10.0
_SEND_LEASE = 12.0
_LONGEST_BACKOFF = 900.0
_GIVE_UP_AFTER = 24 * 3600.0
_AT_ONCE = 32


class Outbox:
    def __init__(self, services: Services) -> None:
        self.frontends: dict[str, Deliver] = {}
        self.wanted = asyncio.Event()
        self._services = services
        self._sending: set[str] = set()

    async def run(self) -> None:
        sender = Sender(self._services.settings.webhook_secret)
        try:
            with self._services.store.listen(outbox.TOPIC, self.wanted):
                async with asyncio.TaskGroup() as sends:
                    await repeat(lambda: self._start_due(sends, sender))
        finally:
            await sender.aclose()

    def can_reach(self, destination: str) -> bool:
        if destination.startswith(FUNCTION_PREFIX):
            return destination.removeprefix(FUNCTION_PREFIX) in self._services.registry.functions
        return (
            not destination.startswith(FRONTEND_PREFIX)
            or destination.split(":")[1] in self.frontends
        )

    async def _start_due(self, sends: asyncio.TaskGroup, sender: Sender) -> None:
        clock = self._services.clock
        later = []
        for row, destination, next_at in await self._services.store.read(outbox.heads):
            if destination in self._sending or not self.can_reach(destination):
                continue
            if next_at > clock.now():
                later.append(next_at)
            elif len(self._sending) < _AT_ONCE:
                self._sending.add(destination)
                sends.create_task(self._attempt(sender, row, destination))
        await clock.wait(self.wanted, min(later, default=None))

    async def _attempt(self, sender: Sender, row: int, destination: str) -> None:
        store = self._services.store
        try:
            if send := await store.write(lambda tx: _lease(tx, row)):
                error = await self.deliver(sender, send.destination, send.report)
                await store.write(lambda tx: self._record(tx, send, error))
        except Exception as error:  # the row is still there, and its lease will lapse
            log.error("Sending to %s failed: %s", mask(destination), describe_error(error))
            await self._services.clock.sleep(1)
        finally:
            self._sending.discard(destination)
            self.wanted.set()

    async def deliver(
        self, sender: Sender, destination: str, report: Report
    ) -> NotSent | Refused | None:
        """Make one attempt, storing nothing. Return the error, or None if the report arrived."""
        try:
            if destination.startswith(FUNCTION_PREFIX):
                function = self._services.registry.functions[
                    destination.removeprefix(FUNCTION_PREFIX)
                ]
                async with self._services.clock.timeout(_SEND_TIME):
                    await call(function, report, always=True)
            elif destination.startswith(FRONTEND_PREFIX):
                _, frontend, address = destination.split(":", 2)
                await self.frontends[frontend](address, report)
            else:
                await sender.send(destination, plain(report))
        except (NotSent, Refused) as error:
            return error
        except Exception as error:
            return NotSent(describe_error(error))
        return None

    def _record(self, tx: Tx, send: Send, error: NotSent | Refused | None) -> None:
        current = outbox.get(tx, send.id)
        if current is None or current.status == "sent":
            return
        if error is None:
            outbox.save(tx, send._replace(status="sent", next_at=tx.now, error=None))
        elif current.attempts != send.attempts:
            return  # another worker has taken it over
        elif isinstance(error, NotSent) and tx.now - send.queued_at < _GIVE_UP_AFTER:
            own = backoff(send.attempts, first=1, longest=_LONGEST_BACKOFF)
            delay = min(max(own, error.retry_after or 0), _LONGEST_BACKOFF)
            outbox.save(tx, send._replace(next_at=tx.now + delay, error=mask(str(error))))
            if send.attempts == 1:
                log.warning("A report was not sent, and will be tried again: %s", mask(str(error)))
        else:
            outbox.save(tx, send._replace(status="dead", error=mask(str(error))))
            self._tell_of_dead_letter(tx, send, str(error))

    def _tell_of_dead_letter(self, tx: Tx, send: Send, cause: str) -> None:
        """By the report's other destinations and the default ones, at most once a day."""
        report = send.report
        log.error("A report could not be sent: %s", mask(cause))
        if not expiring_keys.put(tx, f"dead {send.destination}", tx.now + _GIVE_UP_AFTER):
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
        text = f"A report could not be sent. {cause} To try again: wakeful resend {report.id}"
        records.issue(tx, context, "notice", text)


def _lease(tx: Tx, row: int) -> Send | None:
    send = outbox.get(tx, row)
    if send is None or send.status != "pending" or send.next_at > tx.now:
        return None
    send = send._replace(attempts=send.attempts + 1, next_at=tx.now + _SEND_LEASE)
    outbox.save(tx, send)
    return send


def resend(tx: Tx, report: str | None) -> int:
    """Queue a report's dead letters again, or all of them, and say how many there were."""
    dead = outbox.find_sends(tx, ALL_ROWS, status="dead", report=report)
    if report is not None and not dead:
        raise NotFoundError(f"There is no dead letter {report[:100]!r}.")
    for send in dead:
        fresh = send._replace(status="pending", attempts=0, next_at=tx.now, queued_at=tx.now)
        outbox.save(tx, fresh)
    return len(dead)
