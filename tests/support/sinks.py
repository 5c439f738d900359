"""Real servers on loopback that receive reports. Each runs in its own threads."""

import email
import email.policy
import json
import socket
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = "hang"  # in a script: answer only when the sink is closed
DROP = "drop"  # in a script: close the connection without an answer


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Received:
    path: str
    headers: dict[str, str]  # names in lower case
    body: bytes
    status: int | str

    @property
    def json(self):
        return json.loads(self.body)


class WebhookSink:
    """Answers with each entry of the script in turn, and with `status` from then on.

    An entry is a status, a tuple of status, headers and perhaps a body, HANG or DROP.
    Use it in a `with`.
    """

    def __init__(self, *script, status=200):
        self.script, self.status = deque(script), status
        self.requests: list[Received] = []
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.sink = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def accepted(self):
        """The bodies that got a 2xx."""
        return [each.json for each in list(self.requests) if each.status in range(200, 300)]

    def wait_for(self, count, timeout=90):
        """Block until that many requests have come, for tests of another process."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.requests) >= count, timeout)
        assert arrived, f"{len(self.requests)} of {count} requests came within {timeout} s"

    def _receive(self, path, headers, body):
        with self._changed:
            entry = self.script.popleft() if self.script else self.status
            status, reply_headers, *reply = entry if isinstance(entry, tuple) else (entry, {})
            self.requests.append(Received(path, headers, body, status))
            self._changed.notify_all()
        if status == HANG:
            self._closed.wait()
        return status, reply_headers, b"".join(reply)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, reply_headers, reply = self.server.sink._receive(self.path, headers, body)
        if status in (HANG, DROP):
            return
        self.send_response(status)
        for name, value in {"content-length": str(len(reply)), **reply_headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class MailSink:
    """An SMTP server. Replies such as "451 Later" are given first, then mail is accepted."""

    def __init__(self, *script):
        from aiosmtpd.controller import Controller

        self.script = deque(script)
        self.messages = []
        port = unused_port()
        self._controller = Controller(
            self, hostname="127.0.0.1", port=port, server_hostname="localhost", ready_timeout=60
        )
        self.url = f"mailto://127.0.0.1:{port}?from=wakeful@example.com&to=ops@example.com"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_DATA(self, server, session, envelope):
        if self.script:
            return self.script.popleft()
        self.messages.append(
            email.message_from_bytes(envelope.content, policy=email.policy.default)
        )
        return "250 OK"
