"""The agent's shell commands, whose background processes last until the tick ends."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

from wakeful.core.clock import PendingIO
from wakeful.core.codec import new_id
from wakeful.core.process import CANNOT_RUN, Capture, ProcessResult, SpawnError, exit_status, spawn

T = TypeVar("T")

MAX_BACKGROUND = 10
_SETTLE = 1.0  # seconds for a command's other processes to end before they count as background
_LAST_OUTPUT_WAIT = 0.25
# Every descendant inherits descriptor 9, a pipe, so the wrapper lives until the last has ended.
# The mark tells when the command itself has, and with what status.
_WRAPPER = """mark=$1; shift
{ { "$@" 9>&1 >&3 3>&- </dev/null; printf '%s%03d' "$mark" $? >&2; } | read -r _; } 3>&1
exit 0"""


class JobResult(NamedTuple):
    result: ProcessResult
    number: int | None = None  # of the background process, if the command left one
    over_limit: bool = False  # it left one, which was ended since too many were running


class Job:
    """One command, and the processes that it leaves running."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._mark = new_id("ended")
        self.argv = ["/bin/sh", "-c", _WRAPPER, "sh", self._mark, *argv]
        self._status: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._out, self._err = Capture(), Capture(on_chunk=self._look_for_mark)
        self._stack = AsyncExitStack()

    async def start(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        """Start `argv`, which is `self.argv` or a command line that confines it."""
        self._process, self._exited = await self._stack.enter_async_context(spawn(argv, cwd, env))
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._process.stdin.close()
        self._readers = [
            asyncio.create_task(self._out.read(self._process.stdout)),
            asyncio.create_task(self._err.read(self._process.stderr)),
        ]
        for reader in self._readers:
            self._stack.callback(reader.cancel)

    @property
    def is_running(self) -> bool:
        return not self._exited.done()

    async def finish_command(self, timeout: float) -> ProcessResult:
        """Wait for the command itself to end, and return its status and the output so far."""
        ends: list[asyncio.Future[Any]] = [self._status, self._exited]
        with PendingIO():
            done, _ = await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            return self.take_output(None)
        await self.wait(_SETTLE)
        is_marked = self._status.done()
        return self.take_output(self._status.result() if is_marked else exit_status(self._process))

    async def wait(self, seconds: float) -> None:
        """Wait until all of the job's processes have ended, or the time is up."""
        with PendingIO():
            await asyncio.wait([self._exited], timeout=seconds)
            if not self.is_running:
                await asyncio.wait(self._readers, timeout=_LAST_OUTPUT_WAIT)

    def take_output(self, status: int | None = 0) -> ProcessResult:
        """Return the output that has not been taken yet."""
        truncated = self._out.truncated or self._err.truncated
        return ProcessResult(status, self._out.take(), self._err.take(), truncated)

    async def stop(self) -> None:
        """End all of the job's processes."""
        await self._stack.aclose()

    def _look_for_mark(self, kept: bytearray, added: int) -> None:
        size = len(self._mark) + 3
        start = kept.find(self._mark.encode(), max(len(kept) - added - size, 0))
        digits = kept[start + size - 3 : start + size]
        if start >= 0 and len(digits) == 3 and digits.isdigit() and not self._status.done():
            self._status.set_result(int(digits))
            del kept[start : start + size]


class ProcessScope:
    """Owns what the commands of one tick or turn share: background processes and a sandbox."""

    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}  # by the number that the model is told
        self.is_open = True
        self._stack = AsyncExitStack()
        self._shared: dict[Hashable, object] = {}
        self._opening = asyncio.Lock()

    async def share(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """Return the resource under this key. It is opened on first use, and closed at the end."""
        async with self._opening:
            if key not in self._shared:
                self._shared[key] = await self._stack.enter_async_context(opener())
        return cast(T, self._shared[key])

    async def run(
        self, job: Job, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], timeout: float
    ) -> JobResult:
        """Run a job's command to its end, and keep the job if it leaves processes running."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(job.stop)
            try:
                await job.start(argv, cwd, env)
            except SpawnError as error:
                return JobResult(ProcessResult(CANNOT_RUN[0], "", str(error)))
            result = await job.finish_command(timeout)
            if result.status is None or not (job.is_running and self.is_open):
                return JobResult(result)
            if sum(each.is_running for each in self.jobs.values()) >= MAX_BACKGROUND:
                return JobResult(result, over_limit=True)
            self.jobs[number := len(self.jobs) + 1] = job
            await self._stack.enter_async_context(stack.pop_all())
            return JobResult(result, number)

    async def aclose(self) -> None:
        self.is_open = False
        await self._stack.aclose()


_current: ContextVar[ProcessScope | None] = ContextVar("process_scope", default=None)


def current_jobs() -> Mapping[int, Job]:
    """Return the background jobs of the tick or turn that the caller runs in."""
    scope = _current.get()
    return scope.jobs if scope and scope.is_open else {}


@asynccontextmanager
async def process_scope() -> AsyncIterator[ProcessScope]:
    """Join the scope that the caller runs in, or else open one that ends with the block."""
    if (outer := _current.get()) and outer.is_open:
        yield outer
        return
    scope = ProcessScope()
    token = _current.set(scope)
    try:
        yield scope
    finally:
        _current.reset(token)
        await scope.aclose()
