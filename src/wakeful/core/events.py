"""The events of turns and routines. Each start event is followed by exactly one end event."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any, ClassVar, Literal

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
    type: ClassVar[Literal["turn_started"]]
    resumed: bool = False


class TurnEnded(Event):
    type: ClassVar[Literal["turn_ended"]]
    outcome: TurnOutcome
    reason: str | None
    text: str
    usage: Usage
    cost_usd: float | None = None
    error: Failure | None = None
    output: Any = None


class TextDelta(Event):
    type: ClassVar[Literal["text_delta"]]
    message_id: str
    text: str


class ReasoningDelta(Event):
    type: ClassVar[Literal["reasoning_delta"]]
    message_id: str
    text: str


class ToolArgumentsDelta(Event):
    type: ClassVar[Literal["tool_arguments_delta"]]
    message_id: str
    call_id: str
    name: str
    text: str


class ToolCalled(Event):
    type: ClassVar[Literal["tool_called"]]
    call_id: str
    name: str
    arguments: dict[str, Any]


class ToolStarted(Event):
    type: ClassVar[Literal["tool_started"]]
    call_id: str
    name: str


class ToolProgress(Event):
    type: ClassVar[Literal["tool_progress"]]
    call_id: str
    name: str
    message: str
    fraction: float | None = None


class ToolSucceeded(Event, tag="tool_result"):
    type: ClassVar[Literal["tool_result"]]
    call_id: str
    name: str
    text: str
    metadata: dict[str, Any] | None = None


class ToolFailed(Event, tag="tool_error"):
    type: ClassVar[Literal["tool_error"]]
    call_id: str
    name: str
    text: str


class ToolsChanged(Event):
    type: ClassVar[Literal["tools_changed"]]
    names: tuple[str, ...]


class ModelCallStarted(Event):
    type: ClassVar[Literal["model_call_started"]]
    message_id: str
    purpose: Purpose
    attempt: int
    model: str


class ModelCallEnded(Event):
    """A model call has ended. With an `error`, the deltas of `message_id` are withdrawn."""

    type: ClassVar[Literal["model_call_ended"]]
    message_id: str
    purpose: Purpose
    attempt: int
    model: str
    usage: Usage | None = None
    cost_usd: float | None = None
    error: str | None = None


class RetryScheduled(Event):
    type: ClassVar[Literal["retry_scheduled"]]
    attempt: int
    delay: float
    error: str


class AutoContinued(Event, tag="auto_continue"):
    type: ClassVar[Literal["auto_continue"]]
    count: int


class UsageUpdated(Event, tag="usage"):
    type: ClassVar[Literal["usage"]]
    last: Usage
    total: Usage
    cost_usd: float | None
    window_share: float


class CompactionStarted(Event):
    type: ClassVar[Literal["compaction_started"]]


class CompactionEnded(Event):
    type: ClassVar[Literal["compaction_ended"]]
    summary: str = ""
    replaced: int = 0
    error: str | None = None


class ContextCleared(Event):
    type: ClassVar[Literal["context_cleared"]]


class ModelSwitched(Event):
    type: ClassVar[Literal["model_switched"]]
    model: str
    context_window: int


class TickStarted(Event):
    type: ClassVar[Literal["tick_started"]]
    due_at: datetime
    resumed: bool = False


class TickEnded(Event):
    """A tick has ended, or has a provisional outcome: `awaiting_approval` or `waiting`."""

    type: ClassVar[Literal["tick_ended"]]
    outcome: str
    reason: str | None
    detail: str
    text: str
    usage: Usage
    cost_usd: float | None
    output: Any = None


class RoutineChanged(Event):
    type: ClassVar[Literal["routine_changed"]]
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
    type: ClassVar[Literal["report"]]
    id: str
    kind: str
    text: str
    output: Any = None


class ApprovalRequested(Event):
    type: ClassVar[Literal["approval_requested"]]
    id: str
    tool: str
    arguments: dict[str, Any]
    reason: str


class ApprovalAnswered(Event):
    type: ClassVar[Literal["approval_answered"]]
    id: str
    status: str


# What streams yield, so that comparing `type` narrows an event as `isinstance` does.
AnyEvent = (
    TurnStarted
    | TurnEnded
    | TextDelta
    | ReasoningDelta
    | ToolArgumentsDelta
    | ToolCalled
    | ToolStarted
    | ToolProgress
    | ToolSucceeded
    | ToolFailed
    | ToolsChanged
    | ModelCallStarted
    | ModelCallEnded
    | RetryScheduled
    | AutoContinued
    | UsageUpdated
    | CompactionStarted
    | CompactionEnded
    | ContextCleared
    | ModelSwitched
    | TickStarted
    | TickEnded
    | RoutineChanged
    | ReportIssued
    | ApprovalRequested
    | ApprovalAnswered
)
