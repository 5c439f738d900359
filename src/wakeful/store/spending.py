"""Spend, summed for people to read."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Select, bindparam, case, cast, func, select, true

from wakeful.store.query import Query, Tx
from wakeful.store.tables import literal, spend

_s = spend.c


class Sums(NamedTuple):
    routine: str | None  # None for people's own turns
    usd: float | None  # of the charges whose price is known
    input_tokens: int
    output_tokens: int
    ticks: int
    estimated: int  # how many charges
    unpriced: int


def by_routine(tx: Tx, start: float, end: float, scope: str | None) -> list[Sums]:
    rows = tx.all(_query(scope is not None), start=start, end=end, scope=scope)
    return sorted((Sums(*row) for row in rows), key=lambda sums: sums.routine or "")


def total(tx: Tx, start: float, end: float) -> Sums:
    """Return the sums of all routines and people together."""
    (row,) = tx.all(_TOTAL, start=start, end=end)
    return Sums(None, *(each or 0 for each in row))


def top(tx: Tx, start: float, end: float, limit: int) -> list[Sums]:
    """Return the sums of the routines that spent most: by cost, and then by tokens."""
    return [Sums(*row) for row in tx.all(_TOP, start=start, end=end, limit=limit)]


def _sums(*first: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    return select(
        *first,
        func.sum(_s.usd),
        *(cast(func.sum(n), BigInteger) for n in (_s.input_tokens, _s.output_tokens, _s.ticks)),
        func.count(case((_s.status == literal("estimated"), literal(1)))),
        func.count() - func.count(_s.usd),
    ).where(_s.at >= bindparam("start"), _s.at < bindparam("end"), _s.status != literal("reserved"))


_TOTAL = Query(_sums)
_TOP = Query(
    lambda: (
        _sums(_s.routine)
        .group_by(_s.routine)
        .order_by(
            func.coalesce(func.sum(_s.usd), literal(0)).desc(),
            func.sum(_s.input_tokens + _s.output_tokens).desc(),
            _s.routine,
        )
        .limit(bindparam("limit"))
    )
)


@lru_cache
def _query(scoped: bool) -> Query:
    of_scope = _s.scope == bindparam("scope") if scoped else true()
    return Query(lambda: _sums(_s.routine).where(of_scope).group_by(_s.routine))
