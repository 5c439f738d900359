"""What agents remember, by scope and block."""

from __future__ import annotations

import msgspec
from sqlalchemy import bindparam, delete, select

from wakeful.core.codec import encode
from wakeful.store.query import Query, Tx, insert_into, update_of
from wakeful.store.tables import memory

_m = memory.c
_OF_SCOPE = _m.scope == bindparam("scope")
_GET = Query(lambda: select(_m.block, _m.body).where(_OF_SCOPE).order_by(_m.block))
_SCOPES = Query(lambda: select(_m.scope).distinct().order_by(_m.scope))
_FORGET = Query(lambda: delete(memory).where(_OF_SCOPE))
_ADD, _SAVE = insert_into(memory), update_of(memory)


def get(tx: Tx, scope: str) -> dict[str, list[str]]:
    blocks = {block: msgspec.json.decode(body) for block, body in tx.all(_GET, scope=scope)}
    return {block: entries for block, entries in blocks.items() if entries}


def put(tx: Tx, scope: str, block: str, entries: list[str]) -> None:
    tx.put(_SAVE, _ADD, scope=scope, block=block, body=encode(entries))


def scopes(tx: Tx) -> list[str]:
    return [scope for (scope,) in tx.all(_SCOPES)]


def forget(tx: Tx, scope: str) -> None:
    tx.run(_FORGET, scope=scope)
