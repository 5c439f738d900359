"""Narrow writes on PostgreSQL: what runs at the same time, and what is kept apart."""

import asyncio
import logging
import threading
from contextlib import asynccontextmanager

import psycopg
import pytest
from sqlalchemy import bindparam, delete, select, text, update

from tests.support.internals import services_of
from tests.support.runtimes import scripted, serving
from tests.support.servers import PASSWORD, PgBouncer
from wakeful import At, Loop, Runtime, StoreError
from wakeful.core.events import ContextCleared
from wakeful.routines.requirements import Requirements
from wakeful.store import conversations, feed, parts, routines, tables, workers
from wakeful.store.conversations import part
from wakeful.store.pipeline import Pipeline
from wakeful.store.query import Query
from wakeful.store.store import Store
from wakeful.testing import Call


@pytest.fixture
def url(postgres):
    return postgres.new_schema()


@pytest.fixture
async def stores(url, open_store):
    """Two processes' views of a store that has the conversations a and b."""
    one, other = await open_store(url), await open_store(url)
    await one.write(lambda tx: [conversations.ensure(tx, name, None) for name in "ab"])
    return one, other


def count_up(name):
    def write(tx):
        conversations.ask_to_cancel(tx, name, f"{conversations.cancel_reason(tx, name) or ''}x")

    return write


@asynccontextmanager
async def holding(store, name):
    """Keep a narrow write of the conversation open."""
    began, may_end = threading.Event(), threading.Event()
    held = asyncio.ensure_future(
        store.write(lambda _: began.set() or may_end.wait(30), only=part(name))
    )
    await asyncio.to_thread(began.wait)
    try:
        yield
    finally:
        may_end.set()
        await held


async def test_a_write_waits_for_its_own_conversation_and_for_no_other(stores):
    one, other = stores
    async with holding(one, "a"):
        same = asyncio.ensure_future(other.write(count_up("a"), only=part("a")))
        for store in stores:
            await store.write(count_up("b"), only=part("b"))
        wide = asyncio.ensure_future(other.write(count_up("b")))
        assert not (await asyncio.wait([same, wide], timeout=0.2))[0]
    await asyncio.gather(same, wide)


async def test_no_update_is_lost_when_a_write_uses_another_conversation(stores):
    ways = [{"only": part("a")}, {"only": part("b")}, {}]
    await asyncio.gather(
        *(store.write(count_up("a"), **way) for _ in range(10) for way in ways for store in stores)
    )
    assert await stores[0].read(lambda tx: conversations.cancel_reason(tx, "a")) == "x" * 60


async def test_a_write_that_is_run_again_keeps_nothing_of_its_first_run(url):
    async with Runtime(scripted("ok"), db=url) as runtime:
        for name in "ab":
            await runtime.add(At("1h", "look", name=name))
        store, runs = services_of(runtime).store, []

        def write(tx):
            runs.append(tx)
            routines.push(tx, "a", "own")
            routines.push(tx, "b", "another's")

        await store.write(write, only=part("a"))
        assert len(runs) == 2
        assert await store.read(lambda tx: [routines.backlog_size(tx, n) for n in "ab"]) == [1, 1]


_t, _r, _X = tables.turns.c, tables.routines.c, bindparam("x")


@pytest.mark.parametrize(
    "statement",
    [
        select(_t.body),
        select(_t.body).where((_t.conversation == _X) | _t.parked.is_(None)),
        select(_t.body).where(_t.conversation > _X),
        select(_t.body).where(_t.conversation == _X, _t.id.in_(select(_t.id))),
        select(_t.body, _r.state).where(_t.conversation == _X),
        update(tables.routines).where(_r.name == _X).values(conversation="b"),
        delete(tables.routines).where(_r.name == _X),
        delete(tables.memory).where(tables.memory.c.owner == _X),
        text("SELECT 1 FROM turns"),
    ],
    ids=str,
)
def test_a_statement_that_is_not_tied_to_one_conversation_needs_the_whole_store(statement):
    assert parts.reach(Query(lambda: statement)).needs is None


async def test_writes_keep_their_order_and_claims_come_last(stores):
    store, order = stores[0], []

    def ask(word, **way):
        return asyncio.ensure_future(store.write(lambda _: order.append(word), **way))

    async with holding(store, "a"):
        asked = [
            ask("claim", only=part("a"), spare=True),
            ask("first", only=part("a")),
            ask("wide"),
            ask("after the wide", only=part("a")),
        ]
        await ask("renewal", only=workers.part("w"), urgent=True)
    await asyncio.gather(*asked)
    assert order == ["renewal", "first", "wide", "after the wide", "claim"]


