"""`wakeful rehearse`, and the printer that `--dry-run` shares with it."""

from __future__ import annotations

from typing import Annotated

import typer

from wakeful.cli.common import open_runtime, show, show_json
from wakeful.cli.flags import AsJson, Name
from wakeful.core.errors import UsageError
from wakeful.routines.rehearsal import Rehearsal
from wakeful.runtime.rehearsal import describe_rehearsal

Start = Annotated[
    str | None,
    typer.Option("--from", metavar="TIME", help="Walk it as if it were new and due then."),
]
Span = Annotated[
    str | None, typer.Option("--for", metavar="DURATION", help="How long a span. By default 7d.")
]
CostPerTick = Annotated[
    str | None,
    typer.Option("--cost-per-tick", metavar="DOLLARS", help="Instead of its history's mean."),
]


async def rehearse(
    name: Name,
    start: Start = None,
    span: Span = None,
    cost_per_tick: CostPerTick = None,
    as_json: AsJson = False,
) -> None:
    """Show when a routine would run, where budgets would bite, and what it would cost.

    Nothing is called, sent, run or stored.
    """
    cost = read_cost(cost_per_tick)
    async with open_runtime(looking=True) as runtime:
        found = await runtime.rehearse(name, start=start, span=span, cost_per_tick=cost)
    show_rehearsal(found, as_json=as_json)


def read_cost(text: str | None) -> float | None:
    try:
        return None if text is None else float(text.strip().removeprefix("$"))
    except ValueError:
        raise UsageError(f"--cost-per-tick takes dollars, like 0.05, not {text!r}.") from None


def show_rehearsal(found: Rehearsal, *, as_json: bool = False) -> None:
    if as_json:
        show_json(found)
    else:
        show(describe_rehearsal(found))
