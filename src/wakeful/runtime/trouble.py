"""Parking a tick while its provider is in trouble, or while one worker's key is refused."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.errors import Failure
from wakeful.routines import transitions
from wakeful.routines.outcomes import Outcome
from wakeful.routines.state import Routine, Tick, Trouble
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime import peers
from wakeful.runtime.services import Services
from wakeful.runtime.transactions import limits
from wakeful.runtime.transactions.agenda import Work
from wakeful.store import ticks
from wakeful.store.query import Tx

_DEFAULT_WAIT = 900.0
_TELL_AFTER = 3600.0
_DAY = 86400.0


def may_pass(failure: Failure | None) -> bool:
    """Return whether a later try, or another worker's key, may get past the failure."""
    return failure is not None and (failure.is_trouble or failure.cause == "key")


def plan_retry(
    services: Services,
    tx: Tx,
    routine: Routine,
    tick: Tick,
    trouble: Trouble,
    failure: Failure,
    *,
    account: str | None,
) -> tuple[Trouble, Outcome, float] | None:
    """Return the trouble to store, why the tick waits and until when; or None if it must fail.

    `account` is whose quota the failure is about. Its other routines wait with this one.
    """
    context = TurnContext.of(routine.spec, tick.number)
    if failure.kind == "wait":
        until = tx.now + (failure.retry_after or _DEFAULT_WAIT)
        if (paused := transitions.pause_for_quota(routine, tick, trouble, tx.now, until)) is None:
            return None
        if account:
            limits.hold(tx, context, account, until, failure.message)
        return paused, Outcome("waiting", "quota", failure.message), until

    if failure.cause == "key":
        if services.worker in trouble.refused_by:
            return None
        trouble = replace(trouble, refused_by=(*trouble.refused_by, services.worker))
        if not peers.another_can_run(tx, routine.spec, services.settings.lease, trouble.refused_by):
            return None
        worker = services.registry.replica or services.worker
        text = f"The worker {worker} stands aside, and leaves {context.routine} to another."
        topic = f"key {services.worker} {account}"
        limits.tell_once(tx, context, topic, f"{text} {failure.message}", quiet_for=_DAY)
        return trouble, Outcome("waiting", "key_refused", failure.message), tx.now

    if (retry := transitions.retry(routine, tick, trouble, tx.now)) is None:
        return None
    if tx.now - trouble.since >= _TELL_AFTER:
        text = f"{context.routine} has waited over an hour for its model, and keeps trying."
        limits.tell_once(tx, context, f"trouble {account}", f"{text} {failure.message}")
    reason = "unreachable" if failure.kind == "unreachable" else "provider_trouble"
    return retry[0], Outcome("waiting", reason, failure.message), retry[1]


def stands_aside(services: Services, tx: Tx, work: Work) -> bool:
    """Return whether this worker's key was refused for the tick, and another may yet take it."""
    turn, routine = work.unfinished and work.unfinished.turn, work.routine
    if not (turn and routine and turn.trouble and services.worker in turn.trouble.refused_by):
        return False
    tick = ticks.get(tx, routine.spec.name, turn.tick or 0)
    if tick is None or tx.now >= transitions.grace_ends(routine, tick, turn.trouble):
        return False
    return peers.another_can_run(tx, routine.spec, services.settings.lease, turn.trouble.refused_by)
