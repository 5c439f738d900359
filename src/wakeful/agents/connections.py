"""Keeps models and toolsets open while anyone uses them, and closes each after its last user."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import AsyncExitStack
from typing import TypeVar, cast
from weakref import WeakValueDictionary

from wakeful.models.base import Model
from wakeful.tools.base import Toolset

Held = TypeVar("Held", bound=Model | Toolset)

_KEPT_MODELS, _KEPT_TOOLSETS = 64, 16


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


class ConnectionPool:
    """Gives agents that are built anew for each turn the models and toolsets of earlier ones.

    Besides those in use, only the most recently used stay open.
    """

    def __init__(self) -> None:
        self._known: WeakValueDictionary[Hashable, Model | Toolset] = WeakValueDictionary()
        # In both, the most recently used comes last.
        self._models: dict[Hashable, ConnectionUse] = {}
        self._toolsets: dict[Hashable, ConnectionUse] = {}

    def share(self, held: Held) -> Held:
        """Return an equal model or toolset that is known already, or else this one."""
        key = held.identity or id(held)
        found = self._known.setdefault(key, held)
        kept = self._models if isinstance(held, Model) else self._toolsets
        kept[key] = kept.pop(key) if key in kept else ConnectionUse(found)
        return cast(Held, found)

    async def trim(self, models: int = _KEPT_MODELS, toolsets: int = _KEPT_TOOLSETS) -> None:
        """Release the models and toolsets beyond these limits.

        One that a turn still uses closes when that turn ends.
        """
        for kept, limit in ((self._models, models), (self._toolsets, toolsets)):
            while len(kept) > limit:
                await kept.pop(next(iter(kept))).release()

    async def aclose(self) -> None:
        await self.trim(0, 0)
