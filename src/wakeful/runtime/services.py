"""What the parts of one runtime share."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from wakeful.agents.traffic import Traffic
from wakeful.core.clock import Clock
from wakeful.core.errors import StoreError
from wakeful.core.settings import Settings
from wakeful.runtime.event_bus import EventBus
from wakeful.runtime.registry import Registry
from wakeful.store.store import Store

log = logging.getLogger("wakeful")

_STORE_RETRY = 1.0


@dataclass(frozen=True)
class Services:
    worker: str  # this process's id in leases
    settings: Settings
    clock: Clock
    store: Store
    registry: Registry
    event_bus: EventBus
    traffic: Traffic

    def notifying(self, destinations: tuple[str, ...]) -> Services:
        """With other default destinations."""
        return dataclasses.replace(self, settings=replace(self.settings, notify=destinations))


@functools.cache
def machine_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        return get_localzone_name() or "UTC"
    except (LookupError, ValueError) as error:
        log.warning("The machine's time zone is unknown (%s), so UTC is used.", error)
        return "UTC"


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


async def end_tasks(*tasks: asyncio.Task[object]) -> None:
    """Cancel tasks and wait for them. What one of them died of is logged."""
    for task in tasks:
        task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(result, Exception):
            log.error("A background task failed.", exc_info=result)
