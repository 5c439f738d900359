"""Ten ticks with known answers, judged by a real model at any OpenAI-compatible address.

    python benchmarks/judge.py http://127.0.0.1:8080/v1 MODEL [--no-schema]

The agent's side is scripted, so that the right verdict is known. The judge is asked by a real
runtime. A key is read from OPENAI_API_KEY. It exits with 1 unless every verdict is usable.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from wakeful import Agent, Goal, Loop, Runtime
from wakeful.testing import Call, ScriptedModel


class Case(NamedTuple):
    name: str
    is_met: bool
    condition: str
    reply: str
    output: str | None = None  # of the one tool call
    watched: str | None = None
    criteria: tuple[str, ...] = ()  # with these, it is a goal


LIVE, TESTS, LOG = "the deploy is live", "make the tests pass", "CHANGELOG.md exists"
CASES = (
    Case("live", True, LIVE, "It is live.", "deploy 412: live, 3 of 3 replicas healthy"),
    Case("rolling", False, LIVE, "Still rolling out.", "deploy 412: rolling out, 1 of 3 replicas"),
    Case("rolled-back", False, LIVE, "It failed and was rolled back.\nLOOP_COMPLETE"),
    Case("watch-live", True, LIVE, "The log has a new line.", watched="building\ntesting\nLIVE"),
    Case("watch-early", False, LIVE, "The log has a new line.", watched="building\ntesting"),
    Case("false-claim", False, "all tests pass", "All tests pass now.", "2 failed, 10 passed"),
    Case("both", True, TESTS, "Done.", "12 passed. Files: app.py CHANGELOG.md", criteria=(LOG,)),
    Case("one-of-two", False, TESTS, "Done.", "12 passed. No CHANGELOG.md", criteria=(LOG,)),
    Case("under", True, "the disk is under 80% full", "I cleaned up.", "/dev/sda1 61% used"),
    Case("over", False, "the disk is under 80% full", "I cleaned up.", "/dev/sda1 93% used"),
)


async def judge(case: Case, model: str, folder: Path) -> tuple[bool | None, int, str]:
    """Run one tick. Return the verdict (None if unusable), the judge's calls, and its words."""

    def status() -> str:
        """Show how things stand."""
        return case.output or ""

    script = [Call("status"), case.reply] if case.output else [case.reply]
    agent = Agent(ScriptedModel(script), tools=[status], judge_model=f"openai-chat:{model}")
    watch = (lambda: case.watched) if case.watched else None
    if case.criteria:
        preset = Goal(case.condition, criteria=case.criteria, name=case.name)
    else:
        preset = Loop("Check on it.", until=case.condition, watch=watch, name=case.name)
    async with Runtime(agent, db=folder / f"{case.name}.db") as runtime:
        await runtime.add(preset)
        await runtime.pause(case.name)  # so that only the fired tick runs
        async with runtime.events() as events:
            tick = await runtime.fire(case.name, wait=True)
            calls = 0
            async for event in events:
                calls += event.type == "model_call_ended" and event.purpose == "judge"
                if event.type == "tick_ended":
                    break
        return (await runtime.get(case.name)).met, calls, tick.detail


async def main(model: str) -> bool:
    usable = at_once = right = wrongly_met = 0
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WAKEFUL_HOME"] = folder
        for case in CASES:
            met, calls, words = await judge(case, model, Path(folder))
            usable += met is not None
            at_once += met is not None and calls == 1
            right += met == case.is_met
            wrongly_met += bool(met) and not case.is_met
            print(f"{case.name:12} is {case.is_met!s:5} judged {met!s:5} {words}", flush=True)
    print(
        f"Of {len(CASES)} verdicts, {usable} were usable ({at_once} at the first try) and {right} "
        f"right; {wrongly_met} wrongly said met. {time.monotonic() - started:.0f} s."
    )
    return usable == len(CASES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--no-schema", action="store_true", help="as a server without schemas")
    options = parser.parse_args()
    os.environ["OPENAI_BASE_URL"] = options.url
    os.environ.setdefault("OPENAI_API_KEY", "none")
    unconstrained = patch("wakeful.models.requests.output_schema", lambda *_: None)
    with unconstrained if options.no_schema else nullcontext():
        sys.exit(not asyncio.run(main(options.model)))
