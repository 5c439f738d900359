import json
from datetime import UTC, datetime

from tests.support.proxies import set_proxies
from tests.support.rows import execute
from tests.support.runtimes import scripted, serving
from tests.support.shell import wakeful
from tests.support.sinks import WebhookSink
from wakeful import At, Heartbeat, Loop, ModelError, Policy, Runtime
from wakeful.testing import Call


async def troubles(runtime):
    return {(each.check, each.level) for each in await runtime.doctor() if each.level != "ok"}


def findings(check, **env):
    found = json.loads(wakeful("doctor", "--json", env=env).out)
    return [(each["level"], each["text"]) for each in found if each["check"] == check]


async def test_all_is_well_and_nothing_is_contacted(clock):
    agent = scripted("HEARTBEAT_OK")
    with WebhookSink() as sink:
        async with serving(agent, clock, name="web1") as runtime:
            await runtime.add(Heartbeat(name="x", notify=sink.url))
            assert (await troubles(runtime), await runtime.health()) == (set(), [])
            assert [worker.name for worker in await runtime.workers()] == ["web1"]
    assert (sink.requests, agent.model.requests) == ([], [])


async def test_with_no_worker_health_fails_once_a_routine_is_overdue(clock):
    async with Runtime(scripted("ok"), clock=clock, notify=print) as runtime:
        await runtime.add(Heartbeat(every="2h", name="x"))
        assert (await troubles(runtime), await runtime.health()) == ({("workers", "problem")}, [])
        await clock.advance("3h")
        assert await runtime.health() == ["Overdue: x."]
        assert ("overdue", "problem") in await troubles(runtime)


async def test_waiting_approvals_and_halted_routines_warn_and_a_damaged_one_is_a_problem(clock):
    def deploy():
        pass

    script = [Call("deploy"), ModelError("fatal", "Bad key.")]
    agent = scripted(script, tools=[deploy], policy=Policy(ask=["write"]))
    async with serving(agent, clock, notify=print) as runtime:
        for name in ("asks", "halts"):
            await runtime.add(Loop("go", every="1h", name=name))
            await clock.advance()
        assert await troubles(runtime) == {("approvals", "warning"), ("routines", "warning")}
        await execute(runtime, "UPDATE routines SET state = '' WHERE name = 'halts'")
        assert await troubles(runtime) == {("approvals", "warning"), ("routines", "problem")}


async def test_a_dead_letter_is_a_problem_until_it_is_resent_or_discarded(clock):
    with WebhookSink(410, 410) as sink:
        async with serving(scripted("ok"), clock) as runtime:
            for delay, text in (("1m", "one"), ("2m", "two")):
                await runtime.add(At(delay, say=text, notify=sink.url))
            await clock.advance("5m")
            first, second = await runtime.dead_letters()
            assert await troubles(runtime) == {("dead_letters", "problem")}

            assert (await runtime.resend(first.id), await runtime.discard(second.id)) == (1, 1)
            await clock.advance("1m")
            assert await troubles(runtime) == set()
    assert [(body["id"], body["text"]) for body in sink.accepted] == [(first.id, "one")]


def test_resend_lists_and_queues_dead_letters():
    with WebhookSink(410) as sink:
        wakeful("at", "now", "--say", "tea", "--notify", sink.url)
    (letter,) = wakeful("resend", "--list", "--json").json
    assert "410" in wakeful("resend", "--list").out
    assert "no dead letter" in wakeful("resend", "report_0").refusal()
    queued = wakeful("resend", letter["id"])
    assert (queued.out, "No worker" in queued.err) == ("Queued 1 dead letter.\n", True)
    assert wakeful("resend", "--json").json == {"count": 0}


def test_a_fresh_install_is_healthy_and_stays_empty(home):
    assert wakeful("doctor").code == 0
    assert list(home.iterdir()) == []


def test_a_key_or_a_destinations_variable_must_be_where_a_worker_finds_it(home):
    secrets = {"ANTHROPIC_API_KEY": "sk-hunter2", "HOOK": "http://127.0.0.1:9/hunter2"}
    flags = ("--model", "anthropic:claude-x", "--notify", "${HOOK}", "--detach")
    assert wakeful("heartbeat", *flags, env=secrets).code == 0
    for check in ("keys", "destinations"):
        assert [level for level, _ in findings(check)] == ["problem"]
        assert [level for level, _ in findings(check, **secrets)] == ["warning"]
    (home / "env").write_text("".join(f"{name}={value}\n" for name, value in secrets.items()))
    (home / "env").chmod(0o600)
    assert [level for check in ("keys", "destinations") for level, _ in findings(check)] == [
        "ok"
    ] * 2
    assert "hunter2" not in wakeful("doctor").out


