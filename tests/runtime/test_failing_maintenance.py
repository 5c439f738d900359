"""Maintenance that fails for one routine leaves the worker and the other routines running."""

from tests.support.runtimes import scripted, serving
from wakeful import Heartbeat


async def test_a_replica_that_cannot_be_updated_is_reported_once_while_the_others_run(clock):
    agent, reports = scripted("HEARTBEAT_OK"), []
    worker = {"name": "web-1", "notify": reports.append}
    async with serving(agent, clock, **worker) as runtime:
        await runtime.add(Heartbeat(every="5m", per_replica=True, scope="ada", name="moved"))
    async with serving(agent, clock, **worker) as runtime:
        await clock.advance()
        assert (await runtime.get("moved@web-1")).scope == "ada"
        # The child's conversation stays in the old scope, so the child cannot follow.
        await runtime.edit("moved", conversation="elsewhere", scope="bob")
        await runtime.add(Heartbeat(every="5m", per_replica=True, name="other"))
        await runtime.add(Heartbeat(every="5m", name="plain"))

    for starts in (1, 2):
        async with serving(agent, clock, **worker) as runtime:
            await clock.advance("5m")
            ticks = [(await runtime.get(name)).ticks for name in ("other@web-1", "plain")]
        assert ticks == [starts, starts]
    (notice,) = reports
    assert (notice.kind, "moved" in notice.text) == ("notice", True)
