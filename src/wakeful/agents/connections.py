"""Keeps models and toolsets open while anyone uses them, and closes each after its last user."""

from __future__ import annotations

from contextlib import AsyncExitStack
from weakref import WeakValueDictionary

from wakeful.models.base import Model
from wakeful.tools.base import Toolset


class _Shared:
    def __init__(self, held: Model | Toolset) -> None:
        self.held, self.users = held, 0

    async def let_go(self) -> None:
        self.users -= 1
        if not self.users:
            await self.held.aclose()


# For the whole process, since two agents may share one model. An entry lives only as long as some
# hold does, and keeps its object alive meanwhile, so an id never comes to mean another object.
_shared: WeakValueDictionary[int, _Shared] = WeakValueDictionary()


class ConnectionUse:
    """One user's claim on some connections."""

    def __init__(self, *held: Model | Toolset) -> None:
        self._stack = AsyncExitStack()
        for each in held:
            self.add(each)

    def add(self, held: Model | Toolset) -> None:
        shared = _shared.setdefault(id(held), _Shared(held))
        shared.users += 1
        self._stack.push_async_callback(shared.let_go)

    async def release(self) -> None:
        await self._stack.aclose()
