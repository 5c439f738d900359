import asyncio
import sys
import threading
import time
import traceback

import psycopg
import pytest
from sqlalchemy import text

from tests.support.internals import scopes_with_memory
from tests.support.servers import PASSWORD
from tests.support.sinks import unused_port
from wakeful import Runtime, StoreError, UsageError
from wakeful.routines.turn_context import MemoryOwner
from wakeful.store import memory
from wakeful.store.query import Query

HANG_UP = Query(lambda: text("SELECT pg_terminate_backend(pg_backend_pid())"))
HANG_UP_ON_COMMIT = """
    CREATE SEQUENCE commits;
    CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM nextval('commits'), pg_terminate_backend(pg_backend_pid()), pg_sleep(30);
    END $$;
    CREATE CONSTRAINT TRIGGER hang_up AFTER INSERT ON memories INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION hang_up()
"""


def remember(scope, *topics):
    def write(tx):
        memory.put(tx, MemoryOwner("scope", scope), "b", ["x"])
        tx.topics.update(topics)

    return write


def ask(url, query):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def url(postgres):
    return postgres.new_schema()


async def test_reads_create_nothing(url):
    async with Runtime(db=url) as runtime:
        assert await runtime.list() == []
    assert ask(url, "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()") == []


async def test_leases_go_by_the_servers_time_once_the_lock_is_held(url, open_store, monkeypatch):
    first, second, holding = await open_store(url), await open_store(url), threading.Event()

    def hold(tx):
        holding.set()
        time.sleep(0.3)
        return tx.value(Query(lambda: text("SELECT extract(epoch FROM clock_timestamp())")))

    held = asyncio.ensure_future(first.write(hold))
    await asyncio.to_thread(holding.wait)
    monkeypatch.setattr("wakeful.core.clock.Clock.now", lambda _: 0.0)
    assert await second.write(lambda tx: tx.lease_now) > await held


async def test_a_frozen_worker_loses_the_lock_and_its_write(url, open_store):
    frozen, other = await open_store(url), await open_store(url)
    holding, thawed = threading.Event(), threading.Event()

    def freeze(tx):
        remember("lost")(tx)
        holding.set()
        thawed.wait(60)

    stuck = asyncio.ensure_future(frozen.write(freeze))
    await asyncio.to_thread(holding.wait)
    try:
        await other.write(remember("other"))
    finally:
        thawed.set()
    with pytest.raises(StoreError):
        await stuck
    await frozen.write(remember("thawed"))
    assert await other.read(scopes_with_memory) == ["other", "thawed"]


async def test_only_others_commits_are_heard_and_only_for_their_topics(url, open_store):
    own, other = await open_store(url), await open_store(url)
    heard = asyncio.Queue()
    loop = asyncio.get_running_loop()
    stop = own.backend.listen(lambda topics: loop.call_soon_threadsafe(heard.put_nowait, topics))
    try:
        assert await heard.get() is None
        await own.write(remember("a", "own"))
        await other.write(remember("b"))
        await other.write(remember("c", "it's 100% news"))
        await other.write(remember("d", "too long for a notice " * 500))
        ask(url, "NOTIFY wakeful")
        assert [await heard.get() for _ in range(3)] == [["it's 100% news"], None, None]
    finally:
        stop()


async def test_a_short_outage_is_sat_out_and_then_everything_is_woken(
    postgres, url, open_store, monkeypatch
):
    monkeypatch.setattr("wakeful.store.postgres._PATIENCE", 120)  # a restart may be slow
    store = await open_store(url)
    await store.write(remember("before"))
    with store.listen("news") as news:
        await asyncio.to_thread(postgres.stop)
        try:
            during = asyncio.gather(store.write(remember("during")), store.read(scopes_with_memory))
            await asyncio.sleep(0.3)
            assert not during.done()
        finally:
            await asyncio.to_thread(postgres.start)
        news.clear()
        await during
        while not ask(url, "SELECT 1 FROM pg_stat_activity WHERE query = 'LISTEN wakeful'"):
            await asyncio.sleep(0.05)
        ask(url, "NOTIFY wakeful")
        await asyncio.wait_for(news.wait(), 30)
    assert await store.read(scopes_with_memory) == ["before", "during"]


