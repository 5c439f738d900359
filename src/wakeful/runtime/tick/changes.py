"""Following what a turn does to its workspace's files, and committing that in a worktree.

The snapshot from before the turn is kept in a file in Wakeful's home, so it outlasts a crash. The
same file remembers the tests and protected paths that earlier turns changed and did not restore.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from wakeful.agents.base import BaseAgent
from wakeful.core.codec import well_formed
from wakeful.core.errors import UsageError
from wakeful.core.git import GitError
from wakeful.core.protection import protected_in
from wakeful.core.text import clip, printable
from wakeful.core.threads import in_thread
from wakeful.core.workspace import Workspace
from wakeful.core.worktree import Diff
from wakeful.routines.conditions import conditions
from wakeful.routines.file_changes import (
    FileChanges,
    Original,
    Snapshot,
    kinds_of_change,
    still_changed,
    written,
)
from wakeful.routines.proof_files import decides_proof
from wakeful.routines.state import Evidence
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.control.snapshots import (
    MOST_FILES,
    own_paths,
    proof_scripts,
    record_file,
    take_snapshot,
)
from wakeful.runtime.services import Services
from wakeful.store import routines

T = TypeVar("T")


class _Record(msgspec.Struct, frozen=True):
    created: float  # when its routine was, since a later one may take the name
    turn: str = ""
    before: Snapshot | None = None  # until a turn has been followed to its end
    originals: dict[str, Original] = {}


async def prepare(context: TurnContext, agent: BaseAgent | None) -> None:
    """Make the worktree, if the work needs one and it is missing."""
    workspace = context.agent.workspace or (agent.workspace if agent else None)
    if workspace and workspace.linked:
        await _blocking(workspace.linked.create)
    elif workspace:
        workspace.refuse_unlinked()
    if context.routine and context.source != "follow_up" and agent and agent.workspace:
        _refuse_unguarded(context.agent.workspace, agent.workspace)


def _refuse_unguarded(stored: Workspace | None, agents: Workspace) -> None:
    """Raise if the routine was stored without a guard that its agent asks for.

    A `Client` and a `PerScope` store routines without seeing the agent's workspace.
    """
    if agents.protect and not (stored and stored.protect):
        raise UsageError(
            "Its agent protects paths, but the routine was added without that agent's workspace. "
            "Add it through a Runtime that is given the Agent itself."
        )
    if agents.sandbox and stored and not stored.sandbox:
        raise UsageError(
            "Its agent has a sandbox, but the routine's shell probes would run outside it. "
            "Use callables as probes, or add it through a Runtime that is given the Agent itself."
        )


async def follow(services: Services, context: TurnContext, turn: str) -> Tracker | None:
    """Take the snapshot from before a turn. Returns None if its files are of no concern."""
    workspace, owner = context.agent.workspace, context.payer or context.conversation
    if workspace is None or not context.agent.answers:
        return None
    is_guarded = workspace.linked or workspace.protect
    if not (is_guarded or (context.routine and context.may_act)):
        return None
    routine = await services.store.read(lambda tx: routines.get(tx, owner))
    spec = routine.spec if routine else None
    has_ending = bool(spec and conditions(spec))
    if not (is_guarded or has_ending or (spec and spec.check)):
        return None
    file = record_file(services, owner, workspace)
    tracker = Tracker(workspace, context, turn, proof_scripts(spec), file, own_paths(services))
    created = routine.state.started_at if routine else 0
    await _blocking(partial(tracker.start, created, remembers_tests=has_ending))
    return tracker


@dataclass
class Tracker:
    """Follows the files of one turn."""

    workspace: Workspace
    context: TurnContext
    turn: str
    scripts: set[str]
    file: Path
    own: set[str]

    def start(self, created: float, *, remembers_tests: bool) -> None:
        record = _Record(created)
        if self.file.exists():
            try:
                stored = msgspec.json.decode(self.file.read_bytes(), type=_Record)
            except msgspec.DecodeError as error:
                raise UsageError(f"{self.file} is damaged ({error}). Delete it.") from error
            record = stored if stored.created == created else record
        if record.before is None:
            originals = record.originals
            if not remembers_tests and record.turn != self.turn:  # they have been reported
                originals = {p: was for p, was in originals.items() if self._is_protected(p)}
            record = _Record(created, self.turn, self._snapshot(), originals)
            self._save(record)
        self._record = record

    async def look(self) -> FileChanges:
        """Return what has changed so far. Git waits until the agent's processes have ended."""
        return (await _blocking(self._compare))[0]

    async def finish(self, evidence: Evidence) -> None:
        """Commit the turn's work, and add what its probes changed to the evidence."""
        now = await _blocking(partial(self._finish, evidence.result.text))
        # The proof ran on the files as they were, even if running it put them back.
        seen = evidence.changes or now
        protected, tests = seen.protected | now.protected, seen.tests | now.tests
        evidence.changes = replace(now, protected=protected, tests=tests)

    def _finish(self, reply: str) -> FileChanges:
        diff = None
        if worktree := self.workspace.linked:
            context = self.context
            what = f"tick {context.tick}" if context.routine else "reply"
            subject = f"{context.routine or context.conversation}: {what}"
            worktree.commit(subject, clip(printable(well_formed(reply)), 2000), key=self.turn)
            diff = worktree.diff()
        changes, originals = self._compare(diff)
        if originals:
            self._save(_Record(self._record.created, self.turn, None, originals))
        else:
            self.file.unlink(missing_ok=True)
        return changes

    def _compare(self, diff: Diff | None = None) -> tuple[FileChanges, dict[str, Original]]:
        before, now = self._record.before, self._snapshot()
        assert before
        originals = still_changed(self._record.originals, before, now)
        files, notable = written(before, now), kinds_of_change(originals, now)
        is_new = any(before.digests.get(path) != now.digests.get(path) for path in notable)
        if diff and (worktree := self.workspace.linked):  # its branch may hold older work
            inside = os.path.relpath(self.workspace.path, worktree.root)
            on_branch = {os.path.relpath(path, inside): how for path, how in diff.files.items()}
            notable |= {
                path: how
                for path, how in on_branch.items()
                if self._is_protected(path) or decides_proof(path, self.scripts)
            }
        protected = {path: how for path, how in notable.items() if self._is_protected(path)}
        changes = FileChanges(
            files=files,
            tests={path: how for path, how in notable.items() if path not in protected},
            protected=protected,
            is_new=is_new,
            is_whole=before.is_whole and now.is_whole,
            diff=diff,
        )
        return changes, originals

    @cached_property
    def _is_protected(self) -> Callable[[str], bool]:
        return protected_in(self.workspace.path, self.workspace.protect)

    def _snapshot(self) -> Snapshot:
        snapshot = take_snapshot(self.workspace.path, self._is_protected, self.scripts, self.own)
        if self.workspace.protect and not snapshot.is_whole:
            folder = self.workspace.path
            raise UsageError(f"{folder} has over {MOST_FILES:,} files, too many for --protect.")
        return snapshot

    def _save(self, record: _Record) -> None:
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.file.with_suffix(".new")
        with open(draft, "wb") as file:
            file.write(msgspec.json.encode(record))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.file)


async def _blocking(work: Callable[[], T]) -> T:
    """Run `work` in a thread. A failure of git pauses the routine, since a person must mend it."""
    try:
        return await in_thread(work)
    except GitError as error:
        raise UsageError(str(error)) from error
