"""An agent as the store keeps it. Code is never stored: only its name, or how to build one."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from wakeful.core.workspace import Workspace
from wakeful.models.base import ModelSpec

# Built-in tools that act on the store, so the runtime supplies them.
RUNTIME_TOOLS = (
    "cancel_followup",
    "create_routine",
    "list_followups",
    "memory",
    "report",
    "schedule_followup",
)


class AgentSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """At most one of `given`, `model`, `exec` and `acp` is set. With none, nothing answers."""

    given: str | None = None  # the name of an agent that was handed to the Runtime
    model: ModelSpec | None = None
    exec: str | None = None
    acp: str | None = None

    fallback: tuple[ModelSpec, ...] = ()  # tried in order when `model` cannot answer
    judge_model: ModelSpec | None = None
    instructions: str = ""
    effort: str | None = None
    context_window: int | None = None
    stop: tuple[dict[str, Any], ...] = ()  # stop policies in their flat form

    tools: tuple[str, ...] | None = None  # offer only these; None offers all
    mcp: tuple[str, ...] = ()  # absolute paths of MCP files
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    guarded: tuple[str, ...] = ()  # files that the agent must ask before writing: its checklist

    workspace: Workspace | None = None

    @property
    def models(self) -> list[ModelSpec]:
        """Every model that the agent may call."""
        return [each for each in (self.model, *self.fallback, self.judge_model) if each]
