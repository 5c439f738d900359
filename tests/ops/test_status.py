"""`status`, `reports` and `alerts`, in each frontend."""

import asyncio

import pytest

from tests.chat.test_slash import Typist
from tests.gateway.test_mcp_server import call, connect, refusal
from tests.support.runtimes import BROKEN, scripted, serving
from tests.support.shell import wakeful
from tests.support.sinks import WebhookSink
from tests.support.web import all_pages, api_of
from wakeful import (
    At,
    Heartbeat,
    Loop,
    NotFoundError,
    Policy,
    ToolResult,
    UsageError,
    tool,
)
from wakeful.testing import Call, VirtualClock


@tool(effect="write")
def deploy():
    return "deployed"


def answer(request):
    if isinstance(last := request.messages[-1], ToolResult):
        return "sent"
    for word, line in {
        "[alert]": Call("report", text="The disk is 97% full", status="alert", key="disk"),
        "[break]": BROKEN,
        "[deploy]": Call("deploy"),
        "[ask]": Call("ask", question="Which region?"),
    }.items():
        if word in last.text:
            return line
    return "All is well"


def agent():
    return scripted(answer, tools=[deploy, "report", "ask"], policy=Policy(ask=["deploy"]))


def kinds(status):
    return [(each.kind, each.routine) for each in status.needs]


async def test_status_lists_all_that_needs_a_person_and_drops_what_is_mended(clock):
    with WebhookSink(status=410) as sink:
        async with serving(agent(), clock) as runtime:
            for routine in (
                Loop("look", every="1h", name="fine"),
                Loop("[alert]", every="2h", name="disk", scope="ann"),
                Loop("[break]", every="2h", name="failing"),
                Loop("[break]", every="2h", name="halted", max_failures=1),
                Loop("[deploy]", every="2h", name="asking"),
                Loop("[ask]", every="2h", name="unsure"),
                Loop("look", every="1m", name="poor", tick_budget="1/day", scope="bob"),
                At("1s", say="Hello", name="lost", notify=sink.url, scope="bob"),
                Heartbeat(name="resting"),
            ):
                await runtime.add(routine)
            await runtime.pause("resting")
            await clock.advance("90s")
            found = await runtime.status()
            assert kinds(found) == [
                ("approval", "asking"),
                ("question", "unsure"),
                ("alert", "disk"),
                ("paused", "halted"),
                ("failing", "failing"),
                ("undelivered", None),
                ("budget", "poor"),
            ]
            assert [each.name for each in found.next][:2] == ["poor", "fine"]
            assert [each.routine for each in found.running] == ["asking", "unsure"]
            assert kinds(await runtime.status(scope="ann")) == [("alert", "disk")]
            assert kinds(await runtime.status(scope="bob")) == kinds(found)[-2:]

            await runtime.edit("poor", tick_budget="9/day")
            await runtime.discard()
            for name in ("disk", "failing", "halted", "asking", "unsure"):
                await runtime.stop(name)
            assert (await runtime.status()).needs == []


@pytest.mark.parametrize("notify_on", ["always", "failure"])
async def test_an_unmet_ending_needs_a_person_until_its_last_report_is_read(clock, notify_on):
    async with serving(agent(), clock) as runtime:
        options = {"every": "1m", "times": 2, "notify_on": notify_on, "scope": "ann"}
        await runtime.add(Loop("look", until_cmd=lambda: False, name="lost", **options))
        await runtime.add(Loop("look", until_cmd=lambda: True, name="won", **options))
        await runtime.add(Loop("look", name="plain", **options))
        await clock.advance("30s")
        assert (await runtime.status()).needs == []

        await clock.advance("1d")
        found = await runtime.status(scope="ann")
        assert (kinds(found), found.totals["unmet"]) == ([("unmet", "lost")], 1)
        assert found.needs[0].text.startswith("lost has ended. The condition was not met.")
        assert (await runtime.status(scope="bob")).needs == []

        await runtime.mark_read((await runtime.reports(routine="lost"))[-1].id)
        found = await runtime.status()
        assert (found.needs, found.totals["unmet"]) == ([], 0)


async def test_each_ending_in_a_failure_is_listed_though_their_notices_are_merged(clock):
    with WebhookSink() as sink:
        async with serving(agent(), clock) as runtime:
            for n in range(8):
                unmet = {"until_cmd": lambda: False, "times": 1}
                await runtime.add(Loop("[break]", name=f"u{n}", notify=sink.url, **unmet))
                await runtime.add(At("1s", "[break]", name=f"f{n}", notify=sink.url))
            await clock.advance("20m")
            assert kinds(await runtime.status()) == [
                (kind, f"{kind[0]}{n}") for kind in ("unmet", "failed") for n in range(8)
            ]
            await runtime.mark_read([each.id for each in await runtime.reports(routine="f7")])
            assert (await runtime.status()).totals["failed"] == 7
    assert len(sink.accepted) == 2 * (5 + 1)


async def test_a_reminder_that_was_cancelled_needs_nobody(clock):
    async with serving(agent(), clock) as runtime:
        await runtime.add(At("1s", "[ask]", name="cancelled"))
        await clock.advance("1m")
        await runtime.conversation((await runtime.get("cancelled")).conversation).cancel()
        await clock.advance("1m")
        assert (await runtime.get("cancelled")).status == "done"
        assert (await runtime.status()).needs == []


async def test_status_counts_what_it_does_not_list(clock):
    async with serving(agent(), clock) as runtime:
        for n in range(3):
            await runtime.add(Loop("[break]", every="1h", name=f"x{n}"))
        await clock.advance("1s")
        found = await runtime.status(limit=2)
    assert (len(found.needs), found.totals["failing"], found.unread) == (2, 3, 3)


