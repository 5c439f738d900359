"""Starting child processes that end with their call, or with the worker.

Each child leads a session of its own, out of reach of the terminal's Ctrl-C. Beside it runs
guard.sh, which ends the child's whole tree when told to, or when its pipe from the worker closes.
The kernel closes that pipe however the worker dies.
"""

from __future__ import annotations

import asyncio
import codecs
import os
from asyncio.subprocess import DEVNULL, PIPE, Process, SubprocessStreamProtocol
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from msgspec import Struct

from wakeful.core.clock import PendingIO
from wakeful.core.codec import well_formed
from wakeful.core.errors import WakefulError
from wakeful.core.logs import log

Sink = Callable[[bytes], None]

OUTPUT_LIMIT = 1_000_000  # bytes kept of each stream
CANNOT_RUN = (126, 127)  # the shell's statuses for a command that never started

_SHELL = "/bin/sh"
_GUARD = Path(__file__).with_name("guard.sh").read_text()
# The child waits for one line, sent once its guard is up, so it never runs unguarded.
_LAUNCH = """read -r _ || exit
cd "$1" 2>/dev/null || {
    printf 'The working directory %s is missing or cannot be entered.\\n' "$1" >&2; exit 127
}
shift; exec "$@"
"""
# Some programs change their ways when standard input is a pipe, even an empty one.
_WITHOUT_INPUT = (_SHELL, "-c", 'exec "$@" </dev/null', "sh")
_LAST_OUTPUT_WAIT = 0.25
_DEATH_WAIT = 5.0


class ProcessResult(Struct, frozen=True):
    status: int | None  # None when it timed out; 128 + N when signal N ended it
    stdout: str
    stderr: str
    truncated: bool = False


class SpawnError(WakefulError, OSError):
    """The system would not start a process, not even the shell."""


class _Child(SubprocessStreamProtocol):
    """A protocol that tells when the process exits. `Process.wait` also waits for its pipes."""

    def __init__(self, limit: int) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(limit, loop)
        self.exited: asyncio.Future[None] = loop.create_future()

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set_result(None)


@asynccontextmanager
async def guarded(
    command: str | Sequence[str], *, cwd: str | None, env: Mapping[str, str], limit: int = 2**16
) -> AsyncIterator[Process]:
    """Start a child with its three streams piped. Its tree ends when it exits, or the block does.

    Text runs through the shell. A missing program or directory is exit status 127, with the
    cause on standard error.
    """
    argv = [_SHELL, "-c", command] if isinstance(command, str) else command
    async with spawn(argv, cwd, env, limit) as (process, _):
        yield process


@asynccontextmanager
async def spawn(
    argv: Sequence[str], cwd: str | None, env: Mapping[str, str], limit: int = 2**16
) -> AsyncIterator[tuple[Process, asyncio.Future[None]]]:
    """Start a child as `guarded` does, and also give a future that is done when it exits."""
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        try:
            with PendingIO():
                transport, child = await loop.subprocess_exec(
                    lambda: _Child(limit),
                    *(_SHELL, "-c", _LAUNCH, "sh", os.path.abspath(cwd) if cwd else ".", *argv),
                    env=env,
                    start_new_session=True,
                )
                stack.callback(transport.close)
                await stack.enter_async_context(_guard(transport.get_pid(), child.exited))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise SpawnError(f"The command could not be started: {cause}.") from error
        process = Process(transport, child, loop)
        assert process.stdin
        process.stdin.write(b"\n")
        yield process, child.exited


@asynccontextmanager
async def _guard(pid: int, exited: asyncio.Future[None]) -> AsyncIterator[None]:
    guard = await asyncio.create_subprocess_exec(
        *(_SHELL, "-c", _GUARD, "wakeful-guard", str(pid)),
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        env={"PATH": f"{os.defpath}:{os.environ.get('PATH', os.defpath)}"},
        start_new_session=True,
    )

    def end_tree(_: object = None) -> None:
        assert guard.stdin
        if not guard.stdin.is_closing():
            guard.stdin.write(b"\n")  # closing is not enough if a fork shares the pipe
            guard.stdin.close()

    # Not left until the block ends, by when the pid could be another program's.
    exited.add_done_callback(end_tree)
    try:
        yield
    finally:
        end_tree()
        with PendingIO():
            try:
                async with asyncio.timeout(_DEATH_WAIT):
                    await guard.wait()
                    await asyncio.shield(exited)
            except TimeoutError:
                log.warning("Process %d could not be ended.", pid)


