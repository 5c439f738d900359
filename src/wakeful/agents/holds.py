"""Keeps models and toolsets open while anyone uses them, and closes each after its last user."""

from __future__ import annotations

from collections import Counter
from contextlib import AsyncExitStack

from wakeful.models.base import Model
from wakeful.tools.base import Toolset

# By identity, and for the whole process, since two agents may share one model.
_users: Counter[int] = Counter()


class Hold:
    """One user's claim on some connections."""

    def __init__(self, *held: Model | Toolset) -> None:
        self._stack = AsyncExitStack()
        for each in held:
            self.add(each)

    def add(self, held: Model | Toolset) -> None:
        _users[id(held)] += 1
        self._stack.push_async_callback(_let_go, held)

    async def release(self) -> None:
        await self._stack.aclose()


async def _let_go(held: Model | Toolset) -> None:
    _users[id(held)] -= 1
    if not _users[id(held)]:
        del _users[id(held)]
        await held.aclose()
