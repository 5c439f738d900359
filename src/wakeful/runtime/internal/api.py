"""The entry to `Runtime.internal`, and its methods that concern the process as a worker."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import TYPE_CHECKING

from wakeful.core.clock import Clock
from wakeful.core.errors import UsageError
from wakeful.core.settings import Settings
from wakeful.runtime.event_bus import Subscription
from wakeful.runtime.peers import live_workers
from wakeful.runtime.services import Services

if TYPE_CHECKING:
    from wakeful.runtime.internal.conversations import Conversations
    from wakeful.runtime.internal.delivery import Delivery
    from wakeful.runtime.internal.monitoring import Monitoring
    from wakeful.runtime.internal.routines import Routines
    from wakeful.runtime.internal.subagents import Subagents
    from wakeful.runtime.worker.worker import Worker


class Internal:
    """What frontends need beyond `Runtime`, in groups that are imported on first use."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.settings, self.clock = settings, clock
        self.agents_elsewhere: tuple[str, ...] = ()  # a Client's: named here, and run by others
        self._open: Services | None = None
        self._started: Worker | None = None

    @cached_property
    def routines(self) -> Routines:
        from wakeful.runtime.internal.routines import Routines

        return Routines(self)

    @cached_property
    def conversations(self) -> Conversations:
        from wakeful.runtime.internal.conversations import Conversations

        return Conversations(self)

    @cached_property
    def subagents(self) -> Subagents:
        from wakeful.runtime.internal.subagents import Subagents

        return Subagents(self)

    @cached_property
    def delivery(self) -> Delivery:
        from wakeful.runtime.internal.delivery import Delivery

        return Delivery(self)

    @cached_property
    def monitoring(self) -> Monitoring:
        from wakeful.runtime.internal.monitoring import Monitoring

        return Monitoring(self)

    @property
    def agent_names(self) -> list[str]:
        """The names of the agents that the runtime was given."""
        return list(self._services.registry.given)

    @property
    def running(self) -> frozenset[str]:
        """The conversations that this process is working on."""
        return self._worker.running

    async def serve(self, conversation: str | None = None) -> None:
        """Run a worker for every conversation, or for only that one."""
        await self._worker.serve(conversation)

    async def wait_until_serving(self) -> None:
        await self._worker.serving.wait()

    async def has_worker(self, conversation: str | None = None) -> bool:
        """Return whether a worker is alive for every conversation, or for that one."""
        alive = await self._services.store.read(lambda tx: live_workers(tx, self.settings.lease))
        return any(each.conversation in (None, conversation) for each in alive)

    def events(
        self, conversation: str | None = None, *, elsewhere: bool = True
    ) -> AbstractAsyncContextManager[Subscription]:
        """Subscribe to events. Without `elsewhere`, only to those of this process."""
        services = self._services
        return services.event_bus.subscribe(services.store, conversation, elsewhere=elsewhere)

    # For the rest of the runtime package

    @property
    def _services(self) -> Services:
        if self._open is None:
            raise UsageError("The runtime is not open. Use it as `async with Runtime(...)`.")
        return self._open

    @property
    def _worker(self) -> Worker:
        if self._started is None:
            from wakeful.runtime.worker.worker import Worker

            self._started = Worker(self._services)
        return self._started

    def _look_again(self) -> None:
        """Have the worker look at what waited for callables that this process has now."""
        if self._started:
            self._started.look_again()
