"""What HTTP and the dashboard say of an ending, and of firing a reminder."""

import pytest
from markupsafe import escape

from tests.support.runtimes import BROKEN, scripted, serving
from tests.support.web import TOKEN, api_of, client_of
from wakeful import At, Cron, Loop, create_app
from wakeful.testing import Call


async def test_a_routine_that_ended_unmet_is_not_shown_as_done(clock):
    async with serving(scripted("All good!"), clock) as runtime:
        await runtime.add(Loop("look", until_cmd=lambda: False, times=1, name="x"))
        await clock.advance(1)
        async with api_of(runtime) as api, client_of(create_app(runtime, token=TOKEN)) as site:
            assert (await api.get("/routines/x")).json()["met"] is False
            for path in ("/routines", "/routines/x"):
                assert '<span class="state is-not_met">not met' in (await site.get(path)).text
            assert ">1 ended<" in (await site.get("/")).text
            assert ">ended <small>1<" in (await site.get("/routines")).text


async def test_a_reminder_that_failed_is_not_shown_as_done(clock):
    async with serving(scripted(lambda _: BROKEN), clock) as runtime:
        await runtime.add(At("1s", "remind me", name="x"))
        await clock.advance("1m")
        async with client_of(create_app(runtime, token=TOKEN)) as site:
            assert '<span class="state is-failed">failed' in (await site.get("/routines")).text
            assert "It has ended, and its last tick failed." in (await site.get("/")).text


@pytest.mark.parametrize(
    "command", ["test '<b>' = x", "test -f backup-`date +%F`", "echo --notify-on; false"]
)
async def test_a_command_in_an_ending_is_set_as_code_and_stays_text(clock, command):
    async with serving(scripted("All good!"), clock) as runtime:
        await runtime.add(Loop("look", until_cmd=command, times=1, name="x"))
        await clock.advance(1)
        async with client_of(create_app(runtime, token=TOKEN)) as site:
            for path in ("/", "/routines/x"):
                page = (await site.get(path)).text
                assert f"The until-command failed: <code>{escape(command)}</code>." in page
                assert "&lt;code&gt;" not in page


async def test_a_reminders_page_does_not_invite_a_trial_that_would_use_it_up(clock):
    async with serving(scripted([]), clock) as runtime:
        await runtime.add(At("1h", say="tea", name="once"))
        await runtime.add(Cron("@daily", "brief", name="daily"))
        async with client_of(create_app(runtime, token=TOKEN)) as site:
            once, daily = [(await site.get(f"/routines/{name}")).text for name in ("once", "daily")]
    assert ["To try it" in page for page in (once, daily)] == [False, True]
    assert ["will not run at its own time" in page for page in (once, daily)] == [True, False]


async def test_a_routines_timeline_shows_what_was_reported_and_not_only_the_reply(clock):
    agent = scripted([Call("report", text="Gate 12"), "Sent."], tools=["report"])
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", every="1h", name="x"))
        await clock.advance(1)
        async with client_of(create_app(runtime, token=TOKEN)) as site:
            page = (await site.get("/routines/x")).text
    assert "Gate 12" in page.partition('id="timeline"')[2]
