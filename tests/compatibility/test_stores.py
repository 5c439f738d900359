"""Each store that a release left behind still opens, reads the same, and is carried on."""

import json
import sqlite3
from contextlib import closing
from typing import get_args

import msgspec
import pytest

from scripts.reference import JSON_OUTPUTS, commands
from tests.compatibility.make_store import MADE_AT, STORES, environment
from tests.compatibility.shop import PICTURE, SIGNATURE, WORKER, Shop, read_everything, stock
from tests.support.provider import Provider
from tests.support.runtimes import outcomes, serving
from tests.support.shell import wakeful
from tests.support.sinks import WebhookSink
from wakeful import At, Heartbeat, Runtime
from wakeful.core.codec import plain
from wakeful.routines.state import Status, TickOutcome
from wakeful.routines.traits import Kind
from wakeful.store.tables import metadata
from wakeful.testing import VirtualClock

pytestmark = pytest.mark.slow

DUMPS = sorted(STORES.glob("*.sql"), key=lambda path: [*map(int, path.stem.split("."))])

for_each_release = pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
for_the_newest = pytest.mark.parametrize("dump", DUMPS[-1:], ids=lambda path: path.stem)


@pytest.fixture
def clock():
    return VirtualClock(MADE_AT)


@pytest.fixture(autouse=True)
def store(dump, home, monkeypatch):
    path = home / "kept.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
    path.chmod(0o600)
    monkeypatch.setenv("WAKEFUL_DB", str(path))
    return path


@pytest.fixture
def sink(monkeypatch):
    with Provider(lambda request: "Hello again.") as provider, WebhookSink() as sink:
        for name, value in environment(provider, sink).items():
            monkeypatch.setenv(name, value)
        yield sink


def as_known_to(old, new):
    """The new JSON without the keys that the old one lacks, since a release may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_known_to(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_known_to(*pair) for pair in zip(old, new, strict=True)]
    return new


@for_the_newest
def test_the_newest_store_holds_every_kind_of_row(store):
    with closing(sqlite3.connect(store)) as connection:

        def column(name, table):
            return {value for (value,) in connection.execute(f"SELECT {name} FROM {table}")}

        assert [table for table in metadata.tables if not column("1", table)] == []
        assert column("kind", "routines") == set(get_args(Kind))
        assert column("status", "routines") == set(get_args(Status))
        assert column("outcome", "ticks") == set(get_args(TickOutcome))
        assert column("status", "outbox") == {"pending", "sent", "dead", "discarded"}
        assert column("status", "spend") == {"reserved", "settled", "estimated"}
        assert column("status", "approvals") >= {"pending", "approved", "rejected"}
        assert column("in_context", "entries") == {0, 1}


@for_each_release
async def test_it_reads_as_it_did_in_the_release_that_made_it(dump, clock):
    then = json.loads(dump.with_suffix(".json").read_text(encoding="utf-8"))
    # Workers check in by real time, so only a long lease shows the store's one as alive.
    async with Runtime(Shop(is_mended=True).agents, clock=clock, lease="36500d") as runtime:
        now = await read_everything(runtime)
        assert list(now) == list(then)
        for question, answer in then.items():
            assert as_known_to(answer, now[question]) == answer, question

        causes = {each.name: (await runtime.why(each.name)).causes for each in await runtime.list()}
        assert [name for name in causes if "damaged" in causes[name]] == []
        assert [each.level for each in await runtime.doctor() if each.check == "store"] == ["ok"]


@for_each_release
async def test_an_application_carries_its_unfinished_work_to_the_end(clock, sink):
    shop = Shop(is_mended=True)
    async with serving(shop.agents, clock, name=WORKER) as runtime:
        # As at every start, which is how the application hands over its callables.
        await runtime.add(At("1s", say="Page me.", name="pending", notify=shop.page, tz="UTC"))
        await runtime.add(
            Heartbeat(
                "[quiet]", name="watcher", every="5m", watch=stock, active="08:00-22:00", tz="UTC"
            )
        )
        (asked,), (dead,) = await runtime.approvals(), await runtime.dead_letters()
        await runtime.approve(asked.id)
        await runtime.resend()
        await runtime.resume("paused")
        await clock.run(runtime.conversation("ada").run("Is it bad?"))
        await clock.advance("75m")

        for name in ("shipping", "thinking", "offline", "asking"):
            assert await outcomes(runtime, name) == ["reported"], name
        assert await outcomes(runtime, "outside") == ["interrupted"]
        assert await outcomes(runtime, "watcher") == ["quiet", "skipped"]  # the baseline held
        assert (await outcomes(runtime, "paused"))[:2] == ["failed", "reported"]
        assert [each.status for each in await runtime.list(kind="follow_up")] == ["done"]
        *_, waited, answer = await runtime.conversation("shipping").messages()
        assert not any(each.reserved for each in (await runtime.usage()).budgets)

    # Of the calls that had started, only the one that reads ran again.
    assert sorted(shop.calls) == ["refund 9", "track 17"]
    assert (waited.text, waited.images, answer.text) == ("Where is my order?", (PICTURE,), "Noted.")
    assert [each.text for each in shop.pages] == ["Page me."]
    assert [body["id"] for body in sink.accepted] == [dead.id]

    last_said = {request.messages[-1].text: request for request in shop.model.requests}
    assert any("An item of the backlog." in text for text in last_said)
    request = last_said["Is it bad?"]
    question, signed, photograph, *_ = request.messages
    assert (question.images, photograph.images) == ((PICTURE,), (PICTURE,))
    assert [signed.opaque, signed.reasoning[0].opaque, signed.calls[0].opaque] == [SIGNATURE] * 3
    assert "Prefers metric units." in request.system


@for_each_release
async def test_a_worker_runs_the_routines_that_the_command_line_made(clock, sink):
    async with serving(None, clock) as runtime:
        await clock.advance("31m")
        for name, text in {"declared-model": "Hello again.", "declared-command": "Hello."}.items():
            assert (await runtime.get(name)).status == "done"
            assert (await runtime.log(name))[-1].text.strip() == text


@for_the_newest
def test_each_command_prints_the_json_that_the_reference_lists(tmp_path):
    (tmp_path / "file.toml").write_text("[budgets.global]\nticks = '9/day'\n")
    needs = {"apply": [tmp_path / "file.toml"], "edit": ["brief", "--times", "9"]}
    for line, kind in JSON_OUTPUTS.items():
        takes_name = line in commands() and commands()[line].arguments
        ran = wakeful(*line.split(), *needs.get(line, ["brief"] if takes_name else []), "--json")
        printed = json.loads(ran.out)
        assert printed or line == "approvals", line  # by today, the one that waited has expired
        assert plain(msgspec.convert(printed, kind)) == printed, line
