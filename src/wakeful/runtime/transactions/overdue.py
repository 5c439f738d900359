"""Finding the routines that should have succeeded by now, and telling a person once."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from wakeful.routines import transitions
from wakeful.routines.state import Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.transactions import records
from wakeful.store import conversations, routines, turns
from wakeful.store.query import Tx
from wakeful.store.routines import FIRST_PAGE, Place

_PAGE = 1000


def notify_page(tx: Tx, place: Place) -> tuple[float | None, Place | None]:
    """Send notices for a page of overdue routines. Returns the next time and page."""
    page, following = routines.past_their_time(tx, place, _PAGE)
    next_at = routines.next_overdue(tx)
    for routine in page:
        if routine.state.alerted or routine.state.reason == routines.DAMAGED:
            continue
        if until := _excused_until(tx, routine):
            next_at = min(next_at or until, until)
            continue
        state, notice = transitions.overdue(routine, tx.now)
        records.issue_or_count(tx, TurnContext.of(routine.spec), notice.text)
        routines.save_state(tx, Routine(routine.spec, state))
    return next_at, following


def overdue(tx: Tx, *, limit: int | None = None) -> list[Routine]:
    """Return the routines that should have succeeded by now, and are not simply busy or waiting."""
    late = (each for each in _past_their_time(tx) if not _excused_until(tx, each))
    return list(islice(late, limit))


def _past_their_time(tx: Tx) -> Iterator[Routine]:
    place: Place | None = FIRST_PAGE
    while place:
        page, place = routines.past_their_time(tx, place, _PAGE)
        yield from page


def _excused_until(tx: Tx, routine: Routine) -> float | None:
    """Return until when a busy conversation keeps a healthy routine from counting as overdue."""
    if routine.state.failing_since:
        return None
    conversation = conversations.get(tx, routine.spec.conversation)
    if conversation and conversation.is_leased(tx):
        return tx.now + (conversation.lease_until or 0) - tx.lease_now
    unfinished = turns.unfinished(tx, routine.spec.conversation)
    resume_at = unfinished.turn.resume_at if unfinished else None
    return resume_at if resume_at and resume_at > tx.now else None