def test_routines_pinned_to_a_retired_model_are_named(monkeypatch):
    day_after = datetime(2026, 12, 12, 12, tzinfo=UTC).timestamp()
    monkeypatch.setattr("wakeful.core.clock.Clock.now", lambda _: day_after)
    key = {"OPENAI_API_KEY": "sk-test"}
    wakeful("heartbeat", "--name", "old", "--model", "openai:gpt-5", "--detach", env=key)
    judged = ("--model", "ollama:x", "--judge-model", "openai:gpt-5", "--until", "done")
    wakeful("loop", "1h", "go", "--name", "judged", *judged, "--detach", env=key)
    wakeful("heartbeat", "--name", "new", "--model", "openai:mock", "--detach", env=key)
    ((level, text),) = findings("models")
    assert level == "problem"
    assert "openai:gpt-5 was retired on 2026-12-11: use" in text
    assert "old" in text and "judged" in text and "new" not in text

    for name in ("old", "judged"):
        wakeful("remove", name)
    assert findings("models") == []
    assert [level for level, _ in findings("models", WAKEFUL_MODEL="openai:gpt-5")] == ["warning"]


def test_an_unusable_proxy_variable_is_a_problem_unless_nothing_would_use_it(monkeypatch):
    set_proxies(monkeypatch, ALL_PROXY="socks://me:hunter2@127.0.0.1:9")
    ((level, text),) = findings("proxy")
    assert (level, "ALL_PROXY" in text, "hunter2" in text) == ("problem", True, False)
    both = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), "127.0.0.1:9")
    assert [level for level, _ in findings("proxy", **both)] == ["ok"]


def test_a_store_that_others_can_read_or_that_is_damaged_is_a_problem(home, monkeypatch):
    store = home / "w.db"
    monkeypatch.setenv("WAKEFUL_DB", str(store))
    wakeful("budget", "set", "--ticks", "5")
    assert wakeful("doctor").code == 0
    store.chmod(0o644)
    assert (wakeful("doctor").code, "chmod 600" in wakeful("doctor").out) == (1, True)

    store.chmod(0o600)
    whole = store.read_bytes()
    middle = len(whole) // 8192 * 4096
    for damaged in (whole[:middle] + b"\xff" * 4096 + whole[middle + 4096 :], whole[:100]):
        store.write_bytes(damaged)
        level, text = findings("store")[0]
        assert (level, "damaged" in text, store.read_bytes() == damaged) == ("problem", True, True)


async def test_each_overdue_routine_is_told_of_once_even_if_added_while_the_worker_slept(
    clock, monkeypatch
):
    monkeypatch.setattr("wakeful.runtime.services._PAGE", 2)
    async with serving({"other": scripted("ok")}, clock) as runtime:
        await clock.advance("5h")
        async with Runtime(scripted("ok"), clock=clock) as elsewhere:
            for name, every in zip("abcde", ("2h", "1h", "1h", "1h", "2h"), strict=True):
                await elsewhere.add(Heartbeat(every=every, name=name))
        await clock.advance("90m")
        assert [report.routine for report in await runtime.reports()] == list("bcd")
        await clock.advance("1d")
        assert [report.routine for report in await runtime.reports()] == list("bcdae")


async def test_a_laptop_that_wakes_catches_up_before_it_calls_anything_overdue(clock):
    async with serving(scripted("HEARTBEAT_OK"), clock) as runtime:
        await runtime.add(Loop("go", every="1h", name="x"))
        await clock.advance("10m")
        clock.jump(8 * 3600)
        await clock.advance("10m")
        assert (len(await runtime.log("x")), await runtime.reports()) == (2, [])


async def test_it_never_advises_editing_a_follow_up_which_cannot_be_edited(clock):
    async def advice():
        return [each.fix for each in await runtime.doctor() if each.check == "destinations"]

    book = Call("schedule_followup", delay_minutes=8, prompt="look again")
    async with Runtime(scripted([book, "ok"], tools=["schedule_followup"]), clock=clock) as runtime:
        await runtime.conversation("ops").run("remind me")
        assert await advice() == [None]
        await runtime.add(Heartbeat(name="x"))
        assert await advice() == ["wakeful edit x --notify URL"]
