"""The methods of `Runtime` for budgets, memory, diagnosis and maintenance.

Each method imports its work when called, so that a command pays only for what it uses.
"""

from __future__ import annotations

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from wakeful.core.errors import NotFoundError, StoreError, UsageError
from wakeful.core.logs import log
from wakeful.core.settings import Settings
from wakeful.core.threads import in_thread
from wakeful.routines.budgets import account_for
from wakeful.routines.spec import RoutineSpec
from wakeful.runtime.internal.api import Internal
from wakeful.runtime.peers import live_workers
from wakeful.runtime.services import Services
from wakeful.runtime.views import DeadLetter, dead_letter
from wakeful.store import feed, files, outbox
from wakeful.store.query import ALL_ROWS, Tx
from wakeful.store.sqlite import Sqlite

if TYPE_CHECKING:
    from wakeful.core.durations import Duration
    from wakeful.routines.presets import Preset, When
    from wakeful.routines.rehearsal import Rehearsal
    from wakeful.runtime.control.budgets import Limits
    from wakeful.runtime.diagnostics.doctor import Finding
    from wakeful.runtime.diagnostics.status import Status
    from wakeful.runtime.diagnostics.why import Why
    from wakeful.runtime.views import BudgetInfo, Spending
    from wakeful.store.workers import WorkerInfo

_UNTENDED = 86400.0  # a worker never leaves events this old
_TIDYING = 2.0  # how long pruning may hold up a command's exit


