"""What belongs to a scope."""

from __future__ import annotations

from sqlalchemy import ColumnElement, bindparam, delete, select

from wakeful.store.query import Query, Tx
from wakeful.store.tables import conversations, reports


def _conversations() -> ColumnElement[bool]:
    return conversations.c.scope == bindparam("scope")


def _reports() -> ColumnElement[bool]:
    # A conversation may have had reports before it was given its scope.
    within = reports.c.conversation.in_(select(conversations.c.id).where(_conversations()))
    return (reports.c.scope == bindparam("scope")) | within


_CONVERSATIONS = Query(lambda: select(conversations.c.id).where(_conversations()))
_ANY = Query(lambda: select(conversations.c.id).where(_conversations()).limit(1))
_FORGET_REPORTS = Query(lambda: delete(reports).where(_reports()))


def conversations_of(tx: Tx, scope: str) -> list[str]:
    return [name for (name,) in tx.all(_CONVERSATIONS, scope=scope)]


def forget_reports(tx: Tx, scope: str) -> None:
    """Delete the scope's reports, those that are not sent yet included."""
    tx.run(_FORGET_REPORTS, scope=scope)


def exists(tx: Tx, scope: str) -> bool:
    """Return whether any conversation has this scope."""
    return tx.first(_ANY, scope=scope) is not None
