"""What a turn is told that changes from one turn to the next, so stays out of the system prompt."""

from __future__ import annotations

from wakeful.routines.budgets import GLOBAL
from wakeful.routines.memory import PERSONAL_SCOPE
from wakeful.routines.prompts import describe_budgets, describe_now
from wakeful.routines.turn_context import TurnContext
from wakeful.store import ledger
from wakeful.store.query import Tx


def of_message(tx: Tx, context: TurnContext) -> str:
    """Return the line that goes to the model after a person's message, or a sub-agent's task."""
    facts = filter(None, [describe_now(tx.now, context.tz), budget_left(tx, context)])
    return f"[{' '.join(facts)}]"


def budget_left(tx: Tx, context: TurnContext) -> str:
    """Return what is left of a turn's budgets, in words.

    A customer or a guest is told only of their own, since the wider ones show what others spend.
    """
    is_owner = context.scope in (None, PERSONAL_SCOPE)
    return describe_budgets(
        each
        for each in ledger.balances(tx, context)
        if is_owner or not (each.account == GLOBAL or each.account.startswith("shared:"))
    )
