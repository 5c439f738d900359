"""The groups of flags that commands share. Those of routines and agents come from their options.

A command takes whole groups with one parameter, `flags: Annotated[Flags, AGENT, ROUTINE]`. It
holds only the flags that were given, under the names of their options: `--max-ticks` is
`max_ticks`.
"""

from __future__ import annotations

from collections.abc import Iterable

from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.cli.options import FlagGroup, flag
from wakeful.core.options import Option
from wakeful.routines.presets import ROUTINE_OPTIONS


def _with_flags(options: Iterable[Option]) -> FlagGroup:
    return FlagGroup(*(each for each in options if "flag" in each.frontends))


AGENT = _with_flags(AGENT_OPTIONS.values())
ROUTINE = _with_flags(ROUTINE_OPTIONS.values())
CONVERSATION = ROUTINE.only("conversation")
REHEARSAL = FlagGroup(
    flag("--from TIME", "Walk it as if it were new and due then.", group="Rehearsal"),
    flag("--for DURATION", "How long a span. Default: 7d.", group="Rehearsal"),
    flag(
        "--cost-per-tick DOLLARS", "An estimate, instead of its history's mean.", group="Rehearsal"
    ),
    flag("--json", "Print the rehearsal as JSON.", group="Rehearsal"),
)
