"""Long tool results: the head and tail that the model sees, and the tool that reads the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wakeful.agents.journal import History
from wakeful.core.codec import well_formed
from wakeful.core.messages import ToolCall, ToolResult
from wakeful.tools.base import Tool, ToolContext, ToolError, ToolOutput

_LONGEST, _SHORTEST = 50_000, 400  # bytes
_NOTICE = 200  # bytes kept free for saying where the rest is
_BYTES_PER_WINDOW_TOKEN = 1.2  # so that one step's results fill under half of the window


def result_limit(window: int, calls: int) -> int:
    """Return how many bytes each result of a step may have."""
    return max(_SHORTEST, min(_LONGEST, int(window * _BYTES_PER_WINDOW_TOKEN) // calls))


def to_result(call: ToolCall, output: ToolOutput, limit: int) -> ToolResult:
    text, whole = well_formed(output.text), None
    if len(text) > limit or len(text.encode()) > limit:
        text, whole = _head_and_tail(text, limit, call.id), text
    return ToolResult(
        call.id, call.name, text, output.is_error, output.images, whole, output.metadata
    )


def _head_and_tail(text: str, limit: int, call_id: str) -> str:
    half = (limit - _NOTICE) // 2
    head = _head(text, half)
    tail = text[-half:].encode()[-half:].decode(errors="ignore")
    return (
        f"{head}\n[{len(text) - len(head) - len(tail)} characters are left out here. To read them, "
        f'call read_result with id "{call_id}" and offset {len(head)}.]\n{tail}'
    )


def _head(text: str, size: int) -> str:
    return text[:size].encode()[:size].decode(errors="ignore")


class ReadResult(Tool):
    """Reads the part of a result that was cut.

    Most models are offered it only once a result has been cut, since every tool costs tokens.
    """

    name = "read_result"
    description = "Read the part of a long tool result that was left out."
    effect = "read"

    def __init__(self, history: History, window: Callable[[], int]) -> None:
        self._history, self._window = history, window
        self.parameters = {
            "type": "object",
            "properties": {
                "id": {"type": "string", "description": "The id that the cut result names."},
                "offset": {"type": "integer", "description": "The first character to read."},
            },
            "required": ["id", "offset"],
        }

    @property
    def has_results(self) -> bool:
        return bool(self._history.long_results)

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        text = self._history.long_results.get(str(arguments.get("id")))
        if text is None:
            raise ToolError(f"No long result has the id {arguments.get('id')!r} any more.")
        offset = arguments.get("offset", 0)
        if not isinstance(offset, int) or not 0 <= offset < len(text):
            raise ToolError(f"The offset must be a whole number from 0 to {len(text) - 1}.")
        size = result_limit(self._window(), 1) - _NOTICE
        page = _head(text[offset : offset + size], size)
        end = offset + len(page)
        more = f"\n[There is more: go on from offset {end}.]" if end < len(text) else ""
        return ToolOutput(page + more)
