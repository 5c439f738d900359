"""Provider accounts that take no calls for a while, and budgets that were found too low."""

from __future__ import annotations

from sqlalchemy import bindparam, delete, select

from wakeful.core.codec import encode
from wakeful.routines.budgets import Balance
from wakeful.store.query import Query, Tx, upsert_into
from wakeful.store.tables import quotas, spent_budgets

_OF_ACCOUNT = quotas.c.account == bindparam("account")
_BLOCK = upsert_into(quotas)
_UNTIL = Query(lambda: select(quotas.c.until).where(_OF_ACCOUNT))
_LIFT = Query(lambda: delete(quotas).where(_OF_ACCOUNT))

_s = spent_budgets.c
_MARK_SPENT = upsert_into(spent_budgets)
_IS_SPENT = Query(
    lambda: select(_s.ends_at).where(*(k == bindparam(k.name) for k in spent_budgets.primary_key))
)
_FORGET_SPENT = Query(lambda: delete(spent_budgets).where(_s.account == bindparam("account")))


def blocked_until(tx: Tx, account: str) -> float | None:
    """Return when the provider will take calls on this account again, or None if it does now."""
    until: float | None = tx.value(_UNTIL, account=account)
    return until if until and until > tx.now else None


def block(tx: Tx, account: str, until: float) -> None:
    """Record that the account takes no calls until then. A longer block stays."""
    tx.run(_BLOCK, account=account, until=max(until, blocked_until(tx, account) or 0))


def unblock(tx: Tx, account: str) -> None:
    if blocked_until(tx, account):  # since the delete needs the exclusive lock
        tx.run(_LIFT, account=account)


def mark_too_low(tx: Tx, balance: Balance, payer: str) -> None:
    """Record that the budget has too little left for this payer's calls in this period."""
    tx.run(_MARK_SPENT, **_key(balance, payer), ends_at=balance.end)


def is_too_low(tx: Tx, balance: Balance, payer: str) -> bool:
    return tx.first(_IS_SPENT, **_key(balance, payer)) is not None


def forget_budget(tx: Tx, account: str) -> None:
    tx.run(_FORGET_SPENT, account=account)


def _key(balance: Balance, payer: str) -> dict[str, object]:
    # The limit is part of the key, so that raising a budget opens it again.
    budget = encode(balance.budget)
    return {
        "account": balance.account,
        "budget": budget,
        "starts_at": balance.start,
        "payer": payer,
    }
