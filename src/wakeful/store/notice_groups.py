"""The groups in which like notices are counted: see `routines.merging`."""

from __future__ import annotations

from msgspec.json import Decoder
from sqlalchemy import bindparam, delete, func, select

from wakeful.core.codec import encode
from wakeful.routines.merging import NoticeGroup
from wakeful.store.query import Query, Tx, upsert_into
from wakeful.store.tables import notice_groups

TOPIC = "notice_groups"

_decode = Decoder(NoticeGroup).decode
_g = notice_groups.c
_PUT = upsert_into(notice_groups)
_GET = Query(lambda: select(_g.body).where(_g.key == bindparam("key")))
_DUE = Query(lambda: select(_g.key, _g.body).where(_g.due_at <= bindparam("now")).limit(1000))
_NEXT = Query(lambda: select(func.min(_g.due_at)).where(_g.due_at.is_not(None)))
_FORGET = Query(lambda: delete(notice_groups).where(_g.scope == bindparam("scope")))


def get(tx: Tx, key: str) -> NoticeGroup | None:
    """Return the group, unless it has lapsed."""
    group = _decode(body) if (body := tx.value(_GET, key=key)) else None
    return group if group and (group.count or group.until > tx.now) else None


def put(tx: Tx, key: str, group: NoticeGroup) -> None:
    due_at = group.until if group.count else None
    tx.run(_PUT, key=key, scope=group.scope, until=group.until, due_at=due_at, body=encode(group))
    if group.count == 1:
        tx.topics.add(TOPIC)


def due(tx: Tx) -> list[tuple[str, NoticeGroup]]:
    """Return a page of the groups whose merged notice is due."""
    return [(key, _decode(body)) for key, body in tx.all(_DUE, now=tx.now)]


def next_due(tx: Tx) -> float | None:
    at: float | None = tx.value(_NEXT)
    return at


def forget_scope(tx: Tx, scope: str) -> None:
    tx.run(_FORGET, scope=scope)
