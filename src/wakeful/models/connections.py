"""A client for each event loop, since a connection pool works only in the loop that made it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

T = TypeVar("T")


class PerLoop(Generic[T]):
    """One client for each event loop, closed at the latest when its loop shuts down."""

    def __init__(self) -> None:
        self._held: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[T, None]]] = {}

    async def get(self, connect: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            for closed in [each for each in list(self._held) if each.is_closed()]:
                self._held.pop(closed, None)
            holder = _hold(connect())
            entry = (await anext(holder), holder)
            if self._held.setdefault(loop, entry) is not entry:  # another task was quicker
                await holder.aclose()
        return self._held[loop][0]

    async def aclose(self) -> None:
        if entry := self._held.pop(asyncio.get_running_loop(), None):
            await entry[1].aclose()


async def _hold(client: AbstractAsyncContextManager[T]) -> AsyncGenerator[T, None]:
    """Keep the client open. asyncio closes a generator when it is dropped or its loop ends."""
    async with client as entered:
        yield entered
