"""What the routes of one app share, and how a route gets at it."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Request

from wakeful.core.errors import UsageError
from wakeful.core.logs import log
from wakeful.core.tasks import first_of
from wakeful.runtime.runtime import Runtime
from wakeful.web.token import Token

T = TypeVar("T")
_CLOSED = object()


@dataclass(frozen=True)
class Site:
    runtime: Runtime
    token: Token
    hosts: frozenset[str]  # the names that it answers to, besides localhost and IP addresses
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)  # that outlast their requests

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that goes on after its request is answered, until the server stops."""
        task = asyncio.create_task(self.until_closing(work))
        self.tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, UsageError | HTTPException):  # a refusal, or the stop
            log.error("A command failed after its request was answered.", exc_info=error)

    async def until_closing(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that may take long. If the server stops first, answer 503."""
        result: T = await first_of(work, self._closed())
        if result is _CLOSED:
            raise HTTPException(503, "The server is stopping. The work is stored, and will go on.")
        return result

    async def _closed(self) -> object:
        await self.closing.wait()
        return _CLOSED


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


Here = Annotated[Site, Depends(_site)]


def root_of(request: Request) -> str:
    """Return the prefix under which the app is mounted, with no slash at its end."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def own_path(request: Request) -> str:
    """Return the path without that prefix, as the router sees it."""
    path, root = str(request.scope["path"]), root_of(request)
    return path[len(root) :] if f"{path}/".startswith(f"{root}/") else path
