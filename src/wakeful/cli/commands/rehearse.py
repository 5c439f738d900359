"""`wakeful rehearse`, which `--dry-run` shares."""

from __future__ import annotations

from typing import Annotated

from wakeful.cli.flag_groups import REHEARSAL
from wakeful.cli.options import Flags, Name
from wakeful.cli.output import open_runtime, show, show_json
from wakeful.core.errors import UsageError
from wakeful.routines.spec import RoutineSpec
from wakeful.runtime.diagnostics import rehearsal
from wakeful.runtime.runtime import Runtime


async def rehearse(name: Name, flags: Annotated[Flags, REHEARSAL]) -> None:
    """Show when a routine would run, when budgets would be used up, and what it would cost.

    Nothing is called, sent, run or stored.
    """
    async with open_runtime(looking=True) as runtime:
        await show_rehearsal(runtime, name, flags)


async def show_rehearsal(runtime: Runtime, routine: str | RoutineSpec, flags: Flags) -> None:
    start, span, cost = flags.get("from"), flags.get("for"), _cost(flags.get("cost_per_tick"))
    found = await runtime.internal.routines.rehearse(
        routine, start=start, span=span, cost_per_tick=cost
    )
    if "json" in flags:
        show_json(found)
    else:
        show(rehearsal.describe_rehearsal(found))


def _cost(text: str | None) -> float | None:
    try:
        return None if text is None else float(text.strip().removeprefix("$"))
    except ValueError:
        raise UsageError(f"--cost-per-tick takes dollars, like 0.05, not {text!r}.") from None
