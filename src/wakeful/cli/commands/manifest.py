"""`apply` and `export`."""

from __future__ import annotations

import io
import sys
from typing import Annotated

from typer import Argument, Option

from wakeful.agents.configure import require_keys
from wakeful.cli import echo
from wakeful.cli.options import AsJson
from wakeful.cli.output import note, open_runtime, show, show_json, warn, warn_if_no_worker, write
from wakeful.core.errors import WakefulError
from wakeful.core.text import mask
from wakeful.runtime.manifest.diff import Change, describe_change
from wakeful.runtime.runtime import Runtime


async def apply(
    file: Annotated[str, Argument(metavar="FILE", help="Agents, routines and budgets, in TOML.")],
    prune: Annotated[
        bool, Option("--prune", help="Stop what this file declared earlier and no longer does.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the difference, and change nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Store what a file declares, and show the difference. A bad file changes nothing."""
    async with open_runtime(looking=dry_run) as runtime:
        applied = await runtime.internal.routines.apply_file(file, prune=prune, dry_run=dry_run)
        if as_json:
            show_json(applied)
        for change in applied.changes:
            if not as_json:
                show_change(change)
            if change.type == "routine" and change.differences and not dry_run:
                await _warn_as_creation_does(runtime, change.name)
        if not dry_run:
            await warn_if_no_worker(runtime)
    if applied.undeclared:
        note(f"No longer in the file: {', '.join(applied.undeclared)}. --prune stops them.")
    if dry_run:
        note("This was a dry run: nothing was changed.")


async def export(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="By default, all that have not ended.")
    ] = None,
    secrets: Annotated[
        bool, Option("--secrets", help="Write secrets in URLs out, as another store needs them.")
    ] = False,
) -> None:
    """Print routines, with their agents and budgets, in the form that `apply` reads."""
    async with open_runtime(looking=not secrets) as runtime:
        exported = await runtime.internal.routines.export(names or (), secrets=secrets)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as TOML is, whatever the locale
    write(sys.stdout, exported.text)
    for line in exported.notes:
        warn(line)


def show_change(change: Change) -> None:
    show(describe_change(change), "dim" if change.action == "unchanged" else None)
    for line in change.notes:
        note(f"  {line}")


async def _warn_as_creation_does(runtime: Runtime, name: str) -> None:
    try:
        spec = (await runtime.internal.routines.details(name)).routine.spec
        echo.warn_of_detaching(spec, runtime.internal.settings)
        rights = await runtime.internal.routines.rights(spec)
        echo.warn_of_rights(rights)
        echo.warn_of_unheard_asks(spec, rights)
        require_keys(spec.agent)
    except WakefulError as error:  # it is stored, and the worker's machine may have what is missing
        warn(f"{name}: {mask(str(error))}")
