"""What it costs to change a global budget over many routines, on PostgreSQL.

    python -m benchmarks.fleet_budget [--routines 500000]

The routines are copies of one sleeping cron job. The work under the exclusive lock should be the
same for any number of them.
"""

import argparse
import asyncio
import json
import os
import resource
import tempfile
import time

import psycopg

from tests.support.internals import services_of
from tests.support.servers import PostgresServer
from wakeful import Cron, Runtime
from wakeful.store.tables import routines


def copy_routine(db, count):
    columns = ", ".join("name || n" if c.name == "name" else c.name for c in routines.c)
    names = ", ".join(routines.c.keys())
    with psycopg.connect(db) as connection:
        copies = f"SELECT {columns} FROM routines, generate_series(2, {count}) n"
        connection.execute(f"INSERT INTO routines ({names}) {copies}; ANALYZE routines")


async def measure(db, count):
    async with Runtime(db=db) as runtime:
        await runtime.add(Cron("0 0 * * *", say="Good night.", name="r"))
        await runtime.set_budget(tokens="1m/day")
        copy_routine(db, count)
        backend, times = services_of(runtime).store.backend, []
        begin, commit = backend.begin_write, backend.commit
        backend.begin_write = lambda *given: (times.append(time.perf_counter()), begin(*given))[1]
        backend.commit = lambda *given: (commit(*given), times.append(time.perf_counter()))
        start = time.perf_counter()
        await runtime.set_budget(tokens="2m/day")
        return {
            "routines": count,
            "writes": len(times) // 2,
            "under_lock_ms": round(1e3 * (sum(times[1::2]) - sum(times[::2])), 1),
            "in_all_ms": round(1e3 * (time.perf_counter() - start), 1),
            "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--routines", type=int, default=500_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["WAKEFUL_HOME"], PostgresServer() as postgres:
        for count in (1000, options.routines):
            print(json.dumps(asyncio.run(measure(postgres.new_database(), count))))


if __name__ == "__main__":
    main()
