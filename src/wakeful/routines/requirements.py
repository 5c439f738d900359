"""What a worker must have in order to run a piece of work."""

from __future__ import annotations

from typing import NamedTuple

from wakeful.agents.spec import AgentSpec
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.triggers import read_source

BUILT = "built"  # an agent that is built from its stored spec


class Requirements(NamedTuple):
    """Each field is a column of the conversation's row. An empty one requires nothing."""

    agent: str = ""  # BUILT, or agent:NAME
    callables: str = ""  # the keys of the probes that are callables, separated by spaces
    replica: str = ""  # the name of the one worker that may run it, or `on_host`


class Capabilities(NamedTuple):
    """The values of each requirement that one worker can meet."""

    agents: frozenset[str]
    callables: frozenset[str]
    replicas: frozenset[str]

    def meet(self, wanted: Requirements) -> bool:
        return all(value in offered for value, offered in zip(wanted, self, strict=True))


def agent_requirements(agent: AgentSpec | None) -> Requirements:
    if agent is None or not agent.answers:
        return Requirements()
    return Requirements(BUILT if agent.given is None else f"agent:{agent.given}")


def routine_requirements(spec: RoutineSpec) -> Requirements:
    agent = agent_requirements(spec.agent).agent
    host = read_source(spec.schedule.source).host if spec.schedule.source else ""
    place = on_host(host) if host else spec.replica or ""
    return Requirements(agent, " ".join(spec.callable_probes), place)


def on_host(host: str) -> str:
    """Return the `replica` that each worker on a machine has. No worker's name holds a space."""
    return f"host {host}"
