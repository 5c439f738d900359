"""What a driver is given, and what it must do."""

from __future__ import annotations

import asyncio
from typing import Protocol

from wakeful.routines.fairness import Lane, Scope, Slots
from wakeful.runtime.services import Services
from wakeful.runtime.tick.admission import Admission


class Advancer(Protocol):
    """The worker, as its driver sees it."""

    services: Services
    admission: Admission
    slots: Slots
    finished: asyncio.Event  # set whenever an advance ends, or the store has room for more

    @property
    def running(self) -> frozenset[str]: ...

    def start(
        self, conversation: str, lane: Lane = "person", scope: Scope = None
    ) -> asyncio.Task[float | None]:
        """Call `advance()` in a task that the worker owns, unless it is doing so already."""


class Driver(Protocol):
    name: str

    async def run(self) -> None:
        """Start each conversation when it is due, until cancelled."""
