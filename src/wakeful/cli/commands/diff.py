"""`diff`: the work in a routine's worktree."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from wakeful.cli.options import AsJson, Name
from wakeful.cli.output import note, open_runtime, show, show_json

_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}


async def diff(
    name: Name,
    stat: Annotated[bool, Option("--stat", help="Show only how much each file changed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the work in a routine's worktree that is not merged yet, committed or not."""
    async with open_runtime(looking=True) as runtime:
        work = await runtime.diff(name)
    if as_json:
        show_json(work)
    elif not work.files:
        note(f"The branch {work.branch} holds no unmerged changes.")
    elif stat:
        show(work.stat)
    else:
        for line in work.patch.split("\n"):
            show(line, _STYLES.get(line[:1]))
