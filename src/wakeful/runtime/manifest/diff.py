"""What differs between two versions of a routine, and the secrets that must not show in it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import unified_diff
from typing import Any, Literal

from msgspec import Struct

from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.core.codec import encode
from wakeful.core.errors import UsageError
from wakeful.core.text import clip, mask
from wakeful.routines.presets import ROUTINE_OPTIONS

FILE_PREFIX = "file:"  # of the origin of a routine that a file declares

Action = Literal["created", "changed", "revived", "pruned", "unchanged"]

# The keys in which an address with a secret is to be expected.
_ADDRESSES = {
    name for name, each in (ROUTINE_OPTIONS | AGENT_OPTIONS).items() if each.type.may_hold_secret
}
_MASKED = re.compile(r"://\S*\*\*\*")
_LONGEST_VALUE = 200


class Difference(Struct, frozen=True):
    """One key. None stands for its default."""

    key: str
    old: Any
    new: Any


class Change(Struct, frozen=True):
    type: Literal["routine", "budget"]
    name: str
    action: Action
    differences: list[Difference] = []
    notes: list[str] = []


class Applied(Struct, frozen=True):
    changes: list[Change]  # one for each budget and routine of the file, and each that is pruned
    undeclared: list[str]  # what `prune` would have stopped
    dry_run: bool


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Difference]:
    """Return the keys that differ, compared in full and given with secrets masked."""
    return [
        Difference(key, _masked(old.get(key)), _masked(new.get(key)))
        for key in {**new, **old}
        if old.get(key) != new.get(key) and key != "name"
    ]


def describe_change(change: Change) -> str:
    """Return a line for what happened, and one below it for each key."""
    subject = change.name if change.type == "routine" else f"budget {change.name}"
    lines = [f"{subject}: {change.action}"]
    for each in change.differences:
        if change.action == "created":
            lines.append(f"  {each.key} = {_shown(each.new)}")
        elif _is_long_text(each.old, each.new):
            lines += [f"  {each.key}:", *_changed_lines(each.old, each.new)]
        else:
            lines.append(f"  {each.key}: {_shown(each.old)} -> {_shown(each.new)}")
    return "\n".join(lines)


def hide_secrets(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _masked(value) if key in _ADDRESSES else value for key, value in table.items()}


def restore_secrets(table: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `hide_secrets`: a masked address stands for the stored one that looks like it."""
    restored = dict(table)
    for key in table.keys() & _ADDRESSES:
        was = stored.get(key, [])
        unclaimed = list(was) if isinstance(was, list) else [was]
        if isinstance(table[key], list):
            restored[key] = [_restored(key, each, unclaimed) for each in table[key]]
        else:
            restored[key] = _restored(key, table[key], unclaimed)
    return restored


def _restored(key: str, value: object, unclaimed: list[str]) -> object:
    if not (isinstance(value, str) and _MASKED.search(value)):
        return value
    for index, candidate in enumerate(unclaimed):
        if value in (candidate, mask(candidate)):
            return unclaimed.pop(index)
    raise UsageError(
        f"Bad `{key}`: {mask(value)[:_LONGEST_VALUE]} has a secret masked, and this store does "
        "not hold it. Write it out, name a ${VARIABLE}, or export with --secrets."
    )


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each) for each in value]
    return mask(value) if isinstance(value, str) else value


def _is_long_text(old: object, new: object) -> bool:
    """Return whether it is text so long that two could look the same once shortened."""
    are_texts = isinstance(old, str) and isinstance(new, str)
    return are_texts and old != new and max(len(encode(old)), len(encode(new))) > _LONGEST_VALUE


def _changed_lines(old: str, new: str) -> list[str]:
    compared = list(unified_diff(old.split("\n"), new.split("\n"), n=0, lineterm=""))[2:]
    return [f"    {line[0]} {line[1:]}" for line in compared if not line.startswith("@")]


def _shown(value: object) -> str:
    return "(default)" if value is None else clip(encode(value), _LONGEST_VALUE).replace("\n", " ")
