import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from tests.support.internals import services_of
from tests.support.provider import Provider, Say
from wakeful import At, Loop, UsageError
from wakeful.core.codec import encode
from wakeful.runtime.manifest.apply import apply as apply_text
from wakeful.runtime.manifest.diff import Difference
from wakeful.runtime.manifest.export import export


def saying(*names, extra=""):
    table = '[routines.{}]\nkind = "loop"\nevery = "1h"\nsay = "hello"\n'
    return "".join(table.format(name) + extra for name in names)


def actions(changes):
    return {name: change.action for name, change in changes.items()}


@asynccontextmanager
async def serving(runtime):
    server = asyncio.create_task(runtime.serve())
    await asyncio.sleep(0)
    yield
    runtime.shutdown()
    await server


async def test_three_deploys_leave_one_routine_with_its_history_and_phase(runtime, apply, clock):
    async with serving(runtime):
        assert actions(await apply(saying("a"))) == {"a": "created"}
        await clock.advance("90m")
        before = await runtime.get("a")
        assert actions(await apply(saying("a"))) == {"a": "unchanged"}
        assert await runtime.get("a") == before
        changes = await apply(saying("a").replace("hello", "hi"))
    assert changes["a"].differences == [Difference("say", "hello", "hi")]
    (after,) = await runtime.list()
    assert (after.prompt, after.ticks, after.next_at) == ("hi", 2, before.next_at)


@pytest.mark.parametrize("steer", ["pause", "stop"])
async def test_what_a_person_halted_stays_halted(runtime, apply, steer):
    await apply(saying("a"))
    halted = await getattr(runtime, steer)("a")
    await apply(saying("a"))
    changes = await apply(saying("a", extra="times = 4\n"))
    assert (await runtime.get("a")).status == halted.status
    assert "stays so" in changes["a"].notes[0]


async def test_another_shells_path_changes_nothing_unless_the_file_names_it(
    runtime, apply, monkeypatch, tmp_path
):
    text, first = '[routines.a]\nkind = "heartbeat"\n', os.environ["PATH"]
    await apply(text)
    await runtime.pause("a")
    monkeypatch.setenv("PATH", "/elsewhere")
    monkeypatch.setenv("VIRTUAL_ENV", "/elsewhere")
    assert actions(await apply(text)) == {"a": "unchanged"}
    assert [d.key for d in (await apply(text + 'every = "2h"'))["a"].differences] == ["every"]

    (tmp_path / "env").mkdir()
    text += 'every = "2h"\nvirtual_env = "env"\n'
    changed = {d.key: d.new for d in (await apply(text))["a"].differences}
    assert changed == {"path": f"{tmp_path}/env/bin:{first}", "virtual_env": f"{tmp_path}/env"}
    assert actions(await apply(text)) == {"a": "unchanged"}
    (changed,) = (await apply(text + 'path = "/opt:${PATH}"'))["a"].differences
    assert changed.new == "/opt:/elsewhere"
    assert (await runtime.get("a")).status == "paused"


@pytest.mark.parametrize("when", ['"18:30"', "18:30:00", '"20m"', "2026-01-05T18:30:00"])
async def test_an_appointment_that_has_passed_is_not_made_again(runtime, apply, clock, when):
    text = f'[routines.tea]\nkind = "at"\nat = {when}\ntz = "Europe/Oslo"\nsay = "Tea"\n'
    async with serving(runtime):
        await apply(text)
        await clock.advance("1d")
        assert actions(await apply(text)) == {"tea": "unchanged"}
        await clock.advance("2d")
        assert len(await runtime.log("tea")) == 1
        await apply(text.replace(when, '"19:00"'))
        await clock.advance("1d")
    assert len(await runtime.log("tea")) == 2


async def test_prune_stops_only_what_this_file_declared_and_declaring_revives(runtime, apply):
    await runtime.add(Loop(say="mine", name="by-hand"))
    await apply(saying("other"), "other.toml")
    await apply(saying("a", "b"))
    assert actions(await apply(saying("a"))) == {"a": "unchanged"}
    assert actions(await apply(saying("a"), prune=True)) == {"a": "unchanged", "b": "pruned"}
    assert [(each.name, each.reason) for each in await runtime.list(status="stopped")] == [
        ("b", "pruned")
    ]
    assert actions(await apply(saying("a"), prune=True)) == {"a": "unchanged"}
    assert actions(await apply(saying("a", "b"))) == {"a": "unchanged", "b": "revived"}
    assert not await runtime.list(status="stopped")


