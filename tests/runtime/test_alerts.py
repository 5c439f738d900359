"""Alerts, what counts as a repeat, and timed pauses."""

import pytest

from tests.support.runtimes import BROKEN, outcomes, scripted, serving
from wakeful import (
    At,
    ConflictError,
    Cron,
    Heartbeat,
    Loop,
    NotFoundError,
    Runtime,
    ToolResult,
    UsageError,
    tool,
)
from wakeful.routines.times import local_time
from wakeful.testing import Call

QUIET = "HEARTBEAT_OK"


class Disk:
    """A disk, and an agent that looks at it and then does what `says` gives for its fullness."""

    def __init__(self):
        self.says, self.looks, self.readings, self.results = self.alert, True, 0, []

        @tool(effect="read")
        def df() -> str:
            self.readings += 1
            return f"{96.5 + self.readings % 9 / 10}%"

        self.agent = scripted(self._answer, tools=[df, "report"])

    def alert(self, full):
        return Call("report", text=f"The disk is {full} full", status="alert", key="disk")

    def clear(self, _):
        return Call("report", text="The disk is at 41%", status="ok", key="Disk ")

    def worse(self, _):
        return Call("report", text="The disk is 100% full", status="worse", key="disk")

    def _answer(self, request):
        last = request.messages[-1]
        if not isinstance(last, ToolResult):
            return Call("df") if self.looks else self.says("")
        if last.name == "df":
            return self.says(last.text)
        self.results.append(last.text)
        return self.then

    then = "sent"


async def texts(runtime):
    return [each.text for each in await runtime.reports()]


def heads(said):
    return [each.split(":")[0].split(" is ")[0] for each in said]


@pytest.mark.parametrize(
    "routine",
    [
        Heartbeat(every="3h", name="x"),
        Loop("look", every="3h", name="x"),
        Cron("0 */3 * * *", "look", name="x"),
    ],
    ids=lambda each: each.kind,
)
@pytest.mark.parametrize("repeats", [True, False])
async def test_a_full_disk_gives_one_alert_a_reminder_a_day_and_one_recovery(
    clock, routine, repeats
):
    disk = Disk()
    async with serving(disk.agent, clock) as runtime:
        await runtime.add(routine)
        await runtime.pause("x")
        await runtime.resume("x")  # so that every kind starts now
        await clock.advance("1h")
        if not repeats:
            disk.says = lambda _: QUIET
        await clock.advance("74h")
        firsts = [
            r for r in disk.agent.model.requests if not isinstance(r.messages[-1], ToolResult)
        ]
        assert [each.key for each in await runtime.alerts()] == ["disk"]
        disk.says = disk.clear
        await clock.advance("3h")
        disk.says = lambda _: QUIET
        await clock.advance("27h")
        said = await texts(runtime)
        assert await runtime.alerts() == []
    assert heads(said[:-1]) == ["The disk", *(f"Still open after {n}d" for n in (1, 2, 3))]
    assert said[-1].startswith("Cleared after 3d") and said[-1].endswith("The disk is at 41%")
    assert len({len(each.messages) for each in firsts[1:]}) == 1
    sizes = [sum(len(message.text) for message in each.messages) for each in firsts[1:]]
    assert max(sizes[-8:]) <= max(sizes[:8]) + 10  # the last day and the first; an age has digits
    assert all('key "disk"' in each.messages[-1].text for each in firsts[1:])
    sent = [each for each in disk.results if not each.startswith("Not sent")]
    assert len(sent) == (5 if repeats else 2)


@pytest.fixture
async def alerting(clock):
    disk = Disk()
    async with serving(disk.agent, clock) as runtime:
        await runtime.add(Heartbeat(every="6h", name="x"))
        await clock.advance("6h")
        yield disk, runtime


async def test_an_acknowledged_alert_is_silent_until_it_is_worse(clock, alerting):
    disk, runtime = alerting
    assert [each.acked for each in await runtime.ack("x")] == [True]
    await clock.advance("2d")
    assert len(await texts(runtime)) == 1
    disk.says = disk.worse
    await clock.advance("30h")
    assert heads(await texts(runtime)) == ["The disk", "Worse", "Still open after 3d6h"]


async def test_a_snoozed_alert_is_silent_until_the_time_is_up(clock, alerting):
    _, runtime = alerting
    await runtime.snooze("x", "40h", key="disk")
    await clock.advance("41h")
    assert len(await texts(runtime)) == 1
    await clock.advance("7h")
    assert heads(await texts(runtime)) == ["The disk", "Still open after 1d18h"]


