"""Moving a store to PostgreSQL."""

from __future__ import annotations

from typing import Annotated

from typer import Argument

from wakeful.cli.output import note, refuse_in_tick, show
from wakeful.core.settings import load_settings
from wakeful.core.text import counted
from wakeful.store.copying import copy_store


def migrate_to(
    url: Annotated[str, Argument(metavar="URL", help="An empty PostgreSQL database.")],
) -> None:
    """Copy the SQLite store into PostgreSQL, whole or not at all. Stop its workers first."""
    refuse_in_tick()
    settings = load_settings()
    counts = copy_store(settings.db, url, lease=settings.lease)
    routines, ticks = counted(counts["routines"], "routine"), counted(counts["ticks"], "tick")
    show(f"Copied {routines} and {ticks}: {counted(sum(counts.values()), 'row')} in all.")
    note(
        f"Set WAKEFUL_DB to that URL for every worker and command. {settings.db} is unchanged: "
        "a worker started on it would run the same routines again."
    )