async def test_reports_are_searched_paged_and_marked_as_read(clock):
    async with serving(None, clock) as runtime:
        for n, text in enumerate(["Größe: 100%", 'said "no\nroom"', "a_b", "1000 axb"], 1):
            await runtime.add(At(f"{n}s", say=text))
        await clock.advance("1m")

        async def found(**how):
            return [each.text for each in await runtime.reports(**how)]

        assert await found(search="GRÖSSE") == await found(search="0%") == ["Größe: 100%"]
        assert (await found(search="a_b"), await found(search="routine")) == (["a_b"], [])
        assert await found(search='"no room"') == ['said "no\nroom"']
        third, fourth = await runtime.reports(limit=2)
        assert await found(before=third.id, limit=1) == ['said "no\nroom"']
        assert [await runtime.mark_read([third.id, fourth.id]) for _ in range(2)] == [2, 0]
        assert len(await found(unread=True)) == (await runtime.status()).unread == 2
        with pytest.raises(NotFoundError, match="no report"):
            await runtime.reports(before="report_0")


async def alerting(runtime, clock, **options):
    await runtime.add(Loop("[alert]", every="1h", name="disks", **options))
    await runtime.add(Loop("look", times=1, name="other"))
    await clock.advance("1s")


def test_the_command_line_shows_and_silences_an_alert():
    async def prepare():
        async with serving(agent(), clock := VirtualClock()) as runtime:
            await alerting(runtime, clock)

    assert "Nothing needs you" in wakeful("status").out
    asyncio.run(prepare())
    for command in ("status", "why"):
        assert "Alert from disks: The disk is 97% full" in wakeful(command).out
    log = wakeful("log", "disks").out
    assert "The disk is 97% full" in log and "sent" not in log
    assert "done (it ran as many times as asked)" in wakeful("list").out
    assert wakeful("show", "other", "--json").json["reason"] == "max_iterations_reached"

    assert [each["read"] for each in wakeful("reports", "--json").json] == [False, False]
    assert "The disk is 97% full" in wakeful("reports", "disks").out
    assert [each["routine"] for each in wakeful("reports", "--unread", "--json").json] == ["other"]
    assert "Marked 1 report as read" in wakeful("reports", "--mark-read").out
    assert "Did you mean" in wakeful("reports", "disk").err

    assert "for 2h" in wakeful("snooze", "disks", "2", "hours").out
    assert "not a valid duration" in wakeful("snooze", "disks", "2").refusal()
    assert wakeful("ack", "disks", "--key", "disk", "--json").json[0]["acked"]
    assert "acknowledged" in wakeful("alerts").out
    assert "It resumes at" in wakeful("pause", "disks", "--for", "2h").out


async def test_slash_commands_reach_only_their_own_conversations_alerts(clock):
    async with serving(agent(), clock) as runtime:
        await alerting(runtime, clock, conversation="ops")
        here, elsewhere = Typist(runtime), Typist(runtime, "elsewhere")
        for command in ("/alerts", "/status", "/reports DISK"):
            assert "97% full" in await here(command)
            assert "97% full" not in await elsewhere(command)
        with pytest.raises(NotFoundError):
            await elsewhere("/ack disks")
        with pytest.raises(UsageError, match="how long"):
            await here("/snooze disks")
        assert "for 1h30m" in await here("/snooze disk for 1 hour 30 min")
        assert "Acknowledged disks" in await here("/ack")
        for command in ("/loop pause --for 2h", "/loop pause for 2h", "/routines pause all for 2h"):
            assert "Paused disks. It resumes at" in await here(command)
        await clock.advance("2h")
        assert (await runtime.get("disks")).ticks == 2


async def test_the_http_api_has_status_alerts_and_reports(clock):
    async with serving(agent(), clock) as runtime, api_of(runtime) as api:
        await alerting(runtime, clock)

        async def post(path, **body):
            return (await api.post(path, json=body)).json()

        assert [each["id"] for each in (await api.get("/status")).json()["needs"]] == ["disk"]
        assert (await post("/routines/disks/snooze", duration="4h"))[0]["snoozed_until"]
        await post("/routines/disks/ack")
        assert [each["acked"] for each in (await api.get("/alerts")).json()] == [True]
        assert (await post("/routines/disks/pause", duration="1h"))["next_at"]
        assert await post("/reports/read", routine="other") == {"count": 1}
        pages = await all_pages(api, "/reports?limit=1")
        assert {(each["routine"], each["read"]) for (each,) in pages} == {
            ("disks", False),
            ("other", True),
        }
        assert (await api.get("/reports?unread=true&search=well")).json() == []


async def test_an_mcp_guest_sees_and_silences_only_its_own_alerts(clock):
    async with serving(agent(), clock) as runtime:
        await runtime.add(Loop("[alert]", every="1h", name="owners", scope="mcp"))
        options = {"prompt": "[alert]", "every": "1h", "name": "mine"}
        await runtime.internal.routines.create_for_guest("mcp", "loop", options, agent=None)
        await clock.advance("1s")
    async with connect("--exec", "true") as client:
        for name, key in (("list_alerts", "alerts"), ("list_reports", "reports")):
            assert [each["routine"] for each in (await call(client, name))[key]] == ["mine"]
        assert [each["routine"] for each in (await call(client, "show_status"))["needs"]] == [
            "mine"
        ]
        assert (await call(client, "ack_alert", name="mine"))["alerts"][0]["acked"]
        for name in ("snooze_alert", "pause_routine"):
            await call(client, name, name="mine", duration="1h")
            assert "no routine" in await refusal(client, name, name="owners", duration="1h")
