"""Upgrading from the real 0.1.0: its store opens whole, and its running worker stops cleanly."""

import asyncio
import json
import os
import signal
import sqlite3
import stat
import time
import tomllib
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
import tzlocal.unix

from tests.compatibility.release import Release, python
from tests.support.provider import Provider, Refuse, Say
from tests.support.runtimes import outcomes, serving
from tests.support.shell import eventually, wakeful
from tests.support.sinks import WebhookSink
from wakeful import Runtime
from wakeful.testing import VirtualClock

pytestmark = pytest.mark.slow

LEASE = 1.5  # a worker checks in three times in this span

SHIPPING = """
[agents.default]
model = "openai:mock"
price = { input = 1, output = 2 }

[routines.shipping]
kind = "loop"
prompt = "[ship]"
times = 1
allow = ["shell"]
"""

# Those named `many-` never run: they are there for their options.
OTHERS = """
[budgets.global]
cost = ["5/day", "60/month"]

[budgets.scope.ada]
tokens = "1m/day"

[budgets.shared.thrift]
ticks = "1/day"

[routines.asking]
kind = "loop"
prompt = "[refund]"
times = 1

[routines.parked]
kind = "loop"
prompt = "[restock]"
times = 1
allow = ["shell"]
model = { name = "openai:limited", base_url = "LIMITED" }
price = { input = 1, output = 2 }

[routines.held]
kind = "at"
at = "30m"
prompt = "Say hello."
grace = "1d"
model = { name = "openai:limited", base_url = "LIMITED" }
price = { input = 1, output = 2 }

[routines.thrifty-1]
kind = "loop"
prompt = "[thrift]"
every = "1h"
shared_budget = "thrift"

[routines.thrifty-2]
kind = "loop"
prompt = "[thrift]"
every = "1h"
shared_budget = "thrift"

[routines.scoped]
kind = "loop"
prompt = "[note of ada]"
every = "3h"
scope = "ada"

[routines.unscoped]
kind = "loop"
prompt = "[note of its own]"
every = "3h"

[routines.many-loop]
kind = "loop"
prompt = "Check the \\"d\\u00e9ploiement\\".\\nThen say so."
every = "90m"
fixed_rate = true
tz = "Europe/Oslo"
active = "08:00-22:00"
grace = "7m"
conversation = "ops"
scope = "bob"
data = { shop = 1, tags = ["a", "b"] }
times = 40
count_failed = false
until = "it is live"
criteria = ["no errors", "fast"]
max_ticks = 30
max_failures = 0
precheck = "test -e open"
watch = "file:status.txt"
check = "true"
probe_timeout = "45s"
checklist = "CHECKLIST.md"
allow_actions = false
cost_budget = "0.5/day"
token_budget = "100k/hour"
tick_budget = 500
shared_budget = "thrift"
notify = ["${SHOP_HOOK}", "${SHOP_HOOK}/second"]
notify_on = "failure"
silence = "strict"
instructions = "Be brief."
effort = "low"
context_window = 32000
judge_model = { name = "openai:judge", price = { input = 3, output = 4, cache_read = 0.5 } }
tools = ["read_file", "shell"]
allow = ["shell(git status*)"]
deny = ["shell(rm*)"]
read_only = ["shell(df -h)"]
stop = ["max_rounds=7", { type = "timeout", seconds = 300 }]
path = "/usr/bin:/bin"

[routines.many-paced]
kind = "loop"
prompt = "Look."
pace = ["2m", "20m"]
max_ticks = 0
exec = "cat"

[routines.many-goal]
kind = "goal"
prompt = "Make the tests pass."
until_cmd = "test -e green"
max_ticks = 7
notify_on = "always"

[routines.many-heartbeat]
kind = "heartbeat"
cron = "*/30 8-18 * * Mon-Fri"
per_replica = true
allow_actions = true
watch = "ls"
silence = "lenient"
notify = []

[routines.many-cron]
kind = "cron"
cron = "55 9 1 1 *"
tz = "Asia/Tokyo"
say = "Happy new year."

[routines.many-at]
kind = "at"
at = 2099-01-02T03:04:05Z
prompt = "Renew the lease."
"""
MANY = [name for name in tomllib.loads(OTHERS)["routines"] if name.startswith("many-")]


def shell(command):
    return Say(calls=[("shell", {"command": command})])


def remember(text):
    return Say(calls=[("memory", {"action": "add", "text": text})])


STEPS = {
    "[ship]": [
        shell("echo pack >> actions"),
        shell("echo ship >> actions; echo $$ > pid.new; mv pid.new pid; exec sleep 200"),
    ],
    "[refund]": [shell("echo refund >> actions")],
    "[restock]": [shell("echo restock >> actions")],
    "[note of ada]": [remember("Ada orders on Mondays.")],
    "[note of its own]": [remember("The till was short.")],
}


