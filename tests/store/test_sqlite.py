import asyncio
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from wakeful import Loop, Runtime, StoreError, UsageError
from wakeful.store import routines


async def agent(prompt):
    return "ok"


async def add(path, *names):
    async with Runtime(agent, db=path) as runtime:
        for name in names:
            await runtime.add(Loop("look " * 200, every="5m", name=name))


@pytest.fixture
async def path(tmp_path):
    await add(tmp_path / "wakeful.db", *(f"r{n}" for n in range(20)))
    return tmp_path / "wakeful.db"


def from_a_newer_version(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    return path.read_bytes()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.read_bytes()[: path.stat().st_size // 2], "damaged .*malformed"),
        (lambda path: b"", "damaged .*empty"),
        (lambda path: b"Dear diary,\n" * 100, "damaged .*not a database"),
        (from_a_newer_version, "Upgrade Wakeful"),
    ],
    ids=["truncated", "emptied", "not a database", "newer"],
)
async def test_a_store_that_cannot_be_read_is_a_loud_error_and_is_left_untouched(
    path, spoil, cause
):
    path.write_bytes(spoiled := spoil(path))
    with pytest.raises(StoreError, match=cause) as refused:
        await add(path, "new")
    assert str(path) in str(refused.value)
    assert path.read_bytes() == spoiled


async def test_a_locked_store_refuses_writes_but_not_reads_until_it_is_free(path, monkeypatch):
    monkeypatch.setattr("wakeful.store.sqlite._LOCK_WAIT", 0.05)
    async with Runtime(agent, db=path) as runtime:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked by another process"):
                await runtime.pause("r1")
            assert (await runtime.get("r1")).status == "active"
        assert (await runtime.pause("r1")).status == "paused"


async def test_the_store_is_for_its_owner_alone(tmp_path):
    folder = tmp_path / "new"
    async with Runtime(agent, db=folder / "s.db") as runtime:
        await runtime.add(Loop("look", name="x"))
        modes = {each.name: each.stat().st_mode & 0o777 for each in (folder, *folder.iterdir())}
    assert modes == {"new": 0o700, "s.db": 0o600, "s.db-wal": 0o600, "s.db-shm": 0o600}


async def test_reads_create_nothing(tmp_path):
    async with Runtime(agent, db=tmp_path / "new" / "s.db") as runtime:
        assert await runtime.list() == await runtime.reports() == await runtime.approvals() == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("location", [":memory:", "mysql://me:hunter2@127.0.0.1/x"])
async def test_what_is_neither_a_file_nor_postgres_is_refused(location):
    with pytest.raises(UsageError, match="neither a file nor") as refused:
        await add(location)
    assert "hunter2" not in str(refused.value)


async def test_a_read_during_the_first_write_does_not_find_the_store_removed(
    open_store, tmp_path, monkeypatch
):
    path, exists = tmp_path / "wakeful.db", Path.exists
    has_looked, is_written = threading.Event(), threading.Event()

    def overtaken(looked_for):
        found = exists(looked_for)
        if looked_for == path and not has_looked.is_set():
            has_looked.set()
            assert is_written.wait(60)
        return found

    store = await open_store(path)
    monkeypatch.setattr(Path, "exists", overtaken)
    reading = asyncio.create_task(store.read(routines.count_by_status))
    assert await asyncio.to_thread(has_looked.wait, 60)
    await store.write(lambda tx: None)
    is_written.set()
    assert await reading == {}


async def test_a_store_that_is_removed_while_in_use_is_not_made_again(path):
    async with Runtime(agent, db=path) as runtime:
        assert len(await runtime.list()) == 20
        path.unlink()
        with pytest.raises(StoreError, match="removed while it was in use"):
            await runtime.add(Loop("look", every="5m"))
    assert not path.exists()
