"""The speed benchmark's measures for this checkout, over those for the 0.1.0 release.

    python -m benchmarks.since_release [--rounds 5]

Both versions run at the same time on one core, so that both meet the same noise. For lateness they
take turns, since their timers would collide. Each ratio is the median of those of the rounds.
It exits with 1 if any is over 1.1. Linux only.
"""

import argparse
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.speed.processes import figures, provider, run, scratch
from tests.compatibility.release import Release

LIMIT = 1.1
MEASURES = {
    "step200_ms": "CPU a step in a 200-step turn",
    "chunk_us": "CPU a streamed chunk",
    "at_once_s": "CPU for 200 turns at once",
    "start_ms": "CPU to the first finished turn",
    "memory_mb": "Memory then",
    "tick_ms": "CPU a no-op tick, 1,000 due at once",
    "late_ms": "Median lateness of a wake",
    "--help": "CPU for `wakeful --help`",
    "list": "CPU for `wakeful list`",
}
_MAIN = "import time, wakeful.cli.main as cli; cli.main(); print(time.process_time())"


def command(folder, source, *words):
    """Return the CPU seconds of a command line."""
    printed = run([sys.executable, "-c", _MAIN, *words], folder, PYTHONPATH=source)
    return float(printed.split()[-1])


def commands(source):
    with scratch() as folder:
        command(folder, source, "at", "1d", "--say", "tea", "--detach")
        return {
            word: statistics.median(command(folder, source, word) for _ in range(3))
            for word in ("--help", "list")
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    ratios = {key: [] for key in MEASURES}
    with provider() as url, scratch() as folder, ThreadPoolExecutor(2) as pool:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # the provider keeps every core
        sources = [
            Release(Path(folder)).env()["PYTHONPATH"],
            str(Path(__file__).parents[1] / "src"),
        ]
        keys = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}

        def turns(source):
            return figures("wakeful", "turns.py", "wakeful_agent", PYTHONPATH=source, **keys)

        def ticks(source, *flags):
            return figures("wakeful", "ticks.py", "wakeful_ticks", *flags, PYTHONPATH=source)

        for source in sources:
            run([sys.executable, "-m", "compileall", "-q", source], folder)
        for measure in [turns, ticks, commands] * rounds:
            then, now = pool.map(measure, sources)
            for key in then.keys() & ratios.keys() - {"late_ms"}:
                ratios[key].append(now[key] / then[key])
        for _ in range(rounds):
            then, now = (ticks(source, "--timers-only") for source in sources)
            ratios["late_ms"].append(now["late_ms"] / then["late_ms"])
    print("| Measure | Over 0.1.0 | Least and most |\n|---|--:|--:|")
    for key, each in ratios.items():
        spread = f"{min(each):.2f} to {max(each):.2f}"
        print(f"| {MEASURES[key]} | {statistics.median(each):.2f} | {spread} |")
    return any(statistics.median(each) > LIMIT for each in ratios.values())


if __name__ == "__main__":
    sys.exit(main())
