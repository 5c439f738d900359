"""One run of one tool, in a task of its own. Once started, it ends exactly once."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import threading
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from wakeful.agents.telemetry import tool_span
from wakeful.core.clock import Clock
from wakeful.core.durations import format_duration
from wakeful.core.errors import LeaseLostError, StoreError, describe_error
from wakeful.core.events import Emit, ToolFailed, ToolProgress, ToolStarted, ToolSucceeded
from wakeful.core.messages import ToolCall
from wakeful.tools.base import Reach, Tool, ToolContext, ToolOutput

_CANCELLED = ToolOutput(
    "This call was cancelled while it ran. It may have taken effect in part.", is_error=True
)
_CANCEL_WAIT = 0.8  # real seconds for a cancelled tool to end, before it is cancelled again
_CANCELS = 5

_log = logging.getLogger("wakeful")


class ToolRun:
    """A call that the policy allows to run."""

    task: asyncio.Task[None]

    def __init__(
        self, call: ToolCall, tool: Tool, arguments: dict[str, Any], *, only_reads: bool, note: str
    ) -> None:
        self.call, self.tool, self.arguments, self.only_reads = call, tool, arguments, only_reads
        self._note = note  # goes before the result
        self._output: ToolOutput | None = None
        self._store_error: Exception | None = None

    def start(self, context: ToolContext, reach: Reach, clock: Clock, emit: Emit) -> None:
        self._emit, self._thread = emit, threading.get_ident()
        context = dataclasses.replace(
            context, call_id=self.call.id, _on_progress=self._progress, _may_reach=reach
        )
        emit(ToolStarted(self.call.id, self.call.name))
        self.task = asyncio.create_task(self._run(context, clock))

    def output(self) -> ToolOutput:
        """Return the result for the model. Raises instead if the store failed during the call."""
        if self._store_error:
            raise self._store_error
        return self.end(_CANCELLED)

    def end(self, output: ToolOutput) -> ToolOutput:
        """End with this output, unless the run has one already."""
        if self._output is None:
            self._output = replace(output, text=self._note + output.text) if self._note else output
            announce_end(self.call, self._output, self._emit)
        return self._output

    async def _run(self, context: ToolContext, clock: Clock) -> None:
        deadline = None
        try:
            async with clock.timeout(self.tool.timeout or None) as deadline:
                with tool_span(self.call.id):
                    output = await self.tool.call(self.arguments, context)
        except (Exception, SystemExit) as error:
            _log.debug("The tool %s raised.", self.call.name, exc_info=True)
            if isinstance(error, StoreError | LeaseLostError):
                self._store_error = error
            text = describe_error(error)
            if deadline and deadline.expired():
                text = f"This call timed out after {format_duration(self.tool.timeout)}."
            output = ToolOutput(text, is_error=True)
        self.end(output)

    def _progress(self, message: str, fraction: float | None) -> None:
        if self._output is not None:
            return
        if threading.get_ident() == self._thread:
            self._emit(ToolProgress(self.call.id, self.call.name, message, fraction))
        else:
            self.task.get_loop().call_soon_threadsafe(self._progress, message, fraction)


async def end_runs(runs: Collection[ToolRun]) -> None:
    """Cancel the runs and wait until they have stopped. One that finishes keeps its result."""
    running = {run.task for run in runs if not run.task.done()}
    try:
        for _ in range(_CANCELS):
            if not running:
                break
            for task in running:
                task.cancel()
            running = (await asyncio.wait(running, timeout=_CANCEL_WAIT))[1]
    finally:
        for run in runs:
            run.end(_CANCELLED)
    for run in runs:
        if run.task in running:
            _log.warning("The tool %s was cancelled, and has not stopped.", run.call.name)


def announce_end(call: ToolCall, output: ToolOutput, emit: Emit) -> None:
    if output.is_error:
        emit(ToolFailed(call.id, call.name, output.text))
    else:
        emit(ToolSucceeded(call.id, call.name, output.text, output.metadata))
