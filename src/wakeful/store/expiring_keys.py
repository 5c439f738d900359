"""Keys that expire, for what must happen only once in a period."""

from __future__ import annotations

from sqlalchemy import bindparam, delete, select

from wakeful.store.query import Query, Tx, upsert_into
from wakeful.store.tables import expiring_keys

_PUT = upsert_into(expiring_keys)
_UNTIL = Query(
    lambda: select(expiring_keys.c.until).where(
        expiring_keys.c.key == bindparam("key"), expiring_keys.c.until > bindparam("now")
    )
)
_FORGET = Query(
    lambda: delete(expiring_keys).where(expiring_keys.c.key.like(bindparam("pattern"), escape="/"))
)


def until(tx: Tx, key: str) -> float | None:
    """Return when the key expires, or None if there is none."""
    at: float | None = tx.value(_UNTIL, key=key, now=tx.now)
    return at


def put(tx: Tx, key: str, lapses_at: float) -> bool:
    """Set or extend the key, and return whether it is new."""
    held = until(tx, key)
    if held is None or held < lapses_at:
        tx.run(_PUT, key=key, until=lapses_at)
    return held is None


def forget(tx: Tx, prefix: str) -> None:
    escaped = "".join(f"/{c}" if c in "/%_" else c for c in prefix)
    tx.run(_FORGET, pattern=f"{escaped}%")
