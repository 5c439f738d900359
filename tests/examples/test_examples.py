"""Each example as it stands in examples/, against a scripted provider on a loopback port."""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.internals import services_of
from tests.support.provider import Provider, Say
from tests.support.repositories import BUG, make_shop
from tests.support.runtimes import outcomes, serving
from tests.support.sandbox import need_sandbox
from wakeful.runtime.manifest.apply import apply_file

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def provider(home, monkeypatch):
    with Provider() as started:
        monkeypatch.setenv("OPENAI_BASE_URL", started.url)
        monkeypatch.setenv("WAKEFUL_MODEL", "openai:mock")
        yield started


def program(folder, name, script, monkeypatch):
    """Put a shell script first on PATH."""
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def last_said(request):
    return request["messages"][-1]["content"]


async def test_the_morning_brief_is_written_from_the_notes_on_weekdays(provider, clock):
    def reply(request):
        if request["messages"][-1]["role"] == "tool":
            return "Renew the certificate." if "certificate" in last_said(request) else "No notes."
        return Say(calls=[("read_file", {"path": "notes.md"})])

    provider.script = reply
    async with serving(None, clock) as runtime:
        await apply_file(services_of(runtime), EXAMPLES / "morning-brief/routines.toml")
        await clock.advance("7d")
        assert [each.text for each in await runtime.reports()] == ["Renew the certificate."] * 5


async def test_the_watchdog_costs_nothing_until_a_disk_fills_and_can_only_look(
    provider, clock, tmp_path, monkeypatch
):
    used, kept = tmp_path / "used", tmp_path / "kept"
    used.write_text("40%")
    kept.touch()
    program(tmp_path, "df", f"echo Heading; echo /dev/a 9 5 4 $(cat {used}) /", monkeypatch)
    program(tmp_path, "uptime", "echo up 3 days, load average: 0.10, 0.10, 0.10", monkeypatch)
    looks = [("shell", {"command": "df -h"}), ("shell", {"command": f"rm {kept}"})]
    provider.script = [Say(calls=looks), "The disk is 97% full."]
    async with serving(None, clock) as runtime:
        await apply_file(services_of(runtime), EXAMPLES / "server-watchdog/routines.toml")
        await clock.advance("6m")
        assert provider.requests == []
        used.write_text("97%")
        await clock.advance("5m")
        assert await outcomes(runtime, "watchdog") == ["skipped", "reported"]
        assert [each.text for each in await runtime.reports()] == ["The disk is 97% full."]
    assert "The backup runs" in last_said(provider.requests[0])
    assert "97%" in provider.requests[1]["messages"][-2]["content"]
    assert kept.exists()


async def test_the_tests_are_fixed_at_night_in_the_code_and_not_in_the_tests(
    provider, clock, tmp_path, monkeypatch
):
    need_sandbox()
    monkeypatch.setenv("PYTEST_ADDOPTS", "--disable-plugin-autoload")
    shutil.copy(EXAMPLES / "fix-tests/routines.toml", make_shop(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")

    def edit(path, old, new):
        return Say(calls=[("edit_file", {"path": path, "old_text": old, "new_text": new})])

    provider.script = [
        *(edit("tests/test_shop.py", "6", "5"), "They pass now."),
        # The size changes, since Python keeps the bytecode of a file edited within the same second.
        *(edit("shop.py", "+", "* 1 *"), "It added where it should multiply."),
    ]
    async with serving(None, clock) as runtime:
        await apply_file(services_of(runtime), tmp_path / "routines.toml")
        await runtime.edit("fix-tests", tz="UTC")
        await clock.advance("12h")
        assert provider.requests == []
        await clock.advance("2h")
        goal = await runtime.get("fix-tests")
        assert (await runtime.diff("fix-tests")).files == {"shop.py": "changed"}
    assert (goal.status, goal.reason, goal.ticks) == ("done", "until_met", 2)
    assert "assert 5 == 6" in last_said(provider.requests[2])
    assert (tmp_path / "shop.py").read_text() == BUG


async def test_each_customer_is_asked_and_told_of_their_own_orders_on_their_own_key(
    provider, tmp_path, monkeypatch
):
    delay = {"item": "Teapot", "days_late": 4, "customer_wants": "A refund"}

    def reply(request):
        if request["messages"][-1]["role"] != "tool":
            return Say(calls=[("open_orders", {})])
        if "Teapot" in last_said(request):
            return Say(calls=[("ask", {"question": "Wait, or a refund?"})])
        return json.dumps(delay) if "A refund" in last_said(request) else "HEARTBEAT_OK"

    provider.script = reply
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLES / "order-watch/app.py"))
    app, runtime = example["app"], example["runtime"]
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://shop")

    async def ask(who, method, path, **body):
        headers = {"Authorization": f"Bearer {who}-token"}
        return await client.request(method, path, headers=headers, json=body or None)

    async def tick_ends(events):
        return await anext(each.outcome async for each in events if each.type == "tick_ended")

    async with app.router.lifespan_context(app), client, runtime.events() as events:
        for who, outcome in (("ada", "awaiting_approval"), ("bo", "quiet")):
            assert (await ask(who, "PUT", "/watch", key=f"key-of-{who}")).status_code == 204
            assert await tick_ends(events) == outcome
        ((id, question),) = (await ask("ada", "GET", "/questions")).json().items()
        assert question == "Wait, or a refund?"
        assert (await ask("bo", "GET", "/questions")).json() == {}
        assert (await ask("bo", "POST", f"/questions/{id}", text="Wait")).status_code == 404
        assert (await ask("ada", "POST", f"/questions/{id}", text="A refund")).status_code == 204
        assert await tick_ends(events) == "reported"
        assert (await ask("ada", "GET", "/delays")).json() == [delay]
        assert (await ask("bo", "GET", "/delays")).json() == []
        assert (await ask("eve", "GET", "/delays")).status_code == 401
    keys = [each["authorization"].removeprefix("Bearer key-of-") for each in provider.headers]
    assert keys == ["ada", "ada", "bo", "bo", "ada"]
    assert not any("Teapot" in str(request) for request in provider.requests[2:4])
