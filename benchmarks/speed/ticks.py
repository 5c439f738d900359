"""Measure one scheduler, in this process: ticks.py CONTESTANT [--timers-only]. Prints JSON.

A contestant yields `book(instant, number)`, and calls `woke(number)` when that tick runs.
"""

import asyncio
import importlib
import json
import statistics
import sys
import time

BURST, TIMERS, SPACING = 1000, 200, 0.037


async def measure(name):
    woken = {}

    def woke(number):
        assert number not in woken
        woken[number] = time.time()

    async def book_and_wait(due):
        """The CPU that it takes from the first instant until every tick is committed."""
        woken.clear()
        for number, instant in due.items():
            await book(instant, number)
        first = min(due.values())
        assert time.time() < first - 0.1, "Booking took too long. Is the machine busy?"
        await asyncio.sleep(first - 0.05 - time.time())
        start = time.process_time()
        async with asyncio.timeout(300):
            while len(woken) < len(due) or await unfinished():
                await asyncio.sleep(0.1)
        return time.process_time() - start

    module = importlib.import_module(f"contestants.{name}")
    async with module.contestant(woke) as (book, unfinished):
        figures = {}
        if "--timers-only" not in sys.argv:
            cpu = await book_and_wait(dict.fromkeys(range(BURST), time.time() + 15))
            figures["tick_ms"] = cpu / BURST * 1e3
        start = time.time() + 4
        due = {BURST + number: start + number * SPACING for number in range(TIMERS)}
        await book_and_wait(due)
    late = statistics.median(woken[number] - instant for number, instant in due.items())
    return figures | {"late_ms": late * 1e3}


print(json.dumps(asyncio.run(measure(sys.argv[1]))))
