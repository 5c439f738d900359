"""The reads behind `status` and `alerts`. Each starts from an index of only the rows it wants."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.json import Decoder
from sqlalchemy import ColumnElement, Select, Table, bindparam, func, select, true

from wakeful.core.errors import UsageError
from wakeful.routines.spec import Budget
from wakeful.store import tables as t
from wakeful.store.query import Query, Row, Tx
from wakeful.store.tables import literal

_budget = Decoder(Budget).decode
_r, _o, _s = t.routines.c, t.outbox.c, t.spent_budgets.c

Statement = Select[*tuple[Any, ...]]
Narrow = Callable[[Table], ColumnElement[bool]]


class Within(NamedTuple):
    """The part of the store that is asked about. With neither, all of it."""

    scope: str | None = None
    conversation: str | None = None

    def holds(self, scope: str | None, conversation: str) -> bool:
        return self.scope in (None, scope) and self.conversation in (None, conversation)


class Undelivered(NamedTuple):
    """The reports that one destination has not taken."""

    destination: str
    status: str  # dead, or pending after a failed try
    reports: int
    since: float
    error: str


def in_trouble(tx: Tx, within: Within, trouble: str, limit: int) -> list[str]:
    """Return the names of the routines with that `Routine.trouble` that still need a person."""
    return [name for (name,) in _read(tx, _in_trouble, within, trouble=trouble, limit=limit)]


def count_trouble(tx: Tx, within: Within) -> dict[str, int]:
    return dict(_read(tx, _trouble_counts, within))


def with_alerts(tx: Tx, within: Within, limit: int) -> list[str]:
    return [name for (name,) in _read(tx, _with_alerts, within, limit=limit)]


def count_alerts(tx: Tx, within: Within) -> int:
    return int(_read(tx, _alert_count, within)[0][0] or 0)


def due_next(tx: Tx, within: Within, limit: int) -> list[str]:
    """Return the names of the routines that are due first."""
    return [name for (name,) in _read(tx, _due_next, within, limit=limit)]


def count_routines(tx: Tx, within: Within) -> dict[str, int]:
    return dict(_read(tx, _routine_counts, within))


def at_work(tx: Tx, within: Within) -> list[str]:
    """Return the conversations that have an unfinished turn, those that are not parked first."""
    rows = _read(tx, _at_work, within)
    return [name for name, parked in sorted(rows, key=lambda row: (bool(row[1]), row[0]))]


def undelivered(tx: Tx, within: Within) -> list[Undelivered]:
    rows = _read(tx, _undelivered if within == Within() else _undelivered_within, within)
    return sorted((Undelivered(*row) for row in rows), key=lambda each: each.since)


def spent_budgets(tx: Tx, within: Within) -> list[tuple[str, Budget, float]]:
    """Return the account, limit and end of each budget that has turned work away in this period.

    The limit may have been raised since.
    """
    rows = _read(tx, _spent if within == Within() else _spent_within, within, now=tx.now)
    return [(account, _budget(budget), ends_at) for account, budget, ends_at in rows]


def count_unread(tx: Tx, within: Within) -> int:
    return int(_read(tx, _unread_count, within)[0][0])


def needs_person() -> ColumnElement[bool]:
    """Return the SQL condition that a routine is in trouble and a person should look at it.

    One that has ended counts only while its last report is unread.
    """
    report = t.reports.c
    last_is_unread = (
        select(report.read_at.is_(None))
        .where(report.routine == _r.name)
        .order_by(report.id.desc())
        .limit(1)
        .scalar_subquery()
    )
    return _r.trouble.is_not(None) & ((_r.status != literal("done")) | last_is_unread)


def _read(tx: Tx, build: Callable[[Narrow], Statement], within: Within, **more: Any) -> list[Row]:
    given = {name: value for name, value in within._asdict().items() if value is not None}
    for name, value in given.items():
        if not value.isprintable():
            raise UsageError(f"The {name} {value[:100]!r} holds a character that no {name} can.")
    return tx.all(_query(build, tuple(given)), **given, **more)


@lru_cache
def _query(build: Callable[[Narrow], Statement], columns: tuple[str, ...]) -> Query:
    def narrow(table: Table) -> ColumnElement[bool]:
        where: ColumnElement[bool] = true()
        for name in columns:
            own = "id" if table is t.conversations and name == "conversation" else name
            where &= table.c[own] == bindparam(name)
        return where

    return Query(lambda: build(narrow))


def _names(narrow: Narrow, *where: ColumnElement[bool]) -> Statement:
    return select(_r.name).where(*where, narrow(t.routines)).limit(bindparam("limit"))


def _in_trouble(narrow: Narrow) -> Statement:
    return _names(narrow, _r.trouble == bindparam("trouble"), needs_person()).order_by(_r.name)


def _with_alerts(narrow: Narrow) -> Statement:
    return _names(narrow, _r.alerts.is_not(None)).order_by(_r.name)


def _due_next(narrow: Narrow) -> Statement:
    return _names(narrow, _r.due_at.is_not(None)).order_by(_r.due_at)


def _trouble_counts(narrow: Narrow) -> Statement:
    troubled = select(_r.trouble, func.count()).where(needs_person(), narrow(t.routines))
    return troubled.group_by(_r.trouble)


def _alert_count(narrow: Narrow) -> Statement:
    return select(func.sum(_r.alerts)).where(_r.alerts.is_not(None), narrow(t.routines))


def _routine_counts(narrow: Narrow) -> Statement:
    return select(_r.status, func.count()).where(narrow(t.routines)).group_by(_r.status)


def _at_work(narrow: Narrow) -> Statement:
    turns = t.turns.c
    return (
        select(turns.conversation, turns.parked)
        .join(t.conversations, t.conversations.c.id == turns.conversation)
        .where(turns.ended_at.is_(None), narrow(t.conversations))
    )


def _undelivered(_: Narrow) -> Statement:
    return (
        select(_o.destination, _o.status, func.count(), func.min(_o.queued_at), func.max(_o.error))
        .where(_o.status.in_([literal("dead"), literal("pending")]))
        .group_by(_o.status, _o.destination)
        .having(func.max(_o.error).is_not(None))
    )


def _undelivered_within(narrow: Narrow) -> Statement:
    joined = _undelivered(narrow).join(t.reports, t.reports.c.key == _o.report)
    return joined.where(narrow(t.reports))


def _spent(_: Narrow) -> Statement:
    current = select(_s.account, _s.budget, _s.ends_at).where(_s.ends_at > bindparam("now"))
    return current.distinct().order_by(_s.account)


def _spent_within(narrow: Narrow) -> Statement:
    routines = select(_r.name).where(narrow(t.routines))
    conversations = select(t.conversations.c.id).where(narrow(t.conversations))
    return _spent(narrow).where(_s.payer.in_(routines) | _s.payer.in_(conversations))


def _unread_count(narrow: Narrow) -> Statement:
    return select(func.count()).where(t.reports.c.read_at.is_(None), narrow(t.reports))
