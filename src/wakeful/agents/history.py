"""A turn's history: what the model sees, how large that is, and what is still to be journalled."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

from wakeful.agents.base import Journal
from wakeful.core.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    in_request_order,
    open_calls,
)
from wakeful.models.tokens import estimate_tokens

_LEFT_OPEN = "An earlier turn ended before this call had a result. It may or may not have run."


class History:
    """Messages are added at once and saved in batches, each with the turn's checkpoint."""

    messages: list[Message]

    def __init__(
        self, messages: Sequence[Message], journal: Journal, checkpoint: Callable[[], str]
    ) -> None:
        self._journal, self._checkpoint = journal, checkpoint
        self._unsaved: list[Message] = []
        self.broken = False  # a write failed, so the turn must not go on
        self._load(messages)

    def add(self, message: Message) -> None:
        self._unsaved.append(message)
        self._take(message)

    async def save(self) -> None:
        """Write what was added, if anything was."""
        if self._unsaved:
            await self.save_checkpoint()

    async def save_checkpoint(self) -> None:
        """Write the checkpoint, with whatever was added."""
        messages, self._unsaved = self._unsaved, []
        await self._write(self._journal.append(messages, self._checkpoint()))

    async def replace(self, messages: Sequence[Message]) -> None:
        """Replace the history. Call `save` first, or the transcript misses what was added."""
        self._load(messages)
        await self._write(self._journal.replace(tuple(self.messages), self._checkpoint()))

    def close_earlier_calls(self) -> None:
        """Give a result to each call that an earlier turn left open."""
        if calls := open_calls(self.messages):
            for call in calls:
                self.add(ToolResult(call.id, call.name, _LEFT_OPEN, is_error=True))
            self.messages = in_request_order(self.messages)

    def last_report(self) -> tuple[int, int]:
        """Return the input size of the last response: our estimate, and the provider's count."""
        estimate = self.tokens
        for message in reversed(self.messages):
            estimate -= estimate_tokens(message)
            if isinstance(message, AssistantMessage):
                return estimate, message.input_tokens
        return 0, 0

    def last_step(self) -> tuple[tuple[ToolCall, ...], list[ToolResult]]:
        """Return the last response's calls and their results so far, sorting those in place."""
        for start in range(len(self.messages) - 1, -1, -1):
            if isinstance(response := self.messages[start], AssistantMessage):
                self.messages[start:] = step = in_request_order(self.messages[start:])
                return response.calls, [each for each in step if isinstance(each, ToolResult)]
        return (), []

    def _load(self, messages: Sequence[Message]) -> None:
        self.messages = []
        self.tokens = 0  # an estimate
        self.long_results: dict[str, str] = {}  # the whole text of those that were cut, by call
        for message in in_request_order(messages):
            self._take(message)

    def _take(self, message: Message) -> None:
        self.messages.append(message)
        self.tokens += estimate_tokens(message)
        if isinstance(message, ToolResult) and message.full_text is not None:
            self.long_results[message.call_id] = message.full_text

    async def _write(self, write: Awaitable[None]) -> None:
        try:
            await write
        except Exception:
            self.broken = True
            raise
