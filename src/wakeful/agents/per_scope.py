"""`PerScope`: an agent that the application builds for each scope, whenever a turn starts."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from wakeful.agents.base import BaseAgent, BaseTurn, TurnSetup
from wakeful.core.errors import UsageError
from wakeful.tools.base import ToolContext

if TYPE_CHECKING:
    from wakeful.agents.agent import Agent


class PerScope(BaseAgent):
    """A runtime's agent whose key, model, instructions and tools depend on the scope.

    Args:
        factory: Takes a `ToolContext`, whose `scope` says whose turn it is, and returns an `Agent`.
            It may be sync or async, and is called whenever a turn starts or resumes.
    """

    def __init__(self, factory: Callable[[ToolContext], Agent | Awaitable[Agent]]) -> None:
        if not callable(factory):
            kind = type(factory).__name__
            raise UsageError(f"PerScope takes a function that returns an Agent, not {kind}.")
        self.factory = factory

    def begin(self, setup: TurnSetup) -> BaseTurn:
        raise UsageError("A PerScope runs only as the agent of a Runtime.")
