"""python -m tests.simulation --seeds 10000"""

import argparse
import gc
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from unittest.mock import patch

_SHORT_STORM = 60.0


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--seeds", type=int, default=1, help="how many seeds to play")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    parser.add_argument(
        "--each-commit",
        action="store_true",
        help="replay a short storm with a kill before, and then after, each of its commits",
    )
    parser.add_argument(
        "--sabotage",
        choices=("fencing", "journal", "parking", "conditions"),
        help="it must then fail",
    )
    options = parser.parse_args()

    gc.set_threshold(50_000)
    totals, failed = Counter(), []
    with _sabotage(options.sabotage):
        for seed in range(options.first, options.first + options.seeds):
            problems = _play(seed, options, totals)
            if options.sabotage:  # a promise must notice it, and not only a constraint of the store
                problems = [each for each in problems if not each.startswith("unexpected")]
            if problems:
                failed.append(seed)
                _show(seed, problems, options)
                if options.sabotage:
                    break
            if totals["seeds"] % 250 == 0:
                print(f"{totals['seeds']} seeds so far, of which {len(failed)} failed.", flush=True)
    print(", ".join(f"{count} {name}" for name, count in sorted(totals.items())))
    print(
        f"{len(failed)} of {totals['seeds']} seeds failed, in {time.process_time():.0f} s of CPU."
    )
    return bool(failed)


def _play(seed, options, totals):
    from tests.simulation.story import run

    def play(**plan):
        story = run(seed, trace=print if options.trace else None, **plan)
        world, machine = story.world, story.machine
        totals.update(machine.faults, runs=1, commits=machine.commits, effects=len(world.effects))
        totals.update(world.counts, model_calls=len(world.bills), deliveries=len(world.received))
        totals.update(e.type for _, events in machine.events for e in events if e.type in _COUNTED)
        return story

    totals["seeds"] += 1
    if not options.each_commit:
        return play().problems
    plain = play(planned={}, storm=_SHORT_STORM)
    return plain.problems or [
        f"{problem} ({fault}, commit {commit})"
        for commit in range(1, plain.storm_commits + 1)
        for fault in ("kill_before", "kill_after")
        for problem in play(planned={commit: fault}, storm=_SHORT_STORM).problems
    ]


_COUNTED = ("tick_ended", "approval_requested")


def _show(seed, problems, options):
    flags = " --each-commit" * options.each_commit
    flags += f" --sabotage {options.sabotage}" if options.sabotage else ""
    print(f"Seed {seed} fails. To replay: python -m tests.simulation --first {seed}{flags} --trace")
    for problem in list(dict.fromkeys(problems))[:5]:
        print(f"  {problem[:500]}", flush=True)


def _sabotage(part):
    """Break what a promise rests on, to show that the checks would notice."""
    if part == "fencing":
        return patch("wakeful.store.conversations.fence", lambda tx, claim: None)
    if part == "parking":
        return patch("wakeful.routines.transitions.retry", lambda *arguments: None)
    if part == "conditions":  # an until-command that succeeds is taken for the whole condition
        from wakeful.routines.endings import Finding, examine

        def either(spec, evidence):
            has_passed = evidence.until and evidence.until.passed
            return Finding(True) if has_passed else examine(spec, evidence)

        return patch("wakeful.routines.endings.examine", either)
    if part == "journal":
        from wakeful.store.turns import set_checkpoint

        def forget_started_calls(tx, turn, checkpoint, **more):
            set_checkpoint(
                tx, turn, checkpoint and checkpoint.replace('"started":', '"_":'), **more
            )

        return patch("wakeful.store.turns.set_checkpoint", forget_started_calls)
    return nullcontext()


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # or the order of a set of strings would vary
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
    for name in [name for name in os.environ if name.startswith("WAKEFUL_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(WAKEFUL_HOME=home, TZ="UTC")
        sys.exit(main())
