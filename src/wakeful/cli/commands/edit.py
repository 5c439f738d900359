"""`edit`."""

from __future__ import annotations

import os
from typing import Annotated, Any

from msgspec.structs import replace
from typer import Option

from wakeful.agents.spec import AgentSpec
from wakeful.cli.commands.manifest import show_change
from wakeful.cli.options import (
    AGENT,
    CONVERSATION,
    ROUTINE,
    AsJson,
    Flag,
    FlagGroup,
    Flags,
    Name,
    agent_spec,
    require_keys,
    routine_options,
)
from wakeful.cli.output import open_runtime, show_json
from wakeful.core.errors import UsageError, suggest
from wakeful.core.settings import Settings
from wakeful.core.workspace import Workspace
from wakeful.routines.turn_context import agent_needs
from wakeful.runtime.control import commands, create
from wakeful.runtime.manifest.apply import FILE_PREFIX
from wakeful.runtime.manifest.diff import Change, differences, flat_settings
from wakeful.runtime.runtime import services_of

# Creating a routine takes these as arguments.
_TASK = FlagGroup(
    Flag("--prompt TEXT", "The new prompt.", "once"),
    Flag("--at WHEN", "The new time of a routine that runs once.", "once"),
)
_HERE = FlagGroup(
    Flag("--here", "Take this shell's folder, PATH and virtual environment.", "switch")
)
_OPTIONS = FlagGroup(*(flag for flag in ROUTINE.flags if flag.name != "name"))
_AGENT_DEFAULTS = {flag.name for flag in AGENT.flags} - {"model", "exec", "acp"}
_OPTION_DEFAULTS = {
    *(flag.name for flag in (*_OPTIONS.flags, *CONVERSATION.flags)),
    *("prompt", "pace", "data", "count_failed"),
}

Cleared = Annotated[
    list[str] | None,
    Option("--clear", metavar="OPTION", help="Put it back to its default: until. Repeatable."),
]


async def edit(
    name: Name,
    flags: Annotated[Flags, _TASK, _HERE, CONVERSATION, _OPTIONS, AGENT],
    clear: Cleared = None,
    as_json: AsJson = False,
) -> None:
    """Change only what the flags name, and show the difference. History and status are kept.

    A repeatable flag replaces the whole list.
    """
    cleared = {_clearable(word, flags) for word in clear or ()}
    if not flags and not cleared:
        raise UsageError("Say what to change, such as --every 10m, --prompt TEXT or --clear until.")
    options = routine_options(flags) | _TASK.among(flags) | dict.fromkeys(cleared - _AGENT_DEFAULTS)
    async with open_runtime() as runtime:
        services = services_of(runtime)
        old = (await services.store.read(lambda tx: commands.intact(tx, name))).spec
        if old.agent.given and (AGENT.among(flags) or cleared & _AGENT_DEFAULTS):
            raise UsageError(f"The agent of {name} is an application's, so change it there.")
        new, notes = await create.edit(
            services,
            name,
            _anchored(options),
            lambda agent: _changed(_without(agent, cleared), flags, services.settings),
        )
    differing = differences(flat_settings(old), flat_settings(new.spec))
    if differing and (old.origin or "").startswith(FILE_PREFIX):
        notes.append(f"Applying {(old.origin or '').removeprefix(FILE_PREFIX)} will undo this.")
    if differing and new.state.status != "active":
        notes.append(f"It is {new.state.status} ({new.state.reason}), and stays so.")
    change = Change("routine", name, "changed" if differing else "unchanged", differing, notes)
    (show_json if as_json else show_change)(change)


def _clearable(word: str, flags: Flags) -> str:
    key, known = word.lstrip("-").replace("-", "_"), _AGENT_DEFAULTS | _OPTION_DEFAULTS
    if key not in known:
        raise UsageError(f"{word[:60]!r} is no option that can be cleared.{suggest(key, known)}")
    if key in flags:
        raise UsageError(f"--{key.replace('_', '-')} is both given and cleared.")
    return key.removeprefix("no_")


def _anchored(options: dict[str, Any]) -> dict[str, Any]:
    """A path that is typed here starts from here, wherever the routine works."""
    checklist, watch = options.get("checklist"), options.get("watch") or ""
    if checklist:
        options["checklist"] = os.path.abspath(os.path.expanduser(checklist))
    if watch.startswith("file:") and (path := watch.removeprefix("file:"))[:1] not in "/":
        options["watch"] = f"file:{os.path.abspath(os.path.expanduser(path))}"
    return options


def _without(agent: AgentSpec, cleared: set[str]) -> AgentSpec:
    priced = "model" if agent.model else "judge_model"
    if "price" in cleared and (model := getattr(agent, priced)):
        agent = replace(agent, **{priced: replace(model, price=None)})
    fields = (cleared & _AGENT_DEFAULTS) - {"price"}
    return replace(agent, **{field: getattr(AgentSpec(), field) for field in fields})


def _changed(agent: AgentSpec, flags: Flags, settings: Settings) -> AgentSpec:
    only_said = not agent_needs(agent)
    base = None if only_said and "prompt" in flags else agent
    new = agent_spec(flags, settings, base=base, judged=bool(flags.keys() & {"until", "criteria"}))
    if flags.keys() & {"model", "fallback", "judge_model"}:
        require_keys(new)
    workspace = Workspace.here() if "here" in flags else agent.workspace or new.workspace
    return replace(new, workspace=workspace)
