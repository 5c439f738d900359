import asyncio
import logging
import socket
import sys
from hashlib import sha256
from pathlib import Path

import pytest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHistory
from temporalio.worker import Replayer

from tests.support.fleets import ended, eventually, worker
from tests.support.internals import services_of
from tests.support.runtimes import scripted
from wakeful import Loop, Runtime, StoreError, UsageError
from wakeful.runtime.worker import worker as worker_module
from wakeful.runtime.worker.temporal import driver as driver
from wakeful.runtime.worker.temporal.workflow import ConversationWorkflow
from wakeful.store import conversations
from wakeful.testing import Say

pytestmark = pytest.mark.slow

RECORDED = sorted(Path(__file__).with_name("histories").glob("*.json"))


@pytest.fixture
def fleet(postgres, temporal, monkeypatch):
    """With no sweep, which would make up for a lost poke or timer."""
    monkeypatch.setattr(driver, "_SWEEP_EVERY", 3600)
    return {"db": postgres.new_schema(), "temporal": temporal.address, "min_interval": 1}


async def workflow_of(runtime, conversation):
    host = services_of(runtime)
    client = await Client.connect(host.settings.temporal)
    store = sha256((await host.store.identity()).encode()).hexdigest()[:12]
    return client.get_workflow_handle(f"wakeful-{store}/{conversation}")


async def completion(workflow):
    async def look():
        return (await workflow.describe()).status == WorkflowExecutionStatus.COMPLETED

    await eventually(look)


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
async def test_workflows_that_an_earlier_version_started_still_replay(path):
    history = WorkflowHistory.from_json(path.stem, path.read_text())
    await Replayer(workflows=[ConversationWorkflow]).replay_workflow(history)


async def test_a_workflow_continues_as_new_and_ends_with_its_routine(fleet):
    async with worker(scripted("news"), fleet) as runtime:
        await runtime.add(Loop("look", every="1h", name="x"))
        for count in range(1, 10):
            await ended(runtime, "x", count)
            await runtime.fire("x")
        await ended(runtime, "x", 10)
        await runtime.stop("x")
        await completion(workflow := await workflow_of(runtime, "x"))
        started = (await workflow.fetch_history()).events[0]
    assert started.workflow_execution_started_event_attributes.continued_execution_run_id


async def test_no_prompt_reply_or_error_enters_the_history(fleet, monkeypatch):
    advance, faults = worker_module.advance, [StoreError("SECRET fault")]

    async def faulty(*arguments):
        if faults:
            raise faults.pop()
        return await advance(*arguments)

    monkeypatch.setattr(worker_module, "advance", faulty)
    monkeypatch.setattr(worker_module, "_AFTER_A_FAULT", 0)
    async with worker(scripted(["SECRET reply", ValueError("SECRET error")]), fleet) as runtime:
        await runtime.add(Loop("SECRET prompt", every="1s", times=2, name="x"))
        assert await ended(runtime, "x", 2) == ["reported", "failed"]
        await completion(workflow := await workflow_of(runtime, "x"))
        seen = b"".join(
            each.SerializeToString() for each in (await workflow.fetch_history()).events
        )
    assert b"See the worker's log." in seen
    assert b"SECRET" not in seen


async def test_the_words_of_a_derived_name_stay_out_of_temporal(fleet):
    async with worker(scripted("news"), fleet) as runtime:
        added = await runtime.add(Loop("Dismiss Bob quietly", every="1s", times=2))
        assert await ended(runtime, added.name, 2) == ["reported"] * 2
    client, digest = await Client.connect(fleet["temporal"]), added.name.rpartition("-")[2]

    async def listed():
        return [each.id async for each in client.list_workflows() if each.id.endswith(digest)]

    (found,) = await eventually(listed)
    history = await client.get_workflow_handle(found).fetch_history()
    seen = found.encode() + b"".join(each.SerializeToString() for each in history.events)
    assert added.name.startswith("dismiss-bob-quietly-")
    assert b"dismiss" not in seen and b"quietly" not in seen


@pytest.mark.parametrize("id", ["~abcd-0123abcd", "~abc-0123abcd", "a-0123abcd@b", "naïve 🌙"])
async def test_an_id_that_looks_masked_or_derived_is_still_its_own(fleet, id):
    async with worker(scripted("news"), fleet) as runtime:
        await runtime.add(Loop("look", every="1s", times=1, name="x", conversation=id))
        assert await ended(runtime, "x") == ["reported"]


