"""The routes for dead letters, budgets, memory, diagnosis, and files of routines."""

from __future__ import annotations

import os
from typing import Annotated

from fastapi import Query
from msgspec import Struct
from msgspec.structs import asdict

from wakeful.routines.presets import check_option
from wakeful.runtime.diagnostics.doctor import Finding
from wakeful.runtime.manifest.diff import Applied
from wakeful.runtime.views import BudgetInfo, DeadLetter, Spending, WorkerInfo
from wakeful.web.api.routing import Api, Body, Paging
from wakeful.web.site import Here

api = Api("Operations")

_Limits = str | float | list[str | float] | None


class Letters(Body):
    id: str | None = None


class Counted(Struct):
    count: int


class NewBudget(Body):
    cost: _Limits = None
    tokens: _Limits = None
    ticks: _Limits = None
    scope: str | None = None
    shared: str | None = None
    tz: str | None = None


class Entry(Body):
    text: str
    block: str = "memory"
    replacing: str | None = None


class Declaration(Body):
    text: str
    source: str = "api"
    prune: bool = False
    dry_run: bool = False


class Export(Struct):
    text: str
    notes: list[str]


@api.route("GET", "/dead-letters")
async def list_dead_letters(
    site: Here, paging: Paging, scope: str | None = None
) -> list[DeadLetter]:
    """List the reports that a destination refused or never took, oldest first."""
    return paging.by_key(
        await site.runtime.dead_letters(scope=scope),
        lambda each: f"{each.report.created_at:%Y%m%d%H%M%S%f}{each.id}{each.destination}",
    )


@api.route("POST", "/dead-letters/resend")
async def resend_dead_letters(site: Here, body: Letters) -> Counted:
    """Queue those of the report with that `id` again, or all of them."""
    return Counted(await site.runtime.resend(body.id))


@api.route("POST", "/dead-letters/discard")
async def discard_dead_letters(site: Here, body: Letters) -> Counted:
    """Give up on those of the report with that `id`, or on all. The reports stay in the log."""
    return Counted(await site.runtime.discard(body.id))


@api.route("GET", "/budgets")
async def list_budgets(site: Here, paging: Paging) -> list[BudgetInfo]:
    """List the budgets that are global, of a scope or shared.

    `/usage` has the routines' own too.
    """
    found = await site.runtime.budgets()
    return paging.by_key(found, lambda each: f"{each.account} {each.unit} {each.period}")


@api.route("PUT", "/budgets")
async def set_budget(site: Here, body: NewBudget) -> list[BudgetInfo]:
    """Limit a `scope`, a `shared` name, or with neither everything. A limit is like `2/day`."""
    return await site.runtime.set_budget(**asdict(body))


@api.route("DELETE", "/budgets", 204)
async def clear_budget(site: Here, scope: str | None = None, shared: str | None = None) -> None:
    await site.runtime.clear_budget(scope=scope, shared=shared)


@api.route("GET", "/usage")
async def show_usage(
    site: Here, days: int = 7, scope: str | None = None, tz: str | None = None
) -> Spending:
    """Show spend by day and routine, today included, and where each budget stands."""
    return await site.runtime.usage(days=days, scope=scope, tz=tz)


@api.route("GET", "/memory")
async def list_memory_scopes(site: Here, paging: Paging) -> list[str]:
    return paging.by_key(await site.runtime.memory_scopes(), str)


@api.route("GET", "/memory/{scope:path}")
async def show_memory(site: Here, scope: str) -> dict[str, list[str]]:
    """Show the entries of each block. A routine with no scope remembers under its name."""
    return await site.runtime.memory(scope)


@api.route("POST", "/memory/{scope:path}")
async def remember(site: Here, scope: str, body: Entry) -> list[str]:
    """Add an entry, or put it in place of the one that holds `replacing`. Gives the block."""
    return await site.runtime.remember(scope, **asdict(body))


@api.route("DELETE", "/memory/{scope:path}")
async def forget(site: Here, scope: str, text: str, block: str = "memory") -> list[str]:
    """Remove the one entry that holds the text. Gives the block."""
    return await site.runtime.forget(scope, text, block=block)


@api.route("DELETE", "/scopes/{scope:path}")
async def remove_scope(site: Here, scope: str) -> Counted:
    """Delete its routines, conversations, memory, approvals and reports. Counts the routines."""
    return Counted(await site.runtime.remove_scope(scope))


@api.route("GET", "/doctor")
async def run_doctor(site: Here) -> list[Finding]:
    """Check the store, workers, keys, destinations and all that waits."""
    return await site.runtime.doctor()


@api.route("GET", "/workers")
async def list_workers(site: Here, paging: Paging) -> list[WorkerInfo]:
    """List the workers that are alive, in any process."""
    return paging.by_key(await site.runtime.workers(), lambda each: each.id)


@api.route("POST", "/apply")
async def apply_declaration(site: Here, body: Declaration) -> Applied:
    """Store what the TOML `text` declares. `prune` stops what that `source` no longer declares."""
    check_option("name", body.source)
    return await site.runtime.internal.routines.apply(folder=os.getcwd(), **asdict(body))


@api.route("GET", "/export")
async def export_routines(
    site: Here,
    name: Annotated[list[str] | None, Query(description="By default, all that are live.")] = None,
    secrets: bool = False,
) -> Export:
    """Export routines as TOML, for `/apply`. Secrets are masked unless asked for."""
    return Export(*await site.runtime.internal.routines.export(name or (), secrets=secrets))
