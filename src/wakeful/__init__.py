"""Wakeful: LLM agents that keep working while nobody watches, and know when to stop.

What this module, `wakeful.stop` and `wakeful.testing` export is public. The rest may change.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wakeful import stop as stop
    from wakeful.agents.agent import Agent as Agent
    from wakeful.agents.base import TurnResult as TurnResult
    from wakeful.agents.external.function import Response as Response
    from wakeful.agents.per_scope import PerScope as PerScope
    from wakeful.core.errors import ConflictError as ConflictError
    from wakeful.core.errors import ModelError as ModelError
    from wakeful.core.errors import NotFoundError as NotFoundError
    from wakeful.core.errors import StoreError as StoreError
    from wakeful.core.errors import UsageError as UsageError
    from wakeful.core.errors import WakefulError as WakefulError
    from wakeful.core.events import ApprovalAnswered as ApprovalAnswered
    from wakeful.core.events import ApprovalRequested as ApprovalRequested
    from wakeful.core.events import AutoContinued as AutoContinued
    from wakeful.core.events import CompactionEnded as CompactionEnded
    from wakeful.core.events import CompactionStarted as CompactionStarted
    from wakeful.core.events import ContextCleared as ContextCleared
    from wakeful.core.events import Event as Event
    from wakeful.core.events import ModelCallEnded as ModelCallEnded
    from wakeful.core.events import ModelCallStarted as ModelCallStarted
    from wakeful.core.events import ModelSwitched as ModelSwitched
    from wakeful.core.events import ReasoningDelta as ReasoningDelta
    from wakeful.core.events import ReportIssued as ReportIssued
    from wakeful.core.events import RetryScheduled as RetryScheduled
    from wakeful.core.events import RoutineChanged as RoutineChanged
    from wakeful.core.events import TextDelta as TextDelta
    from wakeful.core.events import TickEnded as TickEnded
    from wakeful.core.events import TickStarted as TickStarted
    from wakeful.core.events import ToolArgumentsDelta as ToolArgumentsDelta
    from wakeful.core.events import ToolCalled as ToolCalled
    from wakeful.core.events import ToolFailed as ToolFailed
    from wakeful.core.events import ToolProgress as ToolProgress
    from wakeful.core.events import ToolsChanged as ToolsChanged
    from wakeful.core.events import ToolStarted as ToolStarted
    from wakeful.core.events import ToolSucceeded as ToolSucceeded
    from wakeful.core.events import TurnEnded as TurnEnded
    from wakeful.core.events import TurnStarted as TurnStarted
    from wakeful.core.events import UsageUpdated as UsageUpdated
    from wakeful.core.messages import AssistantMessage as AssistantMessage
    from wakeful.core.messages import Image as Image
    from wakeful.core.messages import ToolCall as ToolCall
    from wakeful.core.messages import ToolResult as ToolResult
    from wakeful.core.messages import Usage as Usage
    from wakeful.core.messages import UserMessage as UserMessage
    from wakeful.core.workspace import Workspace as Workspace
    from wakeful.models.base import Price as Price
    from wakeful.routines.presets import At as At
    from wakeful.routines.presets import Cron as Cron
    from wakeful.routines.presets import Goal as Goal
    from wakeful.routines.presets import Heartbeat as Heartbeat
    from wakeful.routines.presets import Loop as Loop
    from wakeful.routines.presets import On as On
    from wakeful.runtime.client import Client as Client
    from wakeful.runtime.conversation import Conversation as Conversation
    from wakeful.runtime.runtime import Runtime as Runtime
    from wakeful.runtime.views import Approval as Approval
    from wakeful.runtime.views import RoutineInfo as RoutineInfo
    from wakeful.runtime.views import TickInfo as TickInfo
    from wakeful.store.outbox import Report as Report
    from wakeful.tools.base import ToolContext as ToolContext
    from wakeful.tools.base import ToolError as ToolError
    from wakeful.tools.function import tool as tool
    from wakeful.tools.pending import Pending as Pending
    from wakeful.tools.policy import Policy as Policy
    from wakeful.web.app import create_app as create_app

# Names load on first use, so that `wakeful --help` does not pay for the whole library.
_MODULES = {
    "agents.agent": "Agent",
    "agents.base": "TurnResult",
    "agents.external.function": "Response",
    "agents.per_scope": "PerScope",
    "core.errors": "ConflictError ModelError NotFoundError StoreError UsageError WakefulError",
    "core.events": (
        "ApprovalAnswered ApprovalRequested AutoContinued CompactionEnded CompactionStarted "
        "ContextCleared Event ModelCallEnded ModelCallStarted ModelSwitched ReasoningDelta "
        "ReportIssued RetryScheduled RoutineChanged TextDelta TickEnded TickStarted "
        "ToolArgumentsDelta ToolCalled ToolFailed ToolProgress ToolStarted ToolSucceeded "
        "ToolsChanged TurnEnded TurnStarted UsageUpdated "
    ),
    "core.messages": "AssistantMessage Image ToolCall ToolResult Usage UserMessage",
    "core.workspace": "Workspace",
    "models.base": "Price",
    "routines.presets": "At Cron Goal Heartbeat Loop On",
    "runtime.client": "Client",
    "runtime.conversation": "Conversation",
    "runtime.runtime": "Runtime",
    "runtime.views": "Approval RoutineInfo TickInfo",
    "store.outbox": "Report",
    "tools.base": "ToolContext ToolError",
    "tools.function": "tool",
    "tools.pending": "Pending",
    "tools.policy": "Policy",
    "web.app": "create_app",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted([*_HOMES, "stop"])

    def __getattr__(name: str) -> Any:
        if name == "stop":
            return import_module("wakeful.stop")
        if name not in _HOMES:
            raise AttributeError(f"module 'wakeful' has no attribute {name!r}")
        return getattr(import_module(f"wakeful.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
