"""The store's contract, on each database."""

import asyncio

import pytest

from tests.support.internals import scopes_with_memory
from wakeful import StoreError
from wakeful.routines.turn_context import MemoryOwner
from wakeful.store import expiring_keys, memory
from wakeful.store.store import ELSEWHERE, Store


def count_up(tx):
    entries = memory.get(tx, MemoryOwner("scope", "s")).get("b", [])
    memory.put(tx, MemoryOwner("scope", "s"), "b", [*entries, str(len(entries))])


async def test_writers_take_turns_so_no_update_is_lost(new_location, open_store):
    location = new_location()
    stores = [await open_store(location) for _ in range(3)]
    await asyncio.gather(*(store.write(count_up) for store in stores for _ in range(40)))
    assert await stores[0].read(lambda tx: memory.get(tx, MemoryOwner("scope", "s"))) == {
        "b": list(map(str, range(120)))
    }


@pytest.mark.parametrize("others", [0, 5])
async def test_a_write_that_fails_is_undone_and_its_batch_is_not(new_location, open_store, others):
    def raises(tx):
        memory.put(tx, MemoryOwner("scope", "lost"), "b", ["x"])
        raise ZeroDivisionError

    def breaks_a_constraint(tx):
        memory.put(tx, MemoryOwner("scope", "lost"), "b", ["x"])
        memory.put(tx, MemoryOwner("scope", None), "b", ["x"])

    store = await open_store(new_location())
    for fails, error in ((raises, ZeroDivisionError), (breaks_a_constraint, StoreError)):
        writes = [*[count_up] * others, fails, *[count_up] * others]
        results = await asyncio.gather(*map(store.write, writes), return_exceptions=True)
        assert [type(each) for each in results if each] == [error]
    await store.write(count_up)
    assert await store.read(scopes_with_memory) == ["s"]
    assert (
        len((await store.read(lambda tx: memory.get(tx, MemoryOwner("scope", "s"))))["b"])
        == 4 * others + 1
    )


async def test_a_read_is_a_snapshot_and_holds_up_no_write(new_location, open_store):
    store, loop = await open_store(new_location()), asyncio.get_running_loop()
    await store.write(count_up)

    def read(tx):
        before = memory.get(tx, MemoryOwner("scope", "s"))
        asyncio.run_coroutine_threadsafe(store.write(count_up), loop).result(30)
        return before, memory.get(tx, MemoryOwner("scope", "s"))

    assert await store.read(read) == ({"b": ["0"]}, {"b": ["0"]})


async def test_a_commit_in_another_process_is_heard(new_location, open_store):
    location = new_location()
    listening, writing = await open_store(location), await open_store(location)
    Store._open.discard(listening)  # as if it were not in this process
    await listening.write(count_up)

    def write(tx):
        count_up(tx)
        tx.topics.add("news")

    with listening.listen("news") as news, listening.listen(ELSEWHERE) as elsewhere:
        await asyncio.wait_for(news.wait(), 30)  # it wakes everything when it starts to listen
        news.clear()
        elsewhere.clear()
        await writing.write(write)
        await asyncio.wait_for(asyncio.gather(news.wait(), elsewhere.wait()), 30)


async def test_each_store_has_an_identity_of_its_own(new_location, open_store):
    one, other = new_location(), new_location()
    names = [await (await open_store(each)).identity() for each in (one, one, other)]
    assert names[0] == names[1] != names[2]


async def test_text_with_nul_and_times_without_end_are_kept(new_location, open_store):
    store = await open_store(new_location())
    await store.write(lambda tx: expiring_keys.put(tx, "a\0b", float("inf")))
    assert await store.read(lambda tx: expiring_keys.until(tx, "a\0b")) == float("inf")
