"""Real HTTP and SOCKS 5 proxies on loopback, which connect only to loopback.

    with HttpProxy() as proxy:
        set_proxies(monkeypatch, HTTP_PROXY=proxy.url)
        ...
        assert proxy.targets == ["127.0.0.1:8080"]

Whatever host a client asks for is recorded, and 127.0.0.1 is connected to at the port asked for.
"""

import base64
import os
import select
import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import quote, urlsplit


def set_proxies(monkeypatch, **variables):
    """Make these the only proxy variables."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


class _Proxy:
    def __init__(self, login=None):
        """`login` is a user and a password that clients must give."""
        self.login, self.targets = login, []
        proxy = self

        class Handler(StreamRequestHandler):
            rbufsize = 0

            def handle(self):
                with suppress(ConnectionError):
                    proxy.serve(self.connection, self.rfile)

        self._server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        user = f"{login[0]}:{quote(login[1], safe='')}@" if login else ""
        self.url = f"{self.scheme}://{user}127.0.0.1:{self._server.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def relay(self, client, host, port, *, to_client=b"", to_server=b""):
        self.targets.append(f"{host}:{port}")
        with socket.create_connection(("127.0.0.1", port)) as server:
            client.sendall(to_client)
            server.sendall(to_server)
            while True:
                for source in select.select([client, server], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    (server if source is client else client).sendall(data)


class HttpProxy(_Proxy):
    scheme = "http"

    def serve(self, client, reader):
        method, target, version = reader.readline().decode().split()
        headers = list(iter(reader.readline, b"\r\n"))
        if self.login and base64.b64encode(":".join(self.login).encode()) not in b"".join(headers):
            client.sendall(b"HTTP/1.1 407 Login needed\r\nContent-Length: 0\r\n\r\n")
        elif method == "CONNECT":
            host, _, port = target.rpartition(":")
            self.relay(client, host, int(port), to_client=b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            url = urlsplit(target)
            kept = [each for each in headers if not each.lower().startswith((b"proxy-", b"conn"))]
            line = f"{method} {target.partition(url.netloc)[2]} {version}\r\n".encode()
            head = b"".join([line, *kept, b"Connection: close\r\n\r\n"])
            self.relay(client, url.hostname, url.port, to_server=head)


class SocksProxy(_Proxy):
    scheme = "socks5h"

    def serve(self, client, reader):
        def counted():
            return reader.read(reader.read(1)[0])

        reader.read(1), counted()  # the version, and the ways to log in
        client.sendall(b"\5\2" if self.login else b"\5\0")
        if self.login:
            reader.read(1)
            accepted = (counted().decode(), counted().decode()) == self.login
            client.sendall(b"\1\0" if accepted else b"\1\1")
            if not accepted:
                return
        is_name = reader.read(4)[3] == 3
        host = counted().decode() if is_name else socket.inet_ntoa(reader.read(4))
        port = int.from_bytes(reader.read(2))
        self.relay(client, host, port, to_client=b"\5\0\0\1" + bytes(6))
