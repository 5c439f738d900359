"""`wakeful budget` and `wakeful usage`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import typer

from wakeful.cli.options import AsJson, OfScope
from wakeful.cli.output import note, open_runtime, show, show_json, show_table
from wakeful.core.text import counted
from wakeful.routines.budgets import account_for, describe_account, format_amount
from wakeful.routines.times import local_time
from wakeful.runtime.views import BudgetInfo, Spending

Scope = Annotated[str | None, typer.Option("--scope", metavar="SCOPE", help="This scope's.")]
Shared = Annotated[
    str | None,
    typer.Option("--shared", metavar="NAME", help="The one that routines name in --shared-budget."),
]
Zone = Annotated[
    str | None, typer.Option("--tz", metavar="ZONE", help="Where days begin. By default, here.")
]
Cost = Annotated[
    list[str] | None, typer.Option("--cost", metavar="LIMIT", help="In dollars: 2/day, 30/month.")
]
Tokens = Annotated[
    list[str] | None, typer.Option("--tokens", metavar="LIMIT", help="In tokens: 100k/day.")
]
Ticks = Annotated[
    list[str] | None, typer.Option("--ticks", metavar="LIMIT", help="In ticks: 48/day.")
]
Days = Annotated[int, typer.Option("--days", metavar="N", help="How many days, today included.")]


async def list_budgets(as_json: AsJson = False) -> None:
    """List the global, scope and shared budgets, and what is left of each."""
    async with open_runtime(looking=True) as runtime:
        found = await runtime.budgets()
    if as_json:
        show_json(found)
    elif found:
        _show_budgets(found)
    else:
        note("No global, scope or shared budget is set. Set one: wakeful budget set --cost 5/day")


async def set_budget(
    *,
    cost: Cost = None,
    tokens: Tokens = None,
    ticks: Ticks = None,
    scope: Scope = None,
    shared: Shared = None,
    tz: Zone = None,
) -> None:
    """Set the global budget, a scope's, or one that routines share by name.

    A limit with no period is for life. Repeat a flag for several periods. The limits of the
    units that are not given stay, and what has been spent still counts.
    """
    async with open_runtime() as runtime:
        found = await runtime.set_budget(
            cost=cost, tokens=tokens, ticks=ticks, scope=scope, shared=shared, tz=tz
        )
    _show_budgets(found)


async def clear_budget(scope: Scope = None, shared: Shared = None) -> None:
    """Remove every limit of the global budget, a scope's, or a shared one."""
    async with open_runtime() as runtime:
        await runtime.clear_budget(scope=scope, shared=shared)
    show(f"Cleared {describe_account(account_for(scope, shared))}.")


budget = {"list": list_budgets, "set": set_budget, "clear": clear_budget}


async def usage(
    days: Days = 7, scope: OfScope = None, tz: Zone = None, as_json: AsJson = False
) -> None:
    """Show what was spent, by day and routine, and where each budget stands."""
    async with open_runtime(looking=True) as runtime:
        found = await runtime.usage(days=days, scope=scope, tz=tz)
    if as_json:
        show_json(found)
        return
    _show_spending(found, days)
    if found.budgets:
        show("")
        _show_budgets(found.budgets)


def _show_spending(found: Spending, days: int) -> None:
    if not found.days:
        show(f"Nothing was spent in the last {counted(days, 'day')}.")
        return
    rows = [
        (
            row.day,
            row.routine or "(conversations)",
            *(f"{count:,}" for count in (row.ticks, row.input_tokens, row.output_tokens)),
            _cost(row.cost_usd, row.known_usd) + (" (estimated)" if row.estimated else ""),
        )
        for row in found.days
    ]
    show_table(("DAY", "ROUTINE", "TICKS", "INPUT", "OUTPUT", "COST"), rows)
    show(f"Since {found.since} ({found.tz}): {_cost(found.cost_usd, found.known_usd)}")


def _cost(whole: float | None, known: float) -> str:
    if whole is None:
        return f"{format_amount('usd', known)} + unknown" if known else "unknown"
    return format_amount("usd", whole)


def _show_budgets(budgets: Sequence[BudgetInfo]) -> None:
    rows = [
        (
            each.account,
            each.budget,
            format_amount(each.unit, each.spent),
            format_amount(each.unit, max(each.limit - each.spent, 0)),
            local_time(each.resets_at.timestamp(), each.tz) if each.resets_at else "never",
        )
        for each in budgets
    ]
    show_table(("BUDGET", "LIMIT", "SPENT", "LEFT", "RESETS"), rows)