def reply(request):
    """Return the next of the steps that the first prompt's cue names, and after them "Done."."""
    messages = request["messages"]
    prompt = next(str(each["content"]) for each in messages if each["role"] == "user")
    steps = next((steps for cue, steps in STEPS.items() if cue in prompt), [])
    taken = sum(each["role"] == "assistant" for each in messages)
    return steps[taken] if taken < len(steps) else "Done."


def requests_with(provider, cue):
    return [each for each in provider.requests if cue in json.dumps(each["messages"])]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, home, monkeypatch):
    is_file = request.param == "sqlite"
    location = home / "wakeful.db" if is_file else request.getfixturevalue("postgres").new_schema()
    monkeypatch.setenv("WAKEFUL_DB", str(location))
    return location


@pytest.fixture
def provider(monkeypatch):
    with Provider(reply) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("WAKEFUL_LEASE", f"{LEASE}s")
        yield provider


def declare(folder, text):
    """Write a file of routines, and return the command line that applies it."""
    (folder / "routines.toml").write_text(text)
    return ["apply", folder / "routines.toml"]


def actions(folder):
    return Counter((folder / "actions").read_text().split())


def command_pid(folder, worker):
    """Wait for the slow command of `shipping` to start, and return its process id."""
    eventually(lambda: (folder / "pid").exists() or worker.process.poll() is not None)
    assert worker.process.poll() is None, worker.err
    return int((folder / "pid").read_text())


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def rows(store):
    """Return every row of every table, read without Wakeful so that nothing is migrated."""
    if isinstance(store, Path):
        connection = sqlite3.connect(store, timeout=20)
        tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        connection = psycopg.connect(store)
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    with closing(connection):
        return {
            name: sorted(connection.execute(f'SELECT * FROM "{name}"').fetchall(), key=repr)
            for (name,) in connection.execute(tables).fetchall()
        }


