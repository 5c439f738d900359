import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.support.rows import count, execute
from tests.support.runtimes import outcomes, scripted, serving
from tests.support.shell import wakeful
from tests.support.sinks import WebhookSink
from wakeful import At, Cron, Heartbeat, Loop, NotFoundError, Policy, Price, Runtime, Usage
from wakeful.testing import Call, Say

TABLES = (
    "ticks",
    "turns",
    "entries",
    "reports",
    "outbox",
    "spend",
    "tallies",
    "expiring_keys",
    "events",
)


def ignore(report):
    pass


def billing(text):
    return scripted(lambda _: Say(text, usage=Usage(900, 100)), price=Price(100, 100))


@pytest.mark.slow
async def test_over_a_year_the_store_stops_growing_and_a_later_budget_still_counts_it_all(clock):
    async with serving(billing("News"), clock, notify=ignore, retention="30d") as runtime:
        await runtime.add(Cron("0 12 * * Mon", "go", name="x", scope="a", tick_budget="5/day"))
        await clock.advance("26w")
        midway = [await count(runtime, table) for table in TABLES]
        await clock.advance("26w")
        assert [await count(runtime, table) for table in TABLES] == midway
        assert [tick.number for tick in await runtime.log("x")] == [49, 50, 51, 52]

        for whose in ({}, {"scope": "a"}):
            found = await runtime.set_budget(cost=100, tokens="1m", ticks=100, **whose)
            assert [each.spent for each in found] == [5.2, 52_000, 52]
        await runtime.edit("x", tick_budget=53)
        await clock.advance("2w")
        assert (await outcomes(runtime, "x"))[-2:] == ["reported", "skipped"]


async def test_a_short_retention_keeps_this_months_spend(clock):
    async with serving(billing("News"), clock, retention="1d") as runtime:
        await runtime.add(Loop("go", every="1h", times=3, name="x"))
        await clock.advance("20d")
        (budget,) = await runtime.set_budget(cost="1/month", tz="UTC")
        assert (budget.spent, len(await runtime.log("x"))) == (0.3, 1)


async def test_a_namesake_does_not_inherit_the_folded_spend_of_a_removed_routine(clock):
    async with serving(billing("News"), clock, retention="1d") as runtime:
        for _ in range(2):
            await runtime.add(Loop("go", every="1h", times=2, name="x"))
            await clock.advance("35d")
            await runtime.edit("x", cost_budget=1, times=9, every="1h")
            await runtime.pause("x")
            (own,) = (await runtime.usage()).budgets
            assert 0.2 <= own.spent <= 0.3  # the edit may have let one more tick begin
            await runtime.remove("x")
        (everything,) = await runtime.set_budget(cost=9)
        assert everything.spent >= 0.4


async def test_the_newest_tick_and_the_context_stay_however_old(clock):
    async with serving(scripted(["one", "two"]), clock, retention="1d") as runtime:
        await runtime.add(Loop("go", every="1h", times=2, name="x"))
        await clock.advance("4d")
        assert [tick.text for tick in await runtime.log("x")] == ["two"]
        assert len(await runtime.conversation("x").messages()) == 4
        assert await runtime.reports() == []


async def test_an_open_turn_keeps_all_it_needs_and_loses_it_once_it_has_ended(clock):
    ran = []

    def deploy():
        ran.append(True)

    agent = scripted(
        [Call("deploy"), "done"], price=Price(1, 1), tools=[deploy], policy=Policy(ask=["write"])
    )
    async with serving(agent, clock, retention="1d", approval_expiry="50d") as runtime:
        job = await runtime.enqueue("ship")
        await clock.advance("40d")
        (approval,) = await runtime.approvals()
        await runtime.approve(approval.id)
        tick = await clock.run(runtime.result(job.name))
        assert (ran, tick.outcome) == ([True], "reported")
        assert tick.input_tokens > 0
        assert len(await runtime.transcript(job.name, 1)) == 4
        await clock.advance("3d")
        for table in ("routines", "conversations", "approvals", "turns", "entries", "ticks"):
            assert await count(runtime, table) == 0, table


async def test_a_dead_or_unsent_report_outlives_the_retention(clock):
    with WebhookSink(410) as sink:
        async with serving(scripted("ok"), clock, retention="1d") as runtime:
            await runtime.add(At("1m", say="dead", notify=sink.url))
            await runtime.add(At("1m", say="unsent", notify="door:chat:1"))
            await clock.advance("5d")
            assert sorted(report.text for report in await runtime.reports()) == ["dead", "unsent"]
            await runtime.resend()
            await clock.advance()
    assert [body["text"] for body in sink.accepted] == ["dead"]


async def test_finished_jobs_and_follow_ups_go_but_not_one_that_a_follow_up_still_needs(clock):
    script = [Call("schedule_followup", delay_minutes=5 * 24 * 60, prompt="again"), "ok", "later"]
    agent = scripted(script, tools=["schedule_followup"])
    async with serving(agent, clock, retention="1d") as runtime:
        job = await runtime.enqueue("go", key="k", tick_budget=2)
        await runtime.add(At("1m", say="tea", name="tea"))
        await runtime.stop((await runtime.enqueue("never", when="1h")).name)
        await clock.advance("4d")
        assert sorted(each.kind for each in await runtime.list()) == ["at", "follow_up", "job"]
        await clock.advance("5d")
        assert [each.name for each in await runtime.list()] == ["tea"]

        assert (await runtime.enqueue("go", key="k", tick_budget=2, when="1h")).name == job.name
        assert [each.spent for each in (await runtime.usage()).budgets] == [0]