class Operations(ABC):
    internal: Internal

    @property
    @abstractmethod
    def _services(self) -> Services: ...

    # Budgets

    async def set_budget(
        self,
        *,
        cost: Limits | None = None,
        tokens: Limits | None = None,
        ticks: Limits | None = None,
        scope: str | None = None,
        shared: str | None = None,
        tz: str | None = None,
    ) -> list[BudgetInfo]:
        """Limit a scope, the routines that name a shared budget, or with neither everything.

        A limit is like `"2/day"`, or a list such as `["2/day", "30/month"]`. It replaces the
        earlier ones of its unit, and what has been spent still counts.
        """
        from wakeful.runtime.control.budgets import set_budget

        account = account_for(scope, shared)
        return await set_budget(
            self._services, account, {"usd": cost, "tokens": tokens, "ticks": ticks}, tz
        )

    async def clear_budget(self, *, scope: str | None = None, shared: str | None = None) -> None:
        from wakeful.runtime.control.budgets import clear_budget

        await clear_budget(self._services, account_for(scope, shared))

    async def budgets(self) -> list[BudgetInfo]:
        """Return the budgets that `set_budget` made. `usage` has the routines' own too."""
        from wakeful.runtime.control.budgets import budgets

        return await budgets(self._services)

    async def usage(
        self, *, days: int = 7, scope: str | None = None, tz: str | None = None
    ) -> Spending:
        """Return spend by day and routine, today included, and where each budget stands."""
        from wakeful.runtime.control.budgets import usage

        return await usage(self._services, days=days, scope=scope, tz=tz)

    async def rehearse(
        self,
        routine: str | Preset,
        *,
        start: When | None = None,
        span: Duration | None = None,
        cost_per_tick: float | None = None,
    ) -> Rehearsal:
        """Return when a routine, stored or not, would run in `span` (a week), and its cost.

        Nothing is called, sent or stored. From a `start`, it is walked as if new and due then.
        """
        from wakeful.routines.presets import options_of

        routines = self.internal.routines
        what: str | RoutineSpec
        if isinstance(routine, str):
            what = routine
        else:
            what = (await routines.draft(routine.kind, options_of(routine))).spec
        return await routines.rehearse(what, start=start, span=span, cost_per_tick=cost_per_tick)

    # Diagnosis

    async def status(self, *, scope: str | None = None, limit: int = 10) -> Status:
        """Return what needs a person, what is running and what is next: `limit` of each kind."""
        from wakeful.runtime.diagnostics.status import Within, read_status

        if type(limit) is not int or not 1 <= limit <= ALL_ROWS:
            raise UsageError(f"The limit must be a whole number above 0, not {limit!r}.")
        lease = self._services.settings.lease
        return await self._services.store.read(
            lambda tx: read_status(tx, Within(scope), lease=lease, limit=limit)
        )

    async def why(self, name: str, *, scope: str | None = None) -> Why:
        """Return what happened last, why nothing was heard, what comes next, and how to fix it."""
        from wakeful.runtime.diagnostics.why import why

        return await why(self._services, name, scope)

    async def doctor(
        self, *, live: bool = False, announce: Callable[[str], object] | None = None
    ) -> list[Finding]:
        """Check the store, workers, keys, destinations and all that waits. It reads everything.

        Args:
            live: Also have each model in use call a tool, and send each destination a test report.
            announce: Is told what `live` will spend and send, before anything is contacted.
        """
        from wakeful.runtime.diagnostics.doctor import doctor

        findings, survey = await doctor(self._services)
        if live and survey:
            from wakeful.runtime.diagnostics.live_checks import live_checks

            findings += await live_checks(self._services, survey, announce)
        return findings

    async def health(self) -> list[str]:
        """Return what is wrong, cheaply enough for a health probe. Empty is healthy."""
        from wakeful.runtime.diagnostics.doctor import health

        return await health(self._services)

    async def workers(self) -> list[WorkerInfo]:
        """Return the workers that are alive, in any process."""
        return await self._services.store.read(
            lambda tx: live_workers(tx, self._services.settings.lease)
        )

    # Dead letters

    async def dead_letters(self, *, scope: str | None = None) -> list[DeadLetter]:
        """Return the reports that could not be delivered, oldest first."""
        store = self._services.store
        dead = await store.read(
            lambda tx: outbox.find_sends(tx, ALL_ROWS, status="dead", scope=scope)
        )
        return [dead_letter(send) for send in dead]

    async def resend(self, id: str | None = None) -> int:
        """Queue a report's dead letters again, or all of them. Returns how many there were."""
        from wakeful.runtime.delivery.outbox import resend

        return await self._services.store.write(lambda tx: resend(tx, _report_id(id)))

    async def discard(self, id: str | None = None) -> int:
        """Give up on a report's dead letters, or on all. The report stays in the log."""

        def write(tx: Tx) -> int:
            dead = outbox.find_sends(tx, ALL_ROWS, status="dead", report=_report_id(id))
            if id is not None and not dead:
                raise NotFoundError(f"There is no dead letter {id[:100]!r}.")
            for send in dead:
                outbox.save(tx, send._replace(status="discarded"))
            return len(dead)

        return await self._services.store.write(write)

    # Memory

    async def memory_scopes(self) -> list[str]:
        """Return the names of the scopes, routines and conversations that remember something."""
        from wakeful.runtime.control import memory

        return await self._services.store.read(memory.owner_names)

    async def memory(self, scope: str) -> dict[str, list[str]]:
        """Return the entries of each block. A routine with no scope remembers under its name."""
        from wakeful.routines.presets import check_option
        from wakeful.runtime.control import memory

        check_option("scope", scope)
        return await self._services.store.read(lambda tx: memory.blocks_of(tx, scope))

    async def remember(
        self, scope: str, text: str, *, block: str = "memory", replacing: str | None = None
    ) -> list[str]:
        """Add an entry, or put it in place of the one that holds `replacing`. Returns the block."""
        return await self._change_memory(scope, block, old=replacing, new=text)

    async def forget(self, scope: str, text: str, *, block: str = "memory") -> list[str]:
        """Remove the one entry that holds the text. Returns the block."""
        return await self._change_memory(scope, block, old=text, new=None)

    async def _change_memory(
        self, scope: str, block: str, *, old: str | None, new: str | None
    ) -> list[str]:
        from wakeful.routines.presets import check_option
        from wakeful.runtime.control import memory

        check_option("scope", scope)
        return await self._services.store.write(
            lambda tx: memory.change(tx, memory.owner_named(tx, scope), block, old=old, new=new)
        )

    # Upkeep

    async def remove_scope(self, scope: str) -> int:
        """Delete a scope's routines, conversations, memory, approvals and reports, all at once.

        Whatever is running in it is cut off. Returns the number of routines.
        """
        from wakeful.routines.presets import check_option
        from wakeful.runtime.control import worktrees
        from wakeful.runtime.worker.retention import remove_scope

        check_option("scope", scope)
        removed = await self._services.store.write(lambda tx: remove_scope(tx, scope))
        for spec in removed:
            await worktrees.clean_up(self._services, spec)
        return len(removed)

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy a SQLite store as it is at one instant, to a new file, while workers go on."""
        backend = self._services.store.backend
        if not isinstance(backend, Sqlite):
            raise UsageError("The store is PostgreSQL: back it up with pg_dump --format=custom.")
        await in_thread(lambda: files.copy(backend.path, Path(path).expanduser().absolute()))


def copy_to_postgres(settings: Settings, url: str) -> dict[str, int]:
    """Copy a SQLite store that nobody has open. Returns each table's count of rows."""
    from wakeful.store.copying import copy_store

    return copy_store(settings.db, url, lease=settings.lease)


async def prune_if_untended(services: Services) -> None:
    """Prune the store if no worker has, so that one used only by short commands does not grow."""
    try:
        if await services.store.read(feed.age) > _UNTENDED:
            from wakeful.runtime.worker.retention import prune

            async with asyncio.timeout(_TIDYING):
                await prune(services)
    except TimeoutError:
        log.info("Pruning was cut short. A later command goes on with it.")
    except StoreError as error:  # the command's own work is done, and must not look failed
        log.warning("Old history was not pruned. %s", error)


def _report_id(id: str | None) -> str | None:
    if id is not None and not id.isprintable():
        raise NotFoundError(f"There is no dead letter {id[:100]!r}.")
    return id
