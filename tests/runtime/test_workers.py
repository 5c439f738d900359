import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import At, ConflictError, Heartbeat, Loop, Runtime, ToolContext, UsageError, tool
from wakeful.testing import Call, Say


def tamper(db, statement):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(statement)


async def test_four_workers_on_one_slow_slot_run_it_once_and_deliver_it_once(clock):
    agent, reports = scripted(lambda _: Say("news", delay=100), clock), []
    async with AsyncExitStack() as stack:
        for _ in range(4):
            runtime = await stack.enter_async_context(serving(agent, clock, notify=reports.append))
        await runtime.add(At("1m", "look", name="x"))
        await clock.advance("1h")
        assert await outcomes(runtime, "x") == ["reported"]
    assert (len(agent.model.requests), len(reports)) == (1, 1)


async def test_work_handed_back_goes_on_from_its_last_step_however_often(clock):
    ran, ids = [], []

    def deploy():
        ran.append(1)

    @tool(effect="read")
    async def watch(context: ToolContext):
        ids.append(context.call_id)
        await clock.sleep(60)

    agent = scripted([Call("deploy"), Call("watch"), "live"], tools=[deploy, watch])
    for _ in range(6):
        async with serving(agent, clock) as runtime:
            await runtime.add(Loop("ship", times=1, name="x"))
            await clock.advance(10)
    async with serving(agent, clock) as runtime:
        await clock.advance("2m")
        assert await outcomes(runtime, "x") == ["reported"]
    assert (ran, len(ids), len(set(ids))) == ([1], 7, 1)


async def test_an_action_that_was_cut_off_is_not_repeated_and_the_model_is_told(clock):
    ran = []

    async def deploy():
        ran.append(1)
        await clock.sleep(60)

    agent = scripted([Call("deploy"), "I cannot tell"], tools=[deploy])
    for _ in range(2):
        async with serving(agent, clock) as runtime:
            await runtime.add(Loop("ship", times=1))
            await clock.advance(10)
    assert ran == [1]
    assert "unknown" in agent.model.requests[-1].messages[-1].text


async def test_an_outside_agent_that_was_cut_off_is_interrupted_with_one_notice(clock):
    runs = []

    async def agent(prompt):
        runs.append(1)
        await clock.sleep(60)

    for _ in range(3):
        async with serving(agent, clock) as runtime:
            await runtime.add(Loop("ship", every="1h", name="x"))
            await clock.advance(10)
            seen, reports = await outcomes(runtime, "x"), await runtime.reports()
    assert (runs, seen, [each.kind for each in reports]) == ([1], ["interrupted"], ["notice"])


async def test_a_worker_that_lost_its_lease_stops_its_tool_and_commits_nothing(clock):
    finished = []

    async def deploy():
        await clock.sleep(3)
        finished.append(1)

    slow = scripted([Call("deploy"), "from the old worker"], tools=[deploy])
    async with serving(slow, clock) as old:
        await old.add(Loop("ship", times=1, name="x"))
        await clock.advance()
        clock.jump(60)
        async with Runtime(scripted(["from the new worker"], tools=[deploy]), clock=clock) as new:
            await new.stop("x")
        await clock.advance("1m")
        assert await outcomes(old, "x") == ["interrupted"]
    assert (finished, len(slow.model.requests)) == ([], 1)


async def test_a_worker_claims_only_work_whose_agent_and_callables_it_was_given(clock):
    gated = Loop("look", times=1, precheck=lambda: True, agent="a", name="gated")
    async with Runtime({"a": scripted([]), "b": scripted([])}, clock=clock) as runtime:
        await runtime.add(gated)
        for name in "ab":
            await runtime.add(Loop("look", times=1, agent=name, name=name))
        with pytest.raises(UsageError, match="which agent"):
            await runtime.add(Loop("look"))
    async with serving({"a": scripted("ok")}, clock) as runtime:
        await clock.advance()
        assert [each.ticks for each in await runtime.list()] == [1, 0, 0]
        await runtime.add(gated)
        await clock.advance()
        assert [each.ticks for each in await runtime.list()] == [1, 0, 1]


@pytest.mark.parametrize("damage", ["spec = '{not json'", "spec = replace(spec, 'UTC', 'Mars')"])
async def test_a_damaged_routine_is_set_aside_and_reported_while_the_others_run(
    clock, tmp_path, damage
):
    db, agent = tmp_path / "store.db", scripted("ok")
    async with Runtime(agent, db=db, clock=clock) as runtime:
        for name in "abc":
            await runtime.add(Heartbeat(name=name, tz="UTC", notify_on="failure"))
    tamper(db, f"UPDATE routines SET {damage} WHERE name = 'b'")
    async with serving(agent, clock, db=db) as runtime:
        await clock.advance("2h")
        seen = [(each.status, each.ticks) for each in await runtime.list()]
        assert seen == [("active", 4), ("paused", 0), ("active", 4)]
        (notice,) = await runtime.reports()
        assert "b is set aside" in notice.text
        with pytest.raises(ConflictError, match="damaged"):
            await runtime.resume("b")
        await runtime.remove("b")
        assert len(await runtime.list()) == 2


async def test_a_fault_in_the_bookkeeping_is_visible_and_the_agent_ran_once(clock, monkeypatch):
    from wakeful.routines import transitions

    finish, faults = transitions.finish, [RuntimeError("bookkeeping broke")]

    def finish_badly(*arguments):
        if faults:
            raise faults.pop()
        return finish(*arguments)

    monkeypatch.setattr(transitions, "finish", finish_badly)
    agent = scripted("done")
    async with serving(agent, clock) as runtime:
        await runtime.add(At("1m", "go", name="x"))
        await clock.advance("1h")
        (tick,), (notice,) = await runtime.log("x"), await runtime.reports()
    assert (tick.outcome, len(agent.model.requests)) == ("failed", 1)
    assert "bookkeeping broke" in notice.text


async def test_runtimes_in_one_process_keep_their_stores_apart(clock, tmp_path):
    async with (
        serving(scripted("one"), clock, db=tmp_path / "one.db") as one,
        serving(scripted("two"), clock, db=tmp_path / "two.db") as two,
    ):
        await asyncio.gather(*(each.add(Loop("look", times=1, name="x")) for each in (one, two)))
        await clock.advance()
        assert [(await each.log("x"))[0].text for each in (one, two)] == ["one", "two"]


async def test_a_closed_runtime_leaves_no_task_and_says_that_it_is_closed(clock):
    before = asyncio.all_tasks()
    async with serving(scripted([Say(hang=True)]), clock) as runtime:
        await runtime.add(Loop("look"))
        await clock.advance()
    assert asyncio.all_tasks() == before
    with pytest.raises(UsageError, match="not open"):
        await runtime.list()


async def test_a_worker_that_comes_after_the_lease_would_have_lapsed_leaves_a_success_alone(clock):
    agent, reports = scripted(lambda _: Say("news", delay=10), clock), []
    async with serving(agent, clock, notify=reports.append) as runtime:
        await runtime.add(At("1s", "look", name="x"))
        await clock.advance(5)
        async with serving(agent, clock, notify=reports.append):  # it sees the lease, and waits
            await clock.advance("10m")
        assert await outcomes(runtime, "x") == ["reported"]
    assert (len(agent.model.requests), len(reports)) == (1, 1)
