"""A routine's worktree and protected paths, at its creation and removal, and its diff."""

from __future__ import annotations

import os
from functools import partial

from msgspec.structs import replace

from wakeful.core.errors import ConflictError, UsageError
from wakeful.core.git import GitError
from wakeful.core.logs import log
from wakeful.core.protection import matcher, protected_in, relative_glob
from wakeful.core.text import spelled_out
from wakeful.core.threads import in_thread
from wakeful.core.worktree import Diff, Worktree
from wakeful.routines.spec import RoutineSpec
from wakeful.runtime.control.snapshots import (
    MOST_FILES,
    own_paths,
    proof_scripts,
    record_file,
    take_snapshot,
)
from wakeful.runtime.services import Services
from wakeful.store import routines

_NAMED = 5


async def plan(services: Services, spec: RoutineSpec) -> tuple[RoutineSpec, list[str]]:
    """Return the routine as it works in its worktree, with notes for its creator. Makes nothing."""
    workspace = spec.agent.workspace
    if workspace is None or not (workspace.worktree or workspace.protect):
        return spec, []
    if workspace.worktree and spec.per_replica:
        raise UsageError("`worktree` cannot go with `per_replica`: the replicas would share it.")
    old = await services.store.read(lambda tx: routines.get(tx, spec.name))
    earlier = old.spec.agent.workspace if old else None
    protect = tuple(relative_glob(glob, workspace.path) for glob in workspace.protect)
    workspace, home, notes = replace(workspace, protect=protect), services.settings.home, []
    if new := [glob for glob in protect if glob not in (earlier.protect if earlier else ())]:
        notes += await in_thread(partial(_check_globs, workspace.path, new, own_paths(services)))

    linked = earlier.linked if earlier else None
    if workspace.worktree and not (linked and linked.source == workspace.path):
        try:
            linked = await in_thread(partial(Worktree.plan, spec.name, workspace.path, home))
            notes += await in_thread(partial(_notes, linked, proof_scripts(spec)))
        except GitError as error:
            raise UsageError(f"Cannot use `worktree`. {error}") from error
    agent = spec.agent
    if workspace.worktree and linked:
        workspace = replace(workspace, path=linked.folder, linked=linked)
        is_tracked = (
            await in_thread(partial(linked.tracks, spec.checklist)) if spec.checklist else False
        )
        if spec.checklist and is_tracked:
            copy = linked.counterpart(spec.checklist) or spec.checklist  # where it ticks boxes
            spec, agent = replace(spec, checklist=copy), replace(agent, guarded=(copy,))
    return replace(spec, agent=replace(agent, workspace=workspace)), notes


async def create(services: Services, spec: RoutineSpec) -> None:
    """Make a new routine's worktree now, so that it starts from what its creator has committed."""
    if (worktree := _worktree_of(spec)) is None:
        return
    old = await services.store.read(lambda tx: routines.get(tx, spec.name))
    if old is None or _worktree_of(old.spec) != worktree:  # else it may be on another machine
        await in_thread(worktree.create)


async def start_afresh(services: Services, name: str) -> None:
    """Forget the changed tests of a routine that is done, since its last report named them."""
    old = await services.store.read(lambda tx: routines.get(tx, name))
    if old and old.state.status == "done":
        _forget_changes(services, old.spec)


async def diff(services: Services, name: str) -> Diff:
    spec = (await services.store.read(lambda tx: routines.require(tx, name))).spec
    if (worktree := _worktree_of(spec)) is None:
        raise ConflictError(f"{name} has no worktree, so it has no diff. Give it --worktree.")
    return await in_thread(partial(worktree.diff, patch=True))


async def clean_up(services: Services, spec: RoutineSpec) -> None:
    """Delete a removed routine's worktree and branch. What holds work stays, with a warning."""
    _forget_changes(services, spec)
    worktree = _worktree_of(spec)
    if worktree is None or worktree.name != spec.name:  # a follow-up only borrows it
        return
    try:
        for kept in await in_thread(worktree.remove):
            log.warning("%s", kept)
    except GitError as error:
        log.warning("What is left of %s and its worktree is kept. %s", worktree.branch, error)


def _worktree_of(spec: RoutineSpec) -> Worktree | None:
    return spec.agent.workspace.linked if spec.agent.workspace else None


def _forget_changes(services: Services, spec: RoutineSpec) -> None:
    if spec.agent.workspace:
        record_file(services, spec.name, spec.agent.workspace).unlink(missing_ok=True)


def _check_globs(folder: str, globs: list[str], own: set[str]) -> list[str]:
    snapshot = take_snapshot(folder, protected_in(folder, globs), (), own)
    if not snapshot.is_whole:
        raise UsageError(f"{folder} has over {MOST_FILES:,} files, too many for `protect`.")
    return [
        f"No file matches the protected path {glob}, so it only keeps one from being added."
        for glob in globs
        if not any(map(matcher([glob]), snapshot.stamps))
    ]


def _notes(worktree: Worktree, scripts: set[str]) -> list[str]:
    """Return what the creator may not expect of a new worktree."""
    notes = []
    if worktree.has_branch():
        notes.append(f"The branch {worktree.branch} exists, so the work goes on from there.")
    if paths := worktree.uncommitted():
        more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
        named = spelled_out(", ".join(paths[:_NAMED]))
        notes.append(f"Uncommitted work is left out of the worktree: {named}{more}.")
    for script in sorted(scripts):
        if worktree.ignores(os.path.join(worktree.source, script)):
            notes.append(f"Git ignores {script}, so the worktree lacks it.")
    if os.path.exists(os.path.join(worktree.repository, ".gitmodules")):
        notes.append("Submodules are left empty in the worktree.")
    if worktree.has_filtered_files():
        notes.append("Git filters such as LFS do not run in the worktree: files stay as stored.")
    return notes
