"""A sync callable that never returns holds up its own routine and nothing else."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

from tests.support.runtimes import outcomes, scripted, serving
from tests.support.sinks import WebhookSink
from wakeful import At, Heartbeat, Loop
from wakeful.testing import VirtualClock

POOL = 6  # the threads of asyncio's default pool on two cores


class FastClock(VirtualClock):
    """Runs by itself at ten minutes a second. A VirtualClock stands still while a thread runs."""

    SPEED = 600

    def __init__(self):
        super().__init__()
        self._started = time.monotonic()

    def monotonic(self):
        return (time.monotonic() - self._started) * self.SPEED

    def now(self):
        return super().now() + self.monotonic()

    def call_later(self, seconds, callback):
        return asyncio.get_running_loop().call_later(seconds / self.SPEED, callback)

    def call_at(self, instant, callback):
        return self.call_later(instant - self.now(), callback)


class Hanging:
    """A probe and a destination that block until `released` is set."""

    def __init__(self):
        self.calls, self.released = [], threading.Event()

    def precheck(self):
        self.calls.append("precheck")
        return self.released.wait(200)

    def notify(self, report):
        self.calls.append(report.text)
        self.released.wait(200)


@pytest.fixture
def clock():
    return FastClock()


@pytest.fixture
def hanging():
    return Hanging()


@asynccontextmanager
async def serving_until_released(hanging, clock):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(POOL))
    async with serving(scripted("news"), clock, lease="1d") as runtime:
        try:
            yield runtime
        finally:
            hanging.released.set()


async def eventually(what, look):
    """Wait until `look`, sync or async, returns something true."""
    deadline = time.monotonic() + 60
    while not (await found if asyncio.iscoroutine(found := look()) else found):
        assert time.monotonic() < deadline, f"not within 60 s: {what}"
        await asyncio.sleep(0.01)


def notices(reports):
    return [each for each in reports if each.kind == "notice"]


async def test_a_hanging_precheck_is_reported_and_not_called_again_until_it_returns(hanging, clock):
    async with serving_until_released(hanging, clock) as runtime:

        async def has_failed_three_times():
            return (await runtime.get("x")).failed >= 3

        async def has_run():
            return "reported" in await outcomes(runtime, "x")

        gate = {"precheck": hanging.precheck, "probe_timeout": 30}
        await runtime.add(Loop("look", every="1m", max_failures=0, name="x", **gate))
        await eventually("three failed ticks", has_failed_three_times)
        assert hanging.calls == ["precheck"]
        assert "precheck" in notices(await runtime.reports(routine="x"))[0].text

        hanging.released.set()
        await eventually("a tick once the precheck returns", has_run)


async def test_a_hanging_destination_is_not_called_again_until_it_returns(hanging, clock):
    async with serving_until_released(hanging, clock) as runtime:
        await runtime.add(At("1s", say="first", notify=hanging.notify, name="x"))
        await eventually("the first call", lambda: hanging.calls)
        await clock.sleep(180)  # long enough for several attempts
        assert hanging.calls == ["first"]

        hanging.released.set()
        await runtime.add(At("1s", say="second", notify=hanging.notify, name="y"))
        await eventually("a later report", lambda: "second" in hanging.calls)


async def test_a_hanging_destination_is_reported_to_the_routines_other_one(hanging, clock):
    received = []

    async def other(report):
        received.append(report)

    async with serving_until_released(hanging, clock) as runtime:
        await runtime.add(At("1s", say="hello", notify=[hanging.notify, other], name="x"))
        await eventually("a notice", lambda: notices(received))
    assert (received[0].text, notices(received)[0].routine) == ("hello", "x")


@pytest.mark.parametrize("option", ["precheck", "notify"])
async def test_file_watches_and_webhooks_go_on_while_many_callables_hang(
    hanging, clock, tmp_path, option
):
    (tmp_path / "status").write_text("live")
    with WebhookSink() as sink:
        async with serving_until_released(hanging, clock) as runtime:
            for name in (f"stuck-{n}" for n in range(POOL)):
                # Each has a callable of its own, so no rule against calling one twice helps.
                if option == "precheck":
                    stuck = Loop("look", precheck=lambda: hanging.precheck(), name=name)
                else:
                    stuck = At("1s", say=name, notify=lambda r: hanging.notify(r), name=name)
                await runtime.add(stuck)
            await eventually("all of them hang", lambda: len(hanging.calls) >= POOL)

            url = sink.url.replace("127.0.0.1", "localhost")  # a name is resolved in the pool
            gate = {"watch": tmp_path / "status", "probe_timeout": "10h"}  # a real minute
            await runtime.add(Heartbeat(every="1m", notify=url, **gate))
            await eventually("the other routine's webhook", lambda: sink.accepted)
    assert sink.accepted[0]["text"] == "news"
