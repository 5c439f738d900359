"""Budgets: how they are written, the period that each covers, and what still fits in them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from wakeful.core.errors import ModelError, UsageError
from wakeful.core.options import LABEL, Option
from wakeful.models.base import Price
from wakeful.routines.spec import Budget
from wakeful.routines.times import check_zone, first_occurrence

Unit = Literal["usd", "tokens", "ticks"]

GLOBAL = "global"  # the other accounts are routine:NAME, scope:NAME and shared:NAME
_LABEL = Option(LABEL, "", "", "")
FOREVER = 32_503_680_000.0  # the year 3000: unlike infinity, it survives JSON and datetime

_SMALLEST_CAP = 256
_ROUNDING = 1e-9  # sums of floats miss a limit by a hair
_BUDGET = re.compile(
    r"(?P<sign>\$)?(?P<number>[0-9]{1,15}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})(?P<scale>[km])?"
    r"(?: ?(?P<unit>usd|token|tick)s?)?(?:(?: ?/ ?| per )(?P<period>[a-z]+))?"
)
_SCALES = {None: 1, "k": 1000, "m": 1_000_000}
_PERIODS: dict[str | None, Literal["hour", "day", "month"] | None] = {
    None: None,
    "h": "hour",
    "hour": "hour",
    "d": "day",
    "day": "day",
    "month": "month",
}
_EXAMPLES = {
    "usd": ("cost", "2/day or 0.50"),
    "tokens": ("token", "100k/day or 2m"),
    "ticks": ("tick", "48/day or 500"),
}


class Balance(Struct, frozen=True):
    """One budget, and what has gone from it in the period from `start` to `end`."""

    account: str
    budget: Budget
    spent: float
    reserved: float
    start: float
    end: float


class Grant(Struct, frozen=True):
    """Permission for one model call: its output cap, and what to reserve for it."""

    max_output: int
    usd: float
    tokens: int


def parse_budget(unit: Unit, text: str | float, tz: str) -> Budget:
    """Parse `2/day`, `$0.50`, `100k/day` or `1.5m/month`. With no period the budget is for life."""
    written = format(Decimal(repr(text)), "f") if isinstance(text, float) else str(text)
    name, examples = _EXAMPLES[unit]
    problem = f"{written[:60]!r} is not a {name} budget"
    found = _BUDGET.fullmatch(" ".join(written.lower().split()))
    if (
        not found
        or found["scale" if unit == "usd" else "sign"]
        or not unit.startswith(found["unit"] or "")
    ):
        raise UsageError(f"{problem}. Write it like {examples}.")
    if found["period"] not in _PERIODS:
        raise UsageError(f"{problem}: the period is hour, day or month.")
    limit = Decimal(found["number"]) * _SCALES[found["scale"]]
    if not limit or (unit != "usd" and limit % 1):
        raise UsageError(f"{problem}: it must be {'' if unit == 'usd' else 'whole and '}above 0.")
    return Budget(unit, float(limit), _PERIODS[found["period"]], check_zone(tz))


def format_budget(budget: Budget) -> str:
    """Return a budget in words, such as `$2.00/day` or `100k tokens`."""
    amount = format_amount(budget.unit, budget.limit)
    return f"{amount}/{budget.period}" if budget.period else amount


def describe_account(account: str) -> str:
    kind, _, name = account.partition(":")
    return {
        "routine": f"the budget of {name}",
        "scope": f"the budget of the scope {name}",
        "shared": f"the shared budget {name}",
    }.get(kind, "the global budget")


def format_amount(unit: Unit, amount: float) -> str:
    if unit == "usd":
        # A call often costs less than a cent, which must not read as free.
        places = 2 if amount >= 1 else 4 if amount >= 0.0001 else 6
        return "$" + re.sub(r"(\.\d\d\d*?)0+$", r"\1", f"{amount:.{places}f}")
    count = round(amount)
    if unit == "tokens" and count >= 1000:
        size, letter = (1e6, "m") if count >= 999_950 else (1e3, "k")
        return f"{round(count / size, 2 if letter == 'm' else 1):g}{letter} tokens"
    return f"{count} {unit.removesuffix('s') if count == 1 else unit}"


def window(budget: Budget, now: float) -> tuple[float, float]:
    """Return the start and end of the period that holds `now`, in the budget's zone."""
    if budget.period is None:
        return 0.0, FOREVER
    zone = ZoneInfo(budget.tz)
    moment = datetime.fromtimestamp(now, zone)
    if budget.period == "hour":
        # By standard time, so that hours never overlap where DST is half an hour.
        offset = (moment.utcoffset() or timedelta()) - (moment.dst() or timedelta())
        start = math.floor(now) - (math.floor(now) + offset.total_seconds()) % 3600
        return start, start + 3600
    first = datetime.combine(moment.date(), time())
    if budget.period == "day":
        last = first + timedelta(days=1)
    else:
        first = first.replace(day=1)
        last = (first + timedelta(days=31)).replace(day=1)
    return first_occurrence(first, zone), first_occurrence(last, zone)


def grant(
    balances: Sequence[Balance], *, input_tokens: int, max_output: int, price: Price | None
) -> Grant | Balance | None:
    """Return a grant for a call, the balance that is spent, or None to wait for reservations."""
    metered = [balance for balance in balances if balance.budget.unit != "ticks"]
    if price is None and any(balance.budget.unit == "usd" for balance in metered):
        message = "A cost budget applies, but the model's price is unknown. Give it a price."
        raise ModelError("fatal", message, refused=True)
    input_usd = input_tokens * max(price.input, price.cache_write or 0) / 1e6 if price else 0.0
    token_usd = price.output / 1e6 if price else 0.0

    def room(balance: Balance, held: float = 0) -> float:
        """Return the output tokens that the balance can pay for, after the input."""
        left = balance.budget.limit - balance.spent - held
        if balance.budget.unit == "tokens":
            return left - input_tokens
        left += _ROUNDING / 1000 - input_usd
        return left / token_usd if token_usd else math.copysign(math.inf, left)

    least = min(_SMALLEST_CAP, max_output)
    if spent := _longest_lasting(balance for balance in metered if room(balance) < least):
        return spent
    cap = int(min([max_output, *map(room, metered)]))
    if any(room(balance, balance.reserved) < cap for balance in metered):
        return None
    return Grant(cap, input_usd + cap * token_usd, input_tokens + cap)


def exhausted(balances: Sequence[Balance]) -> Balance | None:
    """Return the balance that forbids another tick, if any does."""
    return _longest_lasting(filter(_is_spent, balances))


def _is_spent(balance: Balance) -> bool:
    left = balance.budget.limit - balance.spent
    return left < 1 if balance.budget.unit == "ticks" else left <= _ROUNDING


def _longest_lasting(spent: Iterable[Balance]) -> Balance | None:
    return max(spent, key=lambda b: (b.budget.period is None, b.end), default=None)


def budget_text(budget: Budget) -> str:
    """Return text that `parse_budget` reads back as the same limit and period."""
    limit = format(Decimal(repr(budget.limit)).normalize(), "f")
    return f"{limit}/{budget.period}" if budget.period else limit


def account_for(scope: str | None, shared: str | None) -> str:
    """Return the account of a scope's budget, of a shared one, or else the global account."""
    if scope is not None and shared is not None:
        raise UsageError("A budget is for a scope or is shared by name, not both.")
    if scope is not None:
        replace(_LABEL, name="scope").check(scope)
        return f"scope:{scope}"
    if shared is not None:
        replace(_LABEL, name="shared_budget").check(shared)
        return f"shared:{shared}"
    return GLOBAL
