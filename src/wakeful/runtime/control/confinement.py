"""Checking a new routine's sandbox, and naming what stays outside it."""

from __future__ import annotations

import os
import sys

from wakeful.agents.agent import Agent
from wakeful.agents.spec import AgentSpec
from wakeful.core.errors import UsageError
from wakeful.core.sandbox import reserved
from wakeful.core.sandbox.layout import is_within
from wakeful.core.text import some
from wakeful.core.workspace import Workspace
from wakeful.runtime.services import Services


async def check_confinement(services: Services, spec: AgentSpec) -> list[str]:
    """Raise UsageError if the sandbox cannot be had, and return notes on what it leaves out."""
    workspace = spec.workspace
    if workspace is None:
        return []
    await workspace.check_sandbox()
    if given := services.registry.given.get(spec.given or ""):
        own = given.workspace or Workspace(workspace.path)
        if (own.sandbox, own.net) != (workspace.sandbox, workspace.net):
            raise UsageError(
                "An application's agent has its own sandbox, which a routine cannot change. "
                "Set it with Agent(workspace=Workspace(path, sandbox=True))."
            )
    if not workspace.sandbox or (spec.given and not given):
        return []
    async with services.registry.agent(spec) as agent:
        notes = _of_tools(agent) if isinstance(agent, Agent) else []
    if spec.is_program and not workspace.net:
        notes.append("The outside agent has no network. Name its provider's host with --net.")
    return notes + _of_imports(workspace)


def _of_tools(agent: Agent) -> list[str]:
    notes = []
    if servers := [each.name for each in agent.config.toolsets if not each.confined]:
        notes.append(f"These MCP servers are not in the sandbox: {some(servers)}.")
    tools = agent.config.tools
    if own := [each.name for each in tools if not each.confined]:
        notes.append(f"These tools are not in the sandbox: {some(own)}.")
    return notes


def _of_imports(workspace: Workspace) -> list[str]:
    root, fixed = os.path.realpath(workspace.path), reserved.read_only()
    for folder in () if workspace.worktree else map(os.path.realpath, sys.path):
        if is_within(folder, [root]) and not is_within(folder, fixed):
            return [
                f"This program imports Python modules from {folder}, which the agent can write, "
                "so the agent's code could run outside the sandbox. Start it from another folder, "
                "or use a worktree."
            ]
    return []
