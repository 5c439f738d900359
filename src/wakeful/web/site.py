"""What the routes of one app share, and how a route gets at it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Request

from wakeful.runtime.runtime import Runtime, services_of
from wakeful.runtime.services import Services, end_tasks
from wakeful.store.query import Tx
from wakeful.web.token import Token

T = TypeVar("T")


@dataclass(frozen=True)
class Site:
    runtime: Runtime
    token: Token
    hosts: frozenset[str]  # the names that it answers to, besides localhost and IP addresses
    closing: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def services(self) -> Services:
        return services_of(self.runtime)

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self.services.store.read(work)

    async def until_closing(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for something that may take long, without holding up the server's exit."""
        task, closing = asyncio.create_task(work), asyncio.create_task(self.closing.wait())
        try:
            await asyncio.wait([task, closing], return_when="FIRST_COMPLETED")
            if task.done():
                return task.result()
            raise HTTPException(503, "The server is stopping. The work is stored, and will go on.")
        finally:
            await end_tasks(*(each for each in (task, closing) if not each.done()))


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


Here = Annotated[Site, Depends(_site)]


def root_of(request: Request) -> str:
    """The prefix under which the app is mounted, with no slash at its end."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def own_path(request: Request) -> str:
    """The path without that prefix, as the router sees it."""
    path, root = str(request.scope["path"]), root_of(request)
    return path[len(root) :] if f"{path}/".startswith(f"{root}/") else path
