"""Copying a SQLite store into PostgreSQL, whole."""

from __future__ import annotations

import sqlite3
import time
from contextlib import closing
from typing import Any

from sqlalchemy import Table

from wakeful.core.errors import ConflictError, NotFoundError, StoreError, UsageError
from wakeful.store.backend import Backend
from wakeful.store.location import backend_for, is_postgres
from wakeful.store.tables import alembic_version, metadata

_TABLES = [table for table in metadata.tables.values() if table is not alembic_version]
_ALIVE = """
    SELECT id FROM workers WHERE checked_in_at >= :now - :lease
    UNION SELECT owner FROM conversations WHERE lease_until > :now
"""


def copy_store(source: str, target: str, *, lease: float) -> dict[str, int]:
    """Copy every row or none, and give each table's count. It blocks, and changes no source row."""
    if is_postgres(source):
        raise UsageError(
            "The store to copy from is in PostgreSQL already. Name the SQLite file with --db, "
            "or unset WAKEFUL_DB. To move a PostgreSQL store, use pg_dump."
        )
    if not is_postgres(target):
        raise UsageError("The target must be a URL like postgresql://USER@HOST/DATABASE.")
    old, new = backend_for(source), backend_for(target)
    try:
        if (reading := old.connect(create=False)) is None:
            raise NotFoundError(f"There is no store at {old.location}.")
        with closing(reading):
            reading.execute("BEGIN IMMEDIATE")  # a write meanwhile would be left behind
            if alive := reading.execute(_ALIVE, {"now": time.time(), "lease": lease}).fetchone():
                raise ConflictError(
                    f"{alive[0]} is still working on {old.location}. Stop it first; "
                    f"one that was killed counts as alive for {lease:g} s."
                )
            return _fill(new, reading)
    except old.errors as error:
        raise old.explain(error) from error
    except new.errors as error:
        raise new.explain(error) from error


def _fill(target: Backend, source: sqlite3.Connection) -> dict[str, int]:
    from wakeful.store.postgres import BEGIN_WRITE, TAKE_YOUR_TIME  # the extra is checked by now

    connection = target.connect(create=True)
    assert connection
    with closing(connection):
        cursor = connection.cursor()
        cursor.execute(f"{BEGIN_WRITE}; {TAKE_YOUR_TIME}")
        for table in _TABLES:
            if cursor.execute(f"SELECT 1 FROM {table.name} LIMIT 1").fetchone():
                raise ConflictError(
                    f"{target.location} already has data, in {table.name}. Give an empty database."
                )
        counts = {table.name: _copy_table(table, source, cursor) for table in _TABLES}
        cursor.execute("NOTIFY wakeful; COMMIT")
    return counts


def _copy_table(table: Table, source: sqlite3.Connection, cursor: Any) -> int:
    columns = ", ".join(f'"{column.name}"' for column in table.c)
    with cursor.copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
        for row in source.execute(f"SELECT {columns} FROM {table.name}"):
            copy.write_row(row)
    if table.autoincrement_column is not None:
        following = (table.name, _last_id(table, source) + 1)
        cursor.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s, false)", following)
    count = f"SELECT count(*) FROM {table.name}"
    (expected,), (copied,) = source.execute(count).fetchone(), cursor.execute(count).fetchone()
    if copied != expected:
        raise StoreError(f"{table.name} has {expected} rows, but {copied} arrived. None was kept.")
    return int(copied)


def _last_id(table: Table, source: sqlite3.Connection) -> int:
    """Return the highest id so far, even if its row has been pruned."""
    pruned = "SELECT seq FROM sqlite_sequence WHERE name = ?"
    highest = f"SELECT max(id) FROM (SELECT max(id) AS id FROM {table.name} UNION {pruned})"
    return int(source.execute(highest, (table.name,)).fetchone()[0] or 0)