async def test_a_failed_tick_clears_no_alert_and_stops_no_reminder(clock, alerting):
    disk, runtime = alerting
    disk.says, disk.then = disk.clear, BROKEN
    await clock.advance("1d")
    assert (await outcomes(runtime, "x"))[1:] == ["failed"] * 4
    assert len(await runtime.alerts()) == 1
    assert heads(await texts(runtime)) == ["The disk", "x", "Still open after 1d"]


async def test_a_tick_that_checked_nothing_clears_no_alert(clock, alerting):
    disk, runtime = alerting
    disk.says, disk.looks, disk.then = disk.clear, False, QUIET
    await clock.advance("6h")
    assert "you have checked nothing" in disk.results[-1]
    assert len(await runtime.alerts()) == 1
    assert "Cleared" not in heads(await texts(runtime))[-1]


async def test_a_report_that_only_names_the_key_clears_nothing(clock, alerting):
    disk, runtime = alerting
    disk.says = lambda _: Call("report", text="Still full", key="disk")
    await clock.advance("6h")
    assert (len(await runtime.alerts()), len(await texts(runtime))) == (1, 1)


async def test_only_an_open_alert_can_be_silenced(alerting):
    _, runtime = alerting
    with pytest.raises(NotFoundError, match="Did you mean"):
        await runtime.ack("x", key="dsk")
    with pytest.raises(UsageError, match="not a valid duration"):
        await runtime.snooze("x", "soon")
    await runtime.stop("x")
    with pytest.raises(NotFoundError, match="x has no open alert"):
        await runtime.ack("x")


async def test_a_precheck_that_goes_quiet_wakes_the_agent_once_to_clear_its_alert(clock):
    disk, is_full = Disk(), [True]
    async with serving(disk.agent, clock) as runtime:
        await runtime.add(Heartbeat(every="1h", name="x", precheck=lambda: is_full[0]))
        await clock.advance("1h")
        is_full[0], disk.says = False, lambda _: QUIET
        await clock.advance("5h")
        assert disk.readings == 2
        disk.says = disk.clear
        await clock.advance("1d")
        assert heads(await texts(runtime)) == ["The disk", "Cleared after 1d"]
        assert disk.readings == 3


async def test_an_unchanged_watch_does_not_hold_back_the_reminder(clock):
    disk = Disk()
    async with serving(disk.agent, clock) as runtime:
        await runtime.add(Heartbeat(every="6h", name="x", watch=lambda: "97%"))
        await clock.advance("36h")
        assert heads(await texts(runtime)) == ["The disk", "Still open after 1d"]


@pytest.mark.parametrize(
    ("routine", "key"), [(At("1h", "look"), "disk"), (Heartbeat(every="1h"), None)]
)
async def test_an_alert_that_cannot_be_followed_up_is_sent_as_a_report(clock, routine, key):
    disk = Disk()
    disk.says = lambda _: Call("report", text="Full", status="alert", key=key or "")
    async with serving(disk.agent, clock) as runtime:
        await runtime.add(routine)
        await clock.advance("1h")
        assert (await texts(runtime), await runtime.alerts()) == (["Full"], [])
    assert "No alert is opened" in disk.results[0]


async def test_always_sends_different_items_under_one_key(clock):
    disk = Disk()
    disk.says = lambda _: Call("report", text=f"Item {disk.readings}", key="news")
    async with serving(disk.agent, clock) as runtime:
        await runtime.add(Cron("0 1,9,17 * * *", "look", name="x"))
        await clock.advance("4d")
        assert await texts(runtime) == [f"Item {n}" for n in range(1, 13)]
        last = (await runtime.log("x"))[-1]
    assert (last.text, last.reports) == ("sent", ("Item 12",))


async def test_the_tool_says_when_a_key_holds_a_report_back(clock):
    disk = Disk()
    disk.says = lambda full: Call("report", text=full, key="disk")
    async with serving(disk.agent, clock) as runtime:
        await runtime.add(Heartbeat(every="1h", name="x"))
        await clock.advance("2h")
        assert [len(tick.reports) for tick in await runtime.log("x")] == [1, 0]
    assert [each.startswith("Not sent") for each in disk.results] == [False, True]


