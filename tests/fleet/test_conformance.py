"""The same promises on SQLite, on PostgreSQL, and on PostgreSQL with Temporal."""

import asyncio
import time

import pytest

from tests.support.fleets import apart, ended, eventually, worker
from tests.support.internals import services_of
from tests.support.runtimes import outcomes, scripted
from tests.support.sinks import WebhookSink
from wakeful import At, Cron, Goal, Heartbeat, Loop, Policy, Price, Runtime, ToolResult
from wakeful.core.clock import Clock
from wakeful.runtime.worker import retention
from wakeful.store import conversation_costs, guests, outbox, pages, reports
from wakeful.testing import Call, Say, VirtualClock

pytestmark = pytest.mark.slow


def calling(call, then="done"):
    return lambda request: then if isinstance(request.messages[-1], ToolResult) else call


async def test_each_slot_runs_once_across_two_workers_and_is_reported(fleet):
    agents, reports = [scripted("news"), scripted("news")], asyncio.Queue()
    async with worker(agents[0], fleet, notify=reports.put) as one, worker(agents[1], fleet):
        await one.add(Loop("look", every="1s", times=2, name="loop", notify_on="always"))
        await one.add(Cron("* * * * * *", "look", times=2, name="cron"))
        await one.add(At("1s", say="tea", name="at"))
        await one.add(Goal("do it", until_cmd=lambda: True, name="goal"))
        received = [await asyncio.wait_for(reports.get(), 90) for _ in range(6)]
        names = [each.name for each in await one.list(status="done")]
        logs = {name: await outcomes(one, name) for name in names}
    assert list(logs) == ["at", "cron", "goal", "loop"]
    assert list(logs.values()) == [["reported"] * count for count in (1, 2, 1, 2)]
    assert len({each.id for each in received}) == 6
    assert sum(len(agent.model.requests) for agent in agents) == 5


async def test_workers_that_race_for_reports_send_each_once_in_order_and_then_alone(fleet):
    with WebhookSink() as sink:
        async with worker(scripted([]), fleet) as one:

            async def say(numbers):
                for n in numbers:
                    job = await one.add(Loop(say=str(n), every="1h", times=1, notify=sink.url))
                    await one.result(job.name)
                await eventually(all_sent)

            async def all_sent():
                return not (await services_of(one).store.read(outbox.unsent_counts))["pending"]

            async with worker(scripted([]), fleet):
                await say(range(8))
            await say(range(8, 10))
    assert [each["text"].split()[0] for each in sink.accepted] == list("0123456789")


async def test_gates_budgets_memory_and_dead_letters(fleet):
    remember = Call("memory", action="add", text="a fact")
    agent, seen = scripted(calling(remember), price=Price(1, 1), tools=["memory"]), ["same"]
    with WebhookSink(410) as sink:
        async with worker(agent, fleet) as runtime:
            await runtime.set_budget(cost="5/day")
            await runtime.set_budget(ticks="1", scope="poor")
            await runtime.add(Heartbeat(every="1s", scope="poor", name="beat", notify=sink.url))
            await runtime.add(Loop("look", every="1s", watch=lambda: seen[0], name="watch"))
            await runtime.push("watch", "first this")

            assert await ended(runtime, "watch", 2) == ["reported", "skipped"]
            seen[0] = "changed"
            assert (await ended(runtime, "watch", 3))[2] == "reported"
            await runtime.pause("watch")
            assert await ended(runtime, "beat", 2) == ["reported", "skipped"]
            assert (await runtime.get("beat")).reason == "budget"
            assert await runtime.memory("poor") == {"memory": ["a fact"]}

            (dead,) = await eventually(runtime.dead_letters)
            assert await runtime.resend(dead.id) == 1
            await eventually(
                lambda: asyncio.sleep(0, dead.id in [each["id"] for each in sink.accepted])
            )

            ticks = [*await runtime.log("beat"), *await runtime.log("watch")]
            spent = (await runtime.usage()).cost_usd
            assert round(spent, 9) == round(sum(tick.cost_usd or 0 for tick in ticks), 9) > 0
            assert "budget" in (await runtime.why("beat")).text
            assert await runtime.remove_scope("poor") == 1
            assert [each.name for each in await runtime.list()] == ["watch"]


