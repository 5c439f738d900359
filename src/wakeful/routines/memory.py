"""The blocks of an agent's memory."""

from __future__ import annotations

from wakeful.core.errors import UsageError, suggest

PERSONAL_SCOPE = "@me"  # of a person's own chats, and so of the routines that they make there
BLOCKS = {"memory": 2200, "user": 1375}  # and how many characters each holds


def check_block(block: str) -> None:
    if block not in BLOCKS:
        hint = suggest(block, BLOCKS) or f" The blocks are {' and '.join(BLOCKS)}."
        raise UsageError(f"There is no block {block!r}.{hint}")
