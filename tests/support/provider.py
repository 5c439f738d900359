"""A scripted model provider on a loopback port, in a thread of its own.

It speaks Chat Completions, Responses or Messages, whichever the path asks for, over real HTTP, to
async tests and to child processes alike. `strict.py` adds what the real vendors refuse.

    with Provider([Say(calls=[("read_file", {"path": "a"})]), "It is live."]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)  # for a child: env=provider.env()
        ...  # use the model "openai:mock"; no key is needed
        assert provider.requests[1]["messages"][-1]["role"] == "tool"

The script is a list with a reply for each request, or a function from the request's body to a
reply. The function runs in the connection's thread, so it may block. A reply is one of:

    "text"                                      short for Say("text")
    Say("text", calls=[(name, arguments)])      a streamed response; see its fields
    Say(["slow", "ly"], gap=0.1)                text in these pieces, with a pause before each event
    Say("half", then="break")                   the connection drops before the end
    Say("half", then="hang")                    silence until release(), then the rest
    Refuse(429, headers={"Retry-After": "3"})   an HTTP error
    Raw([b"data: ...\\n\\n"])                     these bytes, for any path and protocol

A request past the end of the list gets status 400, which is not retried. `requests`, `headers`
and `paths` record what came; `wait_for(n)` blocks until n requests have, and `hung_up` is set when
a client leaves a hanging or slow stream. In an async test, wait with `asyncio.to_thread`.
"""

import json
import os
import select
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

_call_numbers = count(1)


def sse(*events):
    """The bytes of these events. Each is JSON data, or a string that is sent as it is."""
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def delta(finish=None, **fields):
    """One Chat Completions event."""
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def block(index, start, *deltas):
    """The events of one content block in Anthropic's protocol."""
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def stop(reason, **usage):
    """The last events of a response in Anthropic's protocol."""
    ending = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    return [ending, {"type": "message_stop"}]


def item_done(index, **item):
    """A finished item in the Responses protocol."""
    return {"type": "response.output_item.done", "output_index": index, "item": item}


def ending(kind="completed", **response):
    """The last event of a response in the Responses protocol."""
    return {"type": f"response.{kind}", "response": response}


def typed(message):
    """The content of a message in a request, without the time that follows a person's text."""
    content = message.get("content")
    return content.partition("\n\n[Now: ")[0] if isinstance(content, str) else content


def endpoint_of(path):
    """The last word of a request's path: "completions", "responses" or "messages"."""
    return path.partition("?")[0].rpartition("/")[2]


@dataclass
class Say:
    text: str | Sequence[str] = ""
    calls: Sequence[tuple[str, dict | str]] = ()
    reasoning: str = ""
    usage: tuple[int, int] | None = (10, 5)  # input and output tokens
    finish: str | None = None  # by default "tool_calls" or "stop"
    gap: float = 0.0
    then: str = "end"  # or "break", or "hang"
    signature: str = ""  # of the reasoning; on Chat Completions, Gemini's of the first call

    def raw(self, path=""):
        protocol = {"messages": self._messages, "responses": self._responses}
        events, last = protocol.get(endpoint_of(path), self._chat)()
        body = [sse(event) for event in events]
        return Raw(body, gap=self.gap, then=self.then, ending=sse(*last))

    def _pieces(self):
        return [each for each in ([self.text] if isinstance(self.text, str) else self.text) if each]

    def _calls(self):
        for name, arguments in self.calls:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            yield f"call_{next(_call_numbers)}", name, text

    def _counts(self):
        return dict(zip(("input_tokens", "output_tokens"), self.usage or (0, 0), strict=True))

    def _messages(self):
        blocks = []
        if self.reasoning:
            thought = {"type": "thinking_delta", "thinking": self.reasoning}
            signed = {"type": "signature_delta", "signature": self.signature or "signed"}
            blocks.append(({"type": "thinking", "thinking": ""}, [thought, signed]))
        if pieces := [{"type": "text_delta", "text": piece} for piece in self._pieces()]:
            blocks.append(({"type": "text", "text": ""}, pieces))
        for call_id, name, text in self._calls():
            start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            blocks.append((start, [{"type": "input_json_delta", "partial_json": text}]))
        events = [{"type": "message_start", "message": {"usage": self._counts()}}]
        for index, (start, deltas) in enumerate(blocks):
            events += block(index, start, *deltas)
        usual = "tool_use" if self.calls else "end_turn"
        return events, stop("max_tokens" if self.finish == "length" else usual)

    def _responses(self):
        items = []
        if self.reasoning:
            blob = {"encrypted_content": self.signature} if self.signature else {}
            items.append({"type": "reasoning", "summary": [], **blob})
        if self._pieces():
            content = [{"type": "output_text", "text": "".join(self._pieces())}]
            items.append({"type": "message", "role": "assistant", "content": content})
        for call_id, name, text in self._calls():
            call = {"call_id": call_id, "name": name, "arguments": text}
            items.append({"type": "function_call", **call})
        events = []
        for index, item in enumerate(items):
            item["id"] = f"{item['type']}_{next(_call_numbers)}"
            at = {"output_index": index}
            if item["type"] == "message":
                opened = {**item, "content": []}
                events.append({"type": "response.output_item.added", **at, "item": opened})
                kind = "response.output_text.delta"
                events += [{"type": kind, **at, "delta": piece} for piece in self._pieces()]
            events.append(item_done(index, **item))
        if self.finish == "length":
            why = {"reason": "max_output_tokens"}
            return events, [ending("incomplete", usage=self._counts(), incomplete_details=why)]
        return events, [ending(usage=self._counts())]

    def _chat(self):
        events = [delta(role="assistant")]
        events += [delta(reasoning_content=self.reasoning)] if self.reasoning else []
        events += [delta(content=piece) for piece in self._pieces()]
        for index, (call_id, name, text) in enumerate(self._calls()):
            call = {"index": index, "id": call_id, "type": "function"}
            if self.signature and index == 0:
                call["extra_content"] = {"google": {"thought_signature": self.signature}}
            events += [
                delta(tool_calls=[{**call, "function": {"name": name, "arguments": ""}}]),
                delta(tool_calls=[{"index": index, "function": {"arguments": text}}]),
            ]
        last = [delta(self.finish or ("tool_calls" if self.calls else "stop"))]
        if self.usage:
            counts = dict(zip(("prompt_tokens", "completion_tokens"), self.usage, strict=True))
            last.append({"choices": [], "usage": {**counts, "total_tokens": sum(self.usage)}})
        return events, [*last, "[DONE]"]


