"""What has been spent and reserved, and the budgets that several routines share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from msgspec.json import Decoder
from sqlalchemy import (
    ColumnElement,
    Double,
    Select,
    bindparam,
    cast,
    delete,
    func,
    select,
    true,
    update,
)

from wakeful.core.codec import encode
from wakeful.routines.budgets import GLOBAL, Balance, window
from wakeful.routines.spec import Budget
from wakeful.routines.turn_context import TurnContext
from wakeful.store.query import Query, Row, Tx, insert_into
from wakeful.store.tables import budgets, conversations, literal, routines, spend, tallies

TOPIC = "ledger"

_KINDS = ("routine", "scope", "shared")
_UNITS = ("usd", "tokens", "ticks")


class Charge(NamedTuple):
    status: Literal["reserved", "settled", "estimated"] = "settled"
    usd: float | None = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    ticks: int = 0


_budgets = Decoder(tuple[Budget, ...]).decode
_s, _t = spend.c, tallies.c
_RESERVED = _s.status == literal("reserved")


def _among_accounts(column: ColumnElement[str]) -> ColumnElement[bool]:
    return column.in_([literal(GLOBAL), *(bindparam(f"{kind}_account") for kind in _KINDS)])


def _total(column: ColumnElement[Any]) -> ColumnElement[float]:
    return cast(func.coalesce(func.sum(column), 0), Double)


_ADD, _RESERVE = insert_into(spend), insert_into(spend, returns_id=True)
_THIS = (_s.id == bindparam("id"), _s.conversation == bindparam("of"))
_SETTLE = Query(
    lambda: update(spend).where(*_THIS).values({n: bindparam(n) for n in Charge._fields})
)
_RESERVATIONS = select(
    _s.id, _s.conversation, _s.at, _s.routine, _s.scope, _s.shared, *(_s[n] for n in Charge._fields)
)
_LEFT_OPEN = Query(lambda: _RESERVATIONS.where(_s.conversation == bindparam("of"), _RESERVED))
_LAPSED = Query(
    lambda: _RESERVATIONS.outerjoin(conversations, conversations.c.id == _s.conversation).where(
        _RESERVED, func.coalesce(conversations.c.lease_until, 0) <= bindparam("now")
    ),
    side_by_side=True,  # settling another conversation's row takes the exclusive lock
)
_OF_TURN = Query(
    lambda: select(*(_s[name] for name in Charge._fields)).where(_s.turn == bindparam("turn"))
)
_BETWEEN = Query(
    lambda: select(_s.at, _s.routine, _s.scope, *(_s[name] for name in Charge._fields)).where(
        _s.at >= bindparam("start"), _s.at < bindparam("end"), ~_RESERVED
    )
)
_TALLY = Query(
    lambda: select(_t.usd, _t.tokens, _t.ticks).where(
        *(key == bindparam(key.name) for key in tallies.primary_key)
    )
)
_START_TALLY = insert_into(tallies)
_COUNT = Query(
    lambda: (
        update(tallies)
        .where(
            _among_accounts(_t.account),
            _t.ends_at > bindparam("at"),
            _t.starts_at <= bindparam("at"),
        )
        .values({unit: _t[unit] + bindparam(f"more_{unit}") for unit in _UNITS})
    ),
    side_by_side=True,  # after `_LOCK`
)


def _locked(column: ColumnElement[str], where: ColumnElement[bool]) -> ColumnElement[int]:
    rows = select(column).where(where).order_by(column).with_for_update(key_share=True)
    return select(func.count()).select_from(rows.subquery()).scalar_subquery()


# An account's lock is the row that holds its budgets. They are always taken in this order.
_LOCK = Query(
    lambda: select(
        _locked(routines.c.name, routines.c.name == bindparam("payer")),
        _locked(budgets.c.account, _among_accounts(budgets.c.account)),
    )
)
_BINDING = Query(lambda: select(budgets).where(_among_accounts(budgets.c.account)))
_GLOBAL_BUDGETS = Query(lambda: select(budgets).where(budgets.c.account == literal(GLOBAL)))
_ALL_BUDGETS = Query(lambda: select(budgets).order_by(budgets.c.account))
_ADD_BUDGET = insert_into(budgets)
_DROP_BUDGET = Query(lambda: delete(budgets).where(budgets.c.account == bindparam("account")))
_DROP_TALLIES = Query(lambda: delete(tallies).where(_t.account == bindparam("account")))
_DISOWN = Query(
    lambda: update(spend).where(_s.routine == bindparam("name")).values(routine=bindparam("past"))
)


def _sums() -> Select[float, float, float]:
    return select(_total(_s.usd), _total(_s.input_tokens + _s.output_tokens), _total(_s.ticks))


@lru_cache
def _spent_query(kind: str) -> Query:
    """Return the query that sums an account's charges between two times."""
    return Query(
        lambda: _sums().where(
            true() if kind == GLOBAL else _s[kind] == bindparam("name"),
            ~_RESERVED & _s.at.between(bindparam("a"), bindparam("b")),
        ),
        side_by_side=True,  # `balances` locks the account first
    )


