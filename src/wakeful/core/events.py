"""The events of turns and routines. Each start event is followed by exactly one end event."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from wakeful.core.errors import Failure
from wakeful.core.messages import Usage

TurnOutcome = Literal["completed", "stopped", "cancelled", "failed", "awaiting_approval"]
Purpose = Literal["chat", "compaction", "judge", "subagent"]


def _snake_case(name: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).lstrip("_")


class Event(Struct, kw_only=True, tag_field="type", tag=_snake_case):
    """Something that happened. `type` says what; the other fields depend on it."""

    conversation: str | None = None
    turn: str | None = None
    routine: str | None = None
    tick: int | None = None

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


Emit = Callable[[Event], None]


class TurnStarted(Event):
    resumed: bool = False


class TurnEnded(Event):
    outcome: TurnOutcome
    reason: str | None
    text: str
    usage: Usage
    cost_usd: float | None = None
    error: Failure | None = None


class TextDelta(Event):
    message_id: str
    text: str


class ReasoningDelta(Event):
    message_id: str
    text: str


class ToolArgumentsDelta(Event):
    message_id: str
    call_id: str
    name: str
    text: str


class ToolCalled(Event):
    call_id: str
    name: str
    arguments: dict[str, Any]


class ToolStarted(Event):
    call_id: str
    name: str


class ToolProgress(Event):
    call_id: str
    name: str
    message: str
    fraction: float | None = None


class ToolSucceeded(Event, tag="tool_result"):
    call_id: str
    name: str
    text: str
    metadata: dict[str, Any] | None = None


class ToolFailed(Event, tag="tool_error"):
    call_id: str
    name: str
    text: str


class ToolsChanged(Event):
    names: tuple[str, ...]


class ModelCallStarted(Event):
    message_id: str
    purpose: Purpose
    attempt: int
    model: str


class ModelCallEnded(Event):
    """With an `error`, the deltas of `message_id` are withdrawn."""

    message_id: str
    purpose: Purpose
    attempt: int
    model: str
    usage: Usage | None = None
    cost_usd: float | None = None
    error: str | None = None


class RetryScheduled(Event):
    attempt: int
    delay: float
    error: str


class AutoContinued(Event, tag="auto_continue"):
    count: int


class UsageUpdated(Event, tag="usage"):
    last: Usage
    total: Usage
    cost_usd: float | None
    window_share: float


class CompactionStarted(Event):
    pass


class CompactionEnded(Event):
    summary: str = ""
    replaced: int = 0
    error: str | None = None


class ContextCleared(Event):
    pass


class ModelSwitched(Event):
    model: str
    context_window: int


class TickStarted(Event):
    due_at: datetime
    resumed: bool = False


class TickEnded(Event):
    """Also sent for a provisional outcome: `awaiting_approval` or `waiting`."""

    outcome: str
    reason: str | None
    detail: str
    text: str
    usage: Usage
    cost_usd: float | None


class RoutineChanged(Event):
    status: str  # `removed` once the routine is gone
    reason: str | None
    next_at: datetime | None
    ticks: int
    succeeded: int
    failed: int
    streak: int
    started_at: datetime
    last_tick_at: datetime | None
    met: bool | None = None


class ReportIssued(Event, tag="report"):
    id: str
    kind: str
    text: str


class ApprovalRequested(Event):
    id: str
    tool: str
    arguments: dict[str, Any]
    reason: str


class ApprovalAnswered(Event):
    id: str
    status: str
