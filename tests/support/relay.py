"""A TCP relay between a browser and the test's server, whose connections can be cut."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Relay:
    def __init__(self, port):
        self.address = None
        self.posts = 0  # that reached the server
        self.lose_answers_to_posts = False  # the first such answer cuts every connection
        self._port, self._is_up, self._writers, self._tasks = port, True, set(), set()

    def cut(self):
        """Reset every connection, and each new one until `mend`."""
        self._is_up = False
        for writer in self._writers:
            writer.transport.abort()

    def mend(self):
        self._is_up, self.lose_answers_to_posts = True, False

    async def _serve(self, from_browser, to_browser):
        self._tasks.add(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers |= {to_browser, to_server}
        is_post = False

        async def pump(reader, writer):
            nonlocal is_post
            with suppress(ConnectionError):
                while self._is_up and (data := await reader.read(65536)):
                    if writer is to_server and data.startswith((b"GET ", b"POST ")):
                        is_post = data.startswith(b"POST ")
                        self.posts += is_post
                    elif writer is to_browser and is_post and self.lose_answers_to_posts:
                        self.cut()
                        break
                    writer.write(data)
            to_browser.close()
            to_server.close()

        await asyncio.gather(pump(from_browser, to_server), pump(from_server, to_browser))


@asynccontextmanager
async def relaying(address):
    """A relay to the server that listens at a loopback address."""
    relay = Relay(int(address.rpartition(":")[2]))
    async with await asyncio.start_server(relay._serve, "127.0.0.1", 0) as server:
        relay.address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield relay
        finally:
            relay.cut()
            await asyncio.gather(*relay._tasks)
