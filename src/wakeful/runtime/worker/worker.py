"""The worker, which owns the tasks of advances, the driver, the outbox and maintenance."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeVar

from wakeful.core.clock import PendingIO
from wakeful.core.errors import ConflictError, StoreError, describe_error
from wakeful.core.logs import log
from wakeful.core.tasks import end_tasks
from wakeful.routines.fairness import Lane, Scope, Slots
from wakeful.runtime.delivery.outbox import Outbox
from wakeful.runtime.services import Services
from wakeful.runtime.tick.advance import advance
from wakeful.runtime.tick.lease import Leases
from wakeful.runtime.worker.driver import Driver
from wakeful.runtime.worker.local import LocalDriver
from wakeful.runtime.worker.maintenance import Maintenance
from wakeful.store import conversations
from wakeful.store.query import Tx

T = TypeVar("T")

_AFTER_A_FAULT = 2.0


class Worker:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.outbox = Outbox(services)
        self.finished = asyncio.Event()
        self.serving = asyncio.Event()
        self._leases = Leases(services)
        self.admission = self._leases.admission
        self.admission.on_room = self.finished.set
        self.slots = Slots(services.settings.concurrency)
        self._advancing: dict[str, asyncio.Task[float | None]] = {}
        self._keeper = asyncio.create_task(self._leases.keep())
        self._stopping = asyncio.Event()
        self._is_leaving = False  # so nobody restarts the work that it has just handed back
        self._server: asyncio.Task[None] | None = None

    @property
    def running(self) -> frozenset[str]:
        return frozenset(self._advancing)

    def start(
        self, conversation: str, lane: Lane = "person", scope: Scope = None
    ) -> asyncio.Task[float | None]:
        if conversation not in self._advancing:
            self.admission.started(conversation)
            self.slots.take(conversation, lane, scope, self.services.clock.monotonic())
            task = self._advancing[conversation] = asyncio.create_task(self._advance(conversation))
            task.add_done_callback(lambda _: self._forget(conversation, task))
        return self._advancing[conversation]

    async def until(self, conversation: str, look: Callable[[Tx], T | None], *, drive: bool) -> T:
        """Wait until `look` finds something, advancing the conversation if nobody else does."""
        services = self.services

        def read(tx: Tx) -> tuple[T | None, float | None]:
            found = conversations.get(tx, conversation)
            can = drive and found and services.registry.can(found.requirements)
            return look(tx), found.wake_at if found and can else None

        with services.store.listen(conversations.topic_of(conversation)) as changed:
            while True:
                value, wake_at = await services.store.read(read)
                if value is not None:
                    return value
                wake_at = None if self._is_leaving else wake_at
                if conversation in self._advancing or (wake_at and wake_at <= services.clock.now()):
                    await self._join(self.start(conversation), changed)
                else:
                    await services.clock.wait(changed, wake_at)

    async def serve(self, conversation: str | None = None) -> None:
        if self._server:
            raise ConflictError("This runtime is already serving.")
        self._is_leaving = self._stopping.is_set()
        self._server = asyncio.create_task(self._serve(conversation))
        try:
            await self._server
        finally:
            self._server = None
            self._stopping.clear()

    def look_again(self) -> None:
        """Look again for due work and unsent reports, after gaining an agent or a callable."""
        self.finished.set()
        self.outbox.wanted.set()

    def shutdown(self) -> None:
        self._is_leaving = True
        self._stopping.set()

    async def aclose(self) -> None:
        if self._server:
            self.shutdown()
            await asyncio.wait([self._server])
        await self._hand_back()
        await end_tasks(self._keeper)

    async def _serve(self, conversation: str | None) -> None:
        driver = self._driver(conversation)
        maintenance = Maintenance(
            self.services,
            driver=driver.name,
            conversation=conversation,
            running=lambda: len(self._advancing),
        )
        await maintenance.check_in()
        driving = asyncio.create_task(driver.run())
        stopping = asyncio.create_task(self._stopping.wait())
        tasks = [
            driving,
            stopping,
            *map(asyncio.create_task, (self.outbox.run(), maintenance.run())),
        ]
        self.serving.set()
        try:
            # Each of them runs for good, so one that ends has failed, and the worker fails loudly.
            ended, _ = await asyncio.wait([*tasks, self._keeper], return_when="FIRST_COMPLETED")
            tasks = [task for task in tasks if task not in ended]
            for task in ended:
                task.result()
            await end_tasks(driving)
            await self._drain()
        finally:
            self.serving.clear()
            await end_tasks(*tasks)
            await self._hand_back()
            try:
                await maintenance.leave()
            except StoreError as error:  # the others will notice its silence
                log.error("%s", error)

    def _driver(self, conversation: str | None) -> Driver:
        if self.services.settings.temporal and conversation is None:
            from wakeful.runtime.worker.temporal.driver import TemporalDriver

            return TemporalDriver(self)
        return LocalDriver(self, conversation)

    async def _drain(self) -> None:
        if self._advancing and self.services.settings.drain:
            with PendingIO():
                await asyncio.wait(self._advancing.values(), timeout=self.services.settings.drain)

    async def _hand_back(self) -> None:
        await end_tasks(*self._advancing.values())

    async def _advance(self, conversation: str) -> float | None:
        try:
            return await advance(self.services, self._leases, conversation)
        except Exception as error:
            log.error(
                "%s could not be advanced: %s",
                conversation,
                describe_error(error),
                exc_info=not isinstance(error, StoreError),
            )
            if not _is_cancelling():
                await self.services.clock.sleep(
                    _AFTER_A_FAULT
                )  # it is still due, and must not spin
            raise

    def _forget(self, conversation: str, task: asyncio.Task[float | None]) -> None:
        del self._advancing[conversation]
        self.slots.free(conversation)
        self.admission.ended(conversation)
        self.finished.set()
        if not task.cancelled():
            task.exception()  # it has been logged, and whoever waits for the task gets it too

    async def _join(self, task: asyncio.Task[float | None], changed: asyncio.Event) -> None:
        """Wait for the advance to end or the conversation to change. Leaving cancels neither."""

        def wake(_: object) -> None:
            changed.set()

        task.add_done_callback(wake)
        try:
            await self.services.clock.wait(changed, None)
        finally:
            task.remove_done_callback(wake)
        if task.done() and not task.cancelled():
            task.result()


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())
