"""The data of the dashboard's page of spend and budgets."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from wakeful.core.clock import machine_zone
from wakeful.routines.budgets import Balance
from wakeful.routines.times import first_occurrence, local_date
from wakeful.store import ledger, spending
from wakeful.store.query import Tx
from wakeful.store.spending import Sums

_DAYS, _TOP, _ACCOUNTS = 14, 20, 20


class SpendPage(NamedTuple):
    days: dict[date, Sums]  # oldest first
    day: date  # the one that `top` is of
    top: list[Sums]  # the routines that spent most
    zone: str
    accounts: dict[str, list[Balance]]  # one page of the budgets that are not a routine's own
    has_more: bool


def read_spend(tx: Tx, day: date | None, page: int) -> SpendPage:
    """Return two weeks of spend, with that day's or today's by routine, and a page of budgets."""
    zone = ZoneInfo(machine_zone())

    def span(day: date) -> tuple[float, float]:
        midnight = datetime.combine(day, time())
        return first_occurrence(midnight, zone), first_occurrence(midnight + timedelta(1), zone)

    today = local_date(tx.now, zone)
    dates = [today - timedelta(count) for count in reversed(range(_DAYS))]
    day = day if day and day in dates else today
    budgets = ledger.all_budgets(tx)
    names = sorted(budgets, key=lambda name: (name.startswith("scope:"), name))
    return SpendPage(
        days={each: spending.total(tx, *span(each)) for each in dates},
        day=day,
        top=spending.top(tx, *span(day), _TOP),
        zone=zone.key,
        accounts={
            name: [ledger.balance(tx, name, each) for each in budgets[name]]
            for name in names[(page - 1) * _ACCOUNTS : page * _ACCOUNTS]
        },
        has_more=len(names) > page * _ACCOUNTS,
    )
