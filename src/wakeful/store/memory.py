"""What agents remember, by owner and block."""

from __future__ import annotations

import msgspec
from sqlalchemy import bindparam, delete, select, update

from wakeful.core.codec import encode
from wakeful.routines.turn_context import MemoryOwner
from wakeful.store.query import Query, Tx, insert_into, update_of
from wakeful.store.tables import memory

_m = memory.c
_OF_OWNER = (_m.namespace == bindparam("of_namespace"), _m.owner == bindparam("of_owner"))
_GET = Query(lambda: select(_m.block, _m.body).where(*_OF_OWNER).order_by(_m.block))
_OWNERS = Query(lambda: select(_m.namespace, _m.owner).distinct().order_by(_m.owner, _m.namespace))
_FORGET = Query(lambda: delete(memory).where(*_OF_OWNER))
_MOVE = Query(lambda: update(memory).where(*_OF_OWNER).values(namespace=bindparam("namespace")))
_ADD, _SAVE = insert_into(memory), update_of(memory)


def get(tx: Tx, owner: MemoryOwner) -> dict[str, list[str]]:
    """Return the entries of each block that has any."""
    blocks = {block: msgspec.json.decode(body) for block, body in tx.all(_GET, **_of(owner))}
    return {block: entries for block, entries in blocks.items() if entries}


def put(tx: Tx, owner: MemoryOwner, block: str, entries: list[str]) -> None:
    row = {"namespace": owner.namespace, "owner": owner.name, "block": block}
    tx.put(_SAVE, _ADD, **row, body=encode(entries))


def owners(tx: Tx) -> list[MemoryOwner]:
    return [MemoryOwner(*row) for row in tx.all(_OWNERS)]


def forget(tx: Tx, owner: MemoryOwner) -> None:
    tx.run(_FORGET, **_of(owner))


def move(tx: Tx, owner: MemoryOwner, namespace: str) -> None:
    """Give an owner's memory to the owner of the same name in another namespace."""
    forget(tx, owner._replace(namespace=namespace))  # type: ignore[arg-type]
    tx.run(_MOVE, **_of(owner), namespace=namespace)


def _of(owner: MemoryOwner) -> dict[str, str]:
    return {"of_namespace": owner.namespace, "of_owner": owner.name}
