"""`approve --always`, `--on-ask deny`, and the diff that an approval shows."""

import asyncio
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chat.test_slash import Typist
from tests.support.provider import Provider, Say
from tests.support.shell import Child, eventually, wakeful
from tests.support.web import api_of
from wakeful import Runtime
from wakeful.tools.write_diff import write_diff


@pytest.fixture
def provider(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Provider() as started:
        monkeypatch.setenv("OPENAI_BASE_URL", started.url)
        monkeypatch.setenv("WAKEFUL_MODEL", "openai:mock")
        yield started


def call(name, **arguments):
    return Say(calls=[(name, arguments)])


def first_tick(*flags):
    assert wakeful("cron", "@yearly", "work", "--name", "x", "--detach", *flags).code == 0
    return wakeful("fire", "x", "--wait")


def waiting():
    (approval,) = wakeful("approvals", "--json").json
    return approval


def test_always_spares_the_same_call_and_no_other(provider):
    same = call("shell", command="echo a >> log")
    provider.script = [same, same, call("shell", command="echo a >> log; rm log")]
    first_tick()
    approved = wakeful("approve", waiting()["id"], "--always")
    assert "--allow 'shell(echo a >> log)'" in approved.out
    with Child("worker"):
        eventually(lambda: wakeful("approvals", "--json").json)
    assert Path("log").read_text() == "a\na\n"
    assert waiting()["arguments"] == {"command": "echo a >> log; rm log"}
    assert "shell(echo a >> log)" in wakeful("export").out


@pytest.mark.parametrize("frontend", ["http", "slash"])
def test_always_works_from_the_api_and_from_chat(provider, frontend):
    async def approve(id):
        async with Runtime() as runtime:
            if frontend == "http":
                await api_of(runtime).post(f"/approvals/{id}/approve", json={"always": True})
            else:
                assert "shell(make)" in await Typist(runtime, "x")(f"/approve {id} --always")

    provider.script = [call("shell", command="make")]
    first_tick()
    asyncio.run(approve(waiting()["id"]))
    assert wakeful("approvals", "--json").json == []
    assert "shell(make)" in wakeful("export").out


@pytest.mark.parametrize(
    ("asked", "rule"),
    [
        (call("write_file", path="./a/../b.txt", content=""), "write_file(b.txt)"),
        (call("fetch", url="https://shop.invalid"), "fetch(https://shop.invalid:443/)"),
        (call("shell", command="rm *.tmp"), None),
    ],
)
def test_always_adds_no_rule_that_is_wider_than_the_call(provider, asked, rule):
    provider.script = [asked]
    first_tick()
    assert waiting()["rule"] == rule
    if rule is None:
        assert "only once" in wakeful("approve", waiting()["id"], "--always").refusal()
        assert waiting()


def test_on_ask_deny_tells_the_agent_no_and_goes_on(provider):
    provider.script = [
        call("shell", command="touch ran"),
        call("write_file", path=".env", content=""),
        call("write_file", path="notes", content=""),
        "I did what I could.",
    ]
    assert first_tick("--on-ask", "deny", "--allow", "write").code == 0
    told = [request["messages"][-1]["content"] for request in provider.requests[1:3]]
    assert all("denied" in each and "nobody is asked" in each for each in told)
    offered = {tool["function"]["name"] for tool in provider.requests[0]["tools"]}
    assert not offered & {"ask", "shell"}
    assert [path.name for path in Path().iterdir()] == ["notes"]


@pytest.mark.parametrize(
    "asked",
    [
        call("write_file", path="a.py", content="one\n2\u202e\n"),
        call("edit_file", path="a.py", old_text="two", new_text="2\u202e"),
    ],
)
def test_an_approval_shows_a_write_as_a_diff(provider, asked):
    Path("a.py").write_text("one\ntwo\n")
    provider.script = [asked]
    diff = "--- a.py\n+++ a.py\n@@ -1,2 +1,2 @@\n one\n-two\n+2\\u202e"
    assert diff in first_tick().err
    assert diff in wakeful("approvals").out
    assert waiting()["diff"] == diff


def test_a_diff_never_shows_what_a_secret_file_holds(provider):
    Path(".env").write_text("KEY=hunter2\n")
    provider.script = [call("write_file", path=".env", content="")]
    first_tick()
    assert "hunter2" not in wakeful("approvals", "--json").out


TEXTS = st.text("ab\n", max_size=12)


@given(start=st.integers(0, 9), before=TEXTS, after=TEXTS, end=st.integers(0, 9))
def test_git_can_apply_the_diff_of_a_write(tmp_path_factory, start, before, after, end):
    old, new = ("a\n" * start + text + "b\n" * end for text in (before, after))
    if old != new:
        file = tmp_path_factory.getbasetemp() / "patched"
        file.write_text(old)
        patch = write_diff(file.name, old, new) + "\n"
        command = [
            "git",
            "apply",
            "-p0",
            "--unidiff-zero",
        ]  # among equal lines, context may be short
        subprocess.run(command, input=patch, text=True, cwd=file.parent, check=True)
        assert file.read_text() == new