@lru_cache
def _reserved_query(kind: str) -> Query:
    """Return the query that sums an account's open reservations.

    Appending "" to the column rules out the account's index, which would read all its past charges
    to find a few reservations. Those have an index of their own.
    """
    return Query(
        lambda: _sums().where(
            true() if kind == GLOBAL else _s[kind].concat(literal("")) == bindparam("name"),
            _RESERVED,
        ),
        side_by_side=True,  # `balances` locks the account first
    )


# Budgets


def binding(tx: Tx, context: TurnContext) -> list[tuple[str, Budget]]:
    """Return every budget that the turn is under, with its account."""
    own = [(f"routine:{context.payer}", budget) for budget in context.budgets]
    if context.scope is None and context.shared_budget is None:
        rows = tx.all(_GLOBAL_BUDGETS)  # SQLite makes a temporary table for an `IN` list
    else:
        rows = tx.all(_BINDING, **_accounts(None, context.scope, context.shared_budget))
    return own + [(account, budget) for account, body in rows for budget in _budgets(body)]


def all_budgets(tx: Tx) -> dict[str, tuple[Budget, ...]]:
    """Return the budgets that are not a routine's own, by account."""
    return {account: _budgets(body) for account, body in tx.all(_ALL_BUDGETS)}


def set_budgets(tx: Tx, account: str, limits: tuple[Budget, ...]) -> None:
    tx.run(_DROP_BUDGET, account=account)
    if limits:
        tx.run(_ADD_BUDGET, account=account, body=encode(limits))
    tx.topics.add(TOPIC)


def balance(tx: Tx, account: str, budget: Budget) -> Balance:
    """Return where a budget stands, for people to read. A write that spends uses `balances`."""
    return _balance(tx, account, budget, keep_tally=False)


def balances(tx: Tx, context: TurnContext) -> list[Balance]:
    """Return where each of the turn's budgets stands. Nobody else spends from them until commit."""
    if bound := binding(tx, context):
        _lock(tx, _owners(context))
    for account, budget in bound:
        tx.own("account", account)
        tx.expect(_tally, account, *window(budget, tx.now))
        tx.expect(_reserved, account)
    return [_balance(tx, *each, keep_tally=True) for each in bound]


def _balance(tx: Tx, account: str, budget: Budget, *, keep_tally: bool) -> Balance:
    start, end = window(budget, tx.now)
    if (spent := _tally(tx, account, start, end)) is None:
        kind, _, name = account.partition(":")
        (spent,) = tx.all(_spent_query(kind), name=name, a=start, b=end - 1e-6)
        if keep_tally:
            sums = dict(zip(_UNITS, spent, strict=True))
            tx.run(_START_TALLY, account=account, starts_at=start, ends_at=end, **sums)
    unit = _UNITS.index(budget.unit)
    return Balance(account, budget, spent[unit], _reserved(tx, account)[unit], start, end)


