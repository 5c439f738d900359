"""The results of outside events that came before any call waited for them."""

from __future__ import annotations

from msgspec.json import Decoder
from sqlalchemy import ColumnElement, bindparam, delete, select

from wakeful.core.codec import encode
from wakeful.store.query import Query, Tx, insert_into
from wakeful.store.tables import early_results

_NO_SCOPE = ""

_decode = Decoder(str).decode
_e = early_results.c


def _this() -> ColumnElement[bool]:
    return (_e.key == bindparam("key")) & (_e.scope == bindparam("scope"))


_ADD = insert_into(early_results)
_UNTIL = Query(lambda: select(_e.until).where(_this()))
_TAKE = Query(lambda: delete(early_results).where(_this()).returning(_e.until, _e.body))
_FORGET = Query(lambda: delete(early_results).where(_e.scope == bindparam("scope")))


def keep(tx: Tx, key: str, scope: str | None, result: str, until: float) -> None:
    """Keep a result until that time, unless one is kept for the key already."""
    where = {"key": key, "scope": scope or _NO_SCOPE}
    if (tx.value(_UNTIL, **where) or 0) <= tx.now:
        tx.run(_TAKE, **where)
        tx.run(_ADD, **where, until=until, body=encode(result))


def take(tx: Tx, key: str, scope: str | None) -> str | None:
    """Remove and return the scope's result for the key, or else one that was given no scope."""
    for owner in dict.fromkeys((scope or _NO_SCOPE, _NO_SCOPE)):
        row = tx.first(_TAKE, key=key, scope=owner)
        if row and row[0] > tx.now:
            return _decode(row[1])
    return None


def forget_scope(tx: Tx, scope: str) -> None:
    tx.run(_FORGET, scope=scope)
