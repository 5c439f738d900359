"""Wakeful and its peers side by side: python benchmarks/speed [--rounds N] [GROUP ...]

Contestants take turns within each round, and every figure is the median over the rounds. Only the
ratios mean anything on another machine.
"""

import argparse
import statistics
import sys
from pathlib import Path

from processes import figures, milliseconds, provider, python_of, run, scratch

TURN_LOOPS = {
    "wakeful": ("wakeful", "wakeful_agent"),
    "agno": ("agno", "agno_agent"),
    "openai-agents": ("openai-agents", "openai_agents"),
    "pydantic-ai": ("pydantic-ai", "pydantic_ai_agent"),
    "langgraph": ("langgraph", "langgraph_agent"),
    "langgraph + SQLite": ("langgraph", "langgraph_sqlite"),
}


def interleaved(rounds, contestants):
    """By contestant, the median of each figure that its function returns."""
    taken = {name: [] for name in contestants}
    for number in range(rounds):
        for name, measure in contestants.items():
            print(f"round {number + 1}: {name}", file=sys.stderr)
            taken[name].append(measure())
    return {
        name: {key: statistics.median(each[key] for each in runs) for key in runs[0]}
        for name, runs in taken.items()
    }


def ratio(measure, ours, other, theirs, target):
    verdict = "met" if ours / theirs <= target else "MISSED"
    cells = (measure, f"{ours:.4g}", f"{theirs:.4g} ({other})", f"{ours / theirs:.2f}")
    return *cells, f"≤ {target}", verdict


def bound(measure, ours, limit):
    return measure, f"{ours:.3g}", "", "", f"under {limit}", "met" if ours < limit else "MISSED"


def turns(rounds):
    with provider() as url:

        def measure(peer, module):
            keys = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
            return lambda: figures(peer, "turns.py", module, **keys)

        contestants = {name: measure(*where) for name, where in TURN_LOOPS.items()}
        contestants["wakeful"]()  # pip compiled the peers' modules, and this compiles ours
        peers = interleaved(rounds, contestants)
    for name, each in peers.items():
        print(name, {key: round(value, 2) for key, value in each.items()}, file=sys.stderr)
    ours = peers.pop("wakeful")

    def against(measure, key, target, name=None):
        name = name or min(peers, key=lambda each: peers[each][key])
        return ratio(measure, ours[key], name, peers[name][key], target)

    yield against("CPU a step in a 200-step turn, ms", "step200_ms", 0.25)
    yield ratio("The same", ours["step200_ms"], "ours at 20 steps", ours["step20_ms"], 1.5)
    yield against("CPU a streamed chunk, µs", "chunk_us", 0.3)
    yield against("CPU for 200 turns at once, s", "at_once_s", 0.55)
    for measure, key in (
        ("CPU to the first finished turn, ms", "start_ms"),
        ("Memory then, MB", "memory_mb"),
    ):
        yield against(measure, key, 1, "langgraph + SQLite")
        yield against("The same", key, 1.25)


def ticks(rounds):
    contestants = {
        name: lambda n=name: figures(n, "ticks.py", f"{n}_ticks") for name in ("wakeful", "dbos")
    }
    ours, dbos = interleaved(rounds, contestants).values()
    yield ratio(
        "CPU a no-op tick, 1,000 due at once, ms", ours["tick_ms"], "DBOS", dbos["tick_ms"], 0.4
    )
    yield ratio("Median lateness of a wake, ms", ours["late_ms"], "DBOS", dbos["late_ms"], 0.05)


def sleepers(_rounds):
    idle = {}
    with scratch() as folder:
        for count in (100, 100_000):
            figures("wakeful", "sleepers.py", "fill", count, folder=folder)
            idle[count] = figures("wakeful", "sleepers.py", "idle", count, folder=folder)
    yield bound("100,000 sleeping routines, % of a core", idle[100_000]["idle_percent"], 0.5)
    yield bound(
        "The same, in the minute of the daily pruning", idle[100_000]["pruning_percent"], 0.5
    )
    yield bound(
        "Their memory over that of 100, MB", idle[100_000]["memory_mb"] - idle[100]["memory_mb"], 20
    )


def commands(rounds):
    wakeful = str(Path(sys.executable).with_name("wakeful"))
    lines = {
        "import pydantic_ai": [python_of("pydantic-ai"), "-c", "import pydantic_ai"],
        "wakeful --help": [wakeful, "--help"],
        "wakeful list": [wakeful, "list"],
    }
    with scratch() as folder:
        run([wakeful, "at", "1d", "--say", "tea", "--detach"], folder)

        def once():
            return {name: milliseconds(line, folder) for name, line in lines.items()}

        once()
        took = interleaved(rounds * 5, {"commands": once})["commands"]
    for name, target in (("wakeful --help", 0.2), ("wakeful list", 0.55)):
        yield ratio(
            f"`{name}`, ms", took[name], "`import pydantic_ai`", took["import pydantic_ai"], target
        )


def ageing(_rounds):
    took = figures("wakeful", "ageing.py")
    yield ratio(
        "CPU a tick after 10,000 ticks, ms", took["old_ms"], "from the tenth", took["young_ms"], 1.2
    )
    yield bound("CPU to rehearse a month of a 30-minute heartbeat, s", took["rehearsal_s"], 1)


def main():
    groups = {group.__name__: group for group in (turns, ticks, sleepers, commands, ageing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"There is no group {unknown.pop()!r}.")
    print("| Measure | Wakeful | Against | Ratio | Target | |\n|---|--:|--:|--:|---|---|")
    for name in options.groups or groups:
        for row in groups[name](options.rounds):
            print("| " + " | ".join(row) + " |", flush=True)


main()
