"""The routines that guests made."""

from __future__ import annotations

from sqlalchemy import func, select

from wakeful.store.query import Query, Tx
from wakeful.store.routines import LIVE
from wakeful.store.tables import routines

_r = routines.c
# A file is an origin too, but only a guest's routine has the same origin and scope.
_COUNT = Query(
    lambda: select(func.count()).where(
        _r.scope.is_not(None), _r.scope == _r.origin, _r.status.in_(LIVE), _r.kind != "follow_up"
    )
)


def count_live(tx: Tx) -> int:
    """Count the guests' routines that are active or paused. Follow-ups have limits of their own."""
    return int(tx.value(_COUNT))
