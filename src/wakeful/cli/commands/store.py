"""`wakeful resend`, `backup` and `migrate-to`."""

from __future__ import annotations

from typing import Annotated

import typer
from typer import Argument

from wakeful.cli.options import AsJson
from wakeful.cli.output import (
    note,
    open_runtime,
    refuse_in_tick,
    show,
    show_json,
    show_table,
    warn_if_no_worker,
)
from wakeful.core.errors import UsageError
from wakeful.core.settings import load_settings
from wakeful.core.text import counted
from wakeful.runtime.operations import copy_to_postgres

ReportId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="A report's id. By default, all of them.")
]
Listing = Annotated[bool, typer.Option("--list", help="Only list the dead letters.")]
Discarding = Annotated[bool, typer.Option("--discard", help="Give up on them instead.")]


async def resend(
    report: ReportId = None,
    listing: Listing = False,
    discard: Discarding = False,
    as_json: AsJson = False,
) -> None:
    """Send dead letters again: the reports that a destination refused, or never took."""
    if listing and (discard or report is not None):
        raise UsageError("--list takes no id, and does not go with --discard.")
    if listing:
        await _list_dead_letters(as_json)
        return
    async with open_runtime() as runtime:
        count = await (runtime.discard if discard else runtime.resend)(report)
        if as_json:
            show_json({"count": count})
        else:
            show(f"{'Discarded' if discard else 'Queued'} {counted(count, 'dead letter')}.")
        if count and not discard:
            await warn_if_no_worker(runtime)


async def _list_dead_letters(as_json: bool) -> None:
    async with open_runtime(looking=True) as runtime:
        dead = await runtime.dead_letters()
    if as_json:
        show_json(dead)
    elif dead:
        rows = [(each.id, each.report.routine, each.attempts, each.error) for each in dead]
        show_table(("ID", "ROUTINE", "ATTEMPTS", "ERROR"), rows)
    else:
        note("There are no dead letters.")


async def backup(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file that does not exist yet.")],
) -> None:
    """Copy the SQLite store as it is at one instant. Workers can go on running."""
    async with open_runtime(looking=True) as runtime:
        await runtime.backup(file)
    show(f"Backed up to {file}.")


def migrate_to(
    url: Annotated[str, Argument(metavar="URL", help="An empty PostgreSQL database.")],
) -> None:
    """Copy the SQLite store into PostgreSQL, whole or not at all. Stop its workers first."""
    refuse_in_tick()
    settings = load_settings()
    counts = copy_to_postgres(settings, url)
    routines, ticks = counted(counts["routines"], "routine"), counted(counts["ticks"], "tick")
    show(f"Copied {routines} and {ticks}: {counted(sum(counts.values()), 'row')} in all.")
    note(
        f"Set WAKEFUL_DB to that URL for every worker and command. {settings.db} is unchanged: "
        "a worker started on it would run the same routines again."
    )
