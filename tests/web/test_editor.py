"""The routine form's requests, without a browser."""

import pytest

from tests.support.provider import Provider, Say
from tests.support.runtimes import scripted, serving
from tests.support.web import TOKEN, client_of
from wakeful import Cron, Runtime, create_app

HOOK = "http://ada:hunter2@127.0.0.1:9/hook"


@pytest.fixture
async def runtime(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        await runtime.add(Cron("0 7 * * Mon-Fri", "Brief me", name="brief", notify=HOOK, times=9))
        yield runtime


@pytest.fixture
def site(runtime):
    return client_of(create_app(runtime, token=TOKEN))


def editing(**fields):
    return {"kind": "cron", "editing": "brief", "fields": fields}


async def test_a_masked_address_keeps_its_secret_and_an_emptied_field_is_cleared(runtime, site):
    (masked,) = (await runtime.get("brief")).notify
    form = editing(notify=f" {masked}\r\n\r\nhttp://127.0.0.1:9/other ", times=" ")
    asked = (await site.post("/editor/save", json=form)).json()
    assert "hunter2" not in asked["html"]
    await site.post("/editor/save", json=form | {"confirmed": asked["digest"]})
    spec = (await runtime.internal.routines.find("brief")).spec
    assert (spec.notify, spec.times) == ((HOOK, "http://127.0.0.1:9/other"), None)


async def test_a_confirmation_does_not_cover_what_someone_changed_meanwhile(runtime, site):
    form = editing(cron="weekdays at 8")
    asked = (await site.post("/editor/save", json=form)).json()
    assert "<del>weekdays at 07:00</del><ins>weekdays at 08:00</ins>" in asked["html"]
    await runtime.internal.routines.edit("brief", {"cron": "weekdays at 6am"})
    again = await site.post("/editor/save", json=form | {"confirmed": asked["digest"]})
    assert "<del>weekdays at 06:00</del>" in again.json()["html"]
    assert "06:00" in (await runtime.get("brief")).schedule


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"max_ticks": "many"}, "Bad “Max ticks”: it must be a whole number"),
        ({"tz": "Oslo/Europe"}, "Bad “Time zone”"),
        ({"data": "{"}, "Bad “Data”"),
        ({"precheck": "python:os:system"}, "names an application's code"),
        ({"nonsense": "1"}, "no field 'nonsense'"),
    ],
)
async def test_a_bad_field_is_refused_by_its_label(site, fields, cause):
    for route in ("preview", "save"):
        response = await site.post(f"/editor/{route}", json=editing(**fields))
        assert response.status_code == 400
        assert cause in response.json()["error"]


async def test_an_applications_routine_can_be_edited_from_a_server_without_its_agent(
    runtime, clock
):
    async with Runtime(clock=clock) as other:
        site = client_of(create_app(other, token=TOKEN))
        assert 'value="weekdays at 07:00"' in (await site.get("/routines/brief/edit")).text
        preview = await site.post("/editor/preview", json=editing(prompt="Be short"))
    assert "<ins>Be short</ins>" in preview.json()["html"]
    assert (await runtime.get("brief")).prompt == "Brief me"


async def test_always_allow_adds_the_rule_to_the_routine(clock, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write = Say("", calls=[("write_file", {"path": "notes", "content": "x"})])
    with Provider([write, "Done."]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        async with serving(None, clock, model="openai:mock") as runtime:
            site = client_of(create_app(runtime, token=TOKEN))
            fields = {"prompt": "Take notes", "name": "x", "times": "1"}
            await site.post("/editor/save", json={"kind": "loop", "fields": fields})
            await clock.advance("1m")
            (asked,) = await runtime.approvals()
            assert "Always allow" in (await site.get("/")).text
            await site.post(f"/api/v1/approvals/{asked.id}/approve", json={"always": True})
            assert (await runtime.internal.routines.find("x")).spec.agent.allow == (asked.rule,)
