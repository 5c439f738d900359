"""Times in words and triggers, through the frontends."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.runtimes import scripted, serving
from tests.support.shell import wakeful
from tests.support.web import api_of
from wakeful import At, Cron, Heartbeat, Loop, Runtime, UsageError
from wakeful.testing import Call

STORED = ("--exec", "cat", "--name", "x", "--tz", "UTC", "--detach")


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(name="x"):
    return json.loads(wakeful("show", name, "--json").out)


def test_creation_echoes_the_schedule_in_words_with_its_next_three_times():
    ran = wakeful("loop", *["every", "day", "at", "9am", "write", "my", "brief"], *STORED)
    assert "every day at 09:00 (UTC)" in ran.err
    assert len(set(re.findall(r"[0-9-]{10} 09:00 UTC", ran.err))) == 3
    assert (shown()["prompt"], shown()["cadence"]) == ("write my brief", "cron 0 9 * * * (UTC)")
    assert wakeful("edit", "x", "--every", "weekdays at 8").code == 0
    assert shown()["schedule"] == "weekdays at 08:00 (UTC)"


@pytest.mark.parametrize(
    ("phrase", "echo"),
    [("tomorrow 9am", r"\w{3} [0-9-]{10} 09:00"), ("friday 17:00", r"Fri [0-9-]{10} 17:00")],
)
def test_a_reminders_time_is_echoed_with_its_day(phrase, echo):
    assert re.search(echo, wakeful("at", phrase, "call the bank", *STORED).err)


def test_self_paced_says_that_the_words_are_the_prompt():
    refused = wakeful("loop", "check it every 5 minutes", *STORED)
    assert refused.code == 2 and '--every "every 5 minutes"' in refused.err
    assert wakeful("loop", "hourly", "check", "it", "--self-paced", *STORED).code == 0
    assert (shown()["prompt"], shown()["schedule"]) == ("hourly check it", "self-paced")


def test_creation_says_what_a_cron_expression_really_does():
    assert "not every 90 minutes" in wakeful("cron", "*/90 * * * *", "look", *STORED).err
    never = wakeful("cron", "0 7 * * Mon-Fri", "look", "--active", "08:00-22:00", *STORED)
    assert never.code == 2 and "never run" in never.err
    wakeful("cron", "0 7,9 * * *", "look", "--active", "08:00-22:00", *STORED)
    assert [each[11:16] for each in shown()["next_times"]] == ["09:00"] * 3


def test_a_file_takes_words_and_a_trigger_before_its_source():
    Path("w.toml").write_text(
        '[routines.x]\nkind = "on"\nsource = "routine:y"\nsay = "a"\n'
        '[routines.y]\nkind = "cron"\ncron = "every monday 9:00"\ntz = "UTC"\nsay = "b"\n'
    )
    assert wakeful("apply", "w.toml").code == 0
    assert [shown(n)["schedule"] for n in "xy"] == ["when y reports", "every Monday at 09:00 (UTC)"]


def test_show_gives_a_webhooks_address_and_its_secret_only_when_asked():
    assert wakeful("on", "webhook", "look", *STORED).code == 0
    secret, page = wakeful("show", "x", "--secret").out.strip(), wakeful("show", "x").out
    assert secret.startswith("whsec_") and secret not in page
    assert "http://127.0.0.1:8420/hooks/x" in page


async def test_applying_a_file_again_does_not_move_tomorrow(clock):
    text = '[routines.x]\nkind = "at"\nat = "tomorrow 9am"\nsay = "a"\n'
    async with Runtime(clock=clock) as runtime:
        Path("w.toml").write_text(text)
        await runtime.internal.routines.apply_file("w.toml")
        first = (await runtime.get("x")).next_at
        await clock.advance("3d")
        await runtime.internal.routines.apply_file("w.toml")
        assert (await runtime.get("x")).next_at == first


async def test_python_and_http_take_words_and_refuse_a_schedule_in_the_prompt(clock):
    async with Runtime(scripted([]), clock=clock) as runtime:
        for routine in (
            Cron("weekdays at 8", "a", tz="UTC"),
            Loop("a", every="weekday at 8am UTC"),
        ):
            assert (await runtime.add(routine)).schedule == "weekdays at 08:00 (UTC)"
        friday = (await runtime.add(At("friday 17:00", "a", tz="UTC"))).next_at
        assert (friday.weekday(), friday.hour) == (4, 17)
        with pytest.raises(UsageError, match="self_paced"):
            await runtime.add(Heartbeat("every monday 9:00 look around"))
        body = {"kind": "cron", "cron": "CRON_TZ=Asia/Tokyo 0 9 * * ?", "prompt": "a"}
        info = (await api_of(runtime).post("/routines", json=body)).json()
        assert (info["schedule"], len(info["next_times"])) == ("every day at 09:00 (Asia/Tokyo)", 3)


async def test_an_agent_books_a_follow_up_in_words(clock):
    book = Call("schedule_followup", {"at": "tomorrow 9am", "prompt": "again"})
    agent = scripted([book, "booked"], tools=["schedule_followup"])
    today = datetime.fromtimestamp(clock.now(), UTC).date()
    async with serving(agent, clock) as runtime:
        await runtime.add(At("now", "plan", tz="UTC"))
        await clock.advance("1m")
        [due] = [each.next_at for each in await runtime.list() if each.kind == "follow_up"]
    assert ((due.date() - today).days, due.hour) == (1, 9)
