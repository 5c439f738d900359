"""Deleting what is no longer needed, a slice of one table at a time.

Each rule walks its table in the order of the primary key. So a slice costs the same however large
the store is, and ticks do not pay for indexes that only pruning would use.
"""

from __future__ import annotations

from collections.abc import Callable
from hashlib import blake2b
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Table,
    Text,
    bindparam,
    delete,
    exists,
    func,
    select,
    tuple_,
    update,
)
from sqlalchemy.sql.elements import ClauseElement

from wakeful.core.codec import encode
from wakeful.store import routines
from wakeful.store import tables as t
from wakeful.store.query import Query, Row, Tx, insert_into
from wakeful.store.tables import literal

SLICE = 500

Where = ColumnElement[bool]

_REMOVED = " (removed)"  # as the ledger marks the spend of a routine that is gone


class Cutoffs(NamedTuple):
    """The times before which rows may be deleted."""

    history: float
    spend: float
    events: float
    workers: float
    now: float


class Rule:
    """A statement over a slice of a table. `then` takes each row that the statement gives."""

    def __init__(
        self,
        table: Table,
        build: Callable[[Where], ClauseElement],
        then: Callable[[Tx, Row, Cutoffs], None] | None = None,
    ) -> None:
        keys = list(table.primary_key)
        self.start = tuple("" if isinstance(key.type, Text) else -1 for key in keys)
        self._then = then

        def bound(name: str) -> ColumnElement[Any]:
            return tuple_(*(bindparam(f"{name}_{n}") for n in range(len(keys))))

        def ahead() -> Any:
            return select(*keys).where(tuple_(*keys) > bound("after")).limit(1)

        self._slice_end = Query(lambda: ahead().order_by(*keys).offset(SLICE - 1))
        self._table_end = Query(lambda: ahead().order_by(*(key.desc() for key in keys)))
        self._statement = Query(
            lambda: build((tuple_(*keys) > bound("after")) & (tuple_(*keys) <= bound("to")))
        )

    def apply(self, tx: Tx, after: Row, cutoffs: Cutoffs) -> Row | None:
        """Prune the slice after that key. Return the key to go on from, or None at the end."""
        given = {f"after_{n}": value for n, value in enumerate(after)}
        more = tx.first(self._slice_end, **given)
        if end := more or tx.first(self._table_end, **given):
            given |= {f"to_{n}": value for n, value in enumerate(end)} | cutoffs._asdict()
            if self._then is None:
                tx.run(self._statement, **given)
            else:
                for row in tx.all(self._statement, **given):
                    self._then(tx, row, cutoffs)
        return more


def _deleting(table: Table, where: Callable[[], Where]) -> Rule:
    return Rule(table, lambda within: delete(table).where(within, where()))


def _old(column: ColumnElement[float], cutoff: str = "history") -> Where:
    return column < bindparam(cutoff)


def _turn_is_gone(turn: ColumnElement[str]) -> Where:
    """Return the condition that a turn has been pruned.

    Until then, all that belongs to it is kept.
    """
    return ~exists().where(t.turns.c.id == turn)


def _routine_is_gone(name: ColumnElement[str]) -> Where:
    return ~exists().where(t.routines.c.name == name)


def _is_unsent(report: ColumnElement[str]) -> Where:
    settled = t.outbox.c.status.in_([literal("sent"), literal("discarded")])
    return exists().where(t.outbox.c.report == report, ~settled)


# Follow-ups and jobs


def finished(then: Callable[[Tx, Row, Cutoffs], None]) -> Rule:
    """Return the rule for follow-ups and jobs with no recent tick that pay for no follow-up."""
    r, child = t.routines.c, t.routines.alias("child")
    ticks = t.ticks.c
    return Rule(
        t.routines,
        lambda within: select(r.name).where(
            within,
            r.kind.in_([literal("follow_up"), literal("job")]),
            r.status.in_([literal("done"), literal("stopped")]),
            ~exists().where(child.c.parent == r.name),
            ~exists().where(
                ticks.routine == r.name, ticks.ended_at.is_(None) | ~_old(ticks.ended_at)
            ),
            ~exists().where(t.reports.c.routine == r.name),
        ),
        then,
    )


_IDLE_CONVERSATION = Query(
    lambda: delete(t.conversations).where(
        t.conversations.c.id == bindparam("name"),
        t.conversations.c.owner.is_(None),
        t.conversations.c.wake_at.is_(None),
        ~exists().where(t.routines.c.conversation == bindparam("name")),
        ~exists().where(t.entries.c.conversation == bindparam("name"), ~_old(t.entries.c.at)),
    )
)


def remove_finished(tx: Tx, name: str, cutoffs: Cutoffs) -> None:
    """Delete a finished routine, and its own conversation unless that is still used."""
    routines.remove(tx, name)
    tx.run(_IDLE_CONVERSATION, name=name, history=cutoffs.history)


