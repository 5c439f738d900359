"""What an agent brings to each of its turns, checked once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from inspect import iscoroutinefunction

from wakeful.agents.output import Output
from wakeful.agents.project_files import ProjectFiles
from wakeful.agents.stop_policies import StopRules, check_count
from wakeful.core.errors import UsageError, suggest
from wakeful.core.events import Event
from wakeful.core.workspace import Workspace
from wakeful.models.base import Model
from wakeful.models.profiles import EFFORTS
from wakeful.tools.base import Tool, Toolset
from wakeful.tools.policy import Policy

Observer = Callable[[Event], object]

_SMALLEST_WINDOW = 256


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    model: Model
    fallback: tuple[Model, ...]
    instructions: str
    workspace: Workspace
    project_files: ProjectFiles
    tools: tuple[Tool, ...]
    toolsets: tuple[Toolset, ...]
    policies: tuple[Policy, ...]
    stop: StopRules
    observers: tuple[Observer, ...]
    effort: str | None
    context_window: int | None  # the user's own figure, which outlasts a change of model
    max_output: int | None
    retries: int
    auto_continue: int
    compact_at: float
    output: Output | None = None

    def __post_init__(self) -> None:
        check_effort(self.effort)
        check_count(self.retries, "retries")
        check_count(self.auto_continue, "auto_continue")
        _check_size(self.context_window, "The context window", _SMALLEST_WINDOW)
        _check_size(self.max_output, "max_output", 1)
        if not isinstance(self.instructions, str):
            raise UsageError(f"The instructions must be text, not {self.instructions!r}.")
        if not isinstance(self.compact_at, int | float) or not 0 <= self.compact_at <= 1:
            raise UsageError(
                f"compact_at is a share of the window from 0 to 1, not {self.compact_at!r}."
            )
        for policy in self.policies:
            if not isinstance(policy, Policy):
                raise UsageError(f"{policy!r} is not a Policy.")
        for observer in self.observers:
            if not callable(observer):
                raise UsageError(f"An observer is a function of one event, not {observer!r}.")
            if iscoroutinefunction(observer):
                raise UsageError("An observer is never awaited, so it must be a plain `def`.")


def check_effort(effort: str | None) -> str | None:
    if effort is not None and effort not in EFFORTS:
        hint = suggest(str(effort), EFFORTS) or f" Choose from {', '.join(EFFORTS)}."
        raise UsageError(f"{effort!r} is not a reasoning effort.{hint}")
    return effort


def _check_size(tokens: object, what: str, least: int) -> None:
    if tokens is not None and (type(tokens) is not int or tokens < least):
        raise UsageError(f"{what} must be a number of tokens, {least} or more, not {tokens!r}.")
