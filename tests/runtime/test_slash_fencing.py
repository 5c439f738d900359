"""A slash command that is a tick's prompt writes only while its worker holds the lease."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import Cron, Loop, Runtime
from wakeful.testing import VirtualClock

LATER = "2026-01-05T09:01:00Z"  # past the lease of a worker on the `clock` fixture


async def stop_if_running(db, name):
    async with Runtime(db=db, clock=VirtualClock(LATER)) as runtime:
        return (await runtime.get(name)).running and await runtime.stop(name)


async def freeze_and_take_the_lease(db, name):
    """Take the lease after the tick is opened, and before its worker can do anything more.

    It blocks the worker's event loop once in each iteration, and looks from another thread.
    """
    async with asyncio.timeout(30):
        with ThreadPoolExecutor(1) as elsewhere:
            while not elsewhere.submit(asyncio.run, stop_if_running(db, name)).result():
                await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("verb", "loses_lease", "outcome", "status"),
    [
        ("stop", False, "reported", "stopped"),
        ("stop", True, "interrupted", "active"),
        ("pause", True, "interrupted", "active"),
    ],
)
async def test_a_command_takes_effect_only_under_the_lease(
    clock, tmp_path, verb, loses_lease, outcome, status
):
    db, agent = tmp_path / "store.db", scripted("ok")
    async with Runtime(agent, db=db, clock=clock) as runtime:
        await runtime.add(Cron("@yearly", "look", conversation="ops", name="target"))
        await runtime.add(Loop(f"/cron {verb} target", times=1, conversation="ops", name="x"))
    async with serving(agent, clock, db=db):
        if loses_lease:
            await freeze_and_take_the_lease(db, "x")
        await clock.advance()
    async with Runtime(db=db, clock=clock) as runtime:  # by now, every queued write is done
        assert await outcomes(runtime, "x") == [outcome]
        assert (await runtime.get("target")).status == status
