"""kill -9 of a real worker while a question waits, while an event waits, and inside a sub-agent."""

import asyncio
import re
from pathlib import Path

import httpx2
import pytest

from tests.faults.processes import Forked
from tests.support.provider import Provider, Say
from tests.support.shell import eventually, wakeful
from tests.support.web import signed
from wakeful import Agent, At, Pending, Runtime

pytestmark = pytest.mark.slow

MODEL = ("--model", "openai:mock", "--allow", "shell")


def noting(path, word):
    return Say(calls=[("shell", {"command": f"echo {word} >> {path}"})])


def start_routine(env):
    assert wakeful("at", "1h", "Go.", "--name", "x", "--detach", *MODEL, env=env).code == 0
    assert wakeful("fire", "x", env=env).code == 0


def ticks():
    return [(each["outcome"], each["text"]) for each in wakeful("log", "x", "--json").json]


def reported():
    return eventually(lambda: [each for each in ticks() if each[0] == "reported"] and ticks())


def test_a_kill_while_a_question_waits(tmp_path):
    notes = tmp_path / "notes"
    script = [noting(notes, "before"), Say(calls=[("ask", {"question": "Red or blue?"})]), "Done."]
    with Provider(script) as provider:
        env = provider.env()
        start_routine(env)
        with Forked("worker", env=env):
            (question,) = eventually(lambda: wakeful("approvals", "--json").json)
        listed = wakeful("approvals")
        assert "Red or blue?" in listed.out
        assert "wakeful answer ID TEXT" in listed.err
        assert "is a question" in wakeful("approve", question["id"]).refusal()
        assert wakeful("answer", question["id"], "Red,", "please").code == 0
        with Forked("worker", env=env):
            assert reported() == [("reported", "Done.")]
    assert provider.requests[2]["messages"][-1]["content"] == "Red, please"
    assert (notes.read_text(), len(provider.requests)) == ("before\n", 3)


def serve_shop(notes):
    def charge():
        with Path(notes).open("a") as file:
            file.write("charged\n")
        return Pending("payment:17")

    async def serve():
        async with Runtime(Agent("openai:mock", tools=[charge])) as runtime:
            if not await runtime.list():
                await runtime.add(At("1h", "Go.", name="x"))
                await runtime.fire("x")
            print("serving", flush=True)
            await runtime.serve()

    asyncio.run(serve())


def test_a_kill_while_an_event_waits(tmp_path):
    async def resolve():
        async with Runtime() as runtime:
            return await runtime.resolve("payment:17", "paid")

    notes = tmp_path / "notes"
    with Provider([Say(calls=[("charge", {})]), "Done."]) as provider:
        with Forked(serve_shop, notes, env=provider.env()) as worker:
            eventually(lambda: "serving" in worker.output and ticks() == [("waiting", "")])
        assert asyncio.run(resolve()) is True
        with Forked(serve_shop, notes, env=provider.env()):
            assert reported() == [("reported", "Done.")]
    assert provider.requests[1]["messages"][-1]["content"] == "paid"
    assert (notes.read_text(), len(provider.requests)) == ("charged\n", 2)


def test_a_kill_in_the_middle_of_a_childs_turn(tmp_path):
    notes = tmp_path / "notes"
    script = [
        Say(calls=[("delegate", {"task": "Note two things."})]),
        noting(notes, "one"),
        Say("Next", then="hang"),
        noting(notes, "two"),
        "Both are noted.",
        "Done.",
    ]
    with Provider(script) as provider:
        env = provider.env() | {"WAKEFUL_LEASE": "2s", "WAKEFUL_CONCURRENCY": "1"}
        start_routine(env)
        with Forked("worker", env=env):
            provider.wait_for(3)
        with Forked("worker", env=env):
            assert reported() == [("reported", "Done.")]
    assert provider.requests[3]["messages"][1:] == provider.requests[2]["messages"][1:]
    assert provider.requests[5]["messages"][-1]["content"] == "Both are noted."
    assert (notes.read_text(), len(provider.requests)) == ("one\ntwo\n", 6)


def test_an_accepted_webhook_is_handled_once_across_a_kill_and_a_redelivery(tmp_path):
    def deliver(server):
        address = eventually(lambda: re.search(r"http://[\d.]+:\d+", server.output))[0]
        body = b"build 17 failed"
        headers = signed(wakeful("show", "x", "--secret").out.strip(), body)
        sent = httpx2.post(f"{address}/hooks/x", content=body, headers=headers, trust_env=False)
        return sent.json()

    notes = tmp_path / "notes"
    with Provider([noting(notes, "seen"), Say("It", then="hang"), "Done."]) as provider:
        env = provider.env() | {"WAKEFUL_LEASE": "2s"}
        wakeful("on", "webhook", "Go.", "--name", "x", "--detach", *MODEL, env=env)
        with Forked("serve", "--port", "0", env=env) as server:
            assert deliver(server) == {"fired": True}
            provider.wait_for(2)
        with Forked("serve", "--port", "0", env=env) as server:
            assert deliver(server) == {"fired": False}
            assert reported() == [("reported", "Done.")]
    assert str(provider.requests[2]["messages"]).count("build 17 failed") == 1
    assert (notes.read_text(), wakeful("show", "x", "--json").json["events_waiting"]) == (
        "seen\n",
        0,
    )