def known_keys(old, new):
    """Return the new JSON without the keys that the old lacks, since a release may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: known_keys(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [known_keys(*pair) for pair in zip(old, new, strict=True)]
    return new


def exported():
    ran = wakeful("export")
    assert ran.code == 0, ran.err
    # The release loaded no project files, so its routines are exported with them turned off.
    return tomllib.loads(ran.out.replace("project_files = false\n", ""))


def test_a_store_that_a_killed_release_left_opens_whole_and_its_work_is_finished(
    release, store, provider, tmp_path, monkeypatch
):
    def limit_once(request):
        is_second = len(limited.requests) == 2
        return Refuse(429, headers={"Retry-After": "7200"}) if is_second else reply(request)

    # A zone in which it is about noon, so that no daily budget is renewed during the test.
    monkeypatch.setenv("TZ", f"Etc/GMT{datetime.now(UTC).hour - 12:+d}")
    monkeypatch.setattr(tzlocal.unix, "_cache_tz_name", None)
    with Provider(limit_once) as limited, WebhookSink() as sink:
        monkeypatch.setenv("SHOP_HOOK", sink.url)
        monkeypatch.setenv("WAKEFUL_NOTIFY", "${SHOP_HOOK}")
        routines = SHIPPING + OTHERS.replace("LIMITED", limited.url)
        release.run(declare(tmp_path, routines), *(["pause", name] for name in MANY))
        with release.worker() as worker:
            command_pid(tmp_path, worker)
            # An approval, two notices (the quota and the budget) and three results.
            sink.wait_for(6)
            eventually(lambda: "pending" not in {row[3] for row in rows(store)["outbox"]})
            worker.kill()
        # Both releases must read a lease that has lapsed, and PostgreSQL times leases itself.
        time.sleep(LEASE)

        check_it_reads_the_same(release)
        check_an_edit_keeps_the_other_options()
        asyncio.run(check_the_work_is_finished(provider, limited))

    assert actions(tmp_path) == {"pack": 1, "ship": 1, "refund": 1, "restock": 1}
    assert set(Counter(each["id"] for each in sink.accepted).values()) == {1}
    notices = Counter(each["routine"] for each in sink.accepted if each["kind"] == "notice")
    assert (notices["parked"], notices["held"]) == (1, 0)
    assert notices["thrifty-1"] + notices["thrifty-2"] == 1


def check_it_reads_the_same(release):
    questions = ["list", "approvals", "usage", "budget list", "memory list"]
    questions += ["memory show ada", "memory show unscoped"]
    questions += [f"log {name}" for name in ("shipping", "asking", "parked", "thrifty-1")]
    questions += [f"log {name} --tick 1" for name in ("shipping", "asking", "parked")]
    export, *printed = release.run(["export"], *([*each.split(), "--json"] for each in questions))
    then = dict(zip(questions, map(json.loads, printed), strict=True))

    state = {each["name"]: (each["running"], each["reason"]) for each in then["list"]}
    assert state["shipping"] == (True, None)
    assert state["asking"] == (True, "awaiting_approval")
    assert state["parked"] == (True, "quota")
    assert "budget" in (state["thrifty-1"][1], state["thrifty-2"][1])
    assert then["memory list"] == ["ada", "unscoped"]

    for question, answer in then.items():
        assert known_keys(answer, wakeful(*question.split(), "--json").json) == answer, question
    assert exported() == tomllib.loads(export)


def check_an_edit_keeps_the_other_options():
    expected = exported()
    for name in MANY:
        ran = wakeful("edit", name, "--tick-budget", "9/day")
        assert ran.code == 0, ran.err
        expected["routines"][name]["tick_budget"] = "9/day"
    assert exported() == expected


async def check_the_work_is_finished(provider, limited):
    clock = VirtualClock(datetime.now(UTC))
    async with serving(None, clock, lease="1h") as runtime:
        (asked,) = await runtime.approvals()
        await runtime.approve(asked.id)
        await clock.advance("110m")
        assert len(limited.requests) == 2  # the quota still holds, for both of its routines
        await clock.advance("80m")
        for name in ("shipping", "asking", "parked"):
            assert await outcomes(runtime, name) == ["reported"], name
        assert (await outcomes(runtime, "held"))[-1] == "reported"
        assert [each.level for each in await runtime.doctor() if each.check == "store"] == ["ok"]

    assert "unknown" in requests_with(provider, "[ship]")[-1]["messages"][-1]["content"]
    assert len(requests_with(provider, "[thrift]")) == 1  # the budget is still spent
    for cue, shown in {"[note of ada]": (True, False), "[note of its own]": (False, True)}.items():
        _, _, after_upgrade = requests_with(provider, cue)
        system = after_upgrade["messages"][0]["content"]
        assert ("Ada orders" in system, "The till was short" in system) == shown


def test_an_application_keeps_its_baselines_and_undelivered_reports(release):
    application = Path(__file__).with_name("pager.py")
    before = python(application, "down", "2026-01-05T09:00:00Z", env=release.env())
    after = python(application, "up", "2026-01-05T09:21:00Z")

    assert (before["calls"], before["pages"]) == (2, [])
    assert before["ticks"] == [["reported", None], ["skipped", "unchanged"]]
    assert (after["calls"], after["ticks"]) == (0, before["ticks"])
    assert after["slots"] > before["slots"]
    assert after["pages"] == [
        ["ada", "The stock changed."],
        ["bob", "The stock changed."],
        ["chat", "The stock changed."],
        ["default", "Count the till."],
        ["porter", "Open the shop."],
    ]


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_sqlite_store_is_backed_up_before_it_is_migrated(release, store, provider, tmp_path):
    release.run(declare(tmp_path, SHIPPING))
    with closing(sqlite3.connect(store)) as reader:
        # While this is open, the next write stays in the log, where copying the file misses it.
        reader.execute("SELECT 1 FROM routines").fetchall()
        release.run(["memory", "add", "ada", "Before."])
        before = rows(store)
        asyncio.run(open_several_at_once())

    backup = Path(f"{store}.0001.bak")
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert rows(backup) == before
    assert rows(store)["alembic_version"] != [("0001",)]
    routines, memory = release.run(
        ["list", "--json", "--db", backup], ["memory", "show", "ada", "--json", "--db", backup]
    )
    assert [each["name"] for each in json.loads(routines)] == ["shipping"]
    assert json.loads(memory) == {"memory": ["Before."]}


async def open_several_at_once():
    """Start as the workers of a deploy do. Only one of them may make the backup."""

    async def start(number):
        async with Runtime() as runtime:
            await runtime.remember("ada", f"After {number}.")

    async with asyncio.timeout(60):
        await asyncio.gather(*map(start, range(4)))


def test_a_running_worker_of_the_release_stops_cleanly_when_the_store_is_migrated(
    release, store, provider, tmp_path
):
    release.run(declare(tmp_path, SHIPPING))
    with release.worker() as old:
        pid = command_pid(tmp_path, old)
        assert wakeful("memory", "add", "ada", "This migrates the store.").code == 0
        migrated, asked = rows(store), len(provider.requests)
        assert migrated["alembic_version"] != [("0001",)]

        eventually(lambda: not is_running(pid))
        # The store's path, which errors quote, may hold the word too.
        eventually(lambda: "upgrade" in old.err.replace(str(store), "").lower())
        time.sleep(LEASE)
        after = rows(store)
        assert {name: each for name, each in after.items() if each != migrated[name]} == {}
        old.signal(signal.SIGTERM)
        ended = old.finish()
    assert ended.code >= 0  # it exited, and was not ended by the signal
    assert "Traceback" not in ended.out + ended.err, ended.err
    assert rows(store) == migrated | {"workers": []}  # it has only checked out
    assert len(provider.requests) == asked

    asyncio.run(work_for_a_minute())
    assert [tick["outcome"] for tick in wakeful("log", "shipping", "--json").json] == ["reported"]
    assert actions(tmp_path) == {"pack": 1, "ship": 1}
    assert "unknown" in provider.requests[-1]["messages"][-1]["content"]


async def work_for_a_minute():
    clock = VirtualClock(datetime.now(UTC))
    async with serving(None, clock, lease="1h"):
        await clock.advance("1m")
