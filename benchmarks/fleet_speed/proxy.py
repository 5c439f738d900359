"""A loopback proxy that delays a server's replies: proxy.py SERVER_PORT SECONDS.

It prints its own port, and then answers each line of input with the round trips so far. A round
trip is counted whenever a client sends after it has been answered.
"""

import asyncio
import selectors
import sys
from collections import deque

round_trips = 0


class Client(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.server, self.was_answered = transport, None, True
        transport.pause_reading()
        self.connecting = asyncio.create_task(self.connect())

    async def connect(self):
        loop = asyncio.get_running_loop()
        self.server, _ = await loop.create_connection(lambda: Server(self), "127.0.0.1", PORT)
        self.transport.resume_reading()

    def data_received(self, data):
        global round_trips
        round_trips += self.was_answered
        self.was_answered = False
        self.server.write(data)

    def connection_lost(self, error):
        if self.server:
            self.server.close()


class Server(asyncio.Protocol):
    def __init__(self, client):
        self.client, self.delayed = client, deque()

    def data_received(self, data):
        self.delayed.append(data)
        asyncio.get_running_loop().call_later(DELAY, self.pass_on)

    def pass_on(self):
        data, self.client.was_answered = self.delayed.popleft(), True
        if not self.client.transport.is_closing():
            self.client.transport.write(data)

    def connection_lost(self, error):
        asyncio.get_running_loop().call_later(DELAY, self.client.transport.close)


async def main():
    server = await asyncio.get_running_loop().create_server(Client, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(round_trips, flush=True)


if __name__ == "__main__":
    PORT, DELAY = int(sys.argv[1]), float(sys.argv[2])
    # epoll rounds each wait up to a millisecond
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    loop.run_until_complete(main())
