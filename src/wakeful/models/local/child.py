"""The process that serves one local model: `python -m wakeful.models.local.child NAME`.

It writes its status to standard output, and exits when standard input closes, so it ends with
its parent even if that is killed.
"""

from __future__ import annotations

import os
import secrets
import signal
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import msgspec

from wakeful.core.errors import Failure, ModelError, UsageError, describe_error
from wakeful.models.local.cache import cached_file
from wakeful.models.local.names import Source, parse_source
from wakeful.models.local.status import Failed, Ready, write_status

_ERRORS_ONLY = 1


def _serve(source: Source) -> None:
    import xllamacpp  # type: ignore[import-untyped]

    file = Path(source.file) if source.file else cached_file(source)
    key = secrets.token_urlsafe()
    params = xllamacpp.CommonParams()
    _configure(params, source, file, key)
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:
        raise ModelError("fatal", f"llama.cpp cannot load {file}") from error
    address = server.listening_address
    write_status(Ready(f"{address}/v1", key, _granted_window(address, key)))
    threading.Event().wait()


def _configure(params: Any, source: Source, file: Path, key: str) -> None:
    params.model.path = str(file)
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
    params.ui = False
    params.verbosity = _ERRORS_ONLY
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    params.n_ctx = source.context_window
    params.cache_ram_mib = 2048  # for the prompts of conversations that take turns; default 8 GiB
    if source.is_smollm2:
        # Its own template has no place for tools, and sampling makes it misspell their calls.
        params.chat_template = Path(__file__).with_name("chat.jinja").read_text()
        params.sampling.temp = 0


def _threads() -> int:
    """Return the number of threads. xllamacpp's default is four, whatever the machine has."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(min(cpus, 4), cpus // 2)  # on a large machine, half the CPUs are hyperthreads


def _granted_window(address: str, key: str) -> int:
    """Return the server's window, which is at most the one that the model was trained on."""
    with closing(HTTPConnection(address.removeprefix("http://"))) as connection:
        connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
        properties = msgspec.json.decode(connection.getresponse().read())
    return int(properties["default_generation_settings"]["n_ctx"])


def _follow_parent(main_thread: int) -> None:
    sys.stdin.buffer.read()
    signal.pthread_kill(main_thread, signal.SIGTERM)


def main(name: str) -> None:
    # As an exception, so that a download under way removes its partial files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_follow_parent, args=[threading.get_ident()], daemon=True).start()
    try:
        _serve(parse_source(name))
    except KeyboardInterrupt:
        os._exit(0)  # llama.cpp's destructor would first finish the batch that it is computing
    except ModelError as error:
        write_status(Failed(error.failure))
    except UsageError as error:
        write_status(Failed(Failure("fatal", str(error))))
    except Exception as error:
        write_status(Failed(Failure("error", f"Cannot start {name}: {describe_error(error)}")))
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1])
