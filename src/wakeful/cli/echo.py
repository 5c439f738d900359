"""Telling a routine's creator what was understood, and what may keep it from working."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from textwrap import fill
from typing import Any, NoReturn

from wakeful.agents.agent import Agent
from wakeful.agents.build import tool_standings
from wakeful.cli.common import fields, is_terminal, note, terminal_width, warn
from wakeful.cli.describing import settings_of, when
from wakeful.core.settings import Settings, env_file_names
from wakeful.models.resolve import key_variable
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Routine
from wakeful.runtime.destinations import variables_in
from wakeful.runtime.host import Host
from wakeful.runtime.steering import Put
from wakeful.tools.mcp.config import needed_variables, read_mcp_file
from wakeful.tools.policy import Verdict, decide, standing
from wakeful.tools.schema import SchemaTool

_HEADLINES = {
    "created": "Created the {kind} {name}.",
    "replaced": "The {kind} {name} existed, so its settings are replaced. Its history stays.",
    "unchanged": "The {kind} {name} exists already, just like this.",
}
_LABELS: dict[Verdict, str] = {"allow": "will run", "ask": "will ask", "deny": "withheld"}


@dataclass(frozen=True)
class Rights:
    """What a routine's agent may do."""

    tools: dict[str, Verdict]
    has_free_shell: bool = False


async def rights_of(host: Host, spec: RoutineSpec) -> Rights:
    """This starts the agent's MCP servers, to ask them for their tools."""
    may_act = spec.allow_actions
    async with host.catalog.agent(spec.agent) as agent:
        if not isinstance(agent, Agent):
            return Rights({})
        tools = await tool_standings(agent, may_act=may_act)
    policies = agent.profile.policies
    for name in sorted(agent.runtime_tools - {"create_routine"}):  # no tick is offered that one
        stand_in = SchemaTool(name, "", {}, "internal", _never_runs)
        tools[name] = standing(policies, stand_in, may_act=may_act)
    shells = (tool for tool in agent.profile.tools if tool.name == "shell")
    any_command = {"command": "true; sh"}  # no pattern allows a chain
    is_free = any(
        decide(policies, t, any_command, may_act=may_act).verdict == "allow" for t in shells
    )
    return Rights(tools, is_free)


def echo(routine: Routine, put: Put, rights: Rights, notes: list[str], now: float) -> None:
    spec = routine.spec
    note(_HEADLINES[put].format(kind=_noun(spec), name=spec.name), "bold")
    tools = [(label, _tools_that(verdict, rights)) for verdict, label in _LABELS.items()]
    coming = when(routine.due_at, spec.schedule.tz, now)
    note(fields([*settings_of(routine, now, brief=True), *tools, ("next", coming)]))
    for each in notes:
        note(f"Note: {each}", "yellow")
    warn_of_rights(spec, rights)


def warn_of_rights(spec: RoutineSpec, rights: Rights) -> None:
    if rights.has_free_shell:
        warn("The shell runs any command without asking, so the agent has your full rights.")
    elif _can_write_what_runs(spec, rights):
        warn("The agent can write files that your commands then run, so it has your full rights.")


def warn_of_unheard_asks(spec: RoutineSpec, rights: Rights) -> None:
    """For a routine with nobody at its terminal."""
    if not spec.notify and ("ask" in rights.tools.values() or spec.agent.acp):
        warn(
            "A call that asks would reach nobody, and wait in `wakeful approvals`. "
            "Give --notify, or settle it now with --allow, --deny or --tools."
        )


def warn_of_detaching(spec: RoutineSpec, settings: Settings) -> None:
    if not spec.notify:
        warn(
            "There is no destination, so reports reach only the worker's output and "
            f"`wakeful log {spec.name}`. Give --notify, or set WAKEFUL_NOTIFY."
        )
    in_this_shell = variables_needed(spec) & os.environ.keys()
    for name in sorted(in_this_shell - env_file_names(settings.home)):
        warn(
            f"{name} is set only in this shell, so a worker started elsewhere lacks it. "
            f"Put it in {settings.home / 'env'}."
        )


def _tools_that(verdict: Verdict, rights: Rights) -> str:
    names = ", ".join(sorted(name for name, given in rights.tools.items() if given == verdict))
    return fill(names, max(terminal_width() - 18, 40)) if is_terminal(sys.stderr) else names


def _noun(spec: RoutineSpec) -> str:
    return {"cron": "cron job", "at": "reminder"}.get(spec.kind, spec.kind)


def _can_write_what_runs(spec: RoutineSpec, rights: Rights) -> bool:
    probes = (spec.precheck, spec.watch, spec.check, spec.until_cmd)
    writers = ("write_file", "edit_file")
    by_pattern = spec.allow_actions and any(rule.startswith(writers) for rule in spec.agent.allow)
    can_write = by_pattern or any(rights.tools.get(name) == "allow" for name in writers)
    return can_write and any(probe and probe.kind == "command" for probe in probes)


def variables_needed(spec: RoutineSpec) -> set[str]:
    models = [model for model in (spec.agent.model, spec.agent.judge_model) if model]
    texts = [*spec.notify, *(model.base_url or "" for model in models)]
    names = variables_in(" ".join(texts)) | set(filter(None, map(key_variable, models)))
    servers = (server for path in spec.agent.mcp for server in read_mcp_file(path))
    names.update(*map(needed_variables, servers))
    if any(each.startswith("http") for each in spec.notify):
        names.add("WAKEFUL_WEBHOOK_SECRET")
    return names


async def _never_runs(*_: Any) -> NoReturn:
    raise AssertionError("It only stands for a tool that the runtime supplies.")
