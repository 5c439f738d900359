"""What the parts of one runtime share."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from msgspec.structs import replace

from wakeful.agents.traffic import Traffic
from wakeful.core.clock import Clock
from wakeful.core.errors import StoreError
from wakeful.core.logs import log
from wakeful.core.settings import Settings
from wakeful.routines.state import Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.event_bus import EventBus
from wakeful.runtime.registry import Registry
from wakeful.store import routines
from wakeful.store.query import Tx
from wakeful.store.store import Store

_STORE_RETRY = 1.0
_PAGE = 1000


T = TypeVar("T")


class Write(Protocol):
    """Runs `work` in a write transaction: the store's own, or one that a lease fences."""

    def __call__(self, work: Callable[[Tx], T], /) -> Awaitable[T]: ...


# Runs the slash command that is a tick's prompt, and returns its reply; or None if the prompt is
# no command. Given no `Write`, it only checks that a tick may run the command.
SlashRunner = Callable[["Services", TurnContext, str, Write | None], Awaitable[str | None]]


@dataclass(frozen=True)
class Services:
    worker: str  # this process's id in leases
    settings: Settings
    clock: Clock
    store: Store
    registry: Registry
    event_bus: EventBus
    traffic: Traffic
    run_slash_command: SlashRunner

    def notifying(self, destinations: tuple[str, ...]) -> Services:
        """Return these services with other default destinations."""
        return dataclasses.replace(self, settings=replace(self.settings, notify=destinations))


async def repeat(step: Callable[[], Awaitable[object]]) -> None:
    """Run a background step for ever. A store that is away is reported once, and waited for."""
    reported = None
    while True:
        try:
            await step()
            reported = None
        except StoreError as error:
            if str(error) != reported:
                log.error("%s", error)
            reported = str(error)
            await asyncio.sleep(_STORE_RETRY)


async def live_routines(services: Services, *, scope: str | None = None) -> AsyncIterator[Routine]:
    """Yield the routines that are active or paused, reading a page at a time."""
    find = partial(routines.find, limit=_PAGE, live=True, scope=scope)
    page = await services.store.read(find)
    while page:
        for routine in page:
            yield routine
        page = await services.store.read(partial(find, after=page[-1].spec.name))
