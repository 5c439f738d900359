import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.support.runtimes import outcomes, scripted, serving
from tests.support.servers import PASSWORD
from tests.support.shell import wakeful
from wakeful import Loop, Policy, Price, Runtime
from wakeful.store.tables import metadata
from wakeful.testing import Call


def deploy():
    return "deployed"


def agent(script):
    return scripted(script, price=Price(1, 1), tools=[deploy], policy=Policy(ask=["write"]))


@pytest.fixture
def source(tmp_path, clock):
    """A store with history, a budget, a backlog, and a tick that waits for approval."""

    async def use():
        script = ["tab\t \\N nul\0 naïve 🌙", Call("deploy")]
        async with serving(agent(script), clock, db=path, notify=lambda report: None) as runtime:
            await runtime.set_budget(cost="5")
            await runtime.remember("s", "a fact")
            await runtime.add(Loop("ship", every="5m", name="x"))
            await clock.advance("6m")
            await runtime.push("x", "next")

    path = tmp_path / "old.db"
    asyncio.run(use())
    return path


def rows(connection):
    with closing(connection):
        return {t: set(connection.execute(f"SELECT * FROM {t}")) for t in metadata.tables}


def test_every_row_is_copied_and_the_work_goes_on_in_postgres(source, postgres, clock):
    url, before = postgres.new_schema(), rows(sqlite3.connect(source))
    ran = wakeful("migrate-to", url, "--db", source)
    assert (ran.code, ran.out.partition(":")[0]) == (0, "Copied 1 routine and 2 ticks")
    assert PASSWORD not in ran.out + ran.err
    assert rows(psycopg.connect(url)) == before == rows(sqlite3.connect(source))

    async def go_on():
        async with serving(agent("done"), clock, db=url) as runtime:
            await runtime.approve((await runtime.approvals())[0].id)
            await runtime.push("x", "another")
            await clock.advance("6m")
            return await outcomes(runtime, "x")

    assert asyncio.run(go_on()) == ["reported"] * 3


def test_the_id_of_a_pruned_event_is_not_given_out_again(source, postgres):
    with closing(sqlite3.connect(source, isolation_level=None)) as old:
        last = max(old.execute("DELETE FROM events RETURNING id"))[0]
    url = postgres.new_schema()
    assert wakeful("migrate-to", url, "--db", source).code == 0
    with psycopg.connect(url) as new:
        assert new.execute("SELECT nextval('events_id_seq')").fetchone() == (last + 1,)


def test_a_target_that_has_data_is_refused(source, postgres):
    url = postgres.new_schema()
    assert wakeful("migrate-to", url, "--db", source).code == 0
    before = rows(psycopg.connect(url))
    assert "already has data" in wakeful("migrate-to", url, "--db", source).refusal()
    assert rows(psycopg.connect(url)) == before


def test_a_copy_that_fails_leaves_the_target_empty(source, postgres):
    with closing(sqlite3.connect(source, isolation_level=None)) as old:
        old.execute("UPDATE events SET at = 'noon'")
    ran = wakeful("migrate-to", url := postgres.new_schema(), "--db", source)
    assert ran.code == 1 and "noon" in ran.err
    assert [table for table, kept in rows(psycopg.connect(url)).items() if kept] == [
        "alembic_version"
    ]


async def test_it_is_refused_while_a_worker_is_alive(tmp_path, postgres):
    path, url = tmp_path / "old.db", postgres.new_schema()
    async with serving(agent("ok"), None, db=path), Runtime(db=path) as onlooker:
        while not await onlooker.workers():
            await asyncio.sleep(0.01)
        ran = await asyncio.to_thread(wakeful, "migrate-to", url, "--db", path)
    assert "is still working" in ran.refusal()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("absent.db", "postgresql://127.0.0.1/x", "There is no store"),
        ("absent.db", "other.db", "must be a URL"),
        ("postgresql://127.0.0.1/x", "postgresql://127.0.0.1/y", "pg_dump"),
        ("postgresql://127.0.0.1/x", "postgresql://127.0.0.1/x", "SQLite file with --db"),
    ],
)
def test_other_sources_and_targets_are_refused(tmp_path, monkeypatch, old, new, cause):
    monkeypatch.chdir(tmp_path)
    assert cause in wakeful("migrate-to", new, "--db", old).refusal()
    assert list(tmp_path.iterdir()) == []
