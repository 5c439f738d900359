import asyncio

from tests.support.runtimes import scripted, serving
from tests.support.sinks import WebhookSink
from wakeful import At, Heartbeat
from wakeful.core.tasks import end_tasks
from wakeful.routines.spec import FRONTEND_PREFIX
from wakeful.runtime.delivery.destinations import Sender


class Flaky:
    def __init__(self, clock):
        self.clock, self.down, self.tries, self.got = clock, True, [], []

    async def __call__(self, report):
        self.tries.append((self.clock.monotonic(), report.id))
        if self.down:
            raise OSError("the sink is down")
        self.got.append(report.text)


async def test_a_failed_send_backs_off_under_one_id_and_never_reruns_the_agent(clock):
    agent, sink = scripted("news"), Flaky(clock)
    async with serving(agent, clock, notify=sink) as runtime:
        await runtime.add(At("1m", "look", name="x"))
        await clock.advance(65)
        sink.down = False
        await clock.advance("1h")
        assert (await runtime.log("x"))[0].outcome == "reported"
    assert [at for at, _ in sink.tries] == [60, 61, 63, 67]
    assert (len({id for _, id in sink.tries}), len(agent.model.requests)) == (1, 1)


async def test_forty_queued_reports_go_out_in_order_once_the_sink_recovers(clock):
    sink, healthy = Flaky(clock), []
    async with serving(None, clock, notify=[sink, healthy.append]) as runtime:
        await asyncio.gather(*(runtime.add(At(f"{n}m", say=f"{n}")) for n in range(1, 41)))
        await clock.advance("1h")
        assert (len(healthy), sink.got) == (40, [])
        sink.down = False
        await clock.advance("15m")
    assert sink.got == [f"{n}" for n in range(1, 41)]


async def test_after_a_day_a_report_is_a_dead_letter_which_others_hear_of_and_can_be_resent(clock):
    sink, healthy = Flaky(clock), []
    async with serving(None, clock, notify=[sink, healthy.append]) as runtime:
        await runtime.add(At("1m", say="tea"))
        await clock.advance("2d")
        assert [each.kind for each in healthy] == ["result", "notice"]
        sink.down = False
        await clock.advance("1h")
        assert sink.got == []
        await runtime.resend()
        await clock.advance()
    assert sink.got == ["tea"]


async def test_a_routines_own_destination_outweighs_the_default(clock):
    own, default = [], []
    async with serving(scripted("news"), clock, notify=default.append) as runtime:
        await runtime.add(Heartbeat(notify=own.append, scope="42", name="x"))
        await clock.advance("30m")
    (report,) = own
    assert (report.routine, report.tick, report.scope, report.outcome) == ("x", 1, "42", "reported")
    assert default == []


async def test_a_hundred_destinations_that_hang_do_not_delay_a_healthy_one(clock):
    hung, arrived = set(), []

    async def deliver(address, report):
        if address != "healthy":
            hung.add(address)
            await asyncio.Future()
        arrived.append(clock.monotonic())

    async def tell(address):
        about = {"kind": "result", "text": "news", "conversation": "c", "scope": None}
        key = f"{address} {clock.now()}"
        await delivery.send_once(key, 1, **about, to=[f"{FRONTEND_PREFIX}chat:{address}"])

    async with serving(None, clock) as runtime:
        delivery = runtime.internal.delivery
        with delivery.delivering("chat", deliver):
            await asyncio.gather(*map(tell, range(100)))
            for _ in range(2):
                await clock.advance(1)
                await tell("healthy")
            await clock.advance()
            assert (len(hung), arrived) == (100, [1, 2])


async def test_a_hundred_webhooks_that_hang_leave_a_connection_for_a_healthy_one():
    hung, all_hung = [], asyncio.Event()

    def hang(_, writer):
        hung.append(writer)
        if len(hung) == 100:
            all_hung.set()

    async with await asyncio.start_server(hang, "127.0.0.1", 0, backlog=128) as server:
        url, sender = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", Sender(None)
        sends = [asyncio.create_task(sender.send(f"{url}/{n}", {"id": n})) for n in range(100)]
        await all_hung.wait()
        with WebhookSink() as sink:
            await sender.send(sink.url, {"id": "healthy"})
        assert not any(each.done() for each in sends)
        await end_tasks(*sends)
        await sender.aclose()
        for writer in hung:
            writer.close()


async def test_deleting_the_scope_at_the_head_of_a_long_queue_lets_the_rest_go_out(clock):
    sink = Flaky(clock)
    async with serving(None, clock, notify=sink) as runtime:
        await runtime.add(At("1m", say="first", scope="gone"))
        await asyncio.gather(*(runtime.add(At(f"{n}m", say=f"{n}")) for n in range(2, 22)))
        await clock.advance("30m")
        sink.down = False
        await runtime.remove_scope("gone")
        await clock.advance()
    assert sink.got == [f"{n}" for n in range(2, 22)]
