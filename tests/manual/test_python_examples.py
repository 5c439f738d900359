"""Each Python block of the manual is a whole program, but for `await` at its top level."""

import ast
import asyncio
import inspect
import logging
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.manual.pages import blocks, for_each
from tests.support.runtimes import scripted
from tests.support.web import TOKEN, api_of, client_of, listening
from wakeful import Heartbeat, Runtime
from wakeful.agents.turn import Turn

pytestmark = pytest.mark.usefixtures("desk")

EXAMPLES = list(blocks("python"))


def run(block):
    """The names that the example defines."""
    source = "\n" * block.line + block.text  # so that a traceback has the page's line numbers
    code = compile(source, block.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    names = {"__name__": "__main__"}
    if inspect.iscoroutine(rest := eval(code, names)):
        asyncio.run(rest)
    return names


def defined_by_an_example(name, words):
    (block,) = (each for each in EXAMPLES if words in each.text)
    return run(block)[name]


@pytest.fixture
def turns(monkeypatch):
    """How each turn ended, since one that fails raises nothing."""
    results, run_turn = [], Turn.run

    async def recorded(turn):
        results.append(await run_turn(turn))
        return results[-1]

    monkeypatch.setattr(Turn, "run", recorded)
    return results


async def serve_what_is_due(runtime, serve=Runtime.serve):
    """In place of serving for good."""
    server = asyncio.create_task(serve(runtime))
    while not server.done():
        await asyncio.sleep(0.02)
        routines, now = await runtime.list(), datetime.now(UTC)
        if not any(each.running or (each.next_at and each.next_at <= now) for each in routines):
            assert not any(each.failed for each in routines)
            runtime.shutdown()
            await server
    server.result()


@for_each(EXAMPLES)
def test_an_example_runs(block, turns, caplog, monkeypatch):
    if block.marker.startswith("run apart: "):
        subprocess.run([sys.executable, "-c", block.text], check=True)
        return
    if "await runtime.serve()" in block.text:
        monkeypatch.setattr(Runtime, "serve", serve_what_is_due)
    run(block)
    assert [each.error for each in turns if each.outcome == "failed"] == []
    assert [each.getMessage() for each in caplog.records if each.levelno >= logging.ERROR] == []


async def test_the_example_of_signing_a_webhook_fires_a_routine():
    fire = defined_by_an_example("fire", "import Webhook")
    async with Runtime(scripted("ok")) as runtime, listening(runtime) as address:
        await runtime.add(Heartbeat(name="builds"))
        async with api_of(runtime) as api:
            secret = (await api.get("/routines/builds/webhook")).json()["secret"]
        answer = await asyncio.to_thread(fire, f"{address}/hooks/builds", secret)
    assert answer == {"fired": True}


async def test_the_example_of_mounting_the_app_answers_under_its_prefix(monkeypatch):
    monkeypatch.setenv("WAKEFUL_TOKEN", TOKEN)
    app = defined_by_an_example("app", "app.mount(")
    async with app.router.lifespan_context(app), client_of(app) as client:
        assert (await client.get("/agents/api/v1/routines")).json() == []
