"""A tick's work in the store does not grow with the ticks before it."""

import re
import sqlite3
from collections import Counter
from itertools import count

import pytest

from tests.support.runtimes import scripted, serving
from wakeful import Cron, Heartbeat, Loop, Price
from wakeful.testing import Call

EARLIER, SAMPLE = 100, 5
BUDGETED = {"name": "x", "scope": "ana", "shared_budget": "team", "cost_budget": 1000}
_VALUE = re.compile(r"'(?:[^']|'')*'|\b\d[\d.e+]*")


@pytest.fixture
def instructions(monkeypatch):
    """Counts the instructions that SQLite runs for each statement, to the nearest ten."""
    counts, connect = Counter(), sqlite3.connect

    def counting(*args, **kwargs):
        connection, statements = connect(*args, **kwargs), [""]
        connection.set_trace_callback(lambda sql: statements.append(_VALUE.sub("?", sql)))
        connection.set_progress_handler(lambda: counts.update({statements[-1]: 10}), 10)
        return connection

    monkeypatch.setattr(sqlite3, "connect", counting)
    return counts


def reporting():
    for number in count():
        yield Call("report", text=f"finding {number}")
        yield "Done."


@pytest.mark.parametrize(
    ("routine", "script"),
    [
        (Heartbeat(every="1m", **BUDGETED), "HEARTBEAT_OK"),
        (Cron("* * * * *", "look", **BUDGETED), reporting()),
        (Loop("look", every="1m", times=1000, precheck=lambda: False, **BUDGETED), "No."),
    ],
    ids=["quiet", "reporting", "skipped"],
)
async def test_no_statement_of_a_tick_reads_the_whole_history(
    routine, script, instructions, clock, tmp_path
):
    async def sample():
        instructions.clear()
        await clock.advance(60 * SAMPLE)
        return instructions.copy()

    agent = scripted(script, price=Price(1, 1))
    async with serving(agent, clock, db=tmp_path / "wakeful.db", notify=lambda _: None) as runtime:
        for account in ({}, {"scope": "ana"}, {"shared": "team"}):
            await runtime.set_budget(cost="1000/month", **account)
        await runtime.add(routine)
        await clock.advance(60 * SAMPLE)
        young = await sample()
        await clock.advance(60 * EARLIER)
        old = await sample()
        assert (await runtime.get("x")).status == "active"
    assert young.total() > 0
    # A scan takes several instructions for each earlier tick.
    assert {sql: more for sql, more in (old - young).items() if more > EARLIER * SAMPLE} == {}
