"""The data of the dashboard's pages. Each is read in one transaction, so it is consistent."""

from __future__ import annotations

from typing import NamedTuple

from wakeful.core.clock import machine_zone
from wakeful.core.errors import NotFoundError
from wakeful.core.messages import Message
from wakeful.routines.budgets import GLOBAL, Balance
from wakeful.routines.spec import Budget
from wakeful.routines.state import AWAITING, Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.control.memory import name_of
from wakeful.runtime.peers import live_workers
from wakeful.runtime.views import (
    DeadLetter,
    RoutineInfo,
    TickInfo,
    dead_letter,
    routine_info,
    tick_info,
)
from wakeful.store import feed, ledger, memory, outbox, pages, routines, ticks, turns
from wakeful.store.query import Tx
from wakeful.store.workers import WorkerInfo

_ROWS, _STRIP, _TIMELINE = 50, 20, 30


class Row(NamedTuple):
    info: RoutineInfo
    state: str  # the status, or for an active routine what it is about
    ticks: list[TickInfo]
    balances: list[Balance]  # its own before wider ones, and the fullest first

    @property
    def recent_cost(self) -> float | None:
        known = [tick.cost_usd for tick in self.ticks if tick.cost_usd is not None]
        return sum(known) if len(known) == len(self.ticks) or any(known) else None


class Overview(NamedTuple):
    rows: list[Row]
    has_more: bool
    counts: dict[str, int]
    workers: list[WorkerInfo]
    today: float
    overall: Balance | None
    strip: int = _STRIP


class RoutinePage(NamedTuple):
    row: Row
    shown: TickInfo | None
    messages: list[Message]


class MemoryPage(NamedTuple):
    owners: dict[str, dict[str, list[str]]]  # the entries of each block, by owner
    has_more: bool


def overview(tx: Tx, search: str, status: str, page: int, lease: float) -> Overview:
    skip = (page - 1) * _ROWS
    names = pages.search_routines(tx, search, status, skip=skip, limit=_ROWS + 1)
    shared: dict[tuple[str, Budget], Balance] = {}
    undelivered = pages.with_dead_letters(tx)
    overall = [(GLOBAL, each) for each in ledger.all_budgets(tx).get(GLOBAL, ())]
    return Overview(
        rows=[
            _row(tx, routines.require(tx, name), _STRIP, None, shared, undelivered)
            for name in names[:_ROWS]
        ],
        has_more=len(names) > _ROWS,
        counts=routines.count_by_status(tx),
        workers=live_workers(tx, lease),
        today=ledger.balance(tx, GLOBAL, Budget("usd", 0, "day", machine_zone())).spent,
        overall=next(iter(_balances(tx, overall, shared)), None),
    )


def routine(tx: Tx, name: str, number: int | None, before: int | None) -> RoutinePage:
    """Return a routine's page, with that tick's transcript or else the newest one."""
    found = routines.require(tx, name)
    row = _row(tx, found, _TIMELINE, before, {}, pages.with_dead_letters(tx))
    if number is None and row.ticks:
        ran = [tick for tick in row.ticks if tick.outcome not in ("skipped", "missed")]
        number = (ran or row.ticks)[-1].number
    tick = ticks.get(tx, name, number) if number else None
    if number and tick is None:
        raise NotFoundError(f"{name} has no tick {number}.")
    messages = turns.transcript(tx, tick.turn) if tick and tick.turn else []
    return RoutinePage(row, tick_info(tick) if tick else None, messages)


def remembered(tx: Tx, search: str, page: int) -> MemoryPage:
    """Return a page of the owners of memory whose name holds the text."""
    found = [each for each in memory.owners(tx) if search.casefold() in each.name.casefold()]
    blocks = {each: memory.get(tx, each) for each in found[(page - 1) * _ROWS : page * _ROWS]}
    owners = {name_of(tx, owner): entries for owner, entries in blocks.items() if entries}
    return MemoryPage(owners, len(found) > page * _ROWS)


def dead_letters(tx: Tx) -> tuple[list[DeadLetter], int]:
    """Return the newest dead letters, newest first, and how many there are."""
    newest = outbox.find_sends(tx, _ROWS, status="dead")
    return [dead_letter(each) for each in reversed(newest)], outbox.unsent_counts(tx)["dead"]


def feed_position(tx: Tx, conversation: str | None) -> int:
    """Return the feed position from which a page receives all of a reply that is streaming."""
    unfinished = turns.unfinished(tx, conversation) if conversation else None
    if unfinished and not unfinished.turn.parked:
        return pages.batch_before(tx, unfinished.turn.started_at)
    return feed.newest(tx)


def _row(
    tx: Tx,
    found: Routine,
    limit: int,
    before: int | None,
    shared: dict[tuple[str, Budget], Balance],
    undelivered: set[str],
) -> Row:
    info = routine_info(found)
    recent = [tick_info(each) for each in ticks.newest(tx, info.name, limit, before=before)]
    state = info.status
    if open_tick := ticks.get(tx, info.name, found.state.open_tick or 0):
        doing = open_tick.reason if open_tick.reason in AWAITING else open_tick.outcome
        state = doing if state == "active" else state
    elif state == "active" and info.reason == "budget":
        state = "budget_spent"
    elif state == "active" and info.streak:
        state = "failing"
    elif state == "done" and info.met is False:
        state = "not_met"
    elif found.trouble == "failed":
        state = "failed"
    elif state in ("active", "done") and info.name in undelivered:
        state = "undelivered"
    elif state in ("active", "done") and found.open_alerts:
        state = "alert"
    return Row(
        info, state, recent, _balances(tx, ledger.binding(tx, TurnContext.of(found.spec)), shared)
    )


def _balances(
    tx: Tx, binding: list[tuple[str, Budget]], shared: dict[tuple[str, Budget], Balance]
) -> list[Balance]:
    """Return a routine's balances. `shared` caches those of budgets that bind many routines."""
    for each in binding:
        if each not in shared:
            shared[each] = ledger.balance(tx, *each)
    return sorted(
        (shared[each] for each in binding),
        key=lambda each: (not each.account.startswith("routine:"), -each.spent / each.budget.limit),
    )
