"""A turn that is not stored, for a caller who watches and steers it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Generic, Self, cast

from msgspec.structs import replace

from wakeful.agents.base import OutputT, TurnResult
from wakeful.agents.connections import ConnectionUse
from wakeful.agents.inputs import ToolSpec, to_history, to_message, to_model, to_tools
from wakeful.agents.turn import Turn
from wakeful.core.errors import ConflictError
from wakeful.core.events import AnyEvent, Emit, Event
from wakeful.core.messages import Image, Message, UserMessage
from wakeful.models.base import Model
from wakeful.models.resolve import Login
from wakeful.tools.base import Toolset


class TurnStream(Generic[OutputT]):
    """A turn that runs as you iterate over its events. Leaving the loop cancels the turn.

    Python winds up an abandoned loop a moment later. Inside `async with`, the turn has ended
    by the time the block has.
    """

    def __init__(
        self,
        begin: Callable[[Emit], Turn],
        connections: Sequence[Model | Toolset],
        login: Login | None = None,
    ) -> None:
        self._login = login
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._turn = begin(self._events.put_nowait)
        self._connections = list(connections)
        self._hold: ConnectionUse | None = None
        self._task: asyncio.Task[None] | None = None
        self._result: TurnResult | None = None
        # The turn runs ahead of its reader, so a command can find it already over.
        self._late: list[UserMessage] = []
        self._replacement: list[Message] | None = None

    @property
    def result(self) -> TurnResult[OutputT]:
        if self._result is None:
            raise ConflictError("The turn has no result yet: iterate over its events first.")
        return replace(self._result, unanswered=(*self._result.unanswered, *self._late))

    @property
    def messages(self) -> list[Message]:
        """The history, this turn included: the `history` of the next turn."""
        return self._turn.messages if self._replacement is None else list(self._replacement)

    def send(self, text: str, images: Iterable[Image] = ()) -> None:
        """Add a message before the next model call, or else to `result.unanswered`."""
        message = to_message(text, images)
        if not self._turn.send(message):
            self._late.append(message)

    def cancel(self) -> None:
        """End the turn, keeping finished tool results and dropping messages that wait."""
        self._turn.cancel()

    def clear(self) -> None:
        """Cancel the turn, and empty the history."""
        self.replace(())

    def replace(self, messages: Iterable[Message]) -> None:
        """Cancel the turn, and replace the history with these messages."""
        history = to_history(messages)
        if not self._turn.replace(history):
            self._replacement = history

    def switch_model(self, model: str | Model) -> None:
        """Use another model from the next call, which may be a retry."""
        opened = to_model(model, login=self._login)
        self._connections.append(opened)
        if self._hold:
            self._hold.add(opened)
        self._turn.switch_model(opened)

    def set_effort(self, effort: str | None) -> None:
        """Set the reasoning effort from the next step."""
        self._turn.set_effort(effort)

    def update_tools(self, tools: Iterable[ToolSpec]) -> None:
        """Offer these tools instead of the agent's own tools, from the next step."""
        self._turn.update_tools(to_tools(tools)[0])

    def update_instructions(self, server: str, text: str) -> None:
        """Replace an MCP server's instructions from the next step. Empty text removes them."""
        self._turn.update_instructions(server, text)

    async def __aiter__(self) -> AsyncIterator[AnyEvent]:
        if self._task:
            raise ConflictError("A turn's events can be iterated over only once.")
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))
        try:
            while event := await self._events.get():
                yield cast(AnyEvent, event)
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        """Cancel the turn if it still runs, and wait until it has ended."""
        if self._task:
            self._turn.cancel()
            await self._task

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self) -> None:
        hold = self._hold = ConnectionUse(*self._connections)
        try:
            self._result = await self._turn.run()
        finally:
            self._hold = None
            await hold.release()
