"""The settings that a turn runs under, which its follow-ups inherit."""

from __future__ import annotations

import shlex
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from wakeful.agents.spec import AgentSpec
from wakeful.routines.spec import Budget, RoutineSpec
from wakeful.tools.base import ToolContext


class MemoryOwner(NamedTuple):
    """Whose memory it is: a scope's, or that of a routine or conversation with no scope."""

    namespace: Literal["scope", "unscoped"]
    name: str


class TurnContext(Struct, frozen=True, kw_only=True):
    conversation: str
    agent: AgentSpec
    tz: str
    source: str = "resume"  # the preset; a person's turn is reported only when they have gone
    routine: str | None = None
    tick: int | None = None
    scope: str | None = None
    data: dict[str, Any] = {}
    may_act: bool = True
    payer: str | None = None  # the routine whose own budgets these are
    budgets: tuple[Budget, ...] = ()
    shared_budget: str | None = None
    notify: tuple[str, ...] = ()
    replica: str | None = None
    depth: int = 0
    origin: str | None = None

    @classmethod
    def of(cls, spec: RoutineSpec, tick: int | None = None) -> TurnContext:
        return cls(
            conversation=spec.conversation,
            agent=spec.agent,
            tz=spec.schedule.tz,
            source=spec.kind,
            routine=spec.name,
            tick=tick,
            scope=spec.scope,
            data=spec.data,
            may_act=spec.allow_actions,
            payer=spec.parent or (None if spec.is_follow_up else spec.name),
            budgets=spec.budgets,
            shared_budget=spec.shared_budget,
            notify=spec.notify,
            replica=spec.replica,
            depth=spec.depth,
            origin=spec.origin,
        )

    @property
    def memory_owner(self) -> MemoryOwner:
        if self.scope:
            return MemoryOwner("scope", self.scope)
        return MemoryOwner("unscoped", self.payer or self.conversation)

    def usable_tools(self, names: frozenset[str]) -> frozenset[str]:
        """Return those of the runtime's tools with these names that this turn has a use for."""
        if self.routine or self.origin:  # only the owner's own turn creates routines
            names -= {"create_routine"}
        is_default_set = not self.agent.given and self.agent.tools is None
        if is_default_set and not self.may_act:
            # A heartbeat is meant to be cheap, and would stop watching while a question waited.
            names -= {"ask", "delegate"}
        return names

    @property
    def how_to_ask(self) -> str | None:
        """The command with which the owner puts a question to this routine's agent."""
        is_guests = self.origin is not None and self.origin == self.scope
        if not (self.routine and self.agent.model) or is_guests:
            return None
        name = self.conversation if self.source == "follow_up" else self.routine
        return f'wakeful run -c {shlex.quote(name)} "QUESTION"'

    @property
    def for_tools(self) -> ToolContext:
        """The part of it that tools and probes see."""
        return ToolContext(
            scope=self.scope,
            data=self.data,
            conversation=self.conversation,
            routine=self.routine,
            tick=self.tick,
        )
