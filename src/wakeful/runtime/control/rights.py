"""What a routine's agent may do, for telling whoever creates the routine."""

from __future__ import annotations

import os
import shlex
from typing import Any, NoReturn

from wakeful.agents.agent import Agent
from wakeful.agents.build import tool_verdicts
from wakeful.agents.toolbox import read_project_files
from wakeful.core.text import clip, counted
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.services import Services
from wakeful.runtime.views import Rights
from wakeful.tools.policy import Verdict, decide, usual_verdict
from wakeful.tools.schema import SchemaTool


async def rights_of(services: Services, spec: RoutineSpec) -> Rights:
    """Return what a routine's agent may do. This starts its MCP servers, to list their tools."""
    may_act = spec.allow_actions
    async with services.registry.agent(spec.agent.unlinked()) as agent:
        if not isinstance(agent, Agent):
            return Rights({})
        tools = await tool_verdicts(agent, may_act=may_act)
    policies = agent.config.policies
    for name in sorted(TurnContext.of(spec).usable_tools(agent.runtime_tools)):
        stand_in = SchemaTool(name, "", {}, "internal", _never_runs)
        tools[name] = usual_verdict(policies, stand_in, may_act=may_act)
    guarded = [
        (tool.name, path)
        for tool in agent.config.tools
        for path in tool.guarded_paths
        if tools[tool.name] == "allow"
        and decide(policies, tool, {"path": path}, may_act=may_act).verdict == "ask"
    ]
    tools |= {f"{name}({path})": "ask" for name, path in guarded}
    notes = (*await _files_read(agent), *_how_to_allow(spec, agent, guarded))
    return Rights(tools, _warning(spec, agent, tools), notes)


def _warning(spec: RoutineSpec, agent: Agent, tools: dict[str, Verdict]) -> str | None:
    if agent.config.workspace.sandbox:
        return None
    policies, any_command = agent.config.policies, {"command": "true; sh"}  # no pattern allows it
    if any(
        decide(policies, tool, any_command, may_act=spec.allow_actions).verdict == "allow"
        for tool in agent.config.tools
        if tool.name == "shell"
    ):
        return "The shell runs any command without asking, so the agent has your full rights."
    if _can_write_what_runs(spec, tools):
        return "The agent can write files that your commands then run, so it has your full rights."
    return None


async def _files_read(agent: Agent) -> list[str]:
    loaded = await read_project_files(agent.config)
    names = [str(path) for path in loaded.instructions]
    if loaded.tool and usual_verdict(agent.config.policies, loaded.tool, may_act=True) != "deny":
        names.append(
            f"{counted(len(loaded.skills), 'skill')} ({clip(', '.join(loaded.skills), 200)})"
        )
    return [f"The model is given {' and '.join(names)}."] if names else []


def _how_to_allow(spec: RoutineSpec, agent: Agent, guarded: list[tuple[str, str]]) -> list[str]:
    checklist = spec.checklist and os.path.relpath(spec.checklist, agent.config.workspace.path)
    rules = [f"{name}({path})" for name, path in sorted(guarded) if path == checklist]
    flags = " ".join(f"--allow {shlex.quote(rule)}" for rule in rules)
    cause = f"{checklist} holds the agent's own orders, so a change to it, even ticking a box, asks"
    return [f"{cause} first. To allow that, add: {flags}"] if rules else []


def _can_write_what_runs(spec: RoutineSpec, tools: dict[str, Verdict]) -> bool:
    writers = ("write_file", "edit_file")
    by_pattern = spec.allow_actions and any(rule.startswith(writers) for rule in spec.agent.allow)
    can_write = by_pattern or any(tools.get(name) == "allow" for name in writers)
    return can_write and spec.runs_commands


async def _never_runs(*_: Any) -> NoReturn:
    raise AssertionError("It only stands for a tool that the runtime supplies.")
