"""A full worker and a long outbox, each beside a small one.

    python -m benchmarks.fairness [person] [choosing] [sends] [--postgres] [--scale 1]

person    A person writes, from another runtime, 2 s after 10,000 routines fall due.
choosing  The time to choose the next tick, with many routines asleep or due.
sends     The CPU time of a send, with 1,000 and with 100,000 waiting.

It exits with 1 if the person waits longer than a turn, or a send costs over 1.5 times as much.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from msgspec.structs import replace
from sqlalchemy import text

from tests.support.internals import services_of, worker_of
from tests.support.runtimes import scripted, serving
from tests.support.servers import PostgresServer
from wakeful import Cron, Runtime
from wakeful.routines.requirements import Requirements
from wakeful.routines.spec import FRONTEND_PREFIX
from wakeful.routines.state import Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.delivery import outbox
from wakeful.runtime.transactions import agenda, records
from wakeful.runtime.worker.dispatch import Dispatcher
from wakeful.store import conversations, routines
from wakeful.store.query import Query
from wakeful.store.sqlite import Sqlite
from wakeful.testing import Say

TURN = 5.0
SENDS, ROUNDS = 50, 13  # with the 200 under way, fewer than 1,000
STARTS = 500


async def fill(runtime: Runtime, size: int, add) -> None:
    """Call `add(tx, number)` that many times, a page to a transaction."""

    def page(first: int, tx) -> None:
        for number in range(first, min(first + 1000, size)):
            add(tx, number)
        tx.events.clear()

    store = services_of(runtime).store
    for first in range(0, size, 1000):
        await store.write(partial(page, first))
    if not isinstance(store.backend, Sqlite):  # autovacuum would do so within a minute
        await store.write(lambda tx: tx.run(Query(lambda: text("ANALYZE"))))


async def person(new_store, scale: float) -> bool:
    size, db, started = int(10_000 * scale), new_store(), asyncio.Event()

    def script(request):
        if "Hello" in request.messages[-1].text:
            started.set()
        return Say("Done.", delay=TURN)

    def add(tx, number: int) -> None:
        first, name = routines.require(tx, "first"), f"r{number}"
        conversations.ensure(tx, name, None)
        spec = replace(first.spec, name=name, conversation=name)
        routines.put(tx, Routine(spec, replace(first.state, fired_at=tx.now)), None)
        agenda.reschedule(tx, name)

    agent = scripted(script)
    async with Runtime(agent, db=db) as elsewhere:
        await elsewhere.add(Cron("@yearly", "Work.", name="first"))
        await fill(elsewhere, size, add)
        async with serving(agent, None, db=db):
            await asyncio.sleep(2)
            began = time.monotonic()
            await elsewhere.conversation("me").send("Hello")
            await asyncio.wait_for(started.wait(), 60)
            waited = time.monotonic() - began
    print(f"Behind {size:,} due routines, with {TURN:g} s turns, a person waited {waited:.1f} s.")
    return waited <= TURN


async def time_to_choose(db, asleep: int, due: int, scopes: int) -> float:
    """Return the mean milliseconds to choose one tick, as a full worker does when one ends."""

    def add(tx, number: int) -> None:
        at = tx.now - 1 if number < due else tx.now + 3600
        conversations.ensure(tx, f"c{number}", f"s{number % scopes if number < due else number}")
        place = {"lane": "tick", "since": at}
        conversations.set_wake(tx, f"c{number}", at, Requirements(), poke=False, **place)

    def take(name: str, tx) -> None:
        conversations.set_wake(tx, name, None, Requirements(), poke=False, lane=None, since=None)

    async with Runtime(db=db, concurrency=1) as runtime:
        await fill(runtime, asleep + due, add)
        chosen: list[str] = []
        dispatcher = Dispatcher(worker_of(runtime), lambda name, *_: chosen.append(name))
        spent, starts = 0.0, min(STARTS, due)
        store = services_of(runtime).store
        # PostgreSQL works in other processes, so there the time is that of the wall clock.
        timer = time.process_time if isinstance(store.backend, Sqlite) else time.monotonic
        for _ in range(starts):
            began = timer()
            while not chosen:
                await dispatcher.start_due()
            spent += timer() - began
            await store.write(partial(take, chosen.pop()))
    return spent / starts * 1000


async def choosing(new_store, scale: float) -> bool:
    many, most = int(10_000 * scale), int(100_000 * scale)
    base = None
    print(f"{'Asleep':>8}{'Due':>8}{'Scopes':>8}{'A choice':>12}")
    for asleep, due, scopes in ((0, 150, 1), (most, 150, 1), (0, many, 1), (0, many, many)):
        each = await time_to_choose(new_store(), asleep, due, scopes)
        base = base or each
        print(f"{asleep:>8,}{due:>8,}{scopes:>8,}{each:>9.2f} ms{each / base:>6.1f}x")
    return True


@asynccontextmanager
async def outbox_with(db, waiting: int, destinations: int):
    """Yield a function that returns the CPU milliseconds of each of a number of sends."""

    def add(tx, number: int) -> None:
        to = (f"{FRONTEND_PREFIX}sink:{number % destinations}",)
        context = TurnContext(conversation="c", agent=None, tz="UTC", notify=to)
        records.issue(tx, context, "result", "News.")

    permits, begun = asyncio.Semaphore(0), asyncio.Queue()

    async def deliver(address: str, report) -> None:
        begun.put_nowait(None)
        await permits.acquire()

    async def measure(sends: int) -> float:
        began = time.process_time()
        for _ in range(sends):
            permits.release()
        for _ in range(sends):  # each that is recorded makes room for the next
            await begun.get()
        return (time.process_time() - began) / sends * 1000

    async with Runtime(db=db) as runtime:
        await fill(runtime, waiting, add)
        with runtime.internal.delivery.delivering("sink", deliver):
            sending = asyncio.create_task(worker_of(runtime).outbox.run())
            try:
                for _ in range(min(destinations, outbox._AT_ONCE)):
                    await begun.get()
                yield measure
            finally:
                sending.cancel()
                with suppress(asyncio.CancelledError):
                    await sending


async def send_ratio(new_store, most: int, *, one_each: bool) -> float:
    """Return the cost of a send with `most` waiting, over that with 1,000. The two take turns."""
    async with (
        outbox_with(new_store(), 1000, 1000 if one_each else 1) as few,
        outbox_with(new_store(), most, most if one_each else 1) as many,
    ):
        # The first round takes in the single pass that holds a long queue back.
        _, *rounds = [(await few(SENDS), await many(SENDS)) for _ in range(ROUNDS + 1)]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"A send, {'a destination each' if one_each else 'one destination'}: {small:.2f} ms with "
        f"1,000 waiting, {large:.2f} ms with {most:,}. Ratio {large / small:.2f}."
    )
    return large / small


async def sends(new_store, scale: float) -> bool:
    most = max(int(100_000 * scale), 1000)
    return max([await send_ratio(new_store, most, one_each=each) for each in (False, True)]) <= 1.5


def main() -> bool:
    parts = {each.__name__: each for each in (person, choosing, sends)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--postgres", action="store_true", help="start a server, and use it")
    parser.add_argument("--scale", type=float, default=1, help="of the large sizes")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}")
    with ExitStack() as stack:
        folder, numbers = Path(stack.enter_context(tempfile.TemporaryDirectory())), count()
        server = stack.enter_context(PostgresServer()) if options.postgres else None

        def new_store():
            return server.new_schema() if server else folder / f"{next(numbers)}.db"

        held = [asyncio.run(parts[n](new_store, options.scale)) for n in options.parts or parts]
    return all(held)


if __name__ == "__main__":
    sys.exit(not main())
