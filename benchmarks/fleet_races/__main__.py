"""Race a fleet on real PostgreSQL, and check the ten promises and that no event is skipped.

    python -m benchmarks.fleet_races [--seeds 5] [--first 0] [--seconds 40] [--sabotage row_lock]

Three worker processes run ticks under two shared budgets, while two people send messages, pause,
fire, and answer each approval at the same time. Workers are killed, and frozen past their leases.
A seed fixes the choices but not the timing. The exit code is 1 if any promise was broken, as it
must be with `--sabotage`, which takes a lock away.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.fleet_races.trial import Trial
from benchmarks.fleet_races.worker import SABOTAGE
from tests.support.servers import PostgresServer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--sabotage", choices=SABOTAGE)
    options, failed = parser.parse_args(), 0
    with PostgresServer() as postgres:
        for seed in range(options.first, options.first + options.seeds):
            folder = Path(tempfile.mkdtemp(prefix="wakeful-races-"))
            trial = Trial(
                postgres, folder, seed, seconds=options.seconds, sabotage=options.sabotage
            )
            figures, broken = asyncio.run(trial.run())
            print(json.dumps({"seed": seed, **figures, "broken": broken, "log": f"{folder}/log"}))
            failed += bool(broken)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