async def test_a_cancelled_activity_hands_its_turn_back_and_the_sweep_finds_it(fleet, monkeypatch):
    monkeypatch.setattr(driver, "_SWEEP_EVERY", 0.2)
    thinking = asyncio.Event()

    def script(request):
        is_first = not thinking.is_set()
        thinking.set()
        return Say("again", hang=is_first)

    async with worker(scripted(script), fleet) as runtime:
        job = await runtime.enqueue("think")
        await asyncio.wait_for(thinking.wait(), 90)
        await (await workflow_of(runtime, job.conversation)).terminate()
        monkeypatch.setattr(driver, "_OVERDUE_AFTER", 0)
        tick = await runtime.result(job.name)
    assert (tick.number, tick.text) == (1, "again")


async def test_a_lapsed_lease_is_taken_over_without_waiting_for_temporal(fleet, monkeypatch):
    async def reaches_nobody(link, names):
        await asyncio.sleep(0.1)
        return []

    def die_holding_it(tx):
        found = conversations.get(tx, job.conversation)
        conversations.claim(tx, found, "dead", 0, needs=found.requirements, routine=job.name)

    monkeypatch.setattr(driver.TemporalClient, "poke", reaches_nobody)
    monkeypatch.setattr(driver, "_SWEEP_EVERY", 0.1)
    monkeypatch.setattr(driver, "_OVERDUE_AFTER", 0)
    async with worker(scripted("news"), fleet) as runtime:
        other, job = await runtime.enqueue("wait"), await runtime.enqueue("look")
        await services_of(runtime).store.write(die_holding_it)
        assert (await runtime.result(job.name)).text == "news"
        assert await runtime.log(other.name) == []


async def test_a_worker_without_the_agent_neither_spins_nor_keeps_the_work(fleet, monkeypatch):
    advance, advanced = worker_module.advance, []

    async def counted(host, *arguments):
        advanced.append(list(host.registry.given))
        return await advance(host, *arguments)

    monkeypatch.setattr(worker_module, "advance", counted)
    able = {"able": scripted("news")}
    async with worker({"other": scripted([])}, fleet) as runtime:
        async with Runtime(able, **fleet) as elsewhere:
            await elsewhere.add(Loop("look", every="1s", times=3, name="x"))
        await eventually(lambda: asyncio.sleep(0, advanced))
        await completion(await workflow_of(runtime, "x"))
        assert advanced == [["other"]]
        async with worker(able, fleet):
            assert await ended(runtime, "x", 3) == ["reported"] * 3


async def test_two_stores_can_share_a_namespace(fleet, postgres):
    async with (
        worker(scripted("one"), fleet) as one,
        worker(scripted("other"), fleet, db=postgres.new_schema()) as other,
    ):
        for runtime in (one, other):
            await runtime.add(Loop("look", every="1s", times=2, name="same"))
        assert [(await each.result("same")).text for each in (one, other)] == ["one", "other"]


async def test_a_worker_waits_for_temporal_and_says_so_once(fleet, temporal, caplog):
    async def errors():
        return [each.message for each in caplog.records if each.levelno == logging.ERROR]

    await asyncio.to_thread(temporal.stop)
    async with worker(scripted("news"), fleet) as runtime:
        try:
            job = await runtime.enqueue("look")
            await eventually(errors)
        finally:
            await asyncio.to_thread(temporal.start)
        assert (await runtime.result(job.name)).text == "news"
    (error,) = await errors()
    assert f"Temporal at {temporal.address} cannot be used" in error


async def test_a_namespace_that_does_not_exist_is_refused(fleet):
    async with Runtime(**fleet, temporal_namespace="absent") as runtime:
        with pytest.raises(UsageError, match="absent is not found"):
            await runtime.serve()


async def test_doctor_asks_temporal(fleet):
    async def finding(**settings):
        async with Runtime(**fleet | settings) as runtime:
            (found,) = [each for each in await runtime.doctor() if each.check == "temporal"]
        return found

    assert (await finding()).level == "ok"
    refused = await finding(temporal_namespace="absent")
    assert (refused.level, "absent is not found" in refused.text) == ("problem", True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = await finding(temporal=f"127.0.0.1:{closed.getsockname()[1]}")
    assert (away.level, "does not answer" in away.text) == ("problem", True)


async def test_an_address_that_cannot_be_used_is_refused():
    async with Runtime(temporal="127.0.0.1:72333") as runtime:
        with pytest.raises(UsageError, match=r"127\.0\.0\.1:72333.*invalid port"):
            await runtime.serve()


async def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.delitem(sys.modules, driver.__name__)
    monkeypatch.setitem(sys.modules, "temporalio", None)
    async with Runtime(temporal="127.0.0.1:1") as runtime:
        with pytest.raises(UsageError, match=r"pip install 'wakeful\[temporal\]'"):
            await runtime.serve()
