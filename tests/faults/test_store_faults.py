"""A real worker while its store is full, locked or damaged."""

import resource
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.faults.processes import Forked
from tests.support.shell import eventually, wakeful
from tests.support.sinks import WebhookSink


@pytest.fixture
def store(home):
    return home / "wakeful.db"


@pytest.fixture
def sink():
    with WebhookSink() as sink:
        yield sink


@pytest.fixture
def worker(monkeypatch, sink):
    """It has sent one reminder, and has a routine that ticks each second."""
    monkeypatch.setenv("WAKEFUL_LEASE", "1s")
    monkeypatch.setenv("WAKEFUL_MIN_INTERVAL", "1s")
    monkeypatch.setenv("WAKEFUL_NOTIFY", sink.url)
    assert wakeful("loop", "1s", "--say", "tick", "--name", "clock", "--detach").code == 0
    with Forked("worker", before=_wait_briefly_for_locks) as worker:
        eventually(lambda: wakeful("show", "clock", "--json").json["ticks"] and sink.accepted)
        eventually(lambda: "sent" in _send_statuses())
        yield worker
        assert worker.lives
        assert "Traceback" not in worker.output


def _send_statuses():
    from wakeful.core.settings import load_settings

    with closing(sqlite3.connect(load_settings().db)) as connection:
        return [status for (status,) in connection.execute("SELECT status FROM outbox")]


def _wait_briefly_for_locks():
    from wakeful.store import sqlite

    sqlite._LOCK_WAIT = 0.1


def _fill_the_disk(pid=0):
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))


def assert_a_write_is_refused(cause, before=None):
    with Forked("at", "1h", "--say", "tea", "--name", "tea", "--detach", before=before) as command:
        assert command.finish() == 1
    assert cause in command.output
    assert command.output.count("\n") == 1


def assert_it_carries_on(sink):
    """It ticks again, no slot is doubled, and what was refused was not stored."""
    ticks = wakeful("show", "clock", "--json").json["ticks"]
    eventually(lambda: any(report["tick"] > ticks for report in sink.accepted))
    log = wakeful("log", "clock", "--json").json
    assert len({tick["due_at"] for tick in log}) == len(log)
    assert {report["tick"] for report in sink.accepted} >= set(range(1, ticks + 1))
    assert [routine["name"] for routine in wakeful("list", "--json").json] == ["clock"]


@pytest.mark.skipif(sys.platform != "linux", reason="it changes the limits of another process")
def test_a_full_disk_is_loud_and_the_worker_carries_on_when_there_is_room(worker, sink):
    _fill_the_disk(worker.pid)
    eventually(lambda: "cannot be used" in worker.output)
    assert_a_write_is_refused("cannot be used", before=_fill_the_disk)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert_it_carries_on(sink)


def test_a_locked_store_is_loud_and_can_be_read_and_the_worker_carries_on(worker, sink, store):
    with closing(sqlite3.connect(store, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        eventually(lambda: "is locked by another process" in worker.output)
        assert_a_write_is_refused("is locked", before=_wait_briefly_for_locks)
        assert wakeful("show", "clock", "--json").json["status"] == "active"
    assert_it_carries_on(sink)


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_store_is_loud_and_left_alone_until_it_is_restored(worker, sink, store, share):
    # The file is opened first and closed last, since closing it would drop this process's locks.
    with store.open("r+b", 0) as file, closing(sqlite3.connect(store, isolation_level=None)) as own:
        while True:  # until nothing is in the write-ahead log, and nothing can be added
            own.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            own.execute("BEGIN IMMEDIATE")
            if not store.with_name("wakeful.db-wal").stat().st_size:
                break
            own.execute("ROLLBACK")
        whole = file.read()
        file.truncate(size := int(len(whole) * share))
    eventually(lambda: "is damaged" in worker.output)
    assert_a_write_is_refused("is damaged")
    assert store.read_bytes() == whole[:size]
    restored = store.with_name("restored")
    restored.write_bytes(whole)
    restored.replace(store)
    assert_it_carries_on(sink)


def test_a_worker_whose_store_is_deleted_says_so(worker, store):
    for file in store.parent.glob("wakeful.db*"):
        file.unlink()
    eventually(lambda: "Error" in worker.output)
    assert str(store) in worker.output.partition("Error")[2]
