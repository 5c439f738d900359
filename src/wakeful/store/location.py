"""Which database a store's location names."""

from __future__ import annotations

from wakeful.core.errors import UsageError
from wakeful.store.backend import Backend


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql:", "postgresql+psycopg:", "postgres:"))


def backend_for(location: str) -> Backend:
    if not is_postgres(location):
        from wakeful.store.sqlite import Sqlite

        return Sqlite(location)
    try:
        from wakeful.store.postgres import Postgres
    except ImportError as error:
        fix = "pip install 'wakeful[postgres]'"
        raise UsageError(f"A PostgreSQL store needs the postgres extra. Run: {fix}") from error
    return Postgres(location)
