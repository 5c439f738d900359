"""The routine that a call of the `create_routine` tool proposes, before anything is stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from wakeful.agents.spec import AgentSpec
from wakeful.core.errors import UsageError
from wakeful.core.options import Surroundings
from wakeful.routines import transitions
from wakeful.routines.presets import check_kind, check_options
from wakeful.routines.resolve import pin_options, resolve
from wakeful.routines.state import Routine


def propose(arguments: Mapping[str, Any], now: float, zone: str) -> Routine:
    """Return the routine, without its agent, as it would stand if made now. Raises UsageError."""
    given, agent = dict(arguments), AgentSpec()
    kind = check_kind(given.pop("kind", None))
    where = Surroundings(folder="", now=now, zone=zone)
    spec = resolve(kind, pin_options(kind, check_options(kind, given), where, agent=agent), agent)
    return Routine(spec, transitions.create(spec, now))


def proposed_by(tool: str, arguments: Mapping[str, Any], now: float, zone: str) -> Routine | None:
    """Return the routine that a call would create, or None if it would create none."""
    try:
        return propose(arguments, now, zone) if tool == "create_routine" else None
    except UsageError:  # its time has passed, or it is an application's tool of the same name
        return None
