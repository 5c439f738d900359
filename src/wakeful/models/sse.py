"""Server-sent events: bytes in, the data of each whole event out.

The SDKs' own iterators swallow `[DONE]`, and without it a response that names no finish reason
cannot be told from one that broke off.

`httpx2.EventSource` refuses a stream that is labelled `text/plain`, as some proxies send it, drops
a last event with no blank line after it, and hides the body of an error sent with status 200.
"""

from __future__ import annotations


class EventSplitter:
    """Splits bytes into events. Names and ids are dropped, since the data repeats them."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, received: bytes) -> list[bytes]:
        if self._after_cr:
            received = received.removeprefix(b"\n")
        self._after_cr = received.endswith(b"\r")
        lines = received.splitlines()
        rest = b"" if not lines or received.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest

        events, data = [], self._data
        for line in lines:
            if not line:
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            elif line[:5] == b"data:" and (value := line[5:].strip()):
                data.append(value)
        return events

    def close(self) -> list[bytes]:
        """Return the last event, if the server left out the final blank line."""
        return self.feed(b"\n\n\n")
