"""The CPU time of `status` and `reports` on a large store, beside that on a small one.

    python benchmarks/status.py [--routines 10000]

Each store has ten reports for each routine. One routine in 100 is failing, and one has an alert.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from wakeful import Cron, Runtime
from wakeful.routines.state import Alert, Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.transactions import records
from wakeful.store import conversations, routines


async def fill(runtime: Runtime, count: int) -> None:
    await runtime.add(Cron("@daily", say="Hello.", name="first"))

    def write(tx):
        first, alert = (
            routines.require(tx, "first"),
            dict.fromkeys(("opened_at", "told_at", "seen_at"), tx.now),
        )
        for n in range(count):
            name, scope = f"r{n}", f"s{n // 10}"
            spec = replace(first.spec, name=name, conversation=name, scope=scope)
            alerts = (Alert(key="disk", text="Full.", **alert),) if n % 100 == 1 else ()
            conversations.ensure(tx, name, scope)
            state = replace(first.state, streak=int(n % 100 == 0), alerts=alerts)
            routines.put(tx, Routine(spec, state), None)
            for tick in range(10):
                text = f"Report {n}.{tick}. " + "All of the backups have finished. " * 6
                records.issue(tx, TurnContext.of(spec, tick), "result", text)
        tx.events.clear()

    await runtime._services.store.write(write)


async def measure(count: int) -> dict[str, float]:
    """Return each read's median CPU time over 15 tries, in milliseconds."""
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(db=Path(folder, "store.db")) as runtime:
            await fill(runtime, count)
            old = (await runtime.reports(routine="r5"))[0].id
            reads = {
                "status": runtime.status,
                "status of a scope": lambda: runtime.status(scope="s3"),
                "reports": lambda: runtime.reports(limit=20),
                "reports, a late page": lambda: runtime.reports(limit=20, before=old),
                "reports of a routine": lambda: runtime.reports(limit=20, routine="r5"),
                "reports of a scope": lambda: runtime.reports(limit=20, scope="s3"),
                "unread reports": lambda: runtime.reports(limit=20, unread=True),
                "search, many hits": lambda: runtime.reports(limit=20, search="backups"),
                "search, no hit": lambda: runtime.reports(limit=20, search="zebra"),
            }
            times = {name: list[float]() for name in reads}
            for name in [*reads] * 15:
                start = time.process_time()
                await reads[name]()
                times[name].append(time.process_time() - start)
    return {name: statistics.median(each) * 1000 for name, each in times.items()}


async def main(count: int) -> None:
    small, large = await measure(100), await measure(count)
    print(f"{'Routines':<24}{100:>10}{count:>10,}")
    for name in small:
        ratio = large[name] / small[name]
        print(f"{name:<24}{small[name]:>7.1f} ms{large[name]:>7.1f} ms{ratio:>7.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routines", type=int, default=10_000)
    asyncio.run(main(parser.parse_args().routines))
