"""Keep a store made by this release: python -m tests.compatibility.make_store

Run it for each release that changes what is stored. It writes stores/VERSION.sql, and beside it
what this release reads from that store. The files of a published release are never made again.

The store is copied while its worker is busy, so it is what `kill -9` would leave.
"""

import asyncio
import json
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from tests.compatibility.shop import PICTURE, WORKER, Shop, read_everything, stock
from tests.support.internals import services_of
from tests.support.provider import Provider
from tests.support.runtimes import serving
from tests.support.sinks import WebhookSink
from wakeful import At, Cron, Goal, Heartbeat, Loop, On, Runtime
from wakeful.runtime.manifest.apply import apply
from wakeful.store import attachments, quotas, turns
from wakeful.testing import VirtualClock

STORES = Path(__file__).with_name("stores")
MADE_AT = "2026-01-05T09:30:00Z"

_DECLARED = """
[routines.declared-model]
kind = "loop"
prompt = "Say hello."
every = "1h"
times = 2
model = "openai:mock"
price = { input = 1, output = 2 }
allow = ["shell(ls*)"]
deny = ["fetch"]
stop = ["max_rounds=5"]
path = "/usr/bin:/bin"

[routines.declared-command]
kind = "loop"
prompt = "Say hello."
every = "1h"
times = 2
exec = "echo Hello."
check = "true"
path = "/usr/bin:/bin"
"""


def environment(provider, sink):
    """An address with a query is pinned as its variable, so a later test can have another port."""
    return {"OPENAI_BASE_URL": f"{provider.url}?shop=1", "SHOP_HOOK": sink.url, "TZ": "UTC"}


async def _from_the_command_line(clock):
    async with serving(None, clock) as runtime:
        await apply(services_of(runtime), _DECLARED, source="routines.toml", folder="/")
        await clock.advance()


async def _finished_work(runtime, clock):
    for preset in (
        Loop("[finish]", name="done", every="5m", notify="${SHOP_HOOK}"),
        Loop("[break]", name="paused", every="5m", max_failures=1),
        Loop("[hang]", name="stopped"),
        Loop("[finish]", name="thrifty", times=1, token_budget=50),
        Loop("[hand over]", name="handed-over", times=1, data={"shop": 1}),
        Loop("[plan]", name="planner", times=1, scope="ada", shared_budget="nightly"),
        Goal("Sort the stock.", name="goal", criteria="It is tidy.", cost_budget=1),
        Heartbeat("[quiet]", name="watcher", every="5m", watch=stock, active="08:00-22:00"),
        Heartbeat("[quiet]", name="everywhere", every="15m", fixed_rate=True, per_replica=True),
        At("1m", say="Refused for good.", name="dead", notify="${SHOP_HOOK}"),
        At("2m", say="Given up.", name="discarded", notify="${SHOP_HOOK}"),
        At("1m", "[delegate]", name="delegating"),
        At("1m", "[refund]", name="approved"),
        At("1m", "[refund]", name="rejected"),
    ):
        await runtime.add(preset)
    await runtime.enqueue("Count the stock.", key="count")
    await clock.advance("3m")
    await runtime.stop("stopped")
    await runtime.push("paused", "An item of the backlog.")
    await runtime.fire("brief", payload="Asked for.")
    await runtime.add(On("webhook", "Look at the event.", name="hooked"))
    await runtime.pause("hooked")
    await runtime.internal.routines.receive("hooked", "Waits.", heading="", key=None, key_lasts=0)
    await runtime.discard((await runtime.reports(routine="discarded"))[0].id)
    for each in await runtime.approvals():
        await (runtime.approve if each.routine == "approved" else runtime.reject)(each.id)

    await runtime.resolve("payment:17", "Paid before anyone waited.", scope="ada")
    await runtime.remember("ada", "Prefers metric units.", block="user")
    await clock.run(runtime.conversation("ada", scope="ada").run("[photo]", images=[PICTURE]))
    long = runtime.conversation("long")
    for text in ("One.", "Two.", "Three."):
        await clock.run(long.run(text))
    await clock.run(long.compact())
    await long.set_effort("low")


async def _unfinished_work(runtime, clock, shop):
    for preset in (
        Loop("[ship]", name="shipping", times=1),
        Loop("[hang]", name="thinking", times=1, token_budget="100k/day"),
        Loop("[offline]", name="offline", times=1),
        Loop("[refund]", name="asking", times=1),
        Loop("Work outside.", name="outside", times=1, agent="outside"),
        At("1s", say="Page me.", name="pending", notify=shop.page),
    ):
        await runtime.add(preset)
    await clock.advance("10s")
    await runtime.conversation("shipping").send("Where is my order?", images=[PICTURE])

    def attach(tx):
        file = attachments.Attachment("stock.csv", b"shelf,count\n1,12\n")
        attachments.put(tx, turns.unfinished(tx, "thinking").turn.id, "call_1", [file])

    await services_of(runtime).store.write(attach)
    await services_of(runtime).store.write(lambda tx: quotas.block(tx, "other", tx.now + 3600))


async def _make(copy):
    clock, shop = VirtualClock(), Shop(is_mended=False)
    await _from_the_command_line(clock)
    async with Runtime(shop.agents, clock=clock) as runtime:
        await runtime.set_budget(cost=["5/day", "60/month"])
        await runtime.set_budget(scope="ada", tokens="1m/day")
        await runtime.set_budget(shared="nightly", ticks="200/day")
        await runtime.add(
            Cron("5 10 * * *", "Write the brief.", name="brief", tz="Europe/Oslo", grace="1m")
        )
    await clock.advance("10m")  # with no worker, so that slot is missed
    async with serving(shop.agents, clock, name=WORKER) as runtime:
        await _finished_work(runtime, clock)
        await clock.advance(VirtualClock(MADE_AT).now() - 10 - clock.now())
        await _unfinished_work(runtime, clock, shop)
        await runtime.backup(copy)
    async with Runtime(shop.agents, db=copy, clock=VirtualClock(MADE_AT)) as runtime:
        return await read_everything(runtime)


def main():
    dump = STORES / f"{version('wakeful')}.sql"
    if dump.exists():
        sys.exit(f"{dump.name} exists. If that release is not published yet, delete it first.")
    with (
        tempfile.TemporaryDirectory() as home,
        Provider(lambda request: "Hello.") as provider,
        WebhookSink(200, status=410) as sink,
        mock.patch.dict(os.environ, environment(provider, sink), WAKEFUL_HOME=home, clear=True),
        mock.patch("socket.gethostname", lambda: "shop"),
    ):
        read = asyncio.run(_make(Path(home, "copy.db")))
        with closing(sqlite3.connect(Path(home, "copy.db"))) as store:
            dump.write_text("\n".join(store.iterdump()) + "\n", encoding="utf-8")
    lines = (f"{json.dumps(question)}: {json.dumps(answer)}" for question, answer in read.items())
    dump.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
