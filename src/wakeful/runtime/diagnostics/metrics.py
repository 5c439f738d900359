"""The figures behind /healthz and /metrics. They describe the store, and so every worker."""

from __future__ import annotations

from typing import NamedTuple, get_args

from wakeful.core.clock import machine_zone
from wakeful.routines.budgets import GLOBAL, Balance
from wakeful.routines.fairness import LANES
from wakeful.routines.spec import Budget
from wakeful.routines.state import Status
from wakeful.runtime.peers import live_workers
from wakeful.runtime.transactions.overdue import overdue
from wakeful.store import approvals, ledger, outbox, queues, routines
from wakeful.store.query import Tx


class Metrics(NamedTuple):
    routines: dict[str, int]  # by status
    overdue: int
    workers: int
    turns_running: int
    queue_depth: dict[str, int]  # by lane
    queue_lateness: dict[str, float]
    outbox_lateness: float
    approvals_waiting: int
    reports_unsent: dict[str, int]  # by status
    spent_today: dict[str, float]  # by unit
    budgets: list[Balance]  # the global, scope and shared ones


def problems(tx: Tx, lease: float) -> list[str]:
    # A foreground command drives only its own conversation, so it does not count.
    driving = [each for each in live_workers(tx, lease) if each.conversation is None]
    found = {"no_worker": not driving, "overdue": bool(overdue(tx, limit=1))}
    return [problem for problem in found if found[problem]]


def collect(tx: Tx, lease: float) -> Metrics:
    workers = live_workers(tx, lease)
    depths = {lane: queues.depth(tx, lane) for lane in LANES}
    return Metrics(
        routines=dict.fromkeys(get_args(Status), 0) | routines.count_by_status(tx),
        overdue=len(overdue(tx)),
        workers=len(workers),
        turns_running=sum(each.running for each in workers),
        queue_depth={lane: each.waiting for lane, each in depths.items()},
        queue_lateness={lane: each.lateness for lane, each in depths.items()},
        outbox_lateness=max(tx.now - (outbox.oldest_queued_at(tx) or tx.now), 0.0),
        approvals_waiting=len(approvals.pending(tx)),
        reports_unsent=outbox.unsent_counts(tx),
        spent_today={
            unit: ledger.balance(tx, GLOBAL, Budget(unit, 0, "day", machine_zone())).spent
            for unit in ("usd", "tokens", "ticks")
        },
        budgets=[
            ledger.balance(tx, account, budget)
            for account, limits in ledger.all_budgets(tx).items()
            for budget in limits
        ],
    )
