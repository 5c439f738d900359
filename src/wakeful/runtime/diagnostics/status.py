"""What needs a person, what is running and what is next, across all routines."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Literal, get_args

from msgspec import Struct

from wakeful.core.clock import to_datetime
from wakeful.core.codec import encode
from wakeful.core.durations import format_duration
from wakeful.core.text import clip, counted, mask, spelled_out
from wakeful.routines.budgets import describe_account, format_budget
from wakeful.routines.spec import Budget
from wakeful.routines.state import DAMAGED, Routine
from wakeful.routines.wording import reason_words
from wakeful.runtime.control import alerts
from wakeful.runtime.peers import live_workers
from wakeful.runtime.transactions.overdue import overdue
from wakeful.runtime.views import AlertInfo, Approval, RoutineInfo, approval_info, routine_info
from wakeful.store import approvals, conversations, ledger, routines, status, turns
from wakeful.store.query import Tx
from wakeful.store.status import Within as Within

DEFAULT_LIMIT = 10

_EXCERPT = 300
_OVERDUE_LOOKED_AT = 200

NeedKind = Literal[
    "no_worker",
    "approval",
    "question",
    "alert",
    "unmet",
    "failed",
    "paused",
    "failing",
    "overdue",
    "undelivered",
    "budget",
]


class Need(Struct, frozen=True, kw_only=True):
    """Something that waits for a person."""

    kind: NeedKind
    text: str
    routine: str | None = None
    id: str | None = None  # an approval's id, an alert's key or a budget's account
    since: datetime | None = None
    fix: str | None = None  # a command


class Running(Struct, frozen=True, kw_only=True):
    """A turn that has begun and not ended."""

    conversation: str
    routine: str | None
    tick: int | None
    state: str  # running, interrupted (its worker is gone), or why it is parked
    since: datetime


class Status(Struct, frozen=True, kw_only=True):
    """How everything stands. The lists are cut to a limit, and `totals` says how long they were."""

    needs: list[Need]  # the most urgent kind first
    running: list[Running]
    next: list[RoutineInfo]
    totals: dict[str, int]  # by kind of need, and `running`
    routines: dict[str, int]  # by status
    unread: int  # reports
    workers: int


def read_status(tx: Tx, within: Within, *, lease: float, limit: int = DEFAULT_LIMIT) -> Status:
    """Return the status, with at most `limit` entries of each kind."""
    coming = [routines.require(tx, name) for name in status.due_next(tx, within, limit)]
    driven = [each.conversation for each in live_workers(tx, lease)]
    at_work = status.at_work(tx, within)
    wanting = [*at_work, *(each.spec.conversation for each in coming)]
    needs = [*_no_worker(driven, wanting), *_waiting_calls(tx, within)]
    needs += map(_alert, alerts.find(tx, within, limit=limit))
    for trouble in ("unmet", "failed", "paused", "failing"):
        names = status.in_trouble(tx, within, trouble, limit)
        needs += (_trouble(routines.require(tx, name)) for name in names)
    if driven:  # otherwise the missing worker is the cause
        needs += _overdue(tx, within)
    needs += [*_undelivered(tx, within), *_budgets(tx, within)]

    by_kind = {kind: [each for each in needs if each.kind == kind] for kind in get_args(NeedKind)}
    totals = {kind: len(found) for kind, found in by_kind.items()}
    totals |= status.count_trouble(tx, within)
    return Status(
        needs=[each for found in by_kind.values() for each in found[:limit]],
        running=[_running(tx, name) for name in at_work[:limit]],
        next=[routine_info(each) for each in coming],
        totals=totals | {"alert": status.count_alerts(tx, within), "running": len(at_work)},
        routines=status.count_routines(tx, within),
        unread=status.count_unread(tx, within),
        workers=len(driven),
    )


def _no_worker(driven: list[str | None], wanting: list[str]) -> Iterator[Need]:
    """Yield a need if no worker would take the work of the `wanting` conversations.

    `driven` has each worker's conversation, or None for a worker that takes them all.
    """
    if None not in driven and any(name not in driven for name in wanting):
        text = "No worker is running, so routines do not wake."
        yield Need(kind="no_worker", text=text, fix="wakeful worker")


def _waiting_calls(tx: Tx, within: Within) -> Iterator[Need]:
    for each in approvals.pending(tx):
        if within.holds(each.scope, each.conversation):
            yield _waiting_call(approval_info(each))


def _waiting_call(call: Approval) -> Need:
    who = call.routine or call.conversation
    need = partial(Need, routine=call.routine, id=call.id, since=call.asked_at)
    if call.question is not None:
        text, fix = f"{who} asks: {call.question}", f"wakeful answer {call.id} TEXT"
        return need(kind="question", text=text, fix=fix)
    asked = f"{call.tool} {spelled_out(clip(encode(call.arguments), _EXCERPT))}"
    text, fix = f"{who} asks to call {asked}", f"wakeful approve {call.id}"
    return need(kind="approval", text=text, fix=fix)


def _alert(alert: AlertInfo) -> Need:
    silenced = "acknowledged" if alert.acked else "snoozed" if alert.snoozed_until else None
    return Need(
        kind="alert",
        text=f"{alert.routine}{f' ({silenced})' if silenced else ''}: {alert.text}",
        routine=alert.routine,
        id=alert.key,
        since=alert.opened_at,
        fix=None if silenced else shlex.join(["wakeful", "ack", alert.routine, "--key", alert.key]),
    )


def _trouble(routine: Routine) -> Need:
    name, state = routine.spec.name, routine.state
    detail = clip(mask(state.detail), _EXCERPT)
    if state.status == "done":
        is_unmet = routine.trouble == "unmet"
        how = "" if is_unmet else ", and its last tick failed"
        return Need(
            kind="unmet" if is_unmet else "failed",
            text=f"{name} has ended{how}. {detail}",
            routine=name,
            since=to_datetime(state.last_at),
            fix=f"wakeful reports {name}",
        )
    if state.status == "active":
        return Need(
            kind="failing",
            text=f"{name} is failing ({counted(state.streak, 'tick')} in a row). {detail}".strip(),
            routine=name,
            since=to_datetime(state.failing_since),
            fix=f"wakeful why {name}",
        )
    verb = {DAMAGED: "remove", "budget": "why"}.get(state.reason or "", "resume")
    return Need(
        kind="paused",
        text=f"{name} paused itself ({reason_words(state.reason or DAMAGED)}). {detail}".strip(),
        routine=name,
        since=to_datetime(state.last_at),
        fix=f"wakeful {verb} {name}",
    )


def _overdue(tx: Tx, within: Within) -> Iterator[Need]:
    for each in overdue(tx, limit=_OVERDUE_LOOKED_AT):
        spec = each.spec
        if within.holds(spec.scope, spec.conversation) and not each.trouble:
            yield Need(
                kind="overdue",
                text=f"{spec.name} is overdue.",
                routine=spec.name,
                since=to_datetime(each.slot_at),
                fix=f"wakeful why {spec.name}",
            )


def _undelivered(tx: Tx, within: Within) -> Iterator[Need]:
    for each in status.undelivered(tx, within):
        is_dead = each.status == "dead"
        what = f"{counted(each.reports, 'report')} to {mask(each.destination)}"
        state = "could not be sent" if is_dead else "not sent yet, and being tried again"
        yield Need(
            kind="undelivered",
            text=f"{what}{' ' if is_dead else ': '}{state}. {clip(each.error, _EXCERPT)}",
            since=to_datetime(each.since),
            fix="wakeful resend" if is_dead else None,
        )


def _budgets(tx: Tx, within: Within) -> Iterator[Need]:
    spent = status.spent_budgets(tx, within)
    wider = ledger.all_budgets(tx) if spent else {}
    for account, budget, ends_at in spent:
        kind, _, name = account.partition(":")
        routine = routines.get(tx, name) if kind == "routine" else None
        is_live = routine and routine.state.status in routines.LIVE
        if budget in (routine.spec.budgets if routine and is_live else wider.get(account, ())):
            yield Need(
                kind="budget",
                text=_spent(account, budget, ends_at - tx.now),
                routine=name if routine else None,
                id=account,
                fix=f"wakeful why {name}" if routine else "wakeful usage",
            )


def _spent(account: str, budget: Budget, left: float) -> str:
    whose = describe_account(account).replace("the", "The", 1)
    renews = f" It starts again in {format_duration(left, parts=2)}." if budget.period else ""
    return f"{whose}, {format_budget(budget)}, is spent.{renews}"


def _running(tx: Tx, conversation: str) -> Running:
    unfinished, found = turns.unfinished(tx, conversation), conversations.get(tx, conversation)
    assert unfinished and found
    turn = unfinished.turn
    return Running(
        conversation=conversation,
        routine=turn.routine,
        tick=turn.tick,
        state=turn.parked or ("running" if found.is_leased(tx) else "interrupted"),
        since=to_datetime(turn.started_at),
    )
