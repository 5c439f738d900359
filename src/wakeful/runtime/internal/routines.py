"""`Runtime.internal.routines`: creating and changing routines from any frontend."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wakeful.agents.spec import AgentSpec
from wakeful.core.errors import NotFoundError
from wakeful.core.worktree import Diff
from wakeful.routines import transitions
from wakeful.routines.rehearsal import Rehearsal
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Routine
from wakeful.runtime.control import commands, create, guests, worktrees
from wakeful.runtime.control.rights import rights_of
from wakeful.runtime.diagnostics.rehearsal import rehearse
from wakeful.runtime.manifest import apply, export
from wakeful.runtime.manifest.diff import Applied
from wakeful.runtime.services import live_routines
from wakeful.runtime.views import Details, Draft, Edited, Rights, Stored
from wakeful.store import expiring_keys, routines
from wakeful.store.query import Tx

if TYPE_CHECKING:
    from wakeful.runtime.internal.api import Internal


class Routines:
    """Options are a flat mapping, of a routine's and its agent's together."""

    def __init__(self, internal: Internal) -> None:
        self._internal = internal

    async def draft(self, kind: str, options: Mapping[str, Any]) -> Draft:
        """Check the options, and return what `store` would store."""
        return await create.draft(self._internal._services, kind, options)

    async def draft_from_request(self, kind: str, options: Mapping[str, Any]) -> Draft:
        """Check options as `draft` does, for a request from the network, which cannot name code."""
        create.refuse_code(options, "request")
        return await self.draft(kind, options)

    def preview(self, drafted: Draft) -> Routine:
        """Return the routine as it would stand if it were new now. A past time is refused."""
        return Routine(drafted.spec, transitions.create(drafted.spec, self._internal.clock.now()))

    async def store(self, drafted: Draft, *, restart: bool) -> Stored:
        stored = await create.store(self._internal._services, drafted, restart=restart)
        self._internal._look_again()
        return stored

    async def edit(
        self, name: str, changes: Mapping[str, Any], *, folder: str = "", is_request: bool = False
    ) -> Edited:
        if is_request:
            create.refuse_code(changes, "request")
        edited = await create.edit(self._internal._services, name, changes, folder=folder)
        self._internal._look_again()
        return edited

    async def preview_edit(self, name: str, changes: Mapping[str, Any]) -> Edited:
        """Return what `edit` would, for a request from the network, and store nothing."""
        create.refuse_code(changes, "request")
        return await create.edit(self._internal._services, name, changes, dry_run=True)

    def preview_replacing(self, old: Routine, drafted: Draft) -> Routine:
        """Return the routine as it would stand if the draft replaced it now."""
        now = self._internal.clock.now()
        return Routine(drafted.spec, transitions.change(old, drafted.spec, now, restart=True))

    async def enqueue(
        self,
        prompt: str,
        when: Any,
        key: str | None,
        deliver: bool,
        options: dict[str, Any],
        *,
        is_request: bool = False,
    ) -> Routine:
        if is_request:
            create.refuse_code(options, "request")
        job = await create.enqueue(self._internal._services, prompt, when, key, deliver, options)
        self._internal._look_again()
        return job

    async def remove(self, name: str, scope: str | None = None) -> None:
        """Delete a routine, and its worktree unless that holds unmerged work."""

        def write(tx: Tx) -> RoutineSpec:
            spec = routines.require(tx, name, scope).spec
            commands.remove(tx, name)
            return spec

        services = self._internal._services
        await worktrees.clean_up(services, await services.store.write(write))

    async def diff(self, name: str) -> Diff:
        return await worktrees.diff(self._internal._services, name)

    async def details(self, name: str) -> Details:
        """Return a routine with its options and the length of its backlog."""

        def read(tx: Tx) -> Details:
            routine = routines.require(tx, name)
            return Details(
                routine, commands.all_options(tx, routine), routines.backlog_size(tx, name)
            )

        return await self._internal._services.store.read(read)

    async def find(self, name: str) -> Routine | None:
        return await self._internal._services.store.read(lambda tx: routines.get(tx, name))

    def live(self) -> AsyncIterator[Routine]:
        """Iterate over the routines that are active or paused."""
        return live_routines(self._internal._services)

    async def rights(self, spec: RoutineSpec) -> Rights:
        """Return what the routine's agent may do. This starts its MCP servers."""
        return await rights_of(self._internal._services, spec)

    async def rehearse(self, routine: str | RoutineSpec | Routine, **span: Any) -> Rehearsal:
        return await rehearse(self._internal._services, routine, **span)

    async def pause_now(self, name: str) -> None:
        """Pause a routine that is active or paused, and interrupt its running tick."""

        def write(tx: Tx) -> None:
            routine = routines.get(tx, name)
            if routine and routine.state.status in routines.LIVE:
                commands.pause(tx, name, now=True)

        await self._internal._services.store.write(write)

    async def receive(
        self, name: str, text: str, *, heading: str, key: str | None, key_lasts: float
    ) -> bool:
        """Store a webhook's event. Returns False if one with that key came not long ago."""

        def write(tx: Tx) -> bool:
            if (routine := routines.get(tx, name)) is None:
                raise NotFoundError(f"There is no routine named {name[:100]!r}.")
            if key and expiring_keys.until(tx, f"webhook {name} {key}"):
                return False
            commands.receive(tx, routine.spec.name, text, heading=heading)
            if key:
                expiring_keys.put(tx, f"webhook {name} {key}", tx.now + key_lasts)
            return True

        return await self._internal._services.store.write(write)

    # Files

    async def apply(self, text: str, **how: Any) -> Applied:
        return await apply.apply(self._internal._services, text, **how)

    async def apply_file(self, path: str | os.PathLike[str], **how: bool) -> Applied:
        return await apply.apply_file(self._internal._services, path, **how)

    async def export(self, names: Sequence[str] = (), *, secrets: bool = False) -> export.Exported:
        return await export.export(self._internal._services, names, secrets=secrets)

    # Guests, who see and change only what was made through their own frontend

    async def create_for_guest(
        self, frontend: str, kind: str, options: Mapping[str, Any], *, agent: AgentSpec | None
    ) -> tuple[Stored, list[str]]:
        """Store a guest's routine. Returns it with the notes for its creator."""
        services = self._internal._services
        drafted = await guests.draft(
            services, kind, options, frontend=frontend, conversation=None, notify=None, agent=agent
        )
        stored = await services.store.write(lambda tx: guests.store(tx, services.settings, drafted))
        return stored, drafted.notes

    async def of_guest(self, frontend: str, *, live: bool) -> list[Routine]:
        store = self._internal._services.store
        return await store.read(lambda tx: guests.own_routines(tx, frontend, live=live))

    async def get_for_guest(self, frontend: str, name: str) -> Routine:
        store = self._internal._services.store
        return await store.read(lambda tx: guests.require_own(tx, frontend, name))

    async def stop_for_guest(self, frontend: str, name: str) -> Routine:
        def write(tx: Tx) -> Routine:
            guests.require_own(tx, frontend, name)
            return commands.stop(tx, name)

        return await self._internal._services.store.write(write)
