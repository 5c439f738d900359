"""Telling a routine's creator what was understood, and what may keep it from working."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from textwrap import fill

from wakeful.cli.describe import settings_of, when
from wakeful.cli.output import fields, is_terminal, note, terminal_width, warn
from wakeful.core.settings import Settings, env_file_names
from wakeful.core.text import variables_in
from wakeful.models.resolve import key_variable
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.views import Details, Rights, later_times
from wakeful.tools.mcp.config import needed_variables, read_mcp_file

_HEADLINES = {
    "created": "Created the {kind} {name}.",
    "replaced": "The {kind} {name} existed, so its settings are replaced. Its history stays.",
    "unchanged": "The {kind} {name} exists already, just like this.",
}


def echo(
    details: Details, change: str, rights: Rights, notes: list[str], now: float, home: Path
) -> None:
    routine, spec = details.routine, details.routine.spec
    note(_HEADLINES[change].format(kind=spec.traits.noun, name=spec.name), "bold")
    tools = [(label, _wrapped(names)) for label, names in rights.by_verdict()]
    coming = when(next(iter(routine.next_times), None), spec.schedule.tz, now)
    times = [("next", coming), ("then", later_times(routine, spec.schedule.tz))]
    last = [*times, ("to ask", TurnContext.of(spec).how_to_ask)]
    note(fields([*settings_of(details, now, home, brief=True), *tools, *last]))
    for each in (*notes, *rights.notes):
        note(f"Note: {each}", "yellow")
    warn_of_rights(rights)


def warn_of_rights(rights: Rights) -> None:
    if rights.warning:
        warn(rights.warning)


def warn_of_unheard_asks(spec: RoutineSpec, rights: Rights) -> None:
    """Warn that a detached routine's approvals would reach no destination."""
    if spec.agent.acp:
        warn(
            "An ACP agent cannot wait for approval, so a call that no --allow covers is rejected. "
            "A pattern can cover only a call whose command, path or URL the agent names."
        )
    elif not spec.notify and "ask" in rights.tools.values():
        warn(
            "A call that asks would reach nobody, and wait in `wakeful approvals`. "
            "Give --notify, or settle it now with --allow, --deny or --on-ask deny."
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


def _wrapped(names: str) -> str:
    return fill(names, max(terminal_width() - 18, 40)) if is_terminal(sys.stderr) else names


def variables_needed(spec: RoutineSpec) -> set[str]:
    models = spec.agent.models
    texts = [*spec.notify, *(model.base_url or "" for model in models)]
    names = variables_in(" ".join(texts)) | set(filter(None, map(key_variable, models)))
    servers = (server for path in spec.agent.mcp for server in read_mcp_file(path))
    names.update(*map(needed_variables, servers))
    if any(each.startswith("http") for each in spec.notify):
        names.add("WAKEFUL_WEBHOOK_SECRET")
    return names
