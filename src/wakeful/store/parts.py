"""Which writes may run side by side on PostgreSQL.

A narrow write locks one row, its `Part`, and may use only the rows that belong to that row. The
rules here read each statement and say which of its parameters name the rows that it uses. A
statement that they cannot place makes the write run again under the store's exclusive lock, so a
new table or query is safe without an entry here, and only slower.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Column, Delete, Insert, Select, Table, Update, bindparam, select
from sqlalchemy.sql import operators, visitors
from sqlalchemy.sql.elements import BinaryExpression, BindParameter, BooleanClauseList, TextClause

from wakeful.store import tables as t
from wakeful.store.query import Query

# For each table that narrow writes change, the columns that say whose a row is, and what they hold.
# Any other table changes only under the exclusive lock, so a narrow write may read all of it.
_KEYS: dict[str, dict[str, str]] = {
    "conversations": {"id": "conversation"},
    "routines": {"conversation": "conversation", "name": "routine"},
    "baselines": {"routine": "routine"},
    "backlog": {"routine": "routine"},
    "payloads": {"routine": "routine"},
    "ticks": {"routine": "routine"},
    "turns": {"conversation": "conversation", "id": "turn"},
    "entries": {"conversation": "conversation", "turn": "turn"},
    "inbox": {"conversation": "conversation", "key": "item"},
    "approvals": {"conversation": "conversation", "turn": "turn", "id": "approval"},
    "subagents": {"turn": "turn", "id": "subagent"},
    "subagent_entries": {"subagent": "subagent"},
    "spend": {"conversation": "conversation", "turn": "turn"},
    "reports": {"conversation": "conversation"},
    "attachments": {"turn": "turn"},
    "outbox": {"id": "send"},
    "workers": {"id": "worker"},
    "tallies": {"account": "account"},  # owned through `ledger.lock`
    "spent_budgets": {"account": "account"},
    "events": {},
}
# What a narrow write can lock.
_ROOTS = {"conversation": t.conversations.c.id, "send": t.outbox.c.id, "worker": t.workers.c.id}
_LEASE = ("owner", "epoch", "revision", "cancel")  # what every write under a lease checks
# Keys whose row names its conversation, or a turn of it.
_MEMBERS = {
    "routine": t.routines.c.name,
    "turn": t.turns.c.id,
    "item": t.inbox.c.key,
    "approval": t.approvals.c.id,
    "subagent": t.subagents.c.id,
}
# Rows of these are made and deleted only under the exclusive lock, so one that is absent stays so.
_FIXED = ("conversations", "routines")


class Part(NamedTuple):
    """The row that a narrow write locks: a conversation, a send of the outbox, or a worker."""

    kind: str
    key: object


class Key(NamedTuple):
    kind: str
    parameter: str


class Reach(NamedTuple):
    """What a statement uses."""

    tables: frozenset[str]
    is_read: bool
    needs: tuple[Key, ...] | None  # all must be the write's own; None if that is not enough
    makes: tuple[Key, ...] = ()  # the key of the row that it inserts


@cache
def row_query(kind: str) -> Query:
    """Return the query for a part's own row, or for a conversation's lease. The lock answers it."""
    return Query(lambda: _own_row(kind))


@cache
def lock_query(kind: str) -> Query:
    return Query(lambda: _own_row(kind).with_for_update(key_share=True))


def _own_row(kind: str) -> Select[Any]:
    key = _ROOTS[kind]
    columns = key.table.c[_LEASE] if kind == "conversation" else key.table.c
    return select(*columns).where(key == bindparam("id"))


@cache
def owner_query(kind: str) -> Query | None:
    """Return the query for the conversation that a key belongs to, if keys of its kind have one."""
    if (column := _MEMBERS.get(kind)) is None:
        return None
    rows = column.table if "conversation" in column.table.c else column.table.join(t.turns)
    owner = column.table.c.get("conversation", t.turns.c.conversation)
    return Query(lambda: select(owner).select_from(rows).where(column == bindparam("key")))


def reach(query: Query) -> Reach:
    statement = query.statement
    nodes = list(visitors.iterate(statement))
    used = {node.table if isinstance(node, Column) else node for node in nodes}
    tables = frozenset(each.name for each in used if isinstance(each, Table))
    is_read = isinstance(statement, Select)
    if not tables or any(isinstance(node, TextClause) for node in nodes):
        return Reach(tables, False, None)
    if query.side_by_side or (is_read and tables.isdisjoint(_KEYS)):
        return Reach(tables, is_read, ())
    name, *others = tables
    has_subquery = any(isinstance(node, Select) and node is not statement for node in nodes)
    if others or has_subquery or name not in _KEYS:
        return Reach(tables, is_read, None)
    if isinstance(statement, Insert):
        return _of_insert(name, statement)
    if not isinstance(statement, Select | Update | Delete) or _changes_owner(name, statement):
        return Reach(tables, is_read, None)
    named = dict(_equalities(statement.whereclause))
    keys = [Key(kind, named[column]) for column, kind in _KEYS[name].items() if column in named]
    return Reach(tables, is_read, tuple(keys[:1]) or None)


def _of_insert(name: str, statement: Insert) -> Reach:
    tables, given = frozenset([name]), _assigned(statement)
    serial = t.metadata.tables[name].autoincrement_column
    columns = {c: kind for c, kind in _KEYS[name].items() if serial is None or c != serial.name}
    if name in _FIXED or not all(given.get(column) for column in columns):
        return Reach(tables, False, None)
    keys = [Key(kind, str(given[column])) for column, kind in columns.items()]
    new = [key for key in keys if key.kind in _MEMBERS and _MEMBERS[key.kind].table.name == name]
    return Reach(tables, False, tuple(key for key in keys if key not in new), tuple(new))


def _changes_owner(name: str, statement: Select[Any] | Update | Delete) -> bool:
    if isinstance(statement, Update):
        return not _KEYS[name].keys().isdisjoint(_assigned(statement))
    return isinstance(statement, Delete) and name in _FIXED


def _assigned(statement: Insert | Update) -> dict[str, str | None]:
    """Return each column that the statement sets, with the name of its parameter if it has one."""
    values: Any = statement._values or {}  # SQLAlchemy has no public way to read them
    return {getattr(column, "name", str(column)): _name(value) for column, value in values.items()}


def _equalities(where: Any) -> Iterator[tuple[str, str]]:
    """Yield the column and the parameter of each `column = :parameter` that every row meets."""
    if isinstance(where, BooleanClauseList) and where.operator is operators.and_:
        for clause in where.clauses:
            yield from _equalities(clause)
    elif (
        isinstance(where, BinaryExpression)
        and where.operator is operators.eq
        and isinstance(where.left, Column)
        and (parameter := _name(where.right))
    ):
        yield where.left.name, parameter


def _name(value: object) -> str | None:
    return value.key if isinstance(value, BindParameter) and value.required else None