async def test_a_follow_up_is_neither_pruned_nor_exported(runtime, apply, clock, monkeypatch):
    booking = Say(calls=[("schedule_followup", {"delay_minutes": 90, "prompt": "again"})])
    text = '[routines.a]\nkind = "loop"\nevery = "1d"\nprompt = "look"\n'
    with Provider([booking, "Booked."]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        async with serving(runtime):
            await apply(text)
            await clock.advance("1m")
    assert actions(await apply(text, prune=True)) == {"a": "unchanged"}
    assert len(await runtime.list(kind="follow_up", status="active")) == 1
    assert (await export(services_of(runtime))).text.count("[routines.") == 1


async def test_a_routine_made_elsewhere_is_taken_over_only_when_the_file_changes_it(runtime, apply):
    await runtime.add(Loop(say="hello", every="1h", name="a"))
    await runtime.add(Loop(say="other", every="1h", name="b"))
    changes = await apply(saying("a", "b", "c"))
    assert "belongs to this file" in changes["b"].notes[0]
    assert actions(await apply(saying("c"), prune=True)) == {"c": "unchanged", "b": "pruned"}


@pytest.mark.parametrize(
    "text", ["", "# Our routines\n", "[agents.a]\n", "[budgets.global]\nticks = 5", "[routines.a]"]
)
async def test_a_file_that_is_empty_or_cut_short_prunes_nothing(runtime, apply, text):
    await apply(saying("a"))
    with pytest.raises(UsageError, match=r"routines\.toml"):
        await apply(text, prune=True)
    assert (await runtime.get("a")).status == "active"


async def test_a_refusal_late_in_the_transaction_undoes_all_before_it(runtime, apply):
    await apply(saying("a", "gone"))
    before = await export(services_of(runtime))
    late = '[routines.z]\nkind = "at"\nat = 2020-01-01T00:00:00Z\nsay = "x"\n'
    text = "[budgets.global]\nticks = 5\n" + saying("a", "b", extra="times = 2\n") + late
    for options in ({"prune": True}, {"dry_run": True}):
        with pytest.raises(UsageError, match=r"routines\.z: .* is in the past"):
            await apply(text, **options)
    assert await export(services_of(runtime)) == before


async def test_a_dry_run_shows_what_a_real_one_does_and_stores_nothing(runtime, apply):
    await apply(saying("a", "gone"))
    before, text = await runtime.list(), saying("a", "new", extra="times = 2\n")
    rehearsed = await apply(text, prune=True, dry_run=True)
    assert await runtime.list() == before
    assert rehearsed == await apply(text, prune=True)
    assert actions(rehearsed) == {"a": "changed", "new": "created", "gone": "pruned"}


async def test_a_changed_secret_is_noticed_and_not_shown(apply):
    text = saying("a", extra='notify = "http://bot:hunter2@127.0.0.1:9/hook"\n')
    created, changed = await apply(text), await apply(text.replace("hunter2", "hunter3"))
    assert [each.key for each in changed["a"].differences] == ["notify"]
    assert "hunter" not in encode([created, changed])


async def test_paths_start_from_the_files_folder(apply, tmp_path):
    (tmp_path / "ops/site").mkdir(parents=True)
    (tmp_path / "ops/mcp.json").write_text('{"mcpServers": {"x": {"command": "true"}}}')
    text = """
        [agents.only]
        mcp = "mcp.json"
        [routines]
        here = { kind = "heartbeat", checklist = "list.md" }
        there = { kind = "heartbeat", directory = "site", watch = "file:log" }
    """
    changes = await apply(text, "ops/routines.toml")
    here, there = ({d.key: d.new for d in each.differences} for each in changes.values())
    ops = tmp_path / "ops"
    assert (here["directory"], here["checklist"]) == (str(ops), f"{ops}/list.md")
    assert (there["mcp"], there["watch"]) == ([f"{ops}/mcp.json"], f"file:{ops}/site/log")


async def test_a_declared_budget_binds_the_routines_that_share_it(runtime, apply, clock):
    text = '[budgets.shared.team]\nticks = "3/day"\ntz = "UTC"\n'
    text += saying("a", "b", extra='shared-budget = "team"\n')
    async with serving(runtime):
        assert (await apply(text))["shared:team"].action == "created"
        await clock.advance("5h")
    assert sum(each.succeeded for each in await runtime.list()) == 3
    raised = (await apply(text.replace("3/day", "9/day")))["shared:team"]
    assert raised.differences == [Difference("ticks", "3/day", "9/day")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows_reads_the_same(apply, encoding):
    text = '[routines.a]\nkind = "loop"\nsay = """blå\nbær"""\n'
    await apply(text)
    assert actions(await apply(text.replace("\n", "\r\n").encode(encoding))) == {"a": "unchanged"}


async def test_ten_megabytes_is_the_limit_for_a_file_and_for_text(runtime, apply):
    text = saying("a") + "#" * 10_000_000
    with pytest.raises(UsageError, match="10 MB"):
        await apply(text)
    with pytest.raises(UsageError, match="10 MB"):
        await apply_text(services_of(runtime), text, source="api", folder="/")


async def test_a_file_cannot_take_a_jobs_name(runtime, apply):
    await runtime.add(At("1h", say="x", name="kept"))
    job = await runtime.enqueue("later", when="1h")
    with pytest.raises(UsageError, match="has this name"):
        await apply(saying(f'"{job.name}"'))


BEAT = '[routines.a]\nkind = "heartbeat"\n'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[routines.a\n", "not valid TOML: .*line 1"),
        (BEAT + "times =\xa03", "line 3.*NO-BREAK SPACE"),
        ("[routine.a]", "Unknown key 'routine'. Did you mean 'routines'"),
        ("[[routines]]", r"as a table: \[routines.NAME\]"),
        ('[routines]\nkind = "loop"', r"routines.kind: put this key under"),
        ('[routines.a.b]\nkind = "loop"', "routines.a: .*dot needs quotes"),
        ('[routines."a b"]', "routines.a b: Bad `name`"),
        ('[routines.a]\nkind = "Loop"', "routines.a: Bad `kind`.*Did you mean 'loop'"),
        ('[routines.a]\nkind = ["loop"]', "routines.a: Bad `kind`"),
        ('[routines.a]\nkind = "cron"\nprompt = "x"', "routines.a: `cron` is missing"),
        (BEAT + 'evry = "5m"', "routines.a: Unknown key 'evry'. Did you mean 'every'"),
        (BEAT + 'every = "soon"', "routines.a: Bad `every`"),
        (BEAT + 'name = "b"', "`name` differs"),
        (BEAT + "max-ticks = 1\nmax_ticks = 2", "`max_ticks` is given twice"),
        (BEAT + 'allow_actions = "no"', "Bad `allow_actions`"),
        (BEAT + 'directory = "nowhere"', "Bad `directory`: .*nowhere is not a folder"),
        (BEAT + 'precheck = "python:app:look"', "application's code"),
        (BEAT + 'notify = "http://bot:***@127.0.0.1/"', "Bad `notify`: .*masked"),
        (BEAT + 'shared_budget = "team"', "routines.a: There is no shared budget"),
        (BEAT + 'agent = "opz"\n[agents.ops]', "no .agents.opz.. Did you mean 'ops'"),
        (BEAT + "[agents.x]\n[agents.y]", "`agent` is missing. Say which answers: x, y"),
        (BEAT + "[agents.x]\nmodle = 1", "agents.x: Unknown key 'modle'. Did you mean 'model'"),
        (BEAT + '[agents.x]\nevery = "5m"', "agents.x: `every` belongs to a routine"),
        (BEAT + '[agents.x]\nmodel = " "', "agents.x: Bad `model`"),
        (BEAT + "[agents.x]\nallow = [1]", "agents.x: Bad `allow`"),
        (BEAT + '[agents.x]\nstop = [{type = "timeout", secs = 1}]', "Bad `stop`.*'seconds'"),
        (BEAT + "price = {input = nan, output = 1}", "Bad `price`"),
        (BEAT + 'model = {name = "openai:m", baseurl = "x"}', "Did you mean 'base_url'"),
        (BEAT + 'model = {name = "openai:m", base_url = "http://u:p@h"}', "may hold a secret"),
        (BEAT + 'model = {name = "openai:m", protocol = "local"}', "`protocol` of openai:m"),
        (BEAT + 'acp = "cat"\nexec = "cat"', "`exec` and `acp`"),
        (BEAT + 'deny = "shel"', "routines.a: .*'shell'"),
        (BEAT + "[budgets.global]", "budgets.global: Give at least one"),
        (BEAT + "[budgets.team]\ncost = 1", "budgets: Unknown key 'team'"),
        (BEAT + '[budgets.scope.x]\ncost = "2/week"', "budgets.scope.x: Bad `cost`"),
        (BEAT + '[budgets.global]\ncost = "2/day"', "routines.a: .*price of openai:mock"),
    ],
)
async def test_a_mistake_is_named_with_its_file_and_key(runtime, apply, text, complaint):
    with pytest.raises(UsageError, match=rf"routines\.toml.*{complaint}"):
        await apply(text)
    assert await runtime.list() == []


async def test_a_dollar_budget_is_refused_for_an_unpriced_routine_outside_the_file(runtime, apply):
    await apply(BEAT)
    text = '[budgets.global]\ncost = "2/day"\n' + saying("b")
    with pytest.raises(UsageError, match=r"budgets\.global: A cost budget would bind a,"):
        await apply(text)
    assert (await apply(text, prune=True))["global"].action == "created"


async def test_a_budget_that_the_file_raises_wakes_what_waits_for_it(apply, runtime, clock):
    text = """
        budgets.global.ticks = "1/day"
        routines.first = { kind = "at", at = "1m", say = "one" }
        routines.held = { kind = "at", at = "2m", say = "two" }
    """
    await apply(text)
    async with serving(runtime):
        await clock.advance("1h")
        assert [each.name for each in await runtime.list(status="active")] == ["held"]
        await apply(text.replace("1/day", "2/day"))
        await clock.advance("1s")
        assert await runtime.list(status="active") == []


async def test_a_routine_that_moves_to_another_file_says_which_file_can_prune_it(apply):
    await apply(saying("stays", "moves"), "old.toml")
    (note,) = (await apply(saying("moves"), "new.toml"))["moves"].notes
    assert note.endswith("old.toml, whose --prune can stop it.")

    await apply(saying("stays"), "old.toml", prune=True)
    assert (await apply(saying("moves"), "new.toml"))["moves"].action == "revived"
    assert (await apply(saying("moves"), "new.toml"))["moves"].notes == []
    assert "moves" not in await apply(saying("stays"), "old.toml", prune=True)