async def test_more_rows_than_one_slice_are_pruned_in_one_pass(clock):
    async with serving(None, clock) as runtime:
        rows = ", ".join(f"('mark {n}', {1e10 if n % 400 == 0 else 0})" for n in range(1234))
        await execute(runtime, f"INSERT INTO expiring_keys VALUES {rows}")
        killed = "INSERT INTO workers (id, checked_in_at, body) VALUES ('killed', 0, '{}')"
        await execute(runtime, killed)
        await clock.advance("2m")
        assert (await count(runtime, "expiring_keys"), await count(runtime, "workers")) == (
            4 + 1,
            1,
        )


async def test_a_retention_of_zero_keeps_all_history(clock):
    async with serving(scripted("News"), clock, retention=0) as runtime:
        await runtime.add(Loop("go", every="1h", times=3, name="x"))
        await clock.advance("1d")
        clock.jump(1000 * 86400)
        await clock.advance()
        assert (len(await runtime.log("x")), await count(runtime, "events")) == (3, 0)


async def test_short_commands_prune_a_store_that_no_worker_tends_but_looking_never_does(clock):
    async with Runtime(scripted("hi"), clock=clock) as runtime:
        await runtime.conversation("old").run("hello")
        await runtime.conversation("old").clear()
    clock.jump(100 * 86400)
    for _ in range(2):
        async with Runtime(scripted("hi"), clock=clock) as runtime:
            assert len(await runtime.conversation("old").history()) == 2
    async with Runtime(scripted("hi"), clock=clock) as runtime:
        await runtime.conversation("new").run("hello")
    async with Runtime(clock=clock) as runtime:
        assert await runtime.conversation("old").history() == []
        assert (await count(runtime, "inbox"), await count(runtime, "turns")) == (1, 1)


async def test_removing_a_scope_takes_all_that_is_its_own_and_nothing_else(clock):
    def deploy():
        pass

    def answer(request):
        text = request.messages[-1].text
        return Call("deploy") if "ship" in text else Say("hi", hang="ponder" in text)

    agent = scripted(answer, tools=[deploy], policy=Policy(ask=["write"]))
    async with serving(agent, clock, notify="door:chat:1") as runtime:
        for scope in ("ann", "bob"):
            await runtime.add(Loop("ship", name=f"{scope}-asks", scope=scope))
            await runtime.add(Loop("ponder", name=f"{scope}-runs", scope=scope))
            await runtime.conversation(f"{scope}-chat", scope=scope).run("hello")
            await runtime.remember(scope, "likes tea")
        await clock.advance("1m")
        assert await runtime.remove_scope("ann") == 2
        await clock.advance("1m")

        for left in (runtime.list(), runtime.approvals(), runtime.reports()):
            assert {each.scope for each in await left} == {"bob"}
        assert await runtime.memory_scopes() == ["bob"]
        assert await runtime.conversation("ann-chat").history() == []
        assert (await count(runtime, "conversations"), await count(runtime, "outbox")) == (3, 1)
        assert await outcomes(runtime, "bob-runs") == ["running"]
        with pytest.raises(NotFoundError):
            await runtime.log("ann-runs")


async def test_a_backup_of_a_store_in_use_is_whole_private_and_runs(clock, tmp_path):
    copy = tmp_path / "copy?#%.db"
    async with serving(scripted("HEARTBEAT_OK"), clock, db=tmp_path / "live.db") as runtime:
        adding = asyncio.gather(*(runtime.add(Heartbeat(name=f"x{n}")) for n in range(50)))
        await runtime.add(Heartbeat(name="acknowledged"))
        await runtime.backup(copy)
        await adding
    assert [path.name for path in tmp_path.glob("copy*")] == [copy.name]
    assert copy.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(copy)) as connection:
        sizes = "SELECT (SELECT count(*) FROM routines) = (SELECT count(*) FROM conversations)"
        assert connection.execute(sizes).fetchone() == (1,)
    async with serving(scripted("HEARTBEAT_OK"), clock, db=copy) as restored:
        await clock.advance("30m")
        assert await outcomes(restored, "acknowledged") == ["quiet"]


def test_backup_refuses_to_overwrite_or_to_copy_nothing(tmp_path, monkeypatch):
    store, copy = tmp_path / "live.db", tmp_path / "copy.db"
    monkeypatch.setenv("WAKEFUL_DB", str(store))
    assert "nothing to back up" in wakeful("backup", copy).refusal()
    wakeful("budget", "set", "--ticks", "5")
    assert wakeful("backup", copy).code == 0
    for taken in (copy, store, tmp_path):
        assert "never overwrites" in wakeful("backup", taken).refusal()
    assert "Cannot write" in wakeful("backup", tmp_path / "no" / "copy.db").refusal()
    assert len(wakeful("budget", "list", "--json", "--db", copy).json) == 1
