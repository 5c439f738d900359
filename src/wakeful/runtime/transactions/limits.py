"""Budgets that are spent and quotas that are used up: noticing them, and saying so once."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b

from wakeful.core.codec import encode
from wakeful.routines import transitions
from wakeful.routines.budgets import (
    Balance,
    describe_account,
    exhausted,
    format_amount,
    format_budget,
)
from wakeful.routines.spec import Budget
from wakeful.routines.state import Routine
from wakeful.routines.times import local_time
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.transactions.agenda import poke
from wakeful.runtime.transactions.records import issue, save_state
from wakeful.store import conversations, expiring_keys, ledger, quotas, routines
from wakeful.store.query import Tx

_SAME_OUTAGE = 3600.0  # a quota that is used up again this soon is old news


def balances(tx: Tx, context: TurnContext) -> list[Balance]:
    return ledger.balances(tx, context)


def spent_budget(tx: Tx, context: TurnContext, among: Sequence[Balance]) -> Balance | None:
    """Return a budget that is empty, or has had too little left for one of this payer's calls."""
    for each in among:
        tx.expect(quotas.is_too_low, each, _payer(context))
    too_low = (each for each in among if quotas.is_too_low(tx, each, _payer(context)))
    return exhausted(among) or max(too_low, key=lambda each: each.end, default=None)


def note_spent(tx: Tx, context: TurnContext, spent: Balance) -> str:
    """Remember that the budget is spent, tell each set of destinations once, and give the cause."""
    cause = describe_spent(spent, context.tz)
    quotas.mark_too_low(tx, spent, _payer(context))
    if expiring_keys.put(
        tx,
        f"budget {spent.account} {encode(spent.budget)} {spent.start} {_audience(context)}",
        spent.end,
    ):
        issue(tx, context, "notice", cause)
    return cause


def describe_spent(spent: Balance, tz: str) -> str:
    whose = describe_account(spent.account).replace("the", "The", 1)
    used = f"{format_amount(spent.budget.unit, spent.spent)} used"
    if not exhausted([spent]):
        used += ", and the rest is too little for its next call"
    then = (
        f"Ticks are skipped until {local_time(spent.end, tz)}."
        if spent.budget.period
        else "What it pays for is paused: raise it, then resume."
    )
    return f"{whose}, {format_budget(spent.budget)}, is spent ({used}). {then}"


def set_budgets(tx: Tx, account: str, budgets: tuple[Budget, ...]) -> None:
    """Replace an account's limits. After the commit, call `control.budgets.wake_waiting`."""
    ledger.set_budgets(tx, account, budgets)
    conversations.signal_leased(tx)  # a running turn is bound from its next call


def look_again(tx: Tx, name: str) -> None:
    """Wake a routine that sleeps until a budget's period turns. Its gate then checks again."""
    if (routine := routines.get(tx, name)) is None or routine.state.status != "active":
        return
    if (state := transitions.change(routine, routine.spec, tx.now, restart=False)) != routine.state:
        save_state(tx, Routine(routine.spec, state))
        poke(tx, routine.spec.conversation)


def forget_routine(tx: Tx, name: str) -> None:
    ledger.forget_routine(tx, name)
    quotas.forget_budget(tx, f"routine:{name}")
    expiring_keys.forget(tx, f"budget routine:{name} ")


def await_quota(tx: Tx, context: TurnContext, account: str, until: float, cause: str) -> None:
    quotas.block(tx, account, until)
    if expiring_keys.put(tx, f"quota-told {account} {_audience(context)}", until + _SAME_OUTAGE):
        when = local_time(until, context.tz)
        issue(tx, context, "notice", f"{context.routine} waits until {when}. {cause}")


def tell_once(
    tx: Tx, context: TurnContext, topic: str, text: str, *, quiet_for: float = _SAME_OUTAGE
) -> bool:
    """Send a notice, unless the topic came up for the same destinations within `quiet_for`.

    Returns whether it was sent.
    """
    if is_new := expiring_keys.put(tx, f"told {topic} {_audience(context)}", tx.now + quiet_for):
        issue(tx, context, "notice", text)
    return is_new


def _payer(context: TurnContext) -> str:
    return context.routine or context.conversation


def _audience(context: TurnContext) -> str:
    return f"told {blake2b(encode(context.notify).encode(), digest_size=8).hexdigest()}"