async def test_history_can_be_browsed_diagnosed_and_pruned(fleet):
    async with worker(scripted("news", price=Price(1, 1)), fleet) as runtime:
        await runtime.add(Loop("look", every="1h", name="Deploy_1", scope="s"))
        job = await runtime.enqueue("once")
        assert (await runtime.result(job.name)).text == "news"
        await ended(runtime, "Deploy_1")
        await runtime.fire("Deploy_1", wait=True)
        await (chat := runtime.conversation("ops")).run("hello")
        await chat.clear()
        assert (await chat.messages(), len(await chat.history())) == ([], 2)

        def browse(tx):
            assert pages.search_routines(tx, "oy_1", None, skip=0, limit=9) == ["Deploy_1"]
            assert "ops" in pages.conversation_ids(tx, "", 9)
            assert len(pages.messages_before(tx, "ops", 2**62, 9)) == 2
            assert reports.newest(tx, reports.Filter(scope="s"), 1)[0].report.text == "news"
            assert pages.batch_before(tx, tx.now + 1) > pages.oldest_batch(tx)
            assert tuple(map(type, conversation_costs.totals(tx, "ops"))) == (int, float)
            assert guests.count_live(tx) == 0

        await services_of(runtime).store.read(browse)
        driver = "temporal" if "temporal" in fleet else "local"
        assert [each.driver for each in await runtime.workers()] == [driver]
        assert await runtime.health() == []
        assert [each for each in await runtime.doctor() if each.level == "problem"] == []

    async with Runtime(db=fleet["db"], clock=VirtualClock("2100-01-01T00:00Z")) as later:
        await retention.prune(services_of(later))
        assert [each.name for each in await later.list()] == ["Deploy_1"]
        assert 1 not in [tick.number for tick in await later.log("Deploy_1")]
        assert await later.reports() == []


async def test_an_approval_and_a_stop_given_elsewhere_take_effect_on_a_worker(fleet):
    ran, thinking = [], asyncio.Event()

    def deploy():
        ran.append("deployed")

    def script(request):
        if not ran:
            return Call("deploy")
        thinking.set()
        return Say(hang=True)

    agent = scripted(script, tools=[deploy], policy=Policy(ask=["write"]))
    async with worker(agent, fleet), Runtime(scripted([]), **fleet) as elsewhere:
        await apart(elsewhere).add(Loop("ship", every="1h", name="x"))
        (approval,) = await eventually(elsewhere.approvals)
        assert ran == []
        await elsewhere.approve(approval.id)
        await asyncio.wait_for(thinking.wait(), 90)
        await elsewhere.stop("x")
        assert await ended(elsewhere, "x") == ["interrupted"]
    assert ran == ["deployed"]


class AMinuteAgo(Clock):
    def now(self):
        return time.time() - 60


async def test_a_follow_up_booked_in_the_foreground_runs_on_a_worker(fleet):
    book = Call("schedule_followup", delay_minutes=1, prompt="look again")
    first = scripted(calling(book), tools=["schedule_followup"])
    async with Runtime(first, clock=AMinuteAgo(), **fleet) as elsewhere:
        await elsewhere.conversation("ops").run("check later")
    async with worker(scripted("looked"), fleet) as runtime:
        (report,) = await eventually(runtime.reports)
    assert (report.source, report.conversation, report.text) == ("follow_up", "ops", "looked")


async def test_a_worker_runs_no_more_turns_at_once_than_its_concurrency(fleet):
    running, full, most = set(), asyncio.Event(), []

    async def agent(prompt):
        running.add(prompt)
        most.append(len(running))
        if len(running) == 2:
            asyncio.get_running_loop().call_later(0.5, full.set)  # time for a third to start
        await full.wait()
        running.remove(prompt)
        return "done"

    async with worker(agent, fleet, concurrency=2) as runtime:
        jobs = await asyncio.gather(*(runtime.enqueue(f"job {n}") for n in range(5)))
        assert [(await runtime.result(job.name)).text for job in jobs] == ["done"] * 5
    assert max(most) == 2


async def test_a_full_worker_takes_a_person_first_and_then_scopes_in_turn(fleet):
    started, go = [], asyncio.Event()

    async def script(request):
        started.append(request.messages[-1].text.partition("<<")[2].partition(">>")[0])
        await go.wait()
        return "done"

    agent = scripted(script)
    async with worker(agent, fleet, concurrency=1) as runtime:
        jobs = [await runtime.enqueue("<<large>>", scope="large") for _ in range(5)]
        await eventually(lambda: asyncio.sleep(0, started))
        jobs.append(await runtime.enqueue("<<small>>", scope="small"))
        async with Runtime(agent, **fleet) as elsewhere:
            await elsewhere.conversation("me").send("<<person>>")
        go.set()
        for job in jobs:
            await ended(runtime, job.name)
    assert started[1] == "person"
    assert started.index("small") <= 3


async def test_a_drain_lets_a_short_turn_finish_and_hands_a_long_one_back(fleet):
    began, leaving = asyncio.Queue(), asyncio.Event()

    async def script(request):
        began.put_nowait(None)
        await leaving.wait()
        return Say("first", delay=0.3, hang="slowly" in request.messages[-1].text)

    async with worker(scripted(script), fleet, drain=6) as runtime:
        jobs = [await runtime.enqueue(prompt) for prompt in ("quickly", "slowly")]
        await asyncio.wait_for(asyncio.gather(began.get(), began.get()), 90)
        leaving.set()
    async with worker(scripted("second"), fleet) as runtime:
        ticks = [await runtime.result(job.name) for job in jobs]
    assert [(tick.number, tick.text) for tick in ticks] == [(1, "first"), (1, "second")]
