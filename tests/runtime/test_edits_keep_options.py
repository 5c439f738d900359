"""An option that the user gave outlives an edit, even if it equalled a default at the time."""

import pytest

from tests.support.runtimes import scripted, serving
from tests.support.shell import wakeful
from wakeful import Goal, Loop, Runtime


@pytest.mark.parametrize(("preset", "cap"), [(Loop, 99), (Loop, 100), (Goal, 20)])
async def test_a_tick_cap_that_was_given_stays_when_times_is_set(clock, preset, cap):
    async with Runtime(scripted("ok"), clock=clock) as runtime:
        await runtime.add(preset("look", max_ticks=cap, name="x"))
        assert (await runtime.edit("x", times=5000)).ticks_left == cap


async def test_a_tick_cap_that_was_turned_off_stays_off_when_times_is_cleared(clock):
    async with Runtime(scripted("ok"), clock=clock) as runtime:
        await runtime.add(Loop("look", times=5, max_ticks=0, name="x"))
        assert (await runtime.edit("x", times=None)).ticks_left is None


async def test_a_tick_cap_that_was_not_given_follows_times(clock):
    async with Runtime(scripted("ok"), clock=clock) as runtime:
        assert (await runtime.add(Loop("look", name="x"))).ticks_left == 100
        assert (await runtime.edit("x", times=5000)).ticks_left == 5000
        assert (await runtime.edit("x", times=None)).ticks_left == 100


async def test_notify_on_stays_when_a_prompt_becomes_fixed_text(clock):
    async with serving(scripted("news"), clock) as runtime:
        await runtime.add(Loop("look", every="5m", notify_on="change", name="x"))
        await clock.advance()
        await runtime.edit("x", say="hello")
        await clock.advance("11m")
        assert [each.text for each in await runtime.reports()] == ["news", "hello"]


async def test_the_runtimes_agent_answers_when_fixed_text_becomes_a_prompt(clock):
    async with serving(scripted("news"), clock) as runtime:
        await runtime.add(Loop(say="hello", every="5m", name="x"))
        await clock.advance()
        await runtime.edit("x", prompt="look")
        await clock.advance("6m")
        assert [each.text for each in await runtime.reports()] == ["hello", "news"]


def test_a_tick_cap_given_as_a_flag_stays_when_times_is_set():
    loop = ["loop", "5m", "look", "--exec", "cat", "--max-ticks", 100, "--name", "x", "--detach"]
    assert wakeful(*loop).code == 0
    assert wakeful("edit", "x", "--times", 5000).code == 0
    assert wakeful("show", "x", "--json").json["ticks_left"] == 100
