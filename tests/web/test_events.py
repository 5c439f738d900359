import asyncio
import json
import socket
from contextlib import asynccontextmanager

import httpx2

from tests.support.runtimes import scripted, serving
from tests.support.web import BEARER, TOKEN, listening
from wakeful import Loop, Runtime
from wakeful.testing import Say


@asynccontextmanager
async def events_at(address, query="", last_id=None):
    """Gives a function that reads (id, event) pairs, up to the first event of a type."""
    headers = BEARER | ({"last-event-id": last_id} if last_id else {})
    async with (
        httpx2.AsyncClient(timeout=60, trust_env=False) as client,
        client.stream("GET", f"{address}/api/v1/events?{query}", headers=headers) as response,
    ):
        lines = response.aiter_lines()

        async def until(kind):
            read = []
            async for line in lines:
                field, _, value = line.partition(": ")
                if field == "id":
                    id = value
                elif field == "data":
                    read.append((id, json.loads(value)))
                    if read[-1][1]["type"] == kind:
                        break
            return read

        yield until


def request_for(query):
    head = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}"
    return f"GET /api/v1/events?{query} HTTP/1.1\r\n{head}\r\n\r\n".encode()


async def test_events_from_another_worker_arrive_and_resume_after_any_id():
    async with (
        Runtime() as frontend,
        listening(frontend) as address,
        Runtime(scripted("hello")) as other,
    ):
        async with events_at(address, "conversation=ops") as until:
            await other.conversation("elsewhere").run("hi")
            await other.conversation("ops").run("hi")
            heard = await until("turn_ended")
        assert {event["conversation"] for _, event in heard} == {"ops"}
        assert [event["text"] for _, event in heard if event["type"] == "text_delta"] == ["hello"]
        for count, (id, _) in enumerate(heard[:-1], 1):
            async with events_at(address, "conversation=ops", last_id=id) as until:
                assert await until("turn_ended") == heard[count:]


async def test_a_reader_is_told_when_what_followed_its_id_has_been_pruned(clock):
    async with serving(scripted("fine"), clock) as runtime, listening(runtime) as address:
        await runtime.add(Loop("look", every="1h", name="x"))
        async with events_at(address, "after=0") as until:
            ((id, _),) = await until("routine_changed")
        await clock.advance("5h")
        for stale in (id, "999999"):
            async with events_at(address, last_id=stale) as until:
                assert [event["type"] for _, event in await until("events_lost")] == ["events_lost"]


async def test_a_reader_who_leaves_in_the_middle_of_old_events_fills_no_log(caplog):
    has_left = asyncio.Event()

    def leaving_at_the_first_event(app):
        async def watched(scope, receive, send):
            async def leave_and_send(message):
                if b"data:" in message.get("body", b""):
                    reader.close()
                    has_left.set()
                await send(message)

            await app(scope, receive, leave_and_send)

        watched.state = app.state
        return watched

    async with (
        Runtime(scripted("fine")) as runtime,
        listening(runtime, leaving_at_the_first_event) as address,
    ):
        for number in range(20):
            await runtime.add(Loop("look", name=f"x{number}"))
        with socket.create_connection(address.removeprefix("http://").split(":")) as reader:
            reader.sendall(request_for("after=0"))
            await asyncio.wait_for(has_left.wait(), 60)
    assert caplog.messages == []


async def test_a_reader_that_reads_nothing_holds_up_neither_turns_nor_the_exit():
    chunks = ["x" * 50_000] * 40  # eight such replies are more than a socket's buffers hold
    loop = asyncio.get_running_loop()
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.setblocking(False)
        async with (
            asyncio.timeout(120),
            Runtime(scripted(lambda request: Say(chunks))) as runtime,
            listening(runtime) as address,
        ):
            await loop.sock_connect(stalled, ("127.0.0.1", int(address.rpartition(":")[2])))
            await loop.sock_sendall(stalled, request_for(""))
            assert await loop.sock_recv(stalled, 15) == b"HTTP/1.1 200 OK"
            async with events_at(address, "types=usage") as until:
                for number in range(8):
                    assert (
                        await runtime.conversation(str(number)).run("go")
                    ).outcome == "completed"
                    assert await until("usage")
