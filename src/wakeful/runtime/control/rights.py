"""What a routine's agent may do, for telling whoever creates the routine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from wakeful.agents.agent import Agent
from wakeful.agents.build import tool_standings
from wakeful.routines.spec import RoutineSpec
from wakeful.runtime.services import Services
from wakeful.tools.policy import Verdict, decide, standing
from wakeful.tools.schema import SchemaTool

_LABELS: dict[Verdict, str] = {"allow": "will run", "ask": "will ask", "deny": "withheld"}


@dataclass(frozen=True)
class Rights:
    """What a routine's agent may do."""

    tools: dict[str, Verdict]
    has_free_shell: bool = False


async def rights_of(services: Services, spec: RoutineSpec) -> Rights:
    """This starts the agent's MCP servers, to ask them for their tools."""
    may_act = spec.allow_actions
    async with services.registry.agent(spec.agent) as agent:
        if not isinstance(agent, Agent):
            return Rights({})
        tools = await tool_standings(agent, may_act=may_act)
    policies = agent.config.policies
    for name in sorted(agent.runtime_tools - {"create_routine"}):  # no tick is offered that one
        stand_in = SchemaTool(name, "", {}, "internal", _never_runs)
        tools[name] = standing(policies, stand_in, may_act=may_act)
    shells = (tool for tool in agent.config.tools if tool.name == "shell")
    any_command = {"command": "true; sh"}  # no pattern allows a chain
    is_free = any(
        decide(policies, t, any_command, may_act=may_act).verdict == "allow" for t in shells
    )
    return Rights(tools, is_free)


def tool_lists(rights: Rights) -> list[tuple[str, str]]:
    """For each verdict, its label and the names of its tools, which may be none."""
    tools = sorted(rights.tools.items())
    return [
        (label, ", ".join(name for name, given in tools if given == verdict))
        for verdict, label in _LABELS.items()
    ]


def full_rights_warning(spec: RoutineSpec, rights: Rights) -> str | None:
    if rights.has_free_shell:
        return "The shell runs any command without asking, so the agent has your full rights."
    if _can_write_what_runs(spec, rights):
        return "The agent can write files that your commands then run, so it has your full rights."
    return None


def _can_write_what_runs(spec: RoutineSpec, rights: Rights) -> bool:
    probes = (spec.precheck, spec.watch, spec.check, spec.until_cmd)
    writers = ("write_file", "edit_file")
    by_pattern = spec.allow_actions and any(rule.startswith(writers) for rule in spec.agent.allow)
    can_write = by_pattern or any(rights.tools.get(name) == "allow" for name in writers)
    return can_write and any(probe and probe.kind == "command" for probe in probes)


async def _never_runs(*_: Any) -> NoReturn:
    raise AssertionError("It only stands for a tool that the runtime supplies.")
