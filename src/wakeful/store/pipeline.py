"""Sending statements to PostgreSQL several at a time, in libpq's pipeline mode.

psycopg's own pipeline writes to the socket for each statement, and sends no Sync before it waits.
Without a Sync the server does not time out an idle transaction, so a frozen worker would keep its
locks. This one sends all that is queued, with a Sync, when a result is first needed.
"""

from __future__ import annotations

import re
import select
from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from wakeful.store.query import Row

_MOST_PREPARED = 512
_ONE_WRITE = 7000  # bytes; libpq begins to send at 8,192, wherever in a statement that falls
_PARAMETER = re.compile(r"%\((\w+)\)s|%%")

_Statement = tuple[bytes, tuple[int, ...]]  # its text, and the types of its parameters


class Result:
    """The outcome of a queued statement, once the server has sent it."""

    __slots__ = ("raw", "rows")

    def __init__(self) -> None:
        self.raw: PGresult | None = None
        self.rows: list[Row] | None = None


class Pipeline:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._pgconn = connection.pgconn
        self._transformer = Transformer(connection)
        self._prepared: dict[_Statement, bytes] = {}
        self._names = 0
        self._expected: deque[Result | _Statement | None] = deque()  # None stands for a Sync
        self._unsynced = 0
        self._poll = select.poll()
        self._pgconn.enter_pipeline_mode()

    @property
    def is_broken(self) -> bool:
        return self._pgconn.status != ConnStatus.OK

    @property
    def has_failed(self) -> bool:
        return self.is_broken or self._pgconn.transaction_status == TransactionStatus.INERROR

    def queue(self, sql: str, parameters: Mapping[str, object] | None = None) -> Result:
        text, names = _numbered(sql)
        given = [parameters[name] for name in names] if parameters else []
        values = self._transformer.dump_sequence(given, [PyFormat.TEXT] * len(given))
        statement = text, self._transformer.types or ()
        name = self._prepared.get(statement)
        size = 64 + sum(len(each) + 6 for each in values if each) + (0 if name else len(text))
        if self._unsynced + size > _ONE_WRITE:
            self.send()  # so that a worker that freezes in a long write is idle to the server
        if name is None and len(self._prepared) < _MOST_PREPARED:
            self._names += 1
            name = self._prepared[statement] = b"wakeful_%d" % self._names
            self._pgconn.send_prepare(name, text, statement[1])
            self._expected.append(statement)
        if name is None:
            self._pgconn.send_query_params(text, values, statement[1])
        else:
            self._pgconn.send_query_prepared(name, values)
        self._unsynced += size
        self._expected.append(result := Result())
        return result

    def send(self) -> None:
        """Send what is queued, without waiting for its results."""
        if not self._unsynced:
            return
        self._unsynced = 0
        self._pgconn.pipeline_sync()
        self._expected.append(None)
        while self._pgconn.flush():
            self._wait(select.POLLIN | select.POLLOUT)

    def finish(self) -> None:
        """Send what is queued and wait for every result. Raises the first error among them."""
        errors: list[psycopg.Error] = []
        try:
            self.send()
            while self._expected:
                self._receive(errors)
        except psycopg.OperationalError as error:
            errors.append(error)  # the server may have said why before it hung up
        if errors:
            raise errors[0]

    def rows(self, result: Result) -> list[Row]:
        if result.rows is None:
            raw = self.outcome(result)
            self._transformer.set_pgresult(raw)
            result.rows = self._transformer.load_rows(0, raw.ntuples, tuple)
        return result.rows

    def outcome(self, result: Result) -> PGresult:
        if result.raw is None:
            self.finish()
        if result.raw is None:
            raise psycopg.errors.InFailedSqlTransaction("an earlier statement failed")
        return result.raw

    def _receive(self, errors: list[psycopg.Error]) -> None:
        while self._pgconn.is_busy():
            self._wait(select.POLLIN)
        if (raw := self._pgconn.get_result()) is None:  # this parts one result from the next
            if self.is_broken:
                raise psycopg.OperationalError("the connection is lost")
            return
        expected, status = self._expected.popleft(), raw.status
        if status == ExecStatus.FATAL_ERROR:
            errors.append(error_from_result(raw))
        if status in (ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_ABORTED):
            if isinstance(expected, tuple):
                self._prepared.pop(expected, None)
            elif expected is None:
                raise psycopg.OperationalError("the connection is lost")
        elif isinstance(expected, Result):
            expected.raw = raw

    def _wait(self, events: int) -> None:
        self._poll.register(self._pgconn.socket, events)
        self._poll.poll()
        self._pgconn.consume_input()


@lru_cache(maxsize=2 * _MOST_PREPARED)
def _numbered(sql: str) -> tuple[bytes, tuple[str, ...]]:
    """Return the statement with `$1` for `%(name)s`, and the names in that order."""
    numbers: dict[str, int] = {}

    def number(found: re.Match[str]) -> str:
        return f"${numbers.setdefault(found[1], len(numbers) + 1)}" if found[1] else "%"

    return _PARAMETER.sub(number, sql).encode(), tuple(numbers)
