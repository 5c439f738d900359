"""A budget that is set while a turn runs binds that turn's next model call."""

from itertools import count

import pytest

from tests.support.runtimes import scripted, serving
from wakeful import Loop, Price, Usage
from wakeful.testing import Call, Say


def pager(clock):
    """Return an agent that makes a call each minute, of 10,000 tokens and $1, and never ends."""
    pages = count()

    async def look(page: int):
        await clock.sleep(60)
        return page

    def reply(request):
        return Say(calls=[Call("look", page=next(pages))], usage=Usage(9000, 1000))

    return scripted(reply, price=Price(100, 100), tools=[look])


@pytest.mark.parametrize(
    "budget",
    [{"tokens": "20k/day"}, {"cost": 2}, {"scope": "ada", "tokens": "20k/day"}],
    ids=["tokens", "cost", "scope"],
)
async def test_a_budget_set_during_a_tick_stops_it_before_the_next_call(clock, budget):
    agent = pager(clock)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", times=1, scope="ada", name="x"))
        await clock.advance(150)
        assert len(agent.model.requests) == 3
        await runtime.set_budget(**budget)
        await clock.advance("1h")
        assert len(agent.model.requests) == 3
        tick, *_ = await runtime.log("x")
    assert (tick.outcome, tick.reason) == ("stopped", "budget")


async def test_a_budget_set_during_a_persons_turn_leaves_it_only_what_remains(clock):
    agent = pager(clock)
    async with serving(agent, clock) as runtime:
        await runtime.conversation("ops").send("look")
        await clock.advance(150)
        await runtime.set_budget(tokens="50k/day")
        await clock.advance("1h")
    assert len(agent.model.requests) == 5
