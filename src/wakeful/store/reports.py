"""Looking through the reports, newest first, and marking them as read."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec.json import Decoder
from sqlalchemy import ColumnElement, bindparam, select, update

from wakeful.core.errors import NotFoundError, UsageError
from wakeful.store.outbox import Report, fold
from wakeful.store.query import ALL_ROWS, Query, Tx
from wakeful.store.tables import reports

_LONGEST_SEARCH = 200
_LAST = 2**62

_decode = Decoder(Report).decode
_r = reports.c
_UNREAD = _r.read_at.is_(None)
_NUMBER = Query(lambda: select(_r.id).where(_r.key == bindparam("id")))


class Filter(NamedTuple):
    """Which reports are meant. What is left out does not narrow them."""

    routine: str | None = None
    conversation: str | None = None
    scope: str | None = None
    search: str | None = None  # a phrase of the text, in any case
    unread: bool = False


class Listed(NamedTuple):
    number: int  # a cursor: later reports have higher ones
    report: Report
    is_read: bool


def newest(tx: Tx, wanted: Filter, limit: int, *, before: int | None = None) -> list[Listed]:
    """Return the newest reports with a number below `before`, newest first."""
    if (given := _parameters(wanted)) is None:
        return []
    query = _newest_query(tuple(given), wanted.unread)
    rows = tx.all(query, before=before or _LAST, limit=max(min(limit, ALL_ROWS), 0), **given)
    return [Listed(number, _decode(body), at is not None) for number, body, at in rows]


def number_of(tx: Tx, report: str) -> int:
    number: int | None = tx.value(_NUMBER, id=report) if report.isprintable() else None
    if number is None:
        raise NotFoundError(f"There is no report {report[:100]!r}.")
    return number


def mark_read(tx: Tx, ids: Iterable[str], scope: str | None = None) -> int:
    """Mark these reports as read, or those of them in a scope, and return how many were not."""
    if (given := _parameters(Filter(scope=scope))) is None:
        return 0
    mark = _mark_query((*given, "of_key"))
    return sum(
        tx.count(mark, now=tx.now, of_key=each, **given) for each in ids if each.isprintable()
    )


def mark_all_read(tx: Tx, wanted: Filter) -> int:
    given = _parameters(wanted)
    return 0 if given is None else tx.count(_mark_query(tuple(given)), now=tx.now, **given)


def _parameters(wanted: Filter) -> dict[str, str] | None:
    """Return the filter's values by parameter, or None if no report can match."""
    given = {f"of_{name}": getattr(wanted, name) for name in ("routine", "conversation", "scope")}
    given = {name: value for name, value in given.items() if value is not None}
    if len(wanted.search or "") > _LONGEST_SEARCH:
        raise UsageError(f"The text to search for can have {_LONGEST_SEARCH} characters.")
    if not all(value.isprintable() for value in given.values()):
        return None
    if phrase := fold(wanted.search or ""):
        given["pattern"] = "%" + "".join(f"/{c}" if c in "/%_" else c for c in phrase) + "%"
    return given


def _conditions(names: tuple[str, ...]) -> list[ColumnElement[bool]]:
    return [
        _r.folded.like(bindparam(name), escape="/")
        if name == "pattern"
        else _r[name.removeprefix("of_")] == bindparam(name)
        for name in names
    ]


@lru_cache
def _newest_query(names: tuple[str, ...], unread: bool) -> Query:
    where = [_r.id < bindparam("before"), *_conditions(names), *([_UNREAD] if unread else [])]
    older = select(_r.id, _r.body, _r.read_at).where(*where)
    return Query(lambda: older.order_by(_r.id.desc()).limit(bindparam("limit")))


@lru_cache
def _mark_query(names: tuple[str, ...]) -> Query:
    unread = update(reports).where(_UNREAD, *_conditions(names))
    return Query(lambda: unread.values(read_at=bindparam("now")))
