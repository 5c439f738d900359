"""`Client`, from threads that have no event loop."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.runtimes import scripted, serving
from wakeful import Client, Goal, Heartbeat, NotFoundError, Runtime, UsageError, Workspace
from wakeful.testing import Call


async def test_sync_code_adds_steers_and_reads_what_a_runtime_runs():
    agent = scripted([Call("ask", question="Which?"), "Blue it is."], tools=["ask"])
    with Client() as client:
        job = await asyncio.to_thread(client.enqueue, "Paint", scope="ada")
        with pytest.raises(TimeoutError):
            client.result(job.name, timeout=0.05)
        async with serving(agent, None) as runtime:
            while not await runtime.approvals():
                await asyncio.sleep(0.01)
            (asked,) = client.approvals(scope="ada")
            with pytest.raises(NotFoundError):
                client.answer(asked.id, "Red", scope="bo")
            client.answer(asked.id, "Blue", scope="ada")
            tick = await asyncio.to_thread(client.result, job.name, scope="ada")
    assert tick.text == "Blue it is."


def test_threads_share_one_client_which_connects_again_after_closing():
    with Client(agent="orders") as client, ThreadPoolExecutor(8) as pool:
        added = pool.map(lambda n: client.add(Heartbeat(name=f"beat-{n}")), range(16))
        assert {each.agent for each in added} == {"orders"}
        client.send("talk", "Hello", scope="ada")
        with pytest.raises(UsageError, match="no agent named 'other'"):
            client.add(Heartbeat(agent="other"))
        client.close()
        assert len(client.list()) == 16


@pytest.mark.parametrize(
    ("guard", "words"), [({"protect": ["tests"]}, "protects"), ({"sandbox": True}, "outside it")]
)
async def test_a_routine_that_lacks_its_agents_guards_does_not_run(tmp_path, guard, words):
    agent = scripted("Done.", workspace=Workspace(tmp_path, **guard))
    with Client() as client:
        client.add(Goal("Mend it", name="it", until_cmd="true"))
    async with Runtime(agent) as runtime:
        tick = await runtime.fire("it", wait=True)
    assert (tick.reason, words in tick.detail, agent.model.requests) == ("fatal_error", True, [])


def test_a_program_that_never_closes_its_client_exits():
    code = "import wakeful; print(wakeful.Client().list())"
    ran = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=90, check=False
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "[]\n", "")