# Spend is folded, never dropped: a lifetime budget may be set, or first checked, at any time.

_s = t.spend.c
_SUMS = ("usd", "input_tokens", "output_tokens", "ticks")
_OWNERS = ("routine", "scope", "shared", "status")
_DROP_CHARGE = Query(lambda: delete(t.spend).where(_s.id == bindparam("id")))
_START_SUM = insert_into(t.spend)
_ADD_TO_SUM = Query(
    lambda: (
        update(t.spend)
        .where(
            _s.turn == bindparam("key"),
            # Removing a routine renames its spend, which a namesake must not add to.
            func.coalesce(_s.routine, literal("")) == bindparam("payer"),
        )
        .values({name: _s[name] + bindparam(f"more_{name}") for name in _SUMS})
    )
)


def _is_disowned() -> Where:
    return _s.routine.like(f"%{_REMOVED}")


def _disown(within: Where) -> ClauseElement:
    orphans = update(t.spend).where(within, ~_is_disowned(), _routine_is_gone(_s.routine))
    return orphans.values(routine=_s.routine + _REMOVED)


def _foldable(within: Where) -> ClauseElement:
    return select(_s.id, *(_s[name] for name in (*_OWNERS, *_SUMS))).where(
        within,
        _old(_s.at, "spend"),
        _s.status != literal("reserved"),
        (_s.at > literal(0)) | _is_disowned(),
        _turn_is_gone(_s.turn),
    )


def _fold(tx: Tx, row: Row, _: Cutoffs) -> None:
    """Move a charge into the one row, dated 0, that sums the old ones of the same accounts."""
    owners, sums = dict(zip(_OWNERS, row[1:5], strict=True)), dict(zip(_SUMS, row[5:], strict=True))
    if (owners["routine"] or "").endswith(_REMOVED):
        owners["routine"] = None
    key = (
        f"sum_{blake2b(encode([owners, sums['usd'] is None]).encode(), digest_size=12).hexdigest()}"
    )
    more = {f"more_{name}": value or 0 for name, value in sums.items()}
    if not tx.count(_ADD_TO_SUM, key=key, payer=owners["routine"] or "", **more):
        tx.run(_START_SUM, at=0.0, conversation="", turn=key, **owners, **sums)
    tx.run(_DROP_CHARGE, id=row[0])


def _superseded_tick() -> Where:
    ticks, later = t.ticks.c, t.ticks.alias("later").c
    has_later = exists().where(later.routine == ticks.routine, later.number > ticks.number)
    return _old(ticks.ended_at) & has_later


def _delivered_file() -> Where:
    return t.attachments.c.report.is_not(None) & ~_is_unsent(t.attachments.c.report)


def _lapsed_tally() -> Where:
    account, prefix = t.tallies.c.account, "routine:"
    name = func.substr(account, literal(len(prefix) + 1))
    orphaned = account.like(f"{prefix}%") & _routine_is_gone(name)
    return _old(t.tallies.c.ends_at, "now") | orphaned


# In this order, since a later rule takes what an earlier one has left without an owner.
REPORTS = (_deleting(t.reports, lambda: _old(t.reports.c.at) & ~_is_unsent(t.reports.c.key)),)
HISTORY = (
    _deleting(t.ticks, _superseded_tick),
    _deleting(t.turns, lambda: _old(t.turns.c.ended_at)),
    _deleting(
        t.entries,
        lambda: (
            _old(t.entries.c.at)
            & (t.entries.c.in_context == literal(0))
            & _turn_is_gone(t.entries.c.turn)
        ),
    ),
    _deleting(
        t.inbox,
        lambda: _old(t.inbox.c.at) & t.inbox.c.turn.is_not(None) & _turn_is_gone(t.inbox.c.turn),
    ),
    _deleting(
        t.approvals, lambda: _old(t.approvals.c.asked_at) & _turn_is_gone(t.approvals.c.turn)
    ),
    Rule(t.spend, _disown),
    Rule(t.spend, _foldable, _fold),
)
LAPSED = (
    _deleting(t.attachments, _delivered_file),
    _deleting(t.tallies, _lapsed_tally),
    _deleting(t.expiring_keys, lambda: _old(t.expiring_keys.c.until, "now")),
    _deleting(t.early_results, lambda: _old(t.early_results.c.until, "now")),
    _deleting(
        t.notice_groups,
        lambda: _old(t.notice_groups.c.until, "now") & t.notice_groups.c.due_at.is_(None),
    ),
    _deleting(t.quotas, lambda: _old(t.quotas.c.until, "now")),
    _deleting(t.spent_budgets, lambda: _old(t.spent_budgets.c.ends_at, "now")),
    _deleting(t.workers, lambda: _old(t.workers.c.checked_in_at, "workers")),
    _deleting(t.events, lambda: _old(t.events.c.at, "events")),
)
