"""kill -9 real workers in the middle of their work, and then check the promises.

    python -m benchmarks.kills [--kills 200] [--seed 0] [--seconds N]

Two `wakeful worker` processes share a store, a provider and a webhook on loopback. A worker that
has just run tools is killed a random moment later, and another takes its place. It exits with 1
if a promise was broken.
"""

import argparse
import asyncio
import itertools
import math
import os
import random
import re
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tests.faults.processes import Forked
from tests.support.provider import Provider, Say
from tests.support.shell import eventually, wakeful
from tests.support.sinks import WebhookSink
from wakeful import AssistantMessage, Runtime, ToolResult
from wakeful.core.messages import open_calls

_BUDGET = 30_000
_USAGE = (200, 50)
_PATIENCE = 180
_ACTED = "acted"


class Trial:
    def __init__(self, folder, seed):
        self._folder, self._random = folder, random.Random(seed)
        self._numbers = itertools.count(1)
        self._workers = {}  # by the key with which each calls the provider
        self._billed = 0  # to the routine that has a budget

    def run(self, kills, seconds=math.inf):
        """The figures, and the promises that were broken."""
        with Provider(self._answer) as self._provider, WebhookSink() as self._sink:
            self._env = self._provider.env(
                WAKEFUL_HOME=str(self._folder),
                WAKEFUL_LEASE="1s",
                WAKEFUL_MIN_INTERVAL="1s",
                WAKEFUL_NOTIFY=self._sink.url,
            )
            self._create_routines()
            with ExitStack() as self._running:
                self._start_worker()
                self._start_worker()
                deadline, self._kills = time.monotonic() + seconds, 0
                while self._kills < kills and time.monotonic() < deadline:
                    self._kill_a_busy_worker()
                    self._start_worker()
                self._come_to_rest()
            return asyncio.run(self._check())

    def _answer(self, body):
        number, messages = next(self._numbers), body["messages"]
        task = next(each["content"] for each in reversed(messages) if each["role"] == "user")
        self._billed += sum(_USAGE) * ("Task: Spend" in str(task))
        if messages[-1]["role"] == "tool" and number % 3:
            return Say(["News ", f"number {number}."], usage=_USAGE, gap=0.01)
        commands = [
            f"echo act-{number}-{n} >> {self._folder}/acts; sleep 0.{n}; printf {_ACTED}"
            for n in range(1 + number % 2)
        ]
        return Say(calls=[("shell", {"command": c}) for c in commands], usage=_USAGE, gap=0.01)

    def _create_routines(self):
        endless = ("--max-ticks", 0, "--max-failures", 0, "--notify-on", "always", "--detach")
        acting = ("--allow", "shell", "--tools", "shell", "--context-window", 1_000_000)
        program = f"echo $WAKEFUL_TICK >> {self._folder}/outside; sleep 0.3; echo Ran $WAKEFUL_TICK"
        routines = {
            "loop": ("loop", "1s", "Act.", *acting),
            "cron": ("cron", "* * * * * *", "Act.", *acting),
            "grid": ("cron", "*/2 * * * * *", "Act.", *acting),
            "thrifty": ("cron", "* * * * * *", "Spend.", *acting, "--token-budget", _BUDGET),
            "outside": ("loop", "1s", "Act.", "--exec", program),
        }
        for name, words in routines.items():
            created = wakeful(*words, "--name", name, *endless, env=self._env)
            assert created.code == 0, created.err

    def _start_worker(self):
        key = f"key-{next(self._numbers)}"
        worker = Forked("worker", env=self._env | {"OPENAI_API_KEY": key})
        self._workers[key] = self._running.enter_context(worker)

    def _kill_a_busy_worker(self):
        seen = len(self._provider.headers)

        def caller():
            calls = zip(self._provider.headers[seen:], self._provider.requests[seen:], strict=False)
            keys = [
                headers["authorization"].split()[1]
                for headers, body in calls
                if body["messages"][-1]["role"] == "tool"
                and _ACTED in body["messages"][-1]["content"]
            ]
            return next((self._workers[key] for key in keys if self._workers[key].lives), None)

        victim = eventually(caller, _PATIENCE)
        time.sleep(self._random.uniform(0, 0.3))
        victim.kill()
        self._kills += 1

    def _come_to_rest(self):
        """Every routine must get going again. Then pause them, and let the last work finish."""

        def routines():
            return wakeful("list", "--json", env=self._env).json

        before = {each["name"]: each["succeeded"] for each in routines()}

        def recovered():
            going = [each for each in routines() if each["reason"] != "budget"]
            return all(each["succeeded"] > before[each["name"]] for each in going)

        def delivered():
            with closing(sqlite3.connect(self._folder / "wakeful.db")) as store:
                return not store.execute("SELECT 1 FROM outbox WHERE status != 'sent'").fetchall()

        eventually(recovered, _PATIENCE)
        for name in before:
            assert wakeful("pause", name, env=self._env).code == 0
        eventually(lambda: not any(each["running"] for each in routines()), _PATIENCE)
        eventually(delivered, _PATIENCE)

    async def _check(self):
        async with Runtime(db=self._folder / "wakeful.db") as runtime:
            names = [each.name for each in await runtime.list()]
            ticks = [tick for name in names for tick in await runtime.log(name)]
            transcripts = [await runtime.transcript(t.routine, t.number) for t in ticks]
            reports = await runtime.reports(limit=10**6)
        said = [message for transcript in transcripts for message in transcript]
        acts, outside = (_lines(self._folder / name) for name in ("acts", "outside"))
        results = [each.text for each in said if isinstance(each, ToolResult)]
        figures = {
            "kills": self._kills,
            **Counter(f"ticks {tick.outcome}" for tick in ticks),
            "actions": len(acts),
            "calls of unknown outcome": sum(
                "outcome of this call is unknown" in t for t in results
            ),
            "outside runs": len(outside),
            "reports": len(reports),
            "deliveries": len(self._sink.accepted),
            f"tokens billed under a budget of {_BUDGET}": self._billed,
        }
        breaches = self._breaches(ticks, said, reports, acts, outside)
        # A tick that is given up for lack of progress ends where it stood.
        breaches["a finished tick has a call with no result"] = [
            tick
            for tick, transcript in zip(ticks, transcripts, strict=True)
            if tick.reason != "no_progress" and open_calls(transcript)
        ]
        return figures, {promise: found for promise, found in breaches.items() if found}

    def _breaches(self, ticks, said, reports, acts, outside):
        calls = [c for each in said if isinstance(each, AssistantMessage) for c in each.calls]
        journalled = {re.search(r"act-[\d-]+", call.arguments)[0]: call.id for call in calls}
        results = {each.call_id: each for each in said if isinstance(each, ToolResult)}
        succeeded = {
            act
            for act, call in journalled.items()
            if call in results and not results[call].is_error
        }
        arrived = self._sink.accepted
        told = {(each["routine"], each["tick"], each["kind"]) for each in arrived}
        with closing(sqlite3.connect(self._folder / "wakeful.db")) as store:
            (integrity,) = store.execute("PRAGMA integrity_check").fetchone()
        return {
            "the store is damaged": integrity != "ok" and integrity,
            "a slot has two ticks": _repeated((tick.routine, tick.due_at) for tick in ticks),
            "a tick never ended": [tick for tick in ticks if tick.ended_at is None],
            "a tick failed": [
                t for t in ticks if t.outcome == "failed" and t.reason != "no_progress"
            ],
            "an action ran twice": _repeated(acts),
            "an action is not in the journal": set(acts) - set(journalled),
            "an action is said to have run, and did not": succeeded - set(acts),
            "an outside agent ran twice": _repeated(outside),
            "a report never arrived": {each.id for each in reports} - {e["id"] for e in arrived},
            "a result or an interruption was not told": [
                tick
                for tick in ticks
                if (kind := {"reported": "result", "interrupted": "notice"}.get(tick.outcome))
                and (tick.routine, tick.number, kind) not in told
            ],
            "the budget was overspent": self._billed > _BUDGET and self._billed,
            "a worker crashed": [
                w.output for w in self._workers.values() if "Traceback" in w.output
            ],
        }


def _lines(path):
    return path.read_text().splitlines() if path.exists() else []


def _repeated(values):
    return [value for value, count in Counter(values).items() if count > 1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop killing after this")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("WAKEFUL_")]:
        del os.environ[name]
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WAKEFUL_HOME"] = folder
        figures, breaches = Trial(Path(folder), options.seed).run(options.kills, options.seconds)
    print(f"It took {time.monotonic() - started:.0f} s.")
    for name, count in figures.items():
        print(f"{count:>8} {name}")
    for promise, found in breaches.items():
        print(f"BROKEN: {promise}: {found}")
    return bool(breaches)


if __name__ == "__main__":
    sys.exit(main())
