"""Which of the runtime's tools a turn is offered."""

from __future__ import annotations

from wakeful.agents.subagents import Delegate
from wakeful.runtime.tools import followups, memory, report, routines
from wakeful.runtime.tools.ask import Ask
from wakeful.runtime.tools.base import Turn
from wakeful.tools.base import Tool


def offered(names: frozenset[str], turn: Turn) -> list[Tool]:
    """Return those of the named tools that this turn can use, sorted by name."""
    if not names:
        return []
    tools = [*followups.tools(turn), memory.tool(turn), report.tool(turn)]
    tools += [Ask(), Delegate(), routines.tool(turn)]
    names = turn.context.usable_tools(names)
    return sorted((each for each in tools if each.name in names), key=lambda each: each.name)
