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
    window,
)
from wakeful.routines.spec import Budget
from wakeful.routines.state import Routine
from wakeful.routines.terms import Terms
from wakeful.routines.times import local_time
from wakeful.runtime.agenda import poke
from wakeful.runtime.records import issue, save_state
from wakeful.store import ledger, marks, routines
from wakeful.store.query import Tx

_SAME_OUTAGE = 3600.0  # a quota that is used up again this soon is old news


def balances(tx: Tx, terms: Terms) -> list[Balance]:
    return [ledger.balance(tx, *each, keep_tally=True) for each in ledger.binding(tx, terms)]


def spent_budget(tx: Tx, terms: Terms, among: Sequence[Balance]) -> Balance | None:
    """A budget that is empty, or has already had too little left for one of this payer's calls."""
    too_low = (each for each in among if marks.until(tx, _key(each, _payer(terms))))
    return exhausted(among) or max(too_low, key=lambda each: each.end, default=None)


def note_spent(tx: Tx, terms: Terms, spent: Balance) -> str:
    """Remember that the budget is spent, tell each set of destinations once, and give the cause."""
    cause = describe_spent(spent, terms.tz)
    marks.put(tx, _key(spent, _payer(terms)), spent.end)
    if marks.put(tx, _key(spent, _audience(terms)), spent.end):
        issue(tx, terms, "notice", cause)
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
    """Replace an account's limits, and wake what sleeps until the period of an old one turns."""
    replaced = set(ledger.all_budgets(tx).get(account, ())) - set(budgets)
    ledger.set_budgets(tx, account, budgets)
    if not (turning := {window(each, tx.now)[1] for each in replaced if each.period}):
        return
    kind, _, name = account.partition(":")
    for routine in routines.find(tx, status="active", scope=name if kind == "scope" else None):
        spec = routine.spec
        if routine.due_at not in turning or (kind == "shared" and spec.shared_budget != name):
            continue
        if (state := transitions.change(routine, spec, tx.now, restart=False)) != routine.state:
            save_state(tx, Routine(spec, state))
            poke(tx, spec.conversation)


def forget_routine(tx: Tx, name: str) -> None:
    ledger.forget_routine(tx, name)
    marks.forget(tx, f"budget routine:{name} ")


def held_until(tx: Tx, account: str) -> float | None:
    """When the provider will take calls on this account again."""
    return marks.until(tx, _quota(account))


def hold(tx: Tx, terms: Terms, account: str, until: float, cause: str) -> None:
    marks.put(tx, _quota(account), until)
    if marks.put(tx, f"quota-told {account} {_audience(terms)}", until + _SAME_OUTAGE):
        when = local_time(until, terms.tz)
        issue(tx, terms, "notice", f"{terms.routine} waits until {when}. {cause}")


def tell_once(
    tx: Tx, terms: Terms, topic: str, text: str, *, quiet_for: float = _SAME_OUTAGE
) -> None:
    """Send a notice, unless the topic came up for the same destinations within `quiet_for`."""
    if marks.put(tx, f"told {topic} {_audience(terms)}", tx.now + quiet_for):
        issue(tx, terms, "notice", text)


def lift_hold(tx: Tx, account: str) -> None:
    marks.forget(tx, _quota(account))


def _quota(account: str) -> str:
    return f"quota {account} "  # the space keeps one key from being the start of another


def _key(balance: Balance, who: str) -> str:
    # The limit is part of it, so that raising a budget opens it again.
    return f"budget {balance.account} {encode(balance.budget)} {balance.start} {who}"


def _payer(terms: Terms) -> str:
    return f"for {terms.routine or terms.conversation}"


def _audience(terms: Terms) -> str:
    return f"told {blake2b(encode(terms.notify).encode(), digest_size=8).hexdigest()}"