@pytest.mark.parametrize(
    ("first", "second", "is_sent"),
    [
        ("Your flight leaves 2027-01-05 18:30", "Your flight leaves 2027-01-04 06:10", True),
        ("The meeting is at 3pm", "The meeting is at 5pm", True),
        ("Last backup: 2 hours ago", "Last backup: 3 days ago", True),
        ("It leaves 2031-01-05 {time}", "It leaves 2031-01-05 {time}", True),
        ("It failed in iteration 17", "It failed in iteration 31", True),
        ("Pending as of {time}", "pending  as of {time}", False),
        ("{now}: pending", "{now}: pending", False),
        ("Tick 1: pending", "Tick #2: pending", False),
        ("It starts at {later}", "It starts at {time}", False),
    ],
)
async def test_only_the_ticks_own_time_is_incidental(clock, first, second, is_sent):
    lines = iter([first, second])

    def answer(_):
        now, later = (local_time(clock.now() + n, "Asia/Tokyo") for n in (0, 3600))
        return next(lines).format(now=now, time=now.split()[2], later=later.split()[2])

    async with serving(scripted(answer), clock) as runtime:
        await runtime.add(Heartbeat(every="1h", tz="Asia/Tokyo"))
        await clock.advance("2h")
        assert len(await texts(runtime)) == 1 + is_sent


async def test_a_timed_pause_ends_by_itself_across_a_restart_and_renews_no_cap(clock):
    async with serving(scripted("ok"), clock) as runtime:
        await runtime.add(Loop("look", every="1h", max_ticks=3, name="x"))
        await clock.advance("1m")
        paused = await runtime.pause("x", duration="5h")
        assert paused.next_at.timestamp() == clock.now() + 5 * 3600
        assert "resumes by itself" in (await runtime.why("x")).next
        assert len((await runtime.rehearse("x", span="1d")).ticks) == 2
    async with serving(scripted("ok"), clock) as runtime:
        await clock.advance("4h59m")
        assert (await runtime.get("x")).ticks == 1
        await clock.advance("1d")
        info = await runtime.get("x")
        assert (info.ticks, info.reason) == (3, "max_ticks")
        with pytest.raises(ConflictError, match="tick cap reached"):
            await runtime.pause("x", duration="1h")


async def test_a_cron_job_waits_for_its_slot_after_a_timed_pause(clock):
    async with serving(scripted("ok"), clock) as runtime:
        slot = (await runtime.add(Cron("0 7 * * *", "look", name="x", tz="UTC"))).next_at
        await runtime.pause("x", duration=slot.timestamp() - clock.now() + 3600)
        await clock.advance(slot.timestamp() - clock.now() + 86400)
        assert [(t.outcome, (t.due_at - slot).days) for t in await runtime.log("x")] == [
            ("reported", 1)
        ]


async def test_a_plain_pause_takes_the_end_off_a_timed_one(clock):
    async with serving(scripted("ok"), clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
        await runtime.pause("x", duration="1h")
        await runtime.pause("x")
        await clock.advance("1d")
        info = await runtime.get("x")
        assert (info.status, info.ticks, info.detail) == ("paused", 0, "")


async def test_an_acknowledged_alert_clears_when_its_precheck_goes_quiet_a_second_time(clock):
    disk, is_full = Disk(), [True]
    async with serving(disk.agent, clock) as runtime:
        await runtime.add(Heartbeat(every="1h", name="x", precheck=lambda: is_full[0]))
        for is_full[0] in (True, False, True):
            await clock.advance("1h")
            await runtime.ack("x")
        is_full[0], disk.says = False, disk.clear
        await clock.advance("1h")
        assert heads(await texts(runtime)) == ["The disk", "Cleared after 3h"]


async def test_a_timed_pause_of_a_per_replica_routine_ends_for_its_children_too(clock):
    async with Runtime(scripted(QUIET), clock=clock) as runtime:
        await runtime.add(Heartbeat(name="x", per_replica=True))
    async with serving(scripted(QUIET), clock, name="a") as runtime:
        await clock.advance("2m")
        await runtime.pause("x", duration="10m")
        assert [each.status for each in await runtime.list()] == ["paused"] * 2
        await clock.advance("10m")
        assert [each.status for each in await runtime.list()] == ["active"] * 2


async def test_why_promises_no_reminder_from_a_routine_that_is_over(clock):
    async with serving(Disk().agent, clock) as runtime:
        await runtime.add(Loop("look", every="1h", times=2, name="x"))
        await clock.advance("1m")
        assert "the next reminder is due" in (await runtime.why("x")).because
        await clock.advance("2h")
        assert "no reminder comes" in (await runtime.why("x")).because
