import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.runtimes import outcomes, scripted, serving
from tests.support.web import TOKEN, all_pages, api_of, client_of
from wakeful import At, Loop, Policy, Price, Runtime, create_app
from wakeful.core.codec import plain
from wakeful.testing import Call, Say

LOOP = {"kind": "loop", "name": "x", "prompt": "look", "every": "5m"}


async def test_a_routine_is_created_steered_and_removed(clock):
    async with serving(scripted("fine"), clock) as runtime:
        api = api_of(runtime)
        created = await api.post("/routines", json=LOOP | {"every": "1s"})
        assert (created.status_code, created.json()["change"]) == (201, "created")
        assert "30s" in created.json()["notes"][0]
        await clock.advance()
        assert (await api.patch("/routines/x", json={"every": "1h"})).json()["prompt"] == "look"
        assert (await api.post("/routines/x/push", json={"text": "first"})).json() == {"length": 1}
        fired = (await api.post("/routines/x/fire", json={"wait": True})).json()
        said = (await api.get(f"/routines/x/ticks/{fired['number']}/transcript")).json()
        assert "first" in said[0]["text"] and said[-1]["text"] == "fine"
        for verb, status in [("pause", "paused"), ("resume", "active"), ("stop", "stopped")]:
            assert (await api.post(f"/routines/x/{verb}")).json()["status"] == status
        assert (await api.post("/routines/x/resume")).status_code == 409
        assert (await api.get("/routines")).json() == plain(await runtime.list())
        assert (await api.get("/routines/x/why")).json() == plain(await runtime.why("x"))
        assert (await api.delete("/routines/x")).status_code == 204
        assert (await api.get("/routines/x")).status_code == 404


async def test_an_agent_is_described_by_the_keys_of_a_file_and_edited_key_by_key(clock):
    async with Runtime(clock=clock) as runtime:
        api = api_of(runtime)
        await api.post("/routines", json=LOOP | {"model": "openai:gpt-5", "allow": ["write"]})
        edited = await api.patch("/routines/x", json={"model": "openai:gpt-5-mini"})
        assert edited.json()["agent"] == "openai:gpt-5-mini"
        exported = (await api.get("/export")).json()["text"]
        assert '"write"' in exported
        await api.delete("/routines/x")
        applied = (await api.post("/apply", json={"text": exported})).json()
        assert [change["action"] for change in applied["changes"]] == ["created"]
        assert (await api.get("/export")).json()["text"] == exported


async def test_an_edit_keeps_the_applications_callables_but_cannot_name_one(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        api, added = api_of(runtime), await runtime.add(Loop("look", name="x", notify=print))
        for change in ({"precheck": "python:a:b"}, {"notify": ["python:a:b"]}):
            assert (await api.patch("/routines/x", json=change)).status_code == 400
        edited = await api.patch("/routines/x", json={"every": "1h"})
        assert edited.json()["notify"] == list(added.notify)


async def test_a_job_takes_the_keys_of_an_agent_too(clock):
    async with Runtime(clock=clock) as runtime:
        job = {"prompt": "sum up", "options": {"model": "openai:gpt-5-mini"}}
        stored = await api_of(runtime).post("/jobs", json=job)
        assert stored.json()["agent"] == "openai:gpt-5-mini"


async def test_a_preview_gives_the_fire_times_and_stores_nothing(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        api = api_of(runtime)
        cron = {"kind": "cron", "name": "x", "cron": "0 7 * * *", "tz": "UTC", "prompt": "brief"}
        preview = (await api.post("/preview?for=2d", json=cron)).json()
        assert preview["rehearsal"]["ticks"] == ["2026-01-06T07:00:00Z", "2026-01-07T07:00:00Z"]
        assert await runtime.list() == []
        await api.post("/routines", json=cron)
        stored = (await api.get("/routines/x/rehearse?for=2d&cost_per_tick=0.5")).json()
        assert (stored["ticks"], stored["cost_usd"]) == (preview["rehearsal"]["ticks"], 1)


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("/routines", b"{", "Bad body"),
        ("/routines", b"[]", "Expected `object`"),
        ("/routines", b'{"kind": "loop", "prompt": "\xff"}', "Bad body"),
        ("/routines", b'{"kind": "loop", "prompt": "\\ud800"}', "Bad body"),
        ("/routines", b'{"data": ' + b"[" * 99 + b"]" * 99 + b"}", "nested"),
        ("/routines", b'{"kind": [], "prompt": "x"}', "`kind`"),
        ("/routines", b'{"kind": "loop", "prompt": "x", "tims": 3}', "Did you mean 'times'"),
        ("/routines", b'{"kind": "loop", "prompt": "x", "allow": "all"}', "of the application"),
        ("/routines", b'{"kind": "loop", "prompt": "x", "check": "python:a:b"}', "code"),
        ("/routines/a%00b/pause", b"", "NUL"),
        ("/jobs", b'{"prompt": "x", "options": {"notify": " python:a"}}', "code"),
        ("/jobs", b'{"prompt": "x", "options": {"when": "5m"}}', "beside `options`"),
        ("/jobs", b'{"prompt": "x", "wen": "5m"}', "unknown field `wen`"),
        ("/conversations/c/messages", b'{"text": "/lop 5m x"}', "Did you mean /loop"),
        ("/preview?cost_per_tick=many", b"{}", "cost_per_tick"),
    ],
)
async def test_bad_input_is_a_400_that_names_the_cause(clock, path, content, cause):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        response = await api_of(runtime).post(path, content=content)
        assert (response.status_code, await runtime.list()) == (400, [])
        assert cause in response.json()["error"]


