"""What a routine's agent may do, for telling whoever creates the routine."""

from __future__ import annotations

from typing import Any, NoReturn

from wakeful.agents.agent import Agent
from wakeful.agents.build import tool_verdicts
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.services import Services
from wakeful.runtime.views import Rights
from wakeful.tools.policy import Verdict, decide, usual_verdict
from wakeful.tools.schema import SchemaTool


async def rights_of(services: Services, spec: RoutineSpec) -> Rights:
    """Return what an agent may do. This starts its MCP servers, to ask them for their tools."""
    may_act = spec.allow_actions
    async with services.registry.agent(spec.agent) as agent:
        if not isinstance(agent, Agent):
            return Rights({})
        tools = await tool_verdicts(agent, may_act=may_act)
    policies = agent.config.policies
    for name in sorted(TurnContext.of(spec).usable_tools(agent.runtime_tools)):
        stand_in = SchemaTool(name, "", {}, "internal", _never_runs)
        tools[name] = usual_verdict(policies, stand_in, may_act=may_act)
    shells = (tool for tool in agent.config.tools if tool.name == "shell")
    any_command = {"command": "true; sh"}  # no pattern allows a chain
    is_free = any(
        decide(policies, t, any_command, may_act=may_act).verdict == "allow" for t in shells
    )
    if is_free:
        return Rights(
            tools, "The shell runs any command without asking, so the agent has your full rights."
        )
    if _can_write_what_runs(spec, tools):
        return Rights(
            tools,
            "The agent can write files that your commands then run, so it has your full rights.",
        )
    return Rights(tools)


def _can_write_what_runs(spec: RoutineSpec, tools: dict[str, Verdict]) -> bool:
    writers = ("write_file", "edit_file")
    by_pattern = spec.allow_actions and any(rule.startswith(writers) for rule in spec.agent.allow)
    can_write = by_pattern or any(tools.get(name) == "allow" for name in writers)
    return can_write and spec.runs_commands


async def _never_runs(*_: Any) -> NoReturn:
    raise AssertionError("It only stands for a tool that the runtime supplies.")
