"""`wakeful edit`."""

from __future__ import annotations

import os
from typing import Annotated

from typer import Option

from wakeful.agents.configure import configure_agent, require_keys
from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.cli.commands.manifest import show_change
from wakeful.cli.flag_groups import AGENT, ROUTINE
from wakeful.cli.options import AsJson, FlagGroup, Flags, Name, flag
from wakeful.cli.output import open_runtime, show_json
from wakeful.core.errors import UsageError, suggest
from wakeful.core.workspace import Workspace
from wakeful.routines import endings
from wakeful.routines.presets import ROUTINE_OPTIONS
from wakeful.routines.wording import status_words
from wakeful.runtime.manifest.diff import FILE_PREFIX, Change, differences

# Creating a routine takes the first three as arguments.
_OPTIONS = FlagGroup(
    ROUTINE_OPTIONS["prompt"],
    ROUTINE_OPTIONS["at"],
    ROUTINE_OPTIONS["source"],
    *ROUTINE.without("name").options,
    *AGENT.options,
)
_HERE = FlagGroup(flag("--here", "Take this shell's folder, PATH and virtual environment."))

Cleared = Annotated[
    list[str] | None,
    Option("--clear", metavar="OPTION", help="Put it back to its default: until. Repeatable."),
]


async def edit(
    name: Name,
    flags: Annotated[Flags, _HERE, _OPTIONS],
    clear: Cleared = None,
    as_json: AsJson = False,
) -> None:
    """Change only what the flags name, and show the difference. History and status are kept.

    A repeatable flag replaces the whole list.
    """
    changes = _OPTIONS.among(flags) | {_clearable(word, flags): None for word in clear or ()}
    if "here" in flags:
        here = Workspace.here()
        changes |= {
            "directory": here.path,
            "path": here.search_path,
            "virtual_env": here.virtual_env,
        }
    if not changes:
        raise UsageError("Say what to change, such as --every 10m, --prompt TEXT or --clear until.")

    async with open_runtime() as runtime:
        routines = runtime.internal.routines
        if AGENT.only("model", "fallback", "judge_model").among(flags):
            agent = (await routines.details(name)).routine.spec.agent
            of_agent = {key: changes[key] for key in changes.keys() & AGENT_OPTIONS.keys()}
            require_keys(configure_agent(agent, of_agent, runtime.internal.settings))
        routine, before, after, notes = await routines.edit(name, changes, folder=os.getcwd())

    differing, origin = differences(before, after), routine.spec.origin or ""
    if differing and origin.startswith(FILE_PREFIX):
        notes.append(f"Applying {origin.removeprefix(FILE_PREFIX)} will undo this.")
    if differing and routine.state.status != "active":
        stands = status_words(routine.state.status, routine.state.reason, endings.met(routine))
        notes.append(f"It is {stands}, and stays so.")
    change = Change("routine", name, "changed" if differing else "unchanged", differing, notes)
    (show_json if as_json else show_change)(change)


def _clearable(word: str, flags: Flags) -> str:
    """Return the option that `--clear` names, by its own name or by its flag."""
    known = {name: each for each in _OPTIONS.options for name in (each.name, _key(each.flag))}
    if (option := known.get(_key(word))) is None:
        hint = suggest(_key(word), known)
        raise UsageError(f"{word[:60]!r} is no option that can be cleared.{hint}")
    if option.name in flags:
        raise UsageError(f"{option.flag} is both given and cleared.")
    return option.name


def _key(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")