async def test_an_unknown_route_is_named_with_where_to_look(clock):
    async with Runtime(clock=clock) as runtime:
        api = api_of(runtime)
        for path, status in [("/routine", 404), ("/routines", 405)]:
            response = await api.put(path)
            assert response.status_code == status
            assert f"no route PUT /api/v1{path}. /docs" in response.json()["error"]


async def test_following_the_links_gives_every_item_once_and_keeps_the_filter(clock):
    async with serving(scripted("fine"), clock) as runtime:
        for name in "abcde":
            scope = None if name == "c" else "a&b"
            await runtime.add(Loop("look", every="1h", name=name, scope=scope, notify_on="always"))
        await clock.advance("270m")
        api = api_of(runtime)

        async def paged(path, key):
            return [[each[key] for each in page] for page in await all_pages(api, path)]

        assert await paged("/routines?limit=2&scope=a%26b", "name") == [["a", "b"], ["d", "e"]]
        assert await paged("/routines/a/ticks?limit=2", "number") == [[4, 5], [2, 3], [1]]
        assert await paged("/reports?routine=a&limit=3", "tick") == [[3, 4, 5], [1, 2]]
        assert await paged("/conversations?limit=4", "id") == [list("abcd"), ["e"]]
        roles = await paged("/conversations/a/messages?limit=6", "role")
        assert roles == [["user", "assistant"] * 3, ["user", "assistant"] * 2]
        assert (await api.get("/routines/a/ticks?cursor=x")).status_code == 400


async def test_calls_are_approved_as_edited_or_rejected_and_an_answer_counts_once(clock):
    ran = []

    def deploy(target: str):
        ran.append(target)

    script = [[Call("deploy", target="prod"), Call("deploy", target="moon")], "done"]
    agent = scripted(script, tools=[deploy], policy=Policy(ask=["write"]))
    async with serving(agent, clock) as runtime:
        api = api_of(runtime)
        await api.post("/routines", json=LOOP | {"times": 1})
        await clock.advance()
        pages = await all_pages(api, "/approvals?limit=1")
        ids = {each["arguments"]["target"]: each["id"] for (each,) in pages}
        await api.post(f"/approvals/{ids['prod']}/approve", json={"arguments": {"target": "test"}})
        await api.post(f"/approvals/{ids['moon']}/reject", json={"reason": "too far"})
        assert (await api.post(f"/approvals/{ids['moon']}/approve")).status_code == 409
        await clock.advance()
    assert ran == ["test"]
    assert "too far" in agent.model.requests[-1].messages[-1].text


async def test_a_conversation_takes_messages_and_slash_commands(clock):
    async with serving(scripted("fine"), clock) as runtime:
        api, path = api_of(runtime), "/conversations/team%2Fops/messages"
        answered = (await api.post(path, json={"text": "hi", "wait": True})).json()
        assert (answered["reply"], answered["turn"]["text"]) == (None, "fine")
        for _ in range(2):
            await api.post(path, json={"text": "again", "key": "k"})
            await clock.advance()
        texts = [each["text"] for each in (await api.get(path)).json()]
        assert texts == ["hi", "fine", "again", "fine"]
        reply = (await api.post(path, json={"text": "/loop 5m check it"})).json()["reply"]
        (routine,) = await runtime.list()
        assert routine.conversation == "team/ops" and routine.name in reply
        assert (await api.post("/conversations/team%2Fops/cancel")).status_code == 204
        assert (await api.post("/conversations/nobody/cancel")).status_code == 404


