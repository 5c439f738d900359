"""Memory: a few short entries in named blocks, which join every turn's system prompt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from wakeful.core.codec import encode
from wakeful.core.errors import ConflictError, UsageError
from wakeful.routines.memory import BLOCKS, PERSONAL_SCOPE, check_block
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.turn_context import MemoryOwner
from wakeful.store import conversations, memory, routines, scopes
from wakeful.store.query import Tx

_UNSCOPED = "unscoped:"


def owner_named(tx: Tx, name: str) -> MemoryOwner:
    """Return the owner that a person means: the scope, unless only something unscoped has the name.

    Where both exist, `unscoped:NAME` means the routine or conversation. The name of a person's
    chat, or of a routine made there, means the memory that those share.
    """
    scope, unscoped = MemoryOwner("scope", name), MemoryOwner("unscoped", name)
    if scopes.exists(tx, name) or memory.get(tx, scope):
        return scope
    if name.startswith(_UNSCOPED):
        return MemoryOwner("unscoped", name.removeprefix(_UNSCOPED))
    routine, conversation = routines.get(tx, name), conversations.get(tx, name)
    if PERSONAL_SCOPE in (routine and routine.spec.scope, conversation and conversation.scope):
        return MemoryOwner("scope", PERSONAL_SCOPE)
    has_no_scope = (routine and not routine.spec.scope) or (conversation and not conversation.scope)
    return unscoped if has_no_scope or memory.get(tx, unscoped) else scope


def owner_names(tx: Tx) -> list[str]:
    """Return the name of each owner that remembers something, as `owner_named` reads it."""
    found = [owner for owner in memory.owners(tx) if memory.get(tx, owner)]
    return sorted(name_of(tx, each) for each in found)


def name_of(tx: Tx, owner: MemoryOwner) -> str:
    """Return the name for which `owner_named` gives this owner."""
    return owner.name if owner_named(tx, owner.name) == owner else _UNSCOPED + owner.name


def blocks_of(tx: Tx, name: str) -> dict[str, list[str]]:
    return memory.get(tx, owner_named(tx, name))


def replace_block(tx: Tx, name: str, block: str, before: list[str], after: list[str]) -> list[str]:
    """Store a block that a person has edited, unless it has changed since they read it."""
    if blocks_of(tx, name).get(block, []) != before:
        raise ConflictError(f"The {block} block was changed by someone else meanwhile.")
    return rewrite(tx, owner_named(tx, name), block, after)


def adopt(tx: Tx, spec: RoutineSpec) -> None:
    """Give a new unscoped routine what was remembered under its name before it existed."""
    early = MemoryOwner("scope", spec.name)
    is_named_by_a_person = spec.traits.made_by == "person" and spec.parent is None
    if (
        is_named_by_a_person
        and not spec.scope
        and memory.get(tx, early)
        and not scopes.exists(tx, spec.name)
    ):
        memory.move(tx, early, "unscoped")


def forget_unscoped(tx: Tx, name: str) -> None:
    memory.forget(tx, MemoryOwner("unscoped", name))


def change(
    tx: Tx, owner: MemoryOwner, block: str, *, old: str | None, new: str | None
) -> list[str]:
    """Add `new`, remove the entry that holds `old`, or with both replace the one by the other."""
    check_block(block)
    entries = memory.get(tx, owner).get(block, [])
    at = len(entries) if old is None else _only_match(entries, old, block)
    added = [] if new is None else [" ".join(new.split())]
    return rewrite(tx, owner, block, [*entries[:at], *added, *entries[at + 1 :]])


def rewrite(tx: Tx, owner: MemoryOwner, block: str, entries: Sequence[str]) -> list[str]:
    check_block(block)
    kept = list(dict.fromkeys(entries))
    if not all(entry.strip() for entry in kept):
        raise UsageError("An entry cannot be blank.")
    if (size := sum(map(len, kept))) > BLOCKS[block]:
        raise UsageError(
            f"That would make the {block} block {size:,} characters long, and it holds "
            f"{BLOCKS[block]:,}. Shorten or remove entries first."
        )
    memory.put(tx, owner, block, kept)
    return kept


def for_prompt(blocks: Mapping[str, Sequence[str]]) -> str:
    return "\n\n".join(
        "\n".join([f"Your saved notes, block `{block}`:", *(f"- {entry}" for entry in entries)])
        for block, entries in blocks.items()
    )


def describe_block(tx: Tx, owner: MemoryOwner, block: str) -> str:
    """Return the block's present entries and how full it is, for an error message."""
    entries = memory.get(tx, owner).get(block, [])
    used = f"{sum(map(len, entries)):,} of {BLOCKS[block]:,} characters"
    return f"The block now holds {used}, in these entries: {encode(entries)}"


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
