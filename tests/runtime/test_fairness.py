"""A worker that is full: who goes first, who holds a slot, and how much a person is told."""

import asyncio
import threading
from collections import Counter

import pytest

from tests.support.runtimes import BROKEN, outcomes, scripted, serving, verdict
from wakeful import At, Cron, Loop, Runtime, ToolContext
from wakeful.models.base import Price
from wakeful.runtime.worker import dispatch
from wakeful.testing import Call, Say, ScriptedModel


@pytest.fixture(params=["short", "long"])
def either_queue(request, monkeypatch):
    """A short queue is read whole, and a long one scope by scope."""
    if request.param == "long":
        monkeypatch.setattr(dispatch, "_SHORT", 3)
        monkeypatch.setattr(dispatch, "_SCOPES_AT_ONCE", 2)


def working(clock, started, seconds=20, price=None):
    """An agent that notes when each task starts. One whose prompt says so hangs."""

    def script(request):
        text = request.messages[-1].text
        task = text.partition("<<")[2].partition(">>")[0]
        started.append((task, clock.monotonic()))
        return Say("Done.", hang=True) if "hang" in task else Say("Done.", delay=seconds)

    return scripted(script, clock, price=price)


async def add_jobs(runtime, scope, count, cron="*/5 * * * *", task=None, **options):
    jobs = [
        Cron(
            cron,
            f"<<{task or scope}>>",
            tz="UTC",
            name=f"{task or scope}-{n}",
            scope=scope,
            **options,
        )
        for n in range(count)
    ]
    await asyncio.gather(*map(runtime.add, jobs))


async def test_a_small_scope_runs_in_every_slot_and_a_large_ones_misses_rotate(clock, either_queue):
    async with serving(working(clock, [], 60), clock, concurrency=2) as runtime:
        await add_jobs(runtime, "large", 15)
        await add_jobs(runtime, "small", 1)
        await clock.advance("19m")
        assert await outcomes(runtime, "small-0") == ["reported"] * 3
        large = [Counter(await outcomes(runtime, f"large-{n}")) for n in range(15)]
    assert large == [{"reported": 1, "missed": 2}] * 15


async def test_scopes_take_turns_at_one_slot(clock, either_queue):
    started = []
    async with serving(working(clock, started, 2), clock, concurrency=1) as runtime:
        for scope in "abc":
            await add_jobs(runtime, scope, 3)
        await clock.advance("6m")
    order = [task for task, _ in started]
    assert sorted(order[:3]) == list("abc")
    assert order == order[:3] * 3


async def test_a_person_who_writes_behind_many_due_routines_is_next(clock, either_queue):
    started = []
    agent = working(clock, started, 4)
    async with serving(agent, clock, concurrency=2) as runtime:
        await add_jobs(runtime, "jobs", 12)
        await clock.advance(302)
        async with Runtime(agent, clock=clock) as elsewhere:
            await elsewhere.conversation("me", scope="jobs").send("<<person>>")
        await clock.advance(3)
    assert ("person", 304) in started


async def test_turns_that_hang_hold_up_only_their_own_scope(clock, either_queue):
    started, told = [], []
    agent = working(clock, started, 1)
    async with serving(agent, clock, concurrency=4, notify=told.append) as runtime:
        await add_jobs(runtime, "bad", 8, task="hang")
        await add_jobs(runtime, "good", 2, cron="6 * * * *")
        await runtime.add(At("301s", say="Tea.", scope="bad"))
        await clock.advance(301)
        assert [each.text for each in told] == ["Tea."]
        await clock.advance(9)
        async with Runtime(agent, clock=clock) as elsewhere:
            await elsewhere.conversation("me", scope="bad").send("<<person>>")
        await clock.advance(60)
    assert [task for task, _ in started] == [*["hang"] * 4, "person", "good", "good"]
    assert [at for _, at in started[4:6]] == [310, 360]


async def test_many_blocked_tools_leave_a_thread_for_another_scopes_tool():
    blocked, may_end = threading.Semaphore(0), threading.Event()

    def look(ctx: ToolContext):
        if ctx.scope == "bad":
            blocked.release()
            may_end.wait(120)

    def script(request):
        return "Done." if request.messages[-1].role == "tool" else Call("look")

    async with serving(scripted(script, tools=[look]), None, concurrency=101) as runtime:
        try:
            await asyncio.gather(*(runtime.enqueue(f"Job {n}", scope="bad") for n in range(100)))
            assert await asyncio.to_thread(
                lambda: all(blocked.acquire(timeout=60) for _ in range(100))
            )
            job = await runtime.enqueue("Job", scope="good")
            assert (await runtime.result(job.name)).text == "Done."
        finally:
            may_end.set()


async def test_ticks_that_wait_for_a_reservation_hold_no_slot_and_all_run(clock):
    started = []
    agent = working(clock, started, price=Price(0.1, 20))
    async with serving(agent, clock, concurrency=3) as runtime:
        await runtime.set_budget(cost="0.25/day", shared="team")  # room for one call at a time
        await add_jobs(runtime, "jobs", 6, cron="5 9 * * *", shared_budget="team")
        await runtime.add(At("302s", "<<free>>", scope="jobs"))
        await clock.advance(302.5)
        assert started == [("jobs", 300), ("free", 302)]
        reasons = Counter(each.reason for each in await runtime.list())
        assert reasons["budget_reserved"] == 5
        await clock.advance("15m")
        assert [await outcomes(runtime, f"jobs-{n}") for n in range(6)] == [["reported"]] * 6


async def test_the_judge_of_an_outside_agent_waits_for_a_reservation(clock):
    async def agent(prompt):
        return "It is live."

    judge = ScriptedModel(
        lambda _: Say(verdict("done"), delay=20), clock=clock, price=Price(0.1, 20)
    )
    async with serving(agent, clock, judge_model=judge) as runtime:
        await runtime.set_budget(cost="0.25/day", shared="team")  # room for one call at a time
        for name in "abc":
            await runtime.add(Loop("Look", until="it is live", shared_budget="team", name=name))
        await clock.advance("2m")
        assert [await outcomes(runtime, name) for name in "abc"] == [["reported"]] * 3
        assert [each.met for each in await runtime.list()] == [True] * 3


async def test_like_notices_become_one_that_counts_them_within_each_scope(clock):
    told = []
    async with serving(scripted(lambda _: BROKEN), clock, notify=told.append) as runtime:
        await add_jobs(runtime, "large", 20, cron="5 9 * * *")
        await add_jobs(runtime, "small", 1, cron="5 9 * * *")
        await clock.advance("5m")
        assert Counter(each.scope for each in told) == {"large": 5, "small": 1}
        await clock.advance("1m")
        await add_jobs(runtime, "large", 3, cron="11 9 * * *", task="later")
        await clock.advance("7m")
    merged, later = told[6:]
    assert later.text.startswith("3 more notices")
    assert (merged.kind, merged.scope) == ("notice", "large")
    assert merged.text.startswith("15 more notices are like this one. They are about large-")
    assert "the model broke" in merged.text and "small" not in merged.text
