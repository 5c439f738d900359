"""How long each page of the dashboard takes on a large store, over loopback HTTP.

    python benchmarks/dashboard.py [--routines 10000]

The store has ten reports, ten charges and a memory for each routine. One routine in 100 is
failing, one has an alert, and one a dead letter. One more routine has a sub-agent, a worktree with
2,000 new lines, and a call that awaits approval. It fails if a median CPU time is over 200 ms.
"""

import argparse
import asyncio
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import product

import httpx2
from msgspec.structs import replace

from wakeful import Agent, Cron, Policy, Price, Runtime, Workspace, create_app
from wakeful.routines.state import Alert, Routine
from wakeful.routines.turn_context import MemoryOwner, TurnContext
from wakeful.runtime.transactions import records
from wakeful.store import conversations, memory, outbox, routines, tables
from wakeful.store.query import ALL_ROWS, insert_into
from wakeful.testing import Call, ScriptedModel
from wakeful.web.server import address_of, answering, listen

WITH_HISTORY, TICKS = 50, 20  # the whole first page of routines, with full strips
REQUESTS = 15
TARGET_MS = 200
REPORT = "## Orders\n" + "- **Two** orders are late, and the carrier has been told.\n" * 4


def paths(count: int, subagent: str) -> list[str]:
    return [
        *("/", "/?all=1", "/?unread=1", "/?q=carrier", "/?q=zebra", "/?before=100"),
        *("/routines", f"/routines?page={count // 50}", "/routines?q=shop-099"),
        *("/routines/shop-00000", "/routines/shop-00000/edit", "/new", "/approvals", "/chat"),
        *("/routines/shop-00000/ticks/1", "/routines/coder", "/routines/coder/diff"),
        *(f"/routines/coder/subagents/{subagent}", "/chat?in=shop-00000", "/login"),
        *("/chat/all", "/spend", "/memory", "/undelivered", "/docs"),
        *("/api/v1/routines", "/api/v1/routines?limit=1000", "/healthz"),
    ]


def coder(folder: str) -> Agent:
    """Return an agent that delegates and writes a file in one tick, and asks in the next."""
    git = ["git", "-C", folder, "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    subprocess.run(["git", "init", "-q", folder], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Begin"], check=True)
    price = Price(1, 10)
    helper = Agent(ScriptedModel(REPORT, price=price)).as_tool("research", "Looks things up.")
    script = [
        Call("research", task="Find the late orders."),
        Call("write_file", path="orders.py", content="late = find(orders)\n" * 2000),
        "Written.",
        Call("write_file", path="notes", content=REPORT),
    ]
    return Agent(
        ScriptedModel(script, price=price),
        tools=["write_file", helper],
        policy=Policy(ask=["write_file(notes)"]),
        workspace=Workspace(folder, worktree=True),
    )


async def run_coder(runtime: Runtime) -> str:
    """Run the coder's two ticks, and return its sub-agent's id."""
    await runtime.add(Cron("@yearly", "List the late orders.", name="coder", agent="coder"))
    await runtime.fire("coder", wait=True)
    await runtime.fire("coder")
    await runtime.internal.conversations.finish_due_work("coder")
    assert (await runtime.diff("coder")).files and await runtime.approvals()
    return (await runtime.internal.subagents.of_routine("coder"))[0].id


