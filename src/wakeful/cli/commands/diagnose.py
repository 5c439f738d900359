"""`wakeful why` and `wakeful doctor`."""

from __future__ import annotations

from typing import Annotated

import typer

from wakeful.cli.commands.status import status
from wakeful.cli.options import AsJson
from wakeful.cli.output import FAILED, FINISHED, note, open_runtime, show, show_json
from wakeful.core.errors import StoreError
from wakeful.runtime.diagnostics.doctor import Finding

_STYLES = {"ok": None, "warning": "yellow", "problem": "red"}

_Live = Annotated[
    bool,
    typer.Option(
        "--live", help="Also have each model call a tool, and send each destination a test report."
    ),
]


async def why(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The routine, if any.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what a routine did last, why you heard nothing, what comes next, and how to fix it.

    With no NAME, this is `wakeful status`.
    """
    if name is None:
        await status(as_json)
        return
    async with open_runtime(looking=True) as runtime:
        found = await runtime.why(name)
    if as_json:
        show_json(found)
    else:
        show(found.text)


async def doctor(live: _Live = False, as_json: AsJson = False) -> int:
    """Check the store, workers, keys, destinations, and all that is overdue or waits.

    Without --live it contacts no model or destination. The exit code is 1 if there is a problem.
    """
    try:
        async with open_runtime(looking=not live) as runtime:
            findings = await runtime.doctor(live=live, announce=note)
    except StoreError as error:
        findings = [Finding("store", "problem", str(error))]
    if as_json:
        show_json(findings)
    else:
        for each in findings:
            fix = f" Run: {each.fix}" if each.fix else ""
            line = f"{each.level:<9}{each.check.replace('_', ' '):<14}{each.text}{fix}"
            show(line, _STYLES[each.level])
    return FAILED if any(each.level == "problem" for each in findings) else FINISHED
