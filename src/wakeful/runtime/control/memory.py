"""Memory: a few short entries in named blocks, which join every turn's system prompt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from wakeful.core.codec import encode
from wakeful.core.errors import UsageError, suggest
from wakeful.store import memory
from wakeful.store.query import Tx

BLOCKS = {"memory": 2200, "user": 1375}  # and how many characters each holds


def change(tx: Tx, scope: str, block: str, *, old: str | None, new: str | None) -> list[str]:
    """Add `new`, remove the entry that holds `old`, or with both replace the one by the other."""
    check_block(block)
    entries = memory.get(tx, scope).get(block, [])
    at = len(entries) if old is None else _only_match(entries, old, block)
    added = [] if new is None else [" ".join(new.split())]
    return rewrite(tx, scope, block, [*entries[:at], *added, *entries[at + 1 :]])


def rewrite(tx: Tx, scope: str, block: str, entries: Sequence[str]) -> list[str]:
    check_block(block)
    kept = list(dict.fromkeys(entries))
    if not all(entry.strip() for entry in kept):
        raise UsageError("An entry cannot be blank.")
    if (size := sum(map(len, kept))) > BLOCKS[block]:
        raise UsageError(
            f"That would make the {block} block {size:,} characters long, and it holds "
            f"{BLOCKS[block]:,}. Shorten or remove entries first."
        )
    memory.put(tx, scope, block, kept)
    return kept


def for_prompt(blocks: Mapping[str, Sequence[str]]) -> str:
    return "\n\n".join(
        "\n".join([f"Your saved notes, block `{block}`:", *(f"- {entry}" for entry in entries)])
        for block, entries in blocks.items()
    )


def describe_block(tx: Tx, scope: str, block: str) -> str:
    """Return the block's present entries and how full it is, for an error message."""
    entries = memory.get(tx, scope).get(block, [])
    used = f"{sum(map(len, entries)):,} of {BLOCKS[block]:,} characters"
    return f"The block now holds {used}, in these entries: {encode(entries)}"


def check_block(block: str) -> None:
    if block not in BLOCKS:
        hint = suggest(block, BLOCKS) or f" The blocks are {' and '.join(BLOCKS)}."
        raise UsageError(f"There is no block {block!r}.{hint}")


def _only_match(entries: list[str], text: str, block: str) -> int:
    if text in entries:
        return entries.index(text)
    matches = [at for at, entry in enumerate(entries) if text and text in entry]
    if not matches and (loose := _loosely(text)):
        matches = [at for at, entry in enumerate(entries) if loose in _loosely(entry)]
    if len(matches) != 1:
        raise UsageError(f"{len(matches)} entries of the {block} block hold {text!r}, not one.")
    return matches[0]


def _loosely(text: str) -> str:
    """Normalise what a quotation often changes: case, spacing, a bullet, quotes, a full stop."""
    return " ".join(text.casefold().split()).removeprefix("- ").strip("\"'`.… ")
