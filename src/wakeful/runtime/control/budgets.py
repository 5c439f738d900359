"""What has been spent, and the budgets that bind more than one routine."""

from __future__ import annotations

import asyncio
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import machine_zone, to_datetime
from wakeful.core.errors import ConflictError, NotFoundError, UsageError
from wakeful.core.messages import Usage
from wakeful.models.base import Model
from wakeful.routines.budgets import (
    GLOBAL,
    Unit,
    account_for,
    describe_account,
    format_budget,
    parse_budget,
)
from wakeful.routines.spec import Budget, RoutineSpec
from wakeful.routines.times import check_zone, first_occurrence, local_date
from wakeful.runtime.services import Services, live_routines
from wakeful.runtime.transactions.limits import look_again, set_budgets
from wakeful.runtime.views import BudgetInfo, DaySpend, Spending
from wakeful.store import conversations, ledger, routines, spending
from wakeful.store.query import Tx

Limits = str | float | Sequence[str | float]

_MAX_DAYS = 3660
_WOKEN_AT_ONCE = 200


async def usage(
    services: Services, *, days: int = 7, scope: str | None = None, tz: str | None = None
) -> Spending:
    """Return spend by day and routine, today included, and where each budget stands."""
    if type(days) is not int or not 1 <= days <= _MAX_DAYS:
        raise UsageError(f"The number of days must be from 1 to {_MAX_DAYS:,}, not {days!r}.")
    wanted = {GLOBAL, account_for(scope, None)}
    zone = ZoneInfo(check_zone(tz or machine_zone()))
    since = local_date(services.clock.now(), zone) - timedelta(days=days - 1)
    own = {}
    async for routine in live_routines(services, scope=scope):
        spec = routine.spec
        wanted.add(f"shared:{spec.shared_budget}")
        if spec.budgets and spec.parent is None:
            own[f"routine:{spec.name}"] = spec.budgets

    def read(tx: Tx) -> tuple[list[DaySpend], list[BudgetInfo]]:
        wider = ledger.all_budgets(tx).items()
        shown = {account: limits for account, limits in wider if scope is None or account in wanted}
        dates = (since + timedelta(days=count) for count in range(days))
        rows = [row for day in dates for row in _spend_on(tx, day, zone, scope)]
        return rows, _budget_infos(tx, shown | own)

    rows, infos = await services.store.read(read)
    known = round(sum(row.known_usd for row in rows), 9)
    total = None if any(row.cost_usd is None for row in rows) else known
    return Spending(
        since=since,
        tz=zone.key,
        scope=scope,
        days=rows,
        cost_usd=total,
        known_usd=known,
        budgets=infos,
    )


def _spend_on(tx: Tx, day: date, zone: ZoneInfo, scope: str | None) -> Iterable[DaySpend]:
    midnight = datetime.combine(day, time())
    start, end = (first_occurrence(midnight + timedelta(days=n), zone) for n in (0, 1))
    for sums in spending.by_routine(tx, start, end, scope):
        known = round(sums.usd or 0.0, 9)
        yield DaySpend(
            day=day,
            routine=sums.routine,
            ticks=sums.ticks,
            input_tokens=sums.input_tokens,
            output_tokens=sums.output_tokens,
            cost_usd=None if sums.unpriced else known,
            known_usd=known,
            estimated=bool(sums.estimated),
        )


# Budgets


async def budgets(services: Services) -> list[BudgetInfo]:
    return await services.store.read(lambda tx: _budget_infos(tx, ledger.all_budgets(tx)))


