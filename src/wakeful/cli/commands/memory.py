"""`wakeful memory`: reading and correcting what agents remember."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from wakeful.cli.options import AsJson
from wakeful.cli.output import note, open_runtime, show, show_json
from wakeful.core.errors import UsageError
from wakeful.core.files import read_text
from wakeful.core.threads import in_thread
from wakeful.routines.memory import BLOCKS, check_block

Scope = Annotated[
    str,
    typer.Argument(metavar="SCOPE", help="A scope; or the routine or conversation that has none."),
]
Block = Annotated[str, typer.Option("--block", metavar="BLOCK", help="memory or user.")]
Entry = Annotated[str, typer.Argument(metavar="TEXT", help="The new entry.")]
Old = Annotated[str, typer.Argument(metavar="OLD", help="Text that only that entry holds.")]


async def list_scopes(as_json: AsJson = False) -> None:
    """List the scopes in which something is remembered."""
    async with open_runtime(looking=True) as runtime:
        scopes = await runtime.memory_scopes()
    if as_json:
        show_json(scopes)
    elif scopes:
        show("\n".join(scopes))
    else:
        note("Nothing is remembered yet.")


async def show_scope(scope: Scope, as_json: AsJson = False) -> None:
    """Show what is remembered in a scope."""
    async with open_runtime(looking=True) as runtime:
        blocks = await runtime.memory(scope)
    if as_json:
        show_json(blocks)
        return
    for block, entries in blocks.items():
        _show_block(block, entries)
    if not blocks:
        note(f"Nothing is remembered in {scope}. To see the scopes: wakeful memory list")


async def add(scope: Scope, text: Entry, block: Block = "memory") -> None:
    """Add an entry."""
    async with open_runtime() as runtime:
        _show_block(block, await runtime.remember(scope, text, block=block))


async def replace(scope: Scope, old: Old, text: Entry, block: Block = "memory") -> None:
    """Replace an entry."""
    async with open_runtime() as runtime:
        _show_block(block, await runtime.remember(scope, text, block=block, replacing=old))


async def remove(scope: Scope, old: Old, block: Block = "memory") -> None:
    """Remove an entry."""
    async with open_runtime() as runtime:
        _show_block(block, await runtime.forget(scope, old, block=block))


async def edit(scope: Scope, block: Block = "memory") -> None:
    """Edit a block in $VISUAL or $EDITOR, an entry to a line."""
    check_block(block)
    async with open_runtime() as runtime:
        before = (await runtime.memory(scope)).get(block, [])
        draft = await in_thread(partial(_edited, before))
        try:
            lines = read_text(draft, what="edited memory").splitlines()
            after = [" ".join(line.split()) for line in lines if line.strip()]
            if after != before:
                after = await runtime.internal.conversations.replace_memory(
                    scope, block, before, after
                )
        except UsageError as error:
            raise UsageError(f"{error} Your text is kept in {draft}.") from None
    draft.unlink()
    _show_block(block, after)


memory = {
    "list": list_scopes,
    "show": show_scope,
    "add": add,
    "replace": replace,
    "remove": remove,
    "edit": edit,
}


def _edited(entries: list[str]) -> Path:
    """Return a file that held the entries, once the editor has closed it."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    descriptor, draft = tempfile.mkstemp(".txt", "wakeful-memory-")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.writelines(f"{entry}\n" for entry in entries)
    # Through the shell, as git does, since the variable may hold flags.
    if status := subprocess.call(f"{editor} {shlex.quote(draft)}", shell=True):
        os.unlink(draft)
        raise UsageError(f"The editor ({editor}) ended with status {status}. Nothing was changed.")
    return Path(draft)


def _show_block(block: str, entries: list[str]) -> None:
    show(f"{block} ({sum(map(len, entries)):,} of {BLOCKS[block]:,} characters)", "bold")
    for entry in entries:
        show(f"- {entry}")
