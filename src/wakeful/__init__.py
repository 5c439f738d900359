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
    from wakeful.core.errors import ConflictError as ConflictError
    from wakeful.core.errors import ModelError as ModelError
    from wakeful.core.errors import NotFoundError as NotFoundError
    from wakeful.core.errors import StoreError as StoreError
    from wakeful.core.errors import UsageError as UsageError
    from wakeful.core.errors import WakefulError as WakefulError
    from wakeful.core.events import Event as Event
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
    "core.errors": "ConflictError ModelError NotFoundError StoreError UsageError WakefulError",
    "core.events": "Event",
    "core.messages": "AssistantMessage Image ToolCall ToolResult Usage UserMessage",
    "core.workspace": "Workspace",
    "models.base": "Price",
    "routines.presets": "At Cron Goal Heartbeat Loop On",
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
