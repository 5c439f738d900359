import tomllib

import pytest

from tests.support.internals import services_of
from tests.support.runtimes import scripted
from wakeful import Heartbeat, Loop, Runtime, UsageError
from wakeful.runtime.manifest.apply import apply as apply_text
from wakeful.runtime.manifest.export import export
from wakeful.store import ledger, routines

EVERYTHING = r"""
[budgets]
global = { tokens = ["1.5m/day", "20m/month"], tz = "Asia/Tokyo" }
shared."night: shift" = { cost = 0.25 }
scope.ada = { tokens = 9000, ticks = "48/day", tz = { ticks = "Europe/Oslo" } }

[agents.default]
instructions = "Be brief.\r\nNo \"\"\" tricks, \\ blåbær \u001b[31m \u009b \u202e"
price = "1.25,10"
judge_model = "anthropic:claude-haiku-4-5"
effort = "low"
context-window = 9000
tools = "shell, read_file"
allow = "shell(git status*)"
deny = ["write"]
read_only = ["shell(df -h)"]
stop = ["timeout=5m", { type = "content_match", pattern = "a+", regex = true }]

[routines."deploy.eu"]
kind = "loop"
prompt = '''
Check the deploy.
  Twice. '''
every = "5s"
fixed_rate = true
until = "it is live"
criteria = ["no errors"]
scope = "ada"
data = '{"ids": [1, null]}'
shared_budget = "night: shift"
cost_budget = "2/day"
notify = ["http://127.0.0.1:9/a", "http://127.0.0.1:9/b"]

[routines]
beat = { kind = "heartbeat", checklist = "list.md", active = "22:00-06:00", data = { a = 1 } }
paced = { kind = "loop", prompt = "p", pace = ["2m", "1h"], conversation = "deploy.eu" }
fix = { kind = "goal", prompt = "fix", exec = "cat", until_cmd = "true", max_ticks = 0 }
brief = { kind = "cron", cron = "@daily", prompt = "p", tz = "Europe/Oslo", tools = "none" }
tea = { kind = "at", at = "18:30", say = "Tea", watch = "file:kettle" }
ping = { kind = "loop", say = "Up", precheck = "true" }
"""


async def stored(runtime):
    def read(tx):
        return routines.find(tx), ledger.all_budgets(tx)

    return await services_of(runtime).store.read(read)


async def test_an_export_changes_nothing_here_and_reproduces_all_in_an_empty_store(
    clock, tmp_path, monkeypatch
):
    async with Runtime(clock=clock, min_interval=1) as first:
        await apply_text(services_of(first), EVERYTHING, source="x", folder=str(tmp_path))
        before = await stored(first)

    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("PATH", "/elsewhere")
    other_shell = {"model": "ollama:other", "judge_model": "ollama:other", "clock": clock}
    async with Runtime(**other_shell, notify="http://127.0.0.1:9/default") as again:
        text = (await export(services_of(again))).text
        applied = await apply_text(services_of(again), text, source="y", folder="/", prune=True)
        assert {change.action for change in applied.changes} == {"unchanged"}
        assert await stored(again) == before
    async with Runtime(**other_shell, db=tmp_path / "empty.db", min_interval=1) as empty:
        await apply_text(services_of(empty), text, source="x", folder="/")
        assert await stored(empty) == before
    assert text.replace("\n", "").isprintable()


async def test_secrets_are_masked_yet_kept_by_the_store_that_has_them(runtime, apply, tmp_path):
    hooks = [f"http://bot:{word}@127.0.0.1:9/" for word in ("hunter2", "hunter3")]
    await runtime.add(Loop(say="x", name="a", notify=hooks))
    masked = await export(services_of(runtime))
    assert "hunter" not in masked.text and "--secrets" in masked.notes[0]
    assert (await apply(masked.text))["a"].action == "unchanged"
    whole = await export(services_of(runtime), secrets=True)
    assert tomllib.loads(whole.text)["routines"]["a"]["notify"] == hooks


async def test_a_base_url_with_a_secret_stays_a_variable(runtime, apply, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://u:hunter2@127.0.0.1:9/v1")
    await runtime.add(Heartbeat(name="a"))
    text = (await export(services_of(runtime), secrets=True)).text
    assert "${OPENAI_BASE_URL}" in text and "hunter2" not in text
    assert (await apply(text))["a"].action == "unchanged"


async def test_what_no_file_can_hold_is_left_out_and_said_to_be(runtime, clock):
    async with Runtime(scripted("ok"), clock=clock) as application:
        await application.add(Heartbeat(name="given"))
        await application.add(Loop(say="x", name="probed", precheck=lambda: True))
        job = await application.enqueue("later", when="1h")
    await runtime.add(Loop(say="x", name="plain"))
    await runtime.add(Loop(say="x", name="over"))
    await runtime.stop("over")
    text, notes = await export(services_of(runtime))
    assert list(tomllib.loads(text)["routines"]) == ["plain"]
    assert [note.split()[0] for note in notes if "application" in note] == ["given", "probed"]
    assert all(f"# {note}" in text for note in notes)
    with pytest.raises(UsageError, match="a job"):
        await export(services_of(runtime), [job.name])


async def test_named_routines_come_with_only_the_budgets_that_bind_them(runtime, apply):
    await apply(EVERYTHING)
    document = tomllib.loads((await export(services_of(runtime), ["beat"])).text)
    assert [list(document[key]) for key in ("budgets", "agents", "routines")] == [
        ["global"],
        ["default"],
        ["beat"],
    ]