async def test_a_long_outage_is_an_error_until_it_is_over(postgres, open_store, monkeypatch):
    url = postgres.new_database()
    monkeypatch.setattr("wakeful.store.postgres._PATIENCE", 0.3)
    store, frontend = await open_store(url), f"ALTER DATABASE {url.rpartition('/')[2]} "
    await store.write(remember("before"))
    ask(postgres.url("postgres"), frontend + "ALLOW_CONNECTIONS false")
    with pytest.raises(StoreError):
        await store.write(lambda tx: tx.run(HANG_UP))
    with pytest.raises(StoreError, match="not currently accepting connections"):
        await store.write(remember("during"))
    ask(postgres.url("postgres"), frontend + "ALLOW_CONNECTIONS true")
    await store.write(remember("after"))
    assert await store.read(scopes_with_memory) == ["after", "before"]


async def test_a_server_that_was_read_only_on_reconnecting_is_not_kept(postgres, monkeypatch):
    """As after a failover, while the name still leads to the old primary."""
    monkeypatch.setattr("wakeful.store.postgres._PATIENCE", 0.3)
    url, admin = postgres.new_database(), postgres.url("postgres")
    name = url.rpartition("/")[2]
    hang_up = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname='{name}'"
    async with Runtime(db=url) as runtime:
        await runtime.remember("s", "before")
        ask(admin, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        ask(admin, hang_up)
        with pytest.raises(StoreError, match="read-only"):
            await runtime.remember("s", "during")
        async with Runtime(db=f"{url}?target_session_attrs=any") as onlooker:
            assert await onlooker.list() == []
        ask(admin, f"ALTER DATABASE {name} RESET ALL")
        await runtime.remember("s", "after")


async def test_a_read_that_is_cut_off_is_repeated(url, open_store):
    store, hang_ups = await open_store(url), [HANG_UP]
    await store.write(remember("a"))
    assert await store.read(lambda tx: tx.all(hang_ups.pop()) if hang_ups else "again") == "again"


async def test_a_commit_with_an_unknown_outcome_is_an_error_and_is_not_repeated(url, open_store):
    store = await open_store(url)
    await store.write(remember("before"))
    ask(url, HANG_UP_ON_COMMIT)
    with pytest.raises(StoreError, match="may or may not have been saved"):
        await store.write(remember("unsure"))
    assert ask(url, "SELECT last_value, is_called FROM commits") == [(1, True)]


@pytest.mark.parametrize(
    ("template", "error", "cause"),
    [
        ("postgresql://wakeful:hunter2@{here}/postgres", StoreError, "authentication failed"),
        ("postgres://{here}/postgres?user=wakeful&password=hunter2", StoreError, "authentication"),
        ("postgresql+psycopg://wakeful:{right}@{here}/absent", StoreError, "does not exist"),
        ("postgresql://wakeful:hunter2@{closed}/x", StoreError, "refused"),
        ("postgresql://wakeful:a@hunter2@{here}/x", UsageError, "percent-encoded"),
        ("postgresql://wakeful:a/hunter2@{here}/x", UsageError, "percent-encoded"),
        ("postgresql://wakeful:%hunter2@{here}/x", UsageError, "percent-encoded"),
        ("postgresql://localhost:hunter2/x", UsageError, "@HOST:PORT"),
        ("postgresql://wakeful:hunter2@{here}/x?sslmod=require", UsageError, "parameters"),
    ],
)
async def test_a_bad_url_is_one_line_without_the_password(postgres, template, error, cause):
    here, closed = f"127.0.0.1:{postgres.port}", f"127.0.0.1:{unused_port()}"
    with pytest.raises(error, match=cause) as refused:
        await Runtime(db=template.format(here=here, closed=closed, right=PASSWORD)).__aenter__()
    assert "\n" not in str(refused.value)
    whole = "".join(traceback.format_exception(refused.value))
    assert "hunter2" not in whole and PASSWORD not in whole


async def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "wakeful.store.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"pip install 'wakeful\[postgres\]'"):
        await Runtime(db="postgresql://127.0.0.1/x").__aenter__()
