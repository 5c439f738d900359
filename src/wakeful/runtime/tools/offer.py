"""Which of the runtime's tools a turn is offered."""

from __future__ import annotations

from wakeful.agents.agent import Agent
from wakeful.agents.base import BaseAgent
from wakeful.agents.subagents import Delegate
from wakeful.runtime.tools import followups, memory, report, routines
from wakeful.runtime.tools.ask import Ask
from wakeful.runtime.tools.base import Turn
from wakeful.tools.base import Tool
from wakeful.tools.builtin import file_reader


def offered(names: frozenset[str], turn: Turn, agent: BaseAgent | None = None) -> list[Tool]:
    """Return those of the named tools that this turn can use, sorted by name.

    Only the turn's own `agent` can attach files, and none of its sub-agents.
    """
    if not names:
        return []
    config = agent.config if isinstance(agent, Agent) else None
    reader = file_reader(config.tools, config.policies) if config else None
    tools = [*followups.tools(turn), memory.tool(turn), report.tool(turn, reader)]
    tools += [Ask(), Delegate(), routines.tool(turn)]
    names = turn.context.usable_tools(names)
    return sorted((each for each in tools if each.name in names), key=lambda each: each.name)
