"""Spend, summed for people to read."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, case, cast, func, select, true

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


@lru_cache
def _query(scoped: bool) -> Query:
    return Query(
        lambda: (
            select(
                _s.routine,
                func.sum(_s.usd),
                *(
                    cast(func.sum(n), BigInteger)
                    for n in (_s.input_tokens, _s.output_tokens, _s.ticks)
                ),
                func.count(case((_s.status == literal("estimated"), literal(1)))),
                func.count() - func.count(_s.usd),
            )
            .where(
                _s.at >= bindparam("start"),
                _s.at < bindparam("end"),
                _s.status != literal("reserved"),
                _s.scope == bindparam("scope") if scoped else true(),
            )
            .group_by(_s.routine)
        )
    )
