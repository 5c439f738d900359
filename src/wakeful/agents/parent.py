"""The turn whose tool call is running, as seen by a turn that the tool starts and it pays for."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from wakeful.agents.base import TurnSetup
from wakeful.agents.config import AgentConfig
from wakeful.agents.journal import Progress
from wakeful.agents.toolbox import Toolbox
from wakeful.core.errors import BudgetSpentError
from wakeful.core.messages import Usage
from wakeful.models.base import Chunk, Model, Request


@dataclass(frozen=True)
class Parent:
    """A running turn, for the turns that its tools start."""

    config: AgentConfig
    setup: TurnSetup
    toolbox: Toolbox
    progress: Progress

    def meter(self, model: Model) -> Model:
        """Return the model under this turn's budgets and its `token_budget` stop policy."""
        return _Checked(self.setup.meter(model), self._check_tokens)

    def spend(self, usage: Usage, cost_usd: float | None) -> None:
        """Count a model call as this turn's own, and as that of each turn above it."""
        self.progress.spend(usage, cost_usd)
        self.setup.on_spend(usage, cost_usd)

    def spend_for(self, child: str, usage: Usage, cost_usd: float | None) -> None:
        """Count a sub-agent's model call, and note its share for `catch_up`."""
        used, cost = self.progress.charged.get(child, (Usage(), 0.0))
        self.progress.charged[child] = (used + usage, cost + (cost_usd or 0.0))
        self.spend(usage, cost_usd)

    def catch_up(self, child: str, saved: Progress) -> None:
        """Make a resumed sub-agent's share equal its checkpoint, which was saved separately."""
        used, cost = self.progress.charged.get(child, (Usage(), 0.0))
        missing = None if saved.cost_usd is None else saved.cost_usd - cost
        self.spend_for(child, saved.usage - used, missing)

    def _check_tokens(self) -> None:
        limit = self.config.stop.token_limit
        if limit and self.progress.usage.total_tokens >= limit:
            raise BudgetSpentError(f"The calling turn has used its {limit:,} tokens.")


class ParentCall:
    """One running tool call of a `Parent`."""

    def __init__(self, parent: Parent) -> None:
        self.parent, self.is_running = parent, True
        self._loop = asyncio.get_running_loop()

    def meter(self, model: Model) -> Model:
        """Like `Parent.meter`, for any event loop: a sync tool may run its own in its thread."""
        here = asyncio.get_running_loop()
        if here is self._loop:
            return self.parent.meter(model)
        return _OnLoop(self.parent.meter(_OnLoop(model, here)), self._loop)


_current: ContextVar[ParentCall | None] = ContextVar("wakeful_parent_call", default=None)


@contextmanager
def calling_from(parent: Parent) -> Iterator[None]:
    """Make `current_call` find this turn during the block, also in the tasks that it starts."""
    call = ParentCall(parent)
    token = _current.set(call)
    try:
        yield
    finally:
        call.is_running = False  # a task may outlive the call, and keeps its context
        _current.reset(token)


def current_call() -> ParentCall | None:
    """Return the tool call within which this code runs, if any."""
    call = _current.get()
    return call if call and call.is_running else None


class _Wrapper(Model):
    def __init__(self, model: Model) -> None:
        self._model, self.name, self.account = model, model.name, model.account
        self.max_output = model.max_output

    def cost(self, usage: Usage) -> float | None:
        return self._model.cost(usage)


class _Checked(_Wrapper):
    """Calls `check`, which may raise, before each attempt."""

    def __init__(self, model: Model, check: Callable[[], None]) -> None:
        super().__init__(model)
        self._check = check

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        self._check()
        return self._model.stream(request)


class _OnLoop(_Wrapper):
    """Runs each attempt on another thread's event loop, and passes its chunks on."""

    def __init__(self, model: Model, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(model)
        self._loop = loop

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        here, chunks = asyncio.get_running_loop(), asyncio.Queue[Chunk | None]()

        async def attempt() -> None:
            async with aclosing(self._model.stream(request)) as stream:
                async for chunk in stream:
                    here.call_soon_threadsafe(chunks.put_nowait, chunk)

        running = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(attempt(), self._loop))
        running.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while (chunk := await chunks.get()) is not None:
                yield chunk
            running.result()
        finally:
            running.cancel()
