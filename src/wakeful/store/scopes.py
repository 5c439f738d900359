"""What belongs to a scope."""

from __future__ import annotations

from sqlalchemy import ColumnElement, bindparam, delete, select

from wakeful.store.query import Query, Tx
from wakeful.store.tables import conversations, outbox, reports


def _conversations() -> ColumnElement[bool]:
    return conversations.c.scope == bindparam("scope")


def _reports() -> ColumnElement[bool]:
    # A conversation may have had reports before it was given its scope.
    within = reports.c.conversation.in_(select(conversations.c.id).where(_conversations()))
    return (reports.c.scope == bindparam("scope")) | within


_CONVERSATIONS = Query(lambda: select(conversations.c.id).where(_conversations()))
_FORGET_REPORTS = (
    Query(
        lambda: delete(outbox).where(outbox.c.report.in_(select(reports.c.key).where(_reports())))
    ),
    Query(lambda: delete(reports).where(_reports())),
)


def conversations_of(tx: Tx, scope: str) -> list[str]:
    return [name for (name,) in tx.all(_CONVERSATIONS, scope=scope)]


def forget_reports(tx: Tx, scope: str) -> None:
    """Those that are not sent yet included."""
    for query in _FORGET_REPORTS:
        tx.run(query, scope=scope)
