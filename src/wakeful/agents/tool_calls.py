"""A step's tool calls: which may run, when they start, and when that is journalled."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import threading
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from wakeful.agents.base import HeldCall, SuspendedError
from wakeful.agents.journal import History
from wakeful.agents.parent import Parent, calling_from
from wakeful.agents.results import result_limit, to_result
from wakeful.agents.telemetry import tool_span
from wakeful.core.codec import encode
from wakeful.core.durations import format_duration
from wakeful.core.errors import (
    Failure,
    LeaseLostError,
    ModelError,
    StoreError,
    suggest,
)
from wakeful.core.events import (
    Emit,
    ToolCalled,
    ToolFailed,
    ToolProgress,
    ToolStarted,
    ToolSucceeded,
)
from wakeful.core.interrupts import Interruptible
from wakeful.core.logs import log
from wakeful.core.messages import ToolCall
from wakeful.tools.base import Reach, Tool, ToolContext, ToolOutput
from wakeful.tools.function import error_for_model

_UNKNOWN = (
    "The outcome of this call is unknown: it was started, and then the worker was interrupted. "
    "Check whether it took effect before you repeat it."
)
_NOT_RUN = "This call was not run: the turn ended first."
_NO_RESULT = "This call was started, and the turn ended while it waited for its result."
_CANCELLED = ToolOutput(
    "This call was cancelled while it ran. It may have taken effect in part.", is_error=True
)
_CANCEL_WAIT = 0.8  # real seconds for a cancelled tool to end, before it is cancelled again
_CANCELS = 5


class ToolCalls:
    """Runs the calls of one step after another.

    A call that acts is journalled as started before it runs, and its result as soon as it has
    one. A call that only reads is safe to repeat, so it may start while the response is still
    streaming, and its result may wait for the next write.
    """

    def __init__(
        self,
        turn: Parent,
        emit: Emit,
        *,
        history: History,
        interruptible: Interruptible,
    ) -> None:
        self._turn, self._emit, self._interruptible = turn, emit, interruptible
        self._setup, self._toolbox, self._progress = turn.setup, turn.toolbox, turn.progress
        self._history = history
        self._started_before = frozenset(turn.progress.started)  # by a worker that is gone
        self._runs: dict[str, ToolRun] = {}  # started, and their results not yet in the history
        self._held: list[HeldCall] = []  # of the open step
        self._suspended: dict[str, Failure | None] = {}  # by call, with a sub-agent's trouble
        self._files_may_change = False  # by a call of the response that is streaming

    def offer(self, call: ToolCall) -> None:
        """Start a call whose response is still streaming, if it is allowed and only reads."""
        plan, tool = self._plan(call), self._toolbox.tools.get(call.name)
        uses_files = bool(tool and tool.file_use)
        if not (isinstance(plan, ToolRun) and plan.only_reads):
            self._files_may_change |= uses_files
        elif not (uses_files and self._files_may_change):
            self._emit(ToolCalled(call.id, call.name, plan.arguments))
            self._start(plan)

    async def discard(self) -> None:
        """Cancel the running calls, and discard their results."""
        await end_runs(self._runs.values())
        self._runs, self._files_may_change = {}, False

    async def run(self, window: int) -> tuple[HeldCall, ...]:
        """Give each call of the last response a result, and return those that must wait."""
        calls, limit = self._open_calls(window)
        final = {_identity(call) for call in calls}
        if any(_identity(run.call) not in final for run in self._runs.values()):
            await self.discard()  # the response changed a call after it had seemed whole
        ready, self._held, self._suspended, self._files_may_change = [], [], {}, False
        for call in calls:
            if call.id in self._runs:
                continue
            plan = self._plan(call)
            if isinstance(plan, HeldCall) and plan.kind == "approval":
                async with self._interruptible:
                    plan = await self._toolbox.prepare_approval(plan)
            if isinstance(plan, ToolOutput):
                self._emit(ToolCalled(call.id, call.name, _parse(call.arguments) or {}))
                self._answer(call, plan, limit)
                continue
            self._emit(ToolCalled(call.id, call.name, plan.arguments))
            if isinstance(plan, HeldCall):
                self._held.append(plan)
            else:
                ready.append(plan)
        if any(each.kind == "approval" for each in self._held):
            ready = []
        for batch in _batches(ready, [run for run in self._runs.values() if not run.task.done()]):
            await self._run_batch(batch, limit)
        if not self._held and (trouble := next(filter(None, self._suspended.values()), None)):
            raise ModelError.of(trouble)
        return tuple(self._held)

    async def close(self, window: int) -> None:
        """End what runs, keep the results that there are, and give the other calls an error."""
        calls, limit = self._open_calls(window)
        await end_runs(self._runs.values())
        for call in calls:
            if call.id in self._runs:
                self._collect(self._runs[call.id], limit)
        for call in self._open_calls(window)[0]:
            if call.id in self._progress.waits or call.id in self._suspended:
                text = _NO_RESULT
            else:
                text = _UNKNOWN if call.id in self._started_before else _NOT_RUN
            self._answer(call, _error(text), limit)

    def _open_calls(self, window: int) -> tuple[list[ToolCall], int]:
        """Return the calls without a result, and how many bytes each result may have."""
        calls, results = self._history.last_step()
        answered = {result.call_id for result in results}
        limit = result_limit(window, max(len(calls), 1))
        return [call for call in calls if call.id not in answered], limit

    def _plan(self, call: ToolCall) -> ToolRun | HeldCall | ToolOutput:
        """Decide what to do with a call: run it, hold it, or give it a result without running."""
        if call.id in self._progress.waits:
            return self._awaited_result(call)
        plan = self._check(call)
        if call.id in self._started_before:
            repeatable = isinstance(plan, ToolRun) and (plan.only_reads or plan.tool.idempotent)
            return plan if repeatable else _error(_UNKNOWN)
        return plan

    def _awaited_result(self, call: ToolCall) -> HeldCall | ToolOutput:
        """Return the result that a call waits for, or the held call if it has not come."""
        held = self._waiting_call(call)
        if (answer := self._setup.answers.get(held.answer_key)) is None:
            return held
        before = self._progress.waits[call.id][1]
        text = answer.result if answer.approved else answer.reason
        return ToolOutput(before + text, is_error=not answer.approved)

    def _waiting_call(self, call: ToolCall) -> HeldCall:
        wait = self._progress.waits[call.id][0]
        return HeldCall(call.id, call.name, _parse(call.arguments) or {}, "", wait)

    def _check(self, call: ToolCall) -> ToolRun | HeldCall | ToolOutput:
        tool = self._toolbox.tools.get(call.name)
        if tool is None:
            offered = [schema.name for schema in self._toolbox.schemas]
            return _error(f"Unknown tool {call.name!r}.{suggest(call.name, offered)}")
        arguments, note = _parse(call.arguments), ""
        if arguments is None:
            return _error(f"The arguments must be a JSON object, not {call.arguments[:200]!r}.")
        answer = self._setup.answers.get(call.id)
        if answer and not answer.approved:
            return _error(f"This call was rejected, and not run. {answer.reason}".strip())
        if answer and answer.arguments is not None and answer.arguments != arguments:
            arguments = answer.arguments
            note = f"[A person changed the arguments of this call to {encode(arguments)}.]\n"
        decision = self._toolbox.decide(tool, arguments)
        if decision.verdict == "deny":
            return _error(f"{note}This call was denied, and not run. {decision.reason}".strip())
        if decision.verdict == "ask" and not answer:
            return HeldCall(call.id, call.name, arguments, decision.reason)
        return ToolRun(call, tool, arguments, only_reads=decision.only_reads, note=note)

    async def _run_batch(self, batch: list[ToolRun], limit: int) -> None:
        """Journal the calls as started, start them, and wait for all that is running."""
        if batch:
            starting = (run.call.id for run in batch if run.call.id not in self._progress.started)
            self._progress.started += tuple(starting)
            self._collect_finished(limit)
            await self._history.save_checkpoint()
            self._interruptible.check()
            for run in batch:
                self._start(run)
        elif self._runs:
            await self._history.save()
        await self._gather(limit)

    def _start(self, run: ToolRun) -> None:
        self._runs[run.call.id] = run
        reach = self._toolbox.reach(run.tool, run.arguments)
        run.start(self._turn, reach, self._emit)

    async def _gather(self, limit: int) -> None:
        while self._runs:
            finished = self._collect_finished(limit)
            # A read's result waits for the next write, unless a running action would delay it.
            if finished and not all(run.only_reads for run in (*finished, *self._runs.values())):
                await self._history.save_checkpoint()
            elif self._runs:
                tasks = [run.task for run in self._runs.values()]
                async with self._interruptible:
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)

    def _collect_finished(self, limit: int) -> list[ToolRun]:
        finished = [run for run in self._runs.values() if run.task.done()]
        for run in finished:
            self._collect(run, limit)
        return finished

    def _collect(self, run: ToolRun, limit: int) -> None:
        del self._runs[run.call.id]
        output = run.output()
        if run.suspended:
            self._suspended[run.call.id] = run.suspended.trouble
            self._held += run.suspended.held
        elif output.wait:
            self._progress.waits[run.call.id] = output.wait, output.text
            self._held.append(self._waiting_call(run.call))
        else:
            self._history.add(to_result(run.call, output, limit))

    def _answer(self, call: ToolCall, output: ToolOutput, limit: int) -> None:
        self._history.add(to_result(call, output, limit))
        announce_end(call, output, self._emit)


def _batches(ready: list[ToolRun], running: list[ToolRun]) -> list[list[ToolRun]]:
    """Return the calls in batches that run one after another. The first may be empty.

    Calls that use the workspace's files keep their order, or a test run could miss the edit that
    came before it. Among them, only reads in a row or commands in a row run side by side.
    """
    batches: list[list[ToolRun]] = [[]]
    last, uses = [], {run.tool.file_use for run in running} - {None}  # by the newest batch
    for run in ready:
        use = run.tool.file_use
        if run.tool.runs_last(run.arguments):
            last.append(run)
        elif use is None:
            batches[0].append(run)
        else:
            if uses - {use} or "write" in uses:
                batches.append([])
            batches[-1].append(run)
            uses = {use}
    return [*batches, last] if last else batches


def _identity(call: ToolCall) -> tuple[str, str, str]:
    return call.id, call.name, call.arguments


def _error(text: str) -> ToolOutput:
    return ToolOutput(text, is_error=True)


def _parse(arguments: str) -> dict[str, Any] | None:
    try:
        value = json.loads(arguments) if arguments.strip() else None
    except (ValueError, RecursionError):
        return None
    return {} if value is None else value if isinstance(value, dict) else None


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
        self.suspended: SuspendedError | None = None

    def start(self, turn: Parent, reach: Reach, emit: Emit) -> None:
        self._emit, self._thread = emit, threading.get_ident()
        context = dataclasses.replace(
            turn.setup.context, call_id=self.call.id, _on_progress=self._progress, _may_reach=reach
        )
        emit(ToolStarted(self.call.id, self.call.name))
        self.task = asyncio.create_task(self._run(turn, context))

    def output(self) -> ToolOutput:
        """Return the result for the model. Raises instead if the store failed during the call."""
        if self._store_error:
            raise self._store_error
        return self.end(_CANCELLED)

    def end(self, output: ToolOutput) -> ToolOutput:
        """End with this output, unless the run has one already."""
        if self._output is None:
            self._output = replace(output, text=self._note + output.text) if self._note else output
            if not (output.wait or self.suspended):
                announce_end(self.call, self._output, self._emit)
        return self._output

    async def _run(self, turn: Parent, context: ToolContext) -> None:
        deadline = None
        try:
            async with turn.setup.clock.timeout(self.tool.timeout or None) as deadline:
                with tool_span(self.call.id), calling_from(turn):
                    output = await self.tool.call(self.arguments, context)
        except SuspendedError as suspended:
            self.suspended, output = suspended, ToolOutput("")
        except (Exception, SystemExit) as error:
            log.debug("The tool %s raised.", self.call.name, exc_info=True)
            if isinstance(error, StoreError | LeaseLostError):
                self._store_error = error
            text = error_for_model(self.tool, error)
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
            log.warning("The tool %s was cancelled, and has not stopped.", run.call.name)


def announce_end(call: ToolCall, output: ToolOutput, emit: Emit) -> None:
    if output.is_error:
        emit(ToolFailed(call.id, call.name, output.text))
    else:
        emit(ToolSucceeded(call.id, call.name, output.text, output.metadata))
