"""Deleting old history once a day, and a whole scope on request."""

from __future__ import annotations

from functools import partial

from wakeful.core.settings import Settings
from wakeful.routines.clock_jumps import TOLERATED
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.turn_context import MemoryOwner
from wakeful.runtime.control import commands
from wakeful.runtime.services import Services
from wakeful.runtime.transactions import limits, turn_end
from wakeful.store import (
    conversations,
    early_results,
    expiring_keys,
    memory,
    notice_groups,
    outbox,
    pruning,
    routines,
    scopes,
    ticks,
)
from wakeful.store.pruning import Cutoffs, Rule
from wakeful.store.query import Row, Tx

EVENTS_KEPT = 3600.0

_DAY = 86400.0
_LONGEST_PERIOD = 32 * _DAY  # of a budget
_MARK = "pruned"
_RETRY = 600.0  # until then, a pass that has begun is left to whoever began it

_Place = tuple[int, Row | None]  # a rule, and the key that it has reached


async def prune(services: Services, *, ahead: float = 0) -> float:
    """Make a pass over the store, unless some process lately has. Return when the next is due.

    `ahead` is how far the clock has just jumped. That time does not count toward history's age.
    """
    if until := await services.store.write(_claim):
        return until
    now = services.clock.now() - ahead
    place: _Place | None = (0, None)
    while place:
        place = await services.store.write(partial(_prune_some, services.settings, now, place))
    next_at = services.clock.now() + min(max(services.settings.retention or _DAY, _RETRY), _DAY)
    await services.store.write(lambda tx: expiring_keys.put(tx, _MARK, next_at))
    return next_at


def clock_went_back(tx: Tx) -> bool:
    """Return whether the next pass is further off than any pass would set it."""
    return (expiring_keys.until(tx, _MARK) or 0) > tx.now + _DAY + TOLERATED


def reschedule(tx: Tx) -> None:
    """Make a pass due now."""
    expiring_keys.forget(tx, _MARK)


def _claim(tx: Tx) -> float | None:
    if not (until := expiring_keys.until(tx, _MARK)):
        expiring_keys.put(tx, _MARK, tx.now + _RETRY)
    return until


def _prune_some(settings: Settings, trusted: float, place: _Place, tx: Tx) -> _Place | None:
    """Prune until one slice is full, so that other writes never wait for long."""
    now = min(tx.now, trusted)
    before = now - settings.retention
    cutoffs = Cutoffs(
        history=before,
        spend=min(before, now - _LONGEST_PERIOD),
        events=tx.now - EVENTS_KEPT,
        workers=tx.real_now - _DAY,
        now=tx.now,
    )
    rules = _ALL if settings.retention else pruning.LAPSED
    first, after = place
    for number, rule in enumerate(rules[first:], first):
        if after := rule.apply(tx, after or rule.start, cutoffs):
            return number, after
    return None


def _remove_if_old(tx: Tx, row: Row, cutoffs: Cutoffs) -> None:
    routine = routines.require(tx, name := row[0])
    history = ticks.newest(tx, name, None)
    # One that was stopped before it ran has no tick to tell its age.
    due = routine.spec.schedule.at or routine.state.started_at + (routine.spec.schedule.every or 0)
    if not history and due >= cutoffs.history:
        return
    if any(tick.reason == "budget" for tick in history):
        limits.forget_routine(tx, name)
    pruning.remove_finished(tx, name, cutoffs)


_ALL: tuple[Rule, ...] = (
    *pruning.REPORTS,
    pruning.finished(_remove_if_old),
    *pruning.HISTORY,
    *pruning.LAPSED,
)


def remove_scope(tx: Tx, scope: str) -> list[RoutineSpec]:
    """Delete a scope, and return the routines that it had.

    Its budget and spend stay, for billing.
    """
    names = scopes.conversations_of(tx, scope)
    doomed = [each.spec for name in names for each in routines.find(tx, conversation=name)]
    scopes.forget_reports(tx, scope)  # now, while its conversations still say which they are
    for spec in doomed:
        if routines.get(tx, spec.name):  # a follow-up goes with what booked it
            commands.remove(tx, spec.name)
    for name in names:
        if found := conversations.get(tx, name):
            turn_end.take_over(tx, found)
            commands.remove_conversation(tx, name)
    scopes.forget_reports(tx, scope)  # what the endings above had to say
    outbox.release_heads(tx)
    notice_groups.forget_scope(tx, scope)
    early_results.forget_scope(tx, scope)
    memory.forget(tx, MemoryOwner("scope", scope))
    return doomed