async def set_budget(
    services: Services, account: str, limits: Mapping[Unit, Limits | None], tz: str | None
) -> list[BudgetInfo]:
    """Replace the account's limits in the units that are given, and keep the others."""
    zone = tz or machine_zone()
    given = [
        parse_budget(unit, each, zone)
        for unit, value in limits.items()
        if value is not None
        for each in (
            [value] if isinstance(value, str) or not isinstance(value, Sequence) else value
        )
    ]
    if not given:
        raise UsageError("Give a limit in dollars, tokens or ticks.")
    if len({(budget.unit, budget.period) for budget in given}) < len(given):
        raise UsageError("Two of those limits have the same unit and period.")
    units = {budget.unit for budget in given}
    if "usd" in units:
        await check_prices(services, account)

    def write(tx: Tx) -> tuple[Budget, ...]:
        kept = [each for each in ledger.all_budgets(tx).get(account, ()) if each.unit not in units]
        set_budgets(tx, account, (*kept, *given))
        return (*kept, *given)

    stored = await services.store.write(write)
    await wake_waiting(services, account)
    # Read apart from the write, since a new period's balance is a sum over all its charges.
    return await services.store.read(lambda tx: _budget_infos(tx, {account: stored}))


async def clear_budget(services: Services, account: str) -> None:
    if account not in await services.store.read(ledger.all_budgets):
        raise NotFoundError(f"There is nothing to clear: {describe_account(account)} is not set.")
    if account.startswith("shared:"):
        async for routine in live_routines(services):
            if _binds(account, routine.spec):
                raise ConflictError(
                    f"{routine.spec.name} still names {describe_account(account)}. "
                    "Edit or stop it first, or raise the limit."
                )
    await services.store.write(lambda tx: set_budgets(tx, account, ()))
    await wake_waiting(services, account)


async def wake_waiting(services: Services, account: str) -> None:
    """Wake the account's routines that sleep until a period turns, since its limits have changed.

    They are found by reads, and each is woken by a write of its own, so no lock is held for long.
    If this is cut short, the rest wake when the period turns, or when the limit is set again.
    """
    store, after = services.store, ""
    while page := await store.read(
        partial(routines.over_budget, after=after, limit=_WOKEN_AT_ONCE)
    ):
        after = page[-1].spec.name
        specs = [each.spec for each in page if not each.recurs and _binds(account, each.spec)]
        await asyncio.gather(
            *(
                store.write(
                    partial(look_again, name=s.name), only=conversations.part(s.conversation)
                )
                for s in specs
            )
        )


def _budget_infos(tx: Tx, accounts: Mapping[str, Sequence[Budget]]) -> list[BudgetInfo]:
    balances = (ledger.balance(tx, name, each) for name in accounts for each in accounts[name])
    return [
        BudgetInfo(
            account=balance.account,
            budget=format_budget(balance.budget),
            unit=balance.budget.unit,
            limit=balance.budget.limit,
            period=balance.budget.period,
            tz=balance.budget.tz,
            spent=round(balance.spent, 9),
            reserved=round(balance.reserved, 9),
            resets_at=to_datetime(balance.end) if balance.budget.period else None,
        )
        for balance in balances
    ]


def _binds(account: str, spec: RoutineSpec) -> bool:
    kind, _, name = account.partition(":")
    return kind == GLOBAL or name == (spec.scope if kind == "scope" else spec.shared_budget)


async def check_prices(services: Services, account: str, *, besides: Container[str] = ()) -> None:
    """Refuse a dollar budget that would bind a routine whose model has no price."""
    priced: set[Model] = set()
    async for routine in live_routines(services):
        spec = routine.spec
        if spec.say or spec.name in besides or not _binds(account, spec):
            continue
        for model in _models(services, spec.agent):
            if model not in priced and model.cost(Usage(1, 1)) is None:
                raise UsageError(
                    f"A cost budget would bind {spec.name}, but the price of {model.name} is "
                    f"unknown. Give its price (wakeful edit {spec.name} --price INPUT,OUTPUT in "
                    "dollars per million tokens), or use a token budget."
                )
            priced.add(model)


def _models(services: Services, agent: AgentSpec) -> list[Model]:
    """Return the models of this runtime's agents. The meter checks those of other programs."""
    if given := services.registry.given.get(agent.given or ""):
        return given.models
    return [services.registry.model(spec) for spec in agent.models]
