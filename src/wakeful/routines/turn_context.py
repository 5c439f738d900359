"""What a turn runs under. Whatever the turn books inherits exactly this."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from wakeful.agents.spec import AgentSpec
from wakeful.routines.spec import Budget, RoutineSpec

BUILT = "built"  # what a worker needs for an agent that is built from its stored spec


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
            payer=spec.parent or (None if spec.kind == "follow_up" else spec.name),
            budgets=spec.budgets,
            shared_budget=spec.shared_budget,
            notify=spec.notify,
            replica=spec.replica,
            depth=spec.depth,
            origin=spec.origin,
        )

    @property
    def memory_scope(self) -> str:
        return self.scope or self.payer or self.conversation


def agent_needs(agent: AgentSpec) -> str:
    if agent.given is not None:
        return f"agent:{agent.given}"
    return BUILT if agent.model or agent.exec or agent.acp else ""


def routine_needs(spec: RoutineSpec) -> str:
    """The code that a worker must have been given to run this routine. Empty: any worker can."""
    probes = (spec.precheck, spec.watch, spec.check, spec.until_cmd)
    functions = [probe.target for probe in probes if probe and probe.kind == "function"]
    return on_replica(" ".join([agent_needs(spec.agent), *functions]), spec.replica)


def on_replica(needs: str, replica: str | None) -> str:
    return f"{needs} @{replica}" if replica else needs
