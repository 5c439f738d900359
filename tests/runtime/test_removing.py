import asyncio

from tests.support.runtimes import scripted, serving
from wakeful import Heartbeat
from wakeful.testing import Say


async def test_removing_a_routine_ends_the_turn_of_a_person_who_talks_to_it(clock):
    async with serving(scripted([Say("Thinking", hang=True)]), clock) as runtime:
        await runtime.add(Heartbeat(name="watcher"))
        asking = asyncio.create_task(runtime.conversation("watcher").run("Anything new?"))
        await clock.advance("1s")
        await runtime.remove("watcher")
        await clock.advance("1s")
        assert asking.done()
    assert asking.result().outcome == "cancelled"
