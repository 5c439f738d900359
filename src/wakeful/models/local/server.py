"""One llama.cpp server for each local model, shared by everything in this process.

Each runs in a child process. In a thread it would stop the event loop, and with it leases and
cancelling, because xllamacpp holds the interpreter lock for as long as a model takes to load; and
a model that crashed or ran out of memory would take the worker with it.
"""

from __future__ import annotations

import asyncio
import atexit
import re
import subprocess
import sys
import threading
from concurrent.futures import Future

from wakeful.core.clock import PendingIO
from wakeful.core.errors import Failure, ModelError
from wakeful.core.logs import log
from wakeful.models.local.names import Source, parse_source
from wakeful.models.local.status import Display, Failed, Ready, read_status

_LLAMA_ERROR = re.compile(r"[\d.]+ E (?:[\w ]+: +)?(.+)")
_SECONDS_TO_EXIT = 1.0

_servers: dict[Source, _Server] = {}
_servers_lock = threading.Lock()


async def serving(name: str) -> Ready:
    """Return the address of the model's server. Start it, and fetch the model, if need be.

    Cancelling ends the wait but not the start: a download cannot be resumed, and one that takes
    longer than a turn may would otherwise never finish.
    """
    source = parse_source(name)
    with _servers_lock:
        server = _servers.get(source)
        if server is None or server.ended:
            server = _servers[source] = _Server(name)
    with PendingIO():
        started = await asyncio.wrap_future(server.started)
    if isinstance(started, Failure):
        raise ModelError(started.kind, started.message, refused=True)
    return started


class _Server:
    """The child, and the thread that listens to it. It belongs to no event loop."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.ended = False
        self.started: Future[Ready | Failure] = Future()
        self.started.set_running_or_notify_cancel()  # now no waiter can cancel it for the others
        self._child = subprocess.Popen(
            # -P: never import from the working directory, in which agents write.
            [sys.executable, "-P", "-m", "wakeful.models.local.child", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is the parent's to interpret
        )
        self._listener = threading.Thread(target=self._listen, name=name, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        failure = Failure("error", f"The progress of {self._name} could not be shown.")
        try:
            with self._child:
                failure = self._read_to_end()
        finally:
            self.ended = True
            if not self.started.done():
                self.started.set_result(failure)

    def _read_to_end(self) -> Failure:
        """Relay the child's status lines, and return why it ended."""
        assert self._child.stdout
        display, failure, cause = Display(), None, ""
        for line in self._child.stdout:
            status = read_status(line)
            if isinstance(status, Ready):
                self.started.set_result(status)
            elif isinstance(status, Failed):
                failure = status.failure
            elif status:
                display.show(status)
            else:
                text = line.decode(errors="replace").strip()
                log.debug("%s: %s", self._name, text)
                if not cause and (error := _LLAMA_ERROR.match(text)):
                    cause = f": {error[1]}"
        display.close()
        if failure:
            return Failure(failure.kind, failure.message + cause)
        code = self._child.wait()
        how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        return Failure("error", f"The server of {self._name} {how}{cause}")

    def stop(self) -> None:
        self._child.terminate()
        self._listener.join(_SECONDS_TO_EXIT)
        self._child.kill()
        self._listener.join(_SECONDS_TO_EXIT)


@atexit.register
def _stop_servers() -> None:
    for server in _servers.values():
        server.stop()
