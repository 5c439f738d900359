"""What a conversation has cost, over its turns and ticks."""

from __future__ import annotations

from sqlalchemy import bindparam, func, select

from wakeful.store.query import Query, Tx
from wakeful.store.tables import literal, spend, turns

_s = spend.c
_TOTALS = Query(
    lambda: select(
        func.sum(_s.input_tokens + _s.output_tokens),
        func.sum(_s.usd),
        func.count() - func.count(_s.usd),
    ).where(
        _s.turn.in_(select(turns.c.id).where(turns.c.conversation == bindparam("of"))),
        _s.status != literal("reserved"),
    )
)


def totals(tx: Tx, conversation: str) -> tuple[int, float | None]:
    """Return a conversation's tokens and dollars. Dollars are None if any price was unknown."""
    ((tokens, usd, unpriced),) = tx.all(_TOTALS, of=conversation)
    return int(tokens or 0), None if unpriced else float(usd or 0)