def _tally(tx: Tx, account: str, start: float, end: float) -> Row | None:
    return tx.first(_TALLY, account=account, starts_at=start, ends_at=end)


def _reserved(tx: Tx, account: str) -> Row:
    kind, _, name = account.partition(":")
    return tx.all(_reserved_query(kind), name=name)[0]


def forget_routine(tx: Tx, name: str) -> None:
    """Detach a removed routine's spend from its name. Wider budgets still count it."""
    tx.run(_DROP_TALLIES, account=f"routine:{name}")
    tx.run(_DISOWN, name=name, past=f"{name} (removed)")


# Spending


def add(tx: Tx, context: TurnContext, turn: str, charge: Charge) -> None:
    """Record what has been spent."""
    tx.run(_ADD, **_columns(tx, context, turn, charge))
    _count(tx, tx.now, _owners(context), charge)


def reserve(tx: Tx, context: TurnContext, turn: str, charge: Charge) -> int:
    """Record what a call may cost, and return the reservation's id. Call `balances` first."""
    return int(tx.value(_RESERVE, **_columns(tx, context, turn, charge)))


def settle(tx: Tx, conversation: str, reservation: int, charge: Charge | None) -> None:
    """Put the true figures in place of a reservation. With none, it is charged as reserved."""
    for row in left_open(tx, conversation):
        if row[0] == reservation:
            _settle(tx, row, charge)


def left_open(tx: Tx, conversation: str) -> list[Row]:
    return tx.all(_LEFT_OPEN, of=conversation)


def charge_left_open(tx: Tx, conversation: str) -> None:
    for row in left_open(tx, conversation):
        _settle(tx, row, None)


def charge_lapsed(tx: Tx) -> None:
    """Charge the reservations of dead workers, which would otherwise block others for ever."""
    for row in tx.all(_LAPSED, now=tx.lease_now):
        _settle(tx, row, None)


def of_turn(tx: Tx, turn: str) -> list[Charge]:
    return [Charge(*row) for row in tx.all(_OF_TURN, turn=turn)]


def between(tx: Tx, start: float, end: float) -> list[tuple[float, str | None, str | None, Charge]]:
    """Return each charge with its time, its routine and its scope."""
    rows = tx.all(_BETWEEN, start=start, end=end)
    return [(at, routine, scope, Charge(*rest)) for at, routine, scope, *rest in rows]


def _owners(context: TurnContext) -> tuple[str | None, ...]:
    return context.payer, context.scope, context.shared_budget


def _columns(tx: Tx, context: TurnContext, turn: str, charge: Charge) -> dict[str, object]:
    where = {"at": tx.now, "conversation": context.conversation, "turn": turn}
    return where | dict(zip(_KINDS, _owners(context), strict=True)) | charge._asdict()


def _settle(tx: Tx, row: Row, charge: Charge | None) -> None:
    charge = charge or Charge("estimated", *row[7:])
    tx.run(_SETTLE, id=row[0], of=row[1], **charge._asdict())
    _count(tx, row[2], row[3:6], charge)
    tx.topics.add(TOPIC)


def _lock(tx: Tx, owners: Sequence[str | None]) -> None:
    tx.lock(_LOCK, payer=owners[0], **_accounts(*owners))


def _count(tx: Tx, at: float, owners: Sequence[str | None], charge: Charge) -> None:
    tokens = charge.input_tokens + charge.output_tokens
    more = {"more_usd": charge.usd or 0.0, "more_tokens": tokens, "more_ticks": charge.ticks}
    if any(more.values()):
        _lock(tx, owners)  # or a tally that is being started would miss this charge
        tx.run(_COUNT, at=at, **_accounts(*owners), **more)


def _accounts(routine: str | None, scope: str | None, shared: str | None) -> dict[str, str]:
    return {
        "routine_account": "" if routine is None else f"routine:{routine}",
        "scope_account": "" if scope is None else f"scope:{scope}",
        "shared_account": "" if shared is None else f"shared:{shared}",
    }
