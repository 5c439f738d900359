"""How a cancel or a time-out reaches a turn: in its waits, and never in a journal write."""

from __future__ import annotations

import asyncio
from types import TracebackType

from wakeful.core.events import TurnOutcome


class Interrupt(Exception):
    def __init__(self, outcome: TurnOutcome, reason: str) -> None:
        super().__init__(reason)
        self.outcome, self.reason = outcome, reason


class Interruptible:
    """An async context manager for a wait that `interrupt` may end by raising `Interrupt`."""

    def __init__(self) -> None:
        self._cause: tuple[TurnOutcome, str] | None = None
        self._scope: asyncio.Timeout | None = None

    def interrupt(self, outcome: TurnOutcome, reason: str) -> None:
        """End the present wait, or else the next one. Only the first cause is kept."""
        if self._cause is None:
            self._cause = outcome, reason
            if self._scope:
                self._scope.reschedule(0)

    def check(self) -> None:
        if self._cause:
            raise Interrupt(*self._cause)

    async def __aenter__(self) -> None:
        self.check()
        # asyncio's own time-out knows how to tell our cancellation from the caller's.
        self._scope = await asyncio.timeout(None).__aenter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        scope, self._scope = self._scope, None
        assert scope
        try:
            await scope.__aexit__(kind, error, traceback)
        except TimeoutError:
            self.check()
            raise