async def test_an_event_that_commits_after_a_later_one_is_not_skipped(stores, monkeypatch):
    slow, quick = stores
    commit, has_its_id, may_commit = slow.backend.commit, threading.Event(), threading.Event()

    def commit_late(pipeline, topics):
        pipeline.finish()
        has_its_id.set()
        may_commit.wait(30)
        commit(pipeline, topics)

    def announce(store, name):
        event = ContextCleared(conversation=name)
        return store.write(lambda tx: tx.events.append(event), only=part(name))

    monkeypatch.setattr(slow.backend, "commit", commit_late)
    first = asyncio.ensure_future(announce(slow, "a"))
    await asyncio.to_thread(has_its_id.wait)
    await announce(quick, "b")
    reading = asyncio.ensure_future(quick.read(lambda tx: feed.after(tx, 0)))
    await asyncio.wait([reading], timeout=0.2)
    may_commit.set()
    await first
    assert [batch.events[0].conversation for batch in await reading] == ["a", "b"]


async def test_one_statement_renews_the_leases_that_are_still_held(url, open_store, monkeypatch):
    store, sent, queue = await open_store(url), [], Pipeline.queue

    def claim(tx, name):
        found = conversations.ensure(tx, name, None)
        return conversations.claim(tx, found, "w", 1, needs=Requirements(), routine=None)

    claims = await store.write(lambda tx: [claim(tx, f"c{n}") for n in range(100)])
    await store.write(lambda tx: claim(tx, "c0"))  # under a newer epoch
    monkeypatch.setattr(Pipeline, "queue", lambda *given: sent.append(given[1]) or queue(*given))
    await store.write(lambda tx: conversations.renew(tx, claims[:-1], 900), only=workers.part("w"))
    assert sum("conversations" in each for each in sent) == 1
    found = await store.read(lambda tx: [conversations.get(tx, f"c{n}") for n in range(100)])
    assert {c.id for c in found if c.lease_until < c.used_at + 600} == {"c0", "c99"}


@pytest.mark.parametrize("options", [{}, {"token_budget": "1m/day", "scope": "ada"}], ids=str)
async def test_a_tick_never_takes_the_exclusive_lock(url, clock, caplog, options):
    async def look():
        return "seen"

    def reply(request):
        return "News." if request.messages[-1].role == "tool" else Call("look")

    received = []
    async with serving(scripted(reply, tools=[look]), clock, db=url) as runtime:
        await runtime.set_budget(tokens="1m/day")
        await runtime.add(Loop("look", every="30s", times=2, notify=received.append, **options))
        with caplog.at_level(logging.DEBUG, "wakeful"):
            await clock.advance(40)
    assert [each.text for each in received if each.kind == "result"][:1] == ["News."]
    assert [line for line in caplog.messages if "whole store" in line] == []


async def test_a_worker_starts_only_as_many_claims_as_a_stalled_store_can_carry(url, monkeypatch):
    claiming, has_begun, write = set(), asyncio.Event(), Store.write

    def noted(store, work, *, only=None, **options):
        if only in jobs:
            claiming.add(only)
            has_begun.set()
        return write(store, work, only=only, **options)

    async with Runtime(db=url) as runtime:
        names = [
            (await runtime.add(Loop(say="Hi", every="1h", times=1, name=f"r{n}"))).name
            for n in range(30)
        ]
    jobs = set(map(part, names))
    monkeypatch.setattr(Store, "write", noted)
    with psycopg.connect(url) as stalling:
        stalling.execute("SELECT id FROM conversations FOR UPDATE")
        async with serving(None, None, db=url, db_writers=2) as runtime:
            await has_begun.wait()
            await runtime.list()  # the worker has had time to start all that it would
            started = len(claiming)
            stalling.rollback()
            ticks = await asyncio.gather(*map(runtime.result, names))
    assert started == 4
    assert {tick.outcome for tick in ticks} == {"reported"}


async def test_a_server_with_few_connections_left_is_only_slower(postgres, open_store):
    url = postgres.new_database()
    name = url.rpartition("/")[2]
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 2")
        admin.execute(f"ALTER DATABASE {name} OWNER TO {name}")
    store, names = await open_store(url.replace("//wakeful:", f"//{name}:")), "abcdefghij"
    await store.write(lambda tx: [conversations.ensure(tx, each, None) for each in names])
    await asyncio.gather(*(store.write(count_up(each), only=part(each)) for each in names * 5))
    counted = await store.write(lambda tx: {conversations.get(tx, each).cancel for each in names})
    assert counted == {"xxxxx"}


async def test_pgbouncer_works_in_session_mode_and_is_refused_in_transaction_mode(postgres):
    with PgBouncer(postgres) as pooler:
        for _ in range(5):
            with pytest.raises(StoreError, match="pool_mode = session"):
                await Runtime(db=pooler.url("transaction")).__aenter__()
        async with Runtime(scripted("hello"), db=pooler.url("session")) as runtime:
            assert (await runtime.conversation("c").run("hi")).text == "hello"