async def test_a_command_counts_once_for_its_key_unless_it_was_refused(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        api, path = api_of(runtime), "/conversations/ops/messages"
        refused = await api.post(path, json={"text": "/loop 5m look --times 0", "key": "k"})
        assert refused.status_code == 400
        command = {"text": "/loop 5m look --name x", "key": "k"}
        await api.post(path, json=command)
        await runtime.stop("x")
        assert "nothing was done" in (await api.post(path, json=command)).json()["reply"]
        assert (await runtime.get("x")).status == "stopped"


async def test_a_job_runs_once_for_its_key(clock):
    async with serving(scripted(["only once"]), clock) as runtime:
        api, job = api_of(runtime), {"prompt": "sum up", "when": "1h", "key": "k"}
        (name,) = {(await api.post("/jobs", json=job)).json()["name"] for _ in range(2)}
        assert (await api.get(f"/jobs/{name}/result")).json() is None
        await clock.advance("2h")
        assert (await api.get(f"/jobs/{name}/result")).json()["text"] == "only once"


async def test_a_budget_binds_and_shows_in_usage_and_metrics(clock):
    async with serving(scripted("fine", price=Price(1, 1)), clock) as runtime:
        api = api_of(runtime)
        await api.put("/budgets", json={"ticks": "2/day", "tz": "UTC"})
        await api.post("/routines", json=LOOP)
        await clock.advance("20m")
        assert await outcomes(runtime, "x") == ["reported", "reported", "skipped"]
        assert [each["spent"] for each in (await api.get("/budgets")).json()] == [2]
        assert (await api.get("/usage")).json()["cost_usd"] > 0
        families = text_string_to_metric_families((await api.get("http://localhost/metrics")).text)
        values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
        assert values["wakeful_routines", "active"] == values["wakeful_workers",] == 1
        assert values["wakeful_spent_today", "ticks"] == 2
        await api.delete("/budgets")
        assert (await api.get("/budgets")).json() == []


async def test_metrics_give_the_depth_and_lateness_of_each_queue(clock):
    def down(report):
        raise OSError("the sink is down")

    async with serving(scripted(lambda _: Say("", hang=True)), clock, concurrency=1) as runtime:
        await runtime.add(At("1s", say="Tea.", notify=down))
        for number in range(3):
            await runtime.enqueue(f"job {number}")
        await clock.advance(20)
        page = await api_of(runtime).get("http://localhost/metrics")
    families = text_string_to_metric_families(page.text)
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert [values["wakeful_queue_depth", lane] for lane in ("tick", "person")] == [2, 0]
    assert values["wakeful_queue_lateness_seconds", "tick"] == 20
    assert values["wakeful_outbox_lateness_seconds",] == 19


async def test_memory_is_read_and_changed_by_scope(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        api = api_of(runtime)
        for text in ("likes tea", "lives in Oslo"):
            await api.post("/memory/42", json={"text": text})
        await api.delete("/memory/42", params={"text": "tea"})
        assert (await api.get("/memory/42")).json() == {"memory": ["lives in Oslo"]}
        assert (await api.get("/memory")).json() == ["42"]
        await api.delete("/scopes/42")
        assert (await api.get("/memory")).json() == []


async def test_a_dead_letter_is_listed_and_sent_again(clock):
    taken, is_down = [], True

    def sink(report):
        if is_down:
            raise OSError("down")
        taken.append(report.text)

    async with serving(scripted("news"), clock, notify=sink) as runtime:
        api = api_of(runtime)
        await api.post("/jobs", json={"prompt": "look"})
        await clock.advance("26h")
        letter = (await api.get("/dead-letters")).json()[0]
        assert "problem" in [each["level"] for each in (await api.get("/doctor")).json()]
        is_down = False
        resent = await api.post("/dead-letters/resend", json={"id": letter["id"]})
        await clock.advance()
        assert (resent.json(), taken) == ({"count": 1}, ["news"])


async def test_health_fails_without_a_worker_or_with_overdue_work_and_names_nothing(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        probe = client_of(create_app(runtime, token=TOKEN), headers={})
        await runtime.add(Loop("look", every="5m", name="private-name"))
        await clock.advance("1h")
        unwell = await probe.get("/healthz")
        assert unwell.status_code == (await probe.head("/healthz")).status_code == 503
        assert unwell.json() == {"ok": False, "problems": ["no_worker", "overdue"]}
        async with serving(scripted("fine"), clock):
            await clock.advance()
            assert (await probe.get("/healthz")).status_code == 200
            assert len((await api_of(runtime).get("/workers")).json()) == 1
