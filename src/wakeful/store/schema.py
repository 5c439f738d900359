"""Bringing a store to the newest revision."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection, Dialect
from sqlalchemy.schema import CreateIndex, CreateTable

from wakeful.core.errors import StoreError
from wakeful.store.tables import REVISION, alembic_version, metadata

_MIGRATIONS = Path(__file__).with_name("migrations")


def creation_statements(dialect: Dialect) -> Iterator[str]:
    """Yield the SQL for a new store. It skips the migrations, since Alembic is slow to import."""
    for table in metadata.tables.values():
        yield str(CreateTable(table).compile(dialect=dialect))
        for index in sorted(table.indexes, key=lambda index: str(index.name)):
            index.dialect_options[dialect.name]["where"] = index.info["where"]
            yield str(CreateIndex(index).compile(dialect=dialect))
    yield f"INSERT INTO alembic_version VALUES ('{REVISION}')"


def check_revision(revision: str | None, location: str) -> None:
    """Refuse a revision that no migration here starts from."""
    if not revision or not any((_MIGRATIONS / "versions").glob(f"{revision}_*.py")):
        raise StoreError(
            f"The store {location} has format {revision}, which this version of Wakeful does not "
            "know. Upgrade Wakeful."
        )


def upgrade(connection: Connection) -> None:
    """Run the migrations that are missing, in the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    alembic_version.create(connection, checkfirst=True)  # Alembic's own has another type
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