async def fill(runtime: Runtime, count: int) -> None:
    """Run real ticks for the first routines, and write the others' rows directly."""
    names = [f"shop-{number:05}" for number in range(count)]
    for name in names[:WITH_HISTORY]:
        late = Cron("@yearly", "Is any order late?", name=name, scope=name, cost_budget="2/day")
        await runtime.add(late)
    for _ in range(TICKS):
        await asyncio.gather(*(runtime.fire(name, wait=True) for name in names[:WITH_HISTORY]))
    await runtime.set_budget(cost="1000/month")
    for name in names[-30:]:
        await runtime.set_budget(ticks="1000/month", scope=name)
    add_charge = insert_into(tables.spend)

    def write(tx):
        first = routines.require(tx, names[0])
        times = dict.fromkeys(("opened_at", "told_at", "seen_at"), tx.now)
        for n, name in enumerate(names):
            spec = replace(first.spec, name=name, conversation=name, scope=name)
            if n >= WITH_HISTORY:
                alerts = (Alert(key="disk", text="Full.", **times),) if n % 100 == 1 else ()
                conversations.ensure(tx, name, name)
                state = replace(first.state, streak=int(n % 100 == 0), alerts=alerts)
                routines.put(tx, Routine(spec, state), None)
            memory.put(tx, MemoryOwner("scope", name), "memory", ["Ships on Fridays."])
            for tick in range(10):
                notify = ("http://127.0.0.1:9/hook",) if (n % 100, tick) == (2, 0) else ()
                context = TurnContext.of(replace(spec, notify=notify), tick)
                records.issue(tx, context, "result", f"{REPORT}\nReport {n}.{tick}")
        used = {"usd": 0.001, "input_tokens": 900, "output_tokens": 90, "ticks": 1}
        for days, name in product(reversed(range(10)), names):  # oldest first, as a worker writes
            whose = {"conversation": name, "turn": name, "routine": name, "scope": name}
            at = tx.now - days * 86400
            tx.run(add_charge, at=at, shared=None, status="settled", **whose, **used)
        for send in outbox.find_sends(tx, ALL_ROWS, status="pending"):
            outbox.save(tx, send._replace(status="dead", error="It answered 404."))
        tx.events.clear()

    await runtime._services.store.write(write)
    await runtime.fire(names[0], wait=True)  # a budget's first tick starts its running sum


def cpu_time() -> float:
    """Return the CPU time of this process and its ended children, such as the diff page's git."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


async def measure(client: httpx2.AsyncClient, path: str) -> tuple[list[float], list[float]]:
    """Return each request's CPU time, the client's included, and its wall-clock time."""
    cpu, wall = [], []
    for _ in range(REQUESTS):
        used, started = cpu_time(), time.perf_counter()
        (await client.get(path)).raise_for_status()
        cpu.append(1000 * (cpu_time() - used))
        wall.append(1000 * (time.perf_counter() - started))
    return cpu, wall


async def main(home: str, count: int) -> int:
    agent = Agent(ScriptedModel("Two orders are late.", price=Price(1, 10)))
    agents = {"default": agent, "coder": coder(f"{home}/shop")}
    async with Runtime(agents, home=f"{home}/home", db=f"{home}/wakeful.db", notify=()) as runtime:
        subagent = await run_coder(runtime)
        await fill(runtime, count)
        worker, medians = asyncio.create_task(runtime.serve()), []
        print(f"{count:,} routines, {10 * count:,} reports, {REQUESTS} requests each; milliseconds")
        print(f"{'':32}{'median CPU':>12}{'first CPU':>12}{'median wall':>12}")
        with listen("127.0.0.1", 0) as listener:
            headers = {"authorization": "Bearer benchmark"}
            async with (
                answering(create_app(runtime, token="benchmark"), listener),
                httpx2.AsyncClient(
                    base_url=address_of(listener), headers=headers, trust_env=False, timeout=60
                ) as client,
            ):
                for path in paths(count, subagent):
                    cpu, wall = await measure(client, path)
                    medians.append(statistics.median(cpu))
                    figures = (medians[-1], cpu[0], statistics.median(wall))
                    print(
                        f"{path:32.31}" + "".join(f"{each:12.1f}" for each in figures), flush=True
                    )
        runtime.shutdown()
        await worker
    return int(max(medians) > TARGET_MS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routines", type=int, default=10_000, help="At least 50.")
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(asyncio.run(main(folder, max(parser.parse_args().routines, WITH_HISTORY))))
