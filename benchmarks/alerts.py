"""The size of the prompt while an alert stands, on the virtual clock with a scripted model.

    python benchmarks/alerts.py [--hours 72]

An hourly heartbeat finds a disk near 97%, with a slightly different figure each time, and reports
it at every tick. Then the disk recovers. The agent reports it as an alert in one run, and in its
plain reply in the other. It exits with 1 if the alert's prompt grows by more than 5%.
"""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from wakeful import Agent, Heartbeat, Runtime, ToolResult, tool
from wakeful.models.tokens import estimate_tokens
from wakeful.testing import Call, ScriptedModel, VirtualClock


async def measure(hours: int, *, as_alert: bool) -> tuple[list[int], int]:
    """Return the tokens of each tick's first messages, and how many reports were sent."""
    clock, sizes = VirtualClock(), list[int]()

    @tool(effect="read")
    def df() -> str:
        """Say how full the disk is."""
        return "41%" if len(sizes) > hours else f"{96.5 + len(sizes) % 9 / 10:.1f}%"

    def answer(request):
        last = request.messages[-1]
        if not isinstance(last, ToolResult):
            sizes.append(sum(map(estimate_tokens, request.messages)))
            return Call("df")
        if last.name == "report":
            return "HEARTBEAT_OK"
        text, is_over = f"The disk is {last.text} full.", last.text == "41%"
        if as_alert:
            return Call("report", text=text, status="ok" if is_over else "alert", key="disk")
        return "HEARTBEAT_OK" if is_over else text

    agent = Agent(ScriptedModel(answer), tools=[df, "report"])
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(agent, db=Path(folder, "store.db"), clock=clock) as runtime:
            serving = asyncio.create_task(runtime.serve())
            await runtime.add(Heartbeat("Tell me if the disk fills up.", every="1h"))
            await clock.advance(f"{hours + 1}h")
            runtime.shutdown()
            await serving
            return sizes, len(await runtime.reports(limit=10**6))


async def main(hours: int) -> int:
    print(f"{'Reported':<16}{'Messages':>9}{'Tick 2':>8}{'Last':>8}{'Largest':>9}{'Growth':>8}")
    for label, as_alert in (("in the reply", False), ("as an alert", True)):
        sizes, sent = await measure(hours, as_alert=as_alert)
        last = sizes[hours - 1]  # the last tick that finds the disk full
        growth = last / sizes[1]
        print(f"{label:<16}{sent:>9}{sizes[1]:>8}{last:>8}{max(sizes):>9}{growth:>7.2f}x")
    return int(growth > 1.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=72)
    sys.exit(asyncio.run(main(parser.parse_args().hours)))
