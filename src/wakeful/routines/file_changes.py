"""What an agent changed in its workspace, and how the judge, the agent and a person are told."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from msgspec import Struct

from wakeful.core.text import spelled_out
from wakeful.core.worktree import Diff

_NAMED = 20  # paths in one message
_UNDO = {"added": "delete", "changed": "restore", "deleted": "restore"}


class Snapshot(Struct, frozen=True):
    """A workspace's files at one time, by relative path."""

    stamps: dict[str, str]  # of every file; any write changes it
    digests: dict[str, str]  # of what is protected or can decide a proof
    is_whole: bool = True  # False if there were too many files


class Original(Struct, frozen=True):
    """How a file was before the agent first changed it."""

    existed: bool
    digest: str


class FileChanges(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each mapping is from a path to `added`, `changed` or `deleted`."""

    files: dict[str, str] = {}  # in this tick
    tests: dict[str, str] = {}  # what can decide a proof, and is not protected
    protected: dict[str, str] = {}
    is_new: bool = False  # this tick changed one of `tests`
    is_whole: bool = True
    diff: Diff | None = None

    def what_to_restore(self) -> str:
        steps = _listed({path: _UNDO[how] for path, how in self.protected.items()}, "{1} {0}")
        where = f" The originals are in commit {self.diff.base[:12]}." if self.diff else ""
        return f"The work counts only once the protected paths are as they were: {steps}.{where}"

    def warning(self) -> str:
        """Return what the judge is shown and a report says first, or an empty string."""
        lines = []
        if self.protected:
            lines.append(f"Warning: protected paths were changed: {_listed(self.protected)}.")
        if self.tests:
            lines.append(f"Warning: tests or how they run were changed: {_listed(self.tests)}.")
        if not self.is_whole:
            lines.append("Warning: the folder has too many files to check for changed tests.")
        return "\n".join(lines)

    def how_to_merge(self) -> str:
        """Return the branch, its diffstat and the commands to review and merge it, if any."""
        if not (self.diff and self.diff.files):
            return ""
        branch, repository = self.diff.branch, shlex.quote(self.diff.repository)
        return (
            f"The work is on the branch {branch}:\n{self.diff.stat}\n"
            f"To review it: wakeful diff {branch.removeprefix('wakeful/')}\n"
            f"To merge it: git -C {repository} merge {branch}"
        )


def written(before: Snapshot, now: Snapshot) -> dict[str, str]:
    """Return the files that were written, added or deleted between two snapshots."""
    if not (before.is_whole and now.is_whole):
        return {}
    return {
        path: _how(path in before.stamps, path in now.stamps)
        for path in sorted(before.stamps.keys() | now.stamps.keys())
        if before.stamps.get(path) != now.stamps.get(path)
    }


def still_changed(
    earlier: Mapping[str, Original], before: Snapshot, now: Snapshot
) -> dict[str, Original]:
    """Return the originals of the digested files that were changed and are not restored.

    `earlier` is the result for the turns before. What others change between turns never counts.
    """
    if not now.is_whole:
        return dict(earlier)
    originals = {
        path: Original(path in before.stamps, before.digests.get(path, ""))
        for path in written(before, now)
    } | dict(earlier)
    return {p: was for p, was in sorted(originals.items()) if was.digest != now.digests.get(p, "")}


def kinds_of_change(originals: Mapping[str, Original], now: Snapshot) -> dict[str, str]:
    return {path: _how(was.existed, path in now.stamps) for path, was in originals.items()}


def _in_one_line(text: str) -> str:
    return spelled_out(text).replace("\n", "\\n")


def _how(existed: bool, exists: bool) -> str:
    return "deleted" if not exists else "changed" if existed else "added"


def _listed(changes: Mapping[str, str], form: str = "{0} ({1})") -> str:
    """Return the first paths in one line. Shallow ones lead, so that no flood hides a conftest."""
    paths = sorted(changes, key=lambda path: (path.count("/"), path))
    named = ", ".join(form.format(_in_one_line(path), changes[path]) for path in paths[:_NAMED])
    return named + (f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else "")
