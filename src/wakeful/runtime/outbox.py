"""Sending reports: at least once, in order for each destination, without rerunning a turn."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from wakeful.agents.spec import AgentSpec
from wakeful.core.backoff import backoff
from wakeful.core.codec import plain
from wakeful.core.errors import NotFoundError, describe_error
from wakeful.core.text import mask
from wakeful.routines.settle import FUNCTION_PREFIX
from wakeful.routines.terms import Terms
from wakeful.runtime import records
from wakeful.runtime.destinations import NotSent, Refused, Sender
from wakeful.runtime.host import Host, log, repeat
from wakeful.runtime.probes import call
from wakeful.store import marks, outbox
from wakeful.store.outbox import Report, Send
from wakeful.store.query import ALL_ROWS, Tx

Deliver = Callable[[str, Report], Awaitable[None]]  # given the address; raises NotSent or Refused

DOOR_PREFIX = "door:"  # door:NAME:ADDRESS is for the worker that has that door open

_SEND_TIME = 10.0
_SEND_LEASE = 12.0
_LONGEST_BACKOFF = 900.0
_GIVE_UP_AFTER = 24 * 3600.0
_AT_ONCE = 32


class Outbox:
    def __init__(self, host: Host) -> None:
        self.doors: dict[str, Deliver] = {}
        self.wanted = asyncio.Event()
        self._host = host
        self._sending: set[str] = set()

    async def run(self) -> None:
        sender = Sender(self._host.settings.webhook_secret)
        try:
            with self._host.store.listen(outbox.TOPIC, self.wanted):
                async with asyncio.TaskGroup() as sends:
                    await repeat(lambda: self._start_due(sends, sender))
        finally:
            await sender.aclose()

    def can_reach(self, destination: str) -> bool:
        if destination.startswith(FUNCTION_PREFIX):
            return destination.removeprefix(FUNCTION_PREFIX) in self._host.catalog.functions
        return not destination.startswith(DOOR_PREFIX) or destination.split(":")[1] in self.doors

    async def _start_due(self, sends: asyncio.TaskGroup, sender: Sender) -> None:
        clock = self._host.clock
        later = []
        for row, destination, next_at in await self._host.store.read(outbox.heads):
            if destination in self._sending or not self.can_reach(destination):
                continue
            if next_at > clock.now():
                later.append(next_at)
            elif len(self._sending) < _AT_ONCE:
                self._sending.add(destination)
                sends.create_task(self._attempt(sender, row, destination))
        await clock.wait(self.wanted, min(later, default=None))

    async def _attempt(self, sender: Sender, row: int, destination: str) -> None:
        store = self._host.store
        try:
            if send := await store.write(lambda tx: _lease(tx, row)):
                error = await self.deliver(sender, send.destination, send.report)
                await store.write(lambda tx: self._record(tx, send, error))
        except Exception as error:  # the row is still there, and its lease will lapse
            log.error("Sending to %s failed: %s", mask(destination), describe_error(error))
            await self._host.clock.sleep(1)
        finally:
            self._sending.discard(destination)
            self.wanted.set()

    async def deliver(
        self, sender: Sender, destination: str, report: Report
    ) -> NotSent | Refused | None:
        """Make one attempt, storing nothing. Return the error, or None if the report arrived."""
        try:
            if destination.startswith(FUNCTION_PREFIX):
                function = self._host.catalog.functions[destination.removeprefix(FUNCTION_PREFIX)]
                async with self._host.clock.timeout(_SEND_TIME):
                    await call(function, report, always=True)
            elif destination.startswith(DOOR_PREFIX):
                _, door, address = destination.split(":", 2)
                await self.doors[door](address, report)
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
        if not marks.put(tx, f"dead {send.destination}", tx.now + _GIVE_UP_AFTER):
            return
        siblings = [each.destination for each in outbox.find_sends(tx, 100, report=report.id)]
        others = dict.fromkeys([*siblings, *self._host.settings.notify])
        others.pop(send.destination)
        terms = Terms(
            conversation=report.conversation,
            agent=AgentSpec(),
            tz="UTC",
            source=report.source,
            routine=report.routine,
            scope=report.scope,
            notify=tuple(others),
        )
        text = f"A report could not be sent. {cause} To try again: wakeful resend {report.id}"
        records.issue(tx, terms, "notice", text)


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