@dataclass
class Refuse:
    status: int
    message: str = "The scripted provider refuses."
    code: str | None = None
    headers: dict[str, str] = field(default_factory=dict)

    def raw(self, path=""):
        body = json.dumps({"error": {"message": self.message, "code": self.code}}).encode()
        return Raw([body], self.status, {"Content-Type": "application/json", **self.headers})


@dataclass
class Raw:
    pieces: Sequence[bytes]  # each is an HTTP chunk of its own
    status: int = 200
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "text/event-stream"})
    gap: float = 0.0
    then: str = "end"
    ending: bytes = b""  # what follows the break or the hang

    def raw(self, path=""):
        return self


class Provider:
    def __init__(self, script=(), port=0):
        self.script = script if callable(script) else list(script)
        self.requests, self.headers, self.paths = [], [], []
        self.connections = 0
        self.hung_up = threading.Event()
        self._released = threading.Event()
        self._closed = threading.Event()
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.provider = self
        self.root = f"http://127.0.0.1:{self._server.server_port}"  # for ANTHROPIC_BASE_URL
        self.url = f"{self.root}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def env(self, **more):
        """The environment for a child `wakeful` whose default model is this provider."""
        return {**os.environ, "OPENAI_BASE_URL": self.url, "WAKEFUL_MODEL": "openai:mock", **more}

    def wait_for(self, requests, timeout=60):
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.requests) >= requests, timeout)
        assert arrived, f"{len(self.requests)} of {requests} requests came"

    def release(self):
        """Let hanging streams finish, now and from now on."""
        self._released.set()

    def _reply_to(self, path, headers, body):
        with self._changed:
            number = len(self.requests)
            self.paths.append(path)
            self.headers.append(headers)
            self.requests.append(body)
            self._changed.notify_all()
        return self._answer(number, path, headers, body).raw(path)

    def _answer(self, number, path, headers, body):
        if callable(self.script):
            reply = self.script(body)
        elif number < len(self.script):
            reply = self.script[number]
        else:
            reply = Refuse(400, f"The script has no reply for request {number + 1}.")
        return Say(reply) if isinstance(reply, str) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with self.server.provider._changed:
            self.server.provider.connections += 1
        try:
            super().handle()
        except ConnectionError:
            self.server.provider.hung_up.set()

    def do_POST(self):
        provider = self.server.provider
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = provider._reply_to(self.path, headers, json.loads(body))
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in reply.pieces:
            if reply.gap:
                self._pause(reply.gap)
            self.wfile.write(_chunk(piece))
        if reply.then == "break":
            self.close_connection = True
            return
        while reply.then == "hang" and not provider._released.is_set():
            self._pause(0.02)
        self.wfile.write(_chunk(reply.ending) + b"0\r\n\r\n")

    def _pause(self, seconds):
        """A client sends nothing while it waits, so a readable socket means that it has left."""
        left = select.select([self.connection], [], [], seconds)[0]
        if left or self.server.provider._closed.is_set():
            raise ConnectionAbortedError


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""