async def run_command(
    command: str | Sequence[str],
    *,
    cwd: str | None,
    env: Mapping[str, str],
    timeout: float | None,
    stdin: str | None = None,
    on_output: Callable[[str], None] | None = None,
    on_bytes: tuple[Sink, Sink] | None = None,
) -> ProcessResult:
    """Run a command to its end, text through the shell. However this returns, its tree has ended.

    `on_output` gets standard output as it comes, up to the limit. `on_bytes` get all of standard
    output and standard error.
    """
    to_out, to_err = map(_new_bytes_to, on_bytes) if on_bytes else (None, None)
    out, err = Capture(on_output, to_out), Capture(None, to_err)
    argv = [_SHELL, "-c", command] if isinstance(command, str) else command
    if stdin is None:
        argv = [*_WITHOUT_INPUT, *argv]
    try:
        with PendingIO():
            async with spawn(argv, cwd, env) as (process, exited):
                assert process.stdin
                process.stdin.write(well_formed(stdin or "").encode())
                process.stdin.close()
                status = await _collect(process, exited, out, err, timeout)
    except SpawnError as error:
        return ProcessResult(CANNOT_RUN[0], "", str(error))
    truncated = out.truncated or err.truncated
    return ProcessResult(status, out.take(), err.take(), truncated)


def _new_bytes_to(sink: Sink) -> Callable[[bytearray, int], None]:
    return lambda kept, added: sink(bytes(kept[-added:]))


async def _collect(
    process: Process,
    exited: asyncio.Future[None],
    out: Capture,
    err: Capture,
    timeout: float | None,
) -> int | None:
    assert process.stdout and process.stderr
    readers = [
        asyncio.create_task(out.read(process.stdout)),
        asyncio.create_task(err.read(process.stderr)),
    ]
    try:
        await asyncio.wait([exited], timeout=timeout)
        if not exited.done():
            return None
        # A daemon that escaped the guard may hold the pipes for ever.
        done, _ = await asyncio.wait(readers, timeout=_LAST_OUTPUT_WAIT)
        for reader in done:
            reader.result()
    finally:
        for reader in readers:
            reader.cancel()
    return exit_status(process)


def exit_status(process: Process) -> int:
    """Return the status of a process that has exited, as a shell gives it."""
    status = process.returncode
    assert status is not None
    return status if status >= 0 else 128 - status


class Capture:
    """The head and the tail of one stream. Errors and summaries tend to come last.

    `on_chunk` gets the bytes that are kept, which it may edit, and how many were just added.
    """

    _GAP = b"\n[... output left out ...]\n"

    def __init__(
        self,
        on_text: Callable[[str], None] | None = None,
        on_chunk: Callable[[bytearray, int], None] | None = None,
    ) -> None:
        self._on_text, self._on_chunk = on_text, on_chunk
        self._kept = bytearray()
        self.truncated = False

    async def read(self, stream: asyncio.StreamReader) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while chunk := await stream.read(2**18):
            room = OUTPUT_LIMIT - len(self._kept)
            if self._on_text and (text := decoder.decode(chunk[:room])):
                self._tell(self._on_text, text)
            self._kept += chunk
            if self._on_chunk:
                self._on_chunk(self._kept, len(chunk))
            if len(self._kept) > OUTPUT_LIMIT:
                middle = OUTPUT_LIMIT // 2
                self._kept[middle : len(self._GAP) - middle] = self._GAP
                self.truncated = True

    def _tell(self, on_text: Callable[[str], None], text: str) -> None:
        try:
            on_text(_without_nul(text))
        except Exception:
            # Reading goes on, or the child would block on a full pipe.
            log.exception("An observer of a command's output failed.")
            self._on_text = None

    def take(self) -> str:
        """Return the text that is kept, and start afresh."""
        kept, self._kept, self.truncated = self._kept, bytearray(), False
        return _without_nul(kept.decode(errors="replace"))


def _without_nul(text: str) -> str:
    # Neither PostgreSQL nor another command's arguments can hold one.
    return text.replace("\0", "\ufffd")
