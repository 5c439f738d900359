import asyncio
import importlib
import pkgutil
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, inspect

import wakeful.store
from wakeful import StoreError
from wakeful.store import expiring_keys, schema
from wakeful.store.location import backend_for, is_postgres
from wakeful.store.query import Query
from wakeful.store.tables import REVISION, metadata

# `described` compares each index by its SQL, and reflects only the constraints.
pytestmark = pytest.mark.filterwarnings("ignore:Skipped unsupported reflection of expression")

NEXT_MIGRATION = f"""
from alembic import op
revision, down_revision = "9999", "{REVISION}"
def upgrade():
    op.execute("CREATE TABLE later (id INTEGER)")
    op.execute("INSERT INTO expiring_keys VALUES ('migrated', 1e12)")
    {{ending}}
"""


def connected(location):
    url = location.replace("postgresql:", "postgresql+psycopg:")
    return create_engine(
        url if is_postgres(url) else f"sqlite:///{url}", poolclass=NullPool
    ).begin()


def create(location):
    backend_for(location).connect(create=True).close()


def described(location):
    """The schema, but for the order of columns, which a migration cannot choose."""
    questions = [
        "SELECT m.name, c.name, c.type, c.'notnull', c.dflt_value, c.pk "
        "FROM sqlite_master m, pragma_table_info(m.name) c",
        "SELECT name, sql FROM sqlite_master WHERE type != 'table'",
        "SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%'",
        "SELECT name, wr FROM pragma_table_list",
    ]
    if is_postgres(location):
        questions = [
            "SELECT table_name, column_name, data_type, is_nullable, "
            "column_default, collation_name FROM information_schema.columns "
            "WHERE table_schema = current_schema()",
            "SELECT replace(indexdef, schemaname, '') FROM pg_indexes "
            "WHERE schemaname = current_schema()",
            "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint "
            "WHERE connamespace = current_schema()::regnamespace",
        ]
    with connected(location) as connection:
        assert set(inspect(connection).get_table_names()) == set(metadata.tables)
        questions.append("SELECT * FROM alembic_version")
        found = inspect(connection)
        kinds = (found.get_check_constraints, found.get_foreign_keys, found.get_unique_constraints)
        rules = {(t, repr(rule)) for t in metadata.tables for kind in kinds for rule in kind(t)}
        return rules | {tuple(row) for q in questions for row in connection.exec_driver_sql(q)}


def at_once(work, location):
    barrier = threading.Barrier(4)

    def race(_):
        barrier.wait()
        work(location)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, range(4)))


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Makes this version of Wakeful one with a further migration."""

    def newer(ending=""):
        folder = shutil.copytree(schema._MIGRATIONS, tmp_path / "migrations")
        (folder / "versions/9999_later.py").write_text(NEXT_MIGRATION.format(ending=ending))
        monkeypatch.setattr(schema, "_MIGRATIONS", folder)
        for module in ("sqlite", "postgres"):
            monkeypatch.setattr(f"wakeful.store.{module}.REVISION", "9999")

    return newer


def test_migrating_from_nothing_gives_exactly_the_schema_of_a_new_store(new_location):
    created, migrated = new_location(), new_location()
    create(created)
    with connected(migrated) as connection:
        schema.upgrade(connection)
    assert described(migrated) == described(created)


def test_several_workers_can_create_a_store_at_once(new_location):
    raced, alone = new_location(), new_location()
    at_once(create, raced)
    create(alone)
    assert described(raced) == described(alone)


async def test_several_workers_can_migrate_at_once(new_location, open_store, release):
    create(location := new_location())
    release()
    await asyncio.to_thread(at_once, create, location)
    assert (
        await (await open_store(location)).read(lambda tx: expiring_keys.until(tx, "migrated"))
        == 1e12
    )


def test_a_migration_that_fails_leaves_the_store_as_it_was(new_location, release):
    create(location := new_location())
    before = described(location)
    release(ending="raise ZeroDivisionError")
    with pytest.raises(ZeroDivisionError):
        create(location)
    assert described(location) == before


def test_a_store_from_a_newer_version_is_refused(new_location):
    create(location := new_location())
    with connected(location) as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match=r"format 9999.*Upgrade Wakeful"):
        create(location)


def test_another_applications_database_is_refused(new_location):
    with connected(location := new_location()) as connection:
        connection.exec_driver_sql("CREATE TABLE events (id INTEGER)")
    with pytest.raises(StoreError, match="not a Wakeful store"):
        create(location)


def queries_in(value):
    if isinstance(value, Query):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from queries_in(each)


def test_postgres_can_plan_every_query_that_a_store_module_declares(postgres):
    backend = backend_for(postgres.new_schema())
    planned, refused = 0, []
    with closing(backend.connect(create=True)) as connection:
        for found in pkgutil.iter_modules(wakeful.store.__path__, "wakeful.store."):
            for query in queries_in(list(vars(importlib.import_module(found.name)).values())):
                sql, constants, _ = query.compile(backend.dialect)
                names = (part.partition(")")[0] for part in sql.split("%(")[1:])
                try:
                    connection.execute(f"EXPLAIN {sql}", dict.fromkeys(names) | constants)
                    planned += 1
                except psycopg.Error as error:
                    refused.append(f"{found.name}: {error}")
    assert refused == []
    assert planned > 100
