"""The turn: ask the model, run the tools that it calls, and repeat until it answers or is stopped.

Each step is journalled before anything acts on it, so a turn can be picked up from any write.
A turn knows nothing of routines or the store: see `agents/base.py` for what it is handed.

`Turn._work` is the loop. `model_calls.py` calls the model and compacts, `tool_calls.py` runs the
tools, and `journal.py` has what is written.

A step first writes the response, with the calls that are about to start. The result of a call that
acts is written as soon as it has one. After a crash the turn is built again from those writes. A
call that had started and has no result runs again only if it just reads or is idempotent; otherwise
the model is told that its outcome is unknown. If a call needs approval, no more of the step's calls
start: the turn ends as `awaiting_approval`, and is later built again with the answers. It ends in
the same way if a call has run and waits for its result.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from wakeful.agents.base import BaseTurn, HeldCall, TurnResult, TurnSetup, parking_reason
from wakeful.agents.config import AgentConfig, check_effort
from wakeful.agents.journal import History, Progress, Stopwatch
from wakeful.agents.mending import CALL_AS_TEXT, CORRECTIONS, Mending, Slip, stuck_on_memory
from wakeful.agents.model_calls import ModelClient
from wakeful.agents.observers import emitter
from wakeful.agents.output import OUTPUT_RETRIES, InvalidOutputError, Output, correction
from wakeful.agents.parent import Parent
from wakeful.agents.results import ReadResult
from wakeful.agents.stop_policies import Statistics, Timeout
from wakeful.agents.tool_calls import ToolCalls
from wakeful.agents.toolbox import Toolbox
from wakeful.core.background import process_scope
from wakeful.core.errors import (
    BudgetReservedError,
    BudgetSpentError,
    Failure,
    LeaseLostError,
    ModelError,
    StoreError,
    describe_error,
)
from wakeful.core.events import (
    AutoContinued,
    ContextCleared,
    ModelSwitched,
    TurnEnded,
    TurnOutcome,
    TurnStarted,
)
from wakeful.core.interrupts import Interrupt, Interruptible
from wakeful.core.logs import log
from wakeful.core.messages import AssistantMessage, Message, UserMessage, in_request_order
from wakeful.models.base import Model
from wakeful.models.tokens import estimate_tokens
from wakeful.tools.base import Tool

_CONTINUE = (
    "Your reply was cut off by the output limit, and no tool call in it was run. "
    "Continue exactly where it stopped, without repeating anything."
)
_ANSWER_REASONS = {"length": "output_limit", "refusal": "refusal"}
_UNFINISHED_OUTPUT = {"length": "It was cut off by the output limit.", "refusal": "It refused."}


class Ending(Struct, frozen=True):
    outcome: TurnOutcome
    reason: str | None = None
    error: Failure | None = None
    held: tuple[HeldCall, ...] = ()


class Turn(BaseTurn):
    """One turn of a model with tools. Its commands may be given at any moment."""

    def __init__(self, config: AgentConfig, setup: TurnSetup) -> None:
        self._setup, self._stop, self._auto_continue = setup, config.stop, config.auto_continue
        checkpoint = setup.checkpoint
        self._progress = progress = Progress.restore(checkpoint) if checkpoint else Progress()
        self._stopwatch = Stopwatch(progress, setup.clock)
        self._emit = emit = emitter(setup.id or progress.turn, setup, config.observers)
        self._history = History(setup.history, setup.journal, self._stopwatch.checkpoint)
        self._toolbox = Toolbox(config, setup, emit)
        self._interruptible = Interruptible()
        self._client = client = ModelClient(
            config,
            setup,
            emit,
            toolbox=self._toolbox,
            history=self._history,
            progress=progress,
            stopwatch=self._stopwatch,
            interruptible=self._interruptible,
        )
        self._calls = ToolCalls(
            Parent(config, setup, self._toolbox, progress),
            emit,
            history=self._history,
            interruptible=self._interruptible,
        )
        self._read_result = ReadResult(self._history, lambda: client.window)
        self._waiting: list[UserMessage] = []
        self._replacement: Sequence[Message] | None = None
        self._over = False
        self._output = config.output
        self._value: object = None  # the validated answer, as an instance of its type

    @property
    def messages(self) -> list[Message]:
        """The history, as the next request would hold it."""
        return in_request_order(self._history.messages)

    # Commands

    def send(self, message: UserMessage) -> bool:
        """Add a message before the next model call. False if the turn is already over."""
        if not self._over:
            self._waiting.append(message)
        return not self._over

    def cancel(self, reason: str = "cancelled") -> None:
        self._waiting.clear()
        self._interruptible.interrupt("cancelled", reason)

    def clear(self) -> bool:
        return self.replace(())

    def replace(self, messages: Sequence[Message]) -> bool:
        """Cancel the turn, and then replace the history. False if the turn is already over."""
        self._replacement = tuple(messages)
        self.cancel()
        return not self._over

    def switch_model(self, model: Model) -> None:
        self._client.use(model)
        if not self._over:
            self._emit(ModelSwitched(model.name, self._client.window))

    def set_effort(self, effort: str | None) -> None:
        self._client.effort = check_effort(effort)

    def update_tools(self, tools: Sequence[Tool]) -> None:
        """Offer these tools instead of the agent's own tools, from the next step."""
        self._toolbox.own = tuple(tools)

    def update_instructions(self, server: str, text: str) -> None:
        """Replace what the system prompt says about a server, from the next step."""
        self._toolbox.server_instructions[server] = text

    # The loop

    async def run(self) -> TurnResult:
        self._stopwatch.start()
        self._emit(TurnStarted(resumed=bool(self._setup.checkpoint)))
        ending = Ending("cancelled", "abandoned")  # unless it gets further
        try:
            async with process_scope():
                ending = await self._finish(self._recorded_ending() or await self._run_guarded())
        except Exception as error:
            ending = _failed(Failure("error", describe_error(error)))
            raise
        finally:
            self._over = True
            try:
                await self._calls.discard()
            finally:
                result = self._announce(ending)
        return result

    async def _work(self) -> Ending:
        progress, stop = self._progress, self._stop
        if not self._setup.checkpoint:
            progress.prompt_at = len(self._history.messages) - 1
        while True:
            await self._refresh_tools()
            # Only a resumed turn finds a step open: its response is in, and its calls are next.
            finish = "tool_calls" if progress.step_open else await self._ask_model()
            if held := await self._calls.run(self._client.window):
                self._interruptible.check()
                return Ending("awaiting_approval", parking_reason(held), held=held)

            stats = self._close_step()
            answered = not stats.last_calls and not progress.unfinished
            if answered and self._output:
                if problem := self._read_output(self._output, finish):
                    if stop.check(stats) or not self._correct_output(problem, finish):
                        message = f"The model gave no valid output. {problem}"
                        return await self._fail_finally(message, "invalid_output")
                    answered = False
            elif answered and finish not in _ANSWER_REASONS and (slip := self._mend_answer()):
                answered = bool(stop.check(stats)) or not self._correct(slip)
                if answered and slip == "call_as_text":
                    return await self._fail_finally(CALL_AS_TEXT)
            if answered:
                if reason := stop.check(stats, final_answer=True):
                    return Ending("stopped", reason)
                if not self._waiting or stop.check(stats):
                    return Ending("completed", _ANSWER_REASONS.get(finish))
            self._interruptible.check()
            reason = stop.check(stats)
            if reason and stuck_on_memory(reason, stats.last_calls):
                # The answer matters more than the note that could not be saved.
                if progress.mending.early_answer and not self._output:
                    progress.text = progress.mending.early_answer
                    return Ending("completed")
                if self._correct("memory_errors"):
                    progress.error_streak, progress.rounds = 0, ()
                    stats = replace(stats, error_streak=0, rounds=())
                    reason = stop.check(stats)
            if reason:
                return Ending("stopped", reason)

            if answered:
                progress.mending, progress.invalid_outputs = Mending(), 0
                progress.output = self._value = None
                self._admit_waiting()  # saved with the answer, so a resumed turn has a task
            elif finish == "length":
                self._emit(AutoContinued(progress.continued))
                self._history.add(UserMessage(_CONTINUE))
            for warning in stop.warnings(stats):
                self._history.add(UserMessage(warning))
            await self._history.save()

    async def _refresh_tools(self) -> None:
        async with self._interruptible:
            await self._toolbox.refresh(self._read_result)

    async def _ask_model(self) -> str:
        """Open a step with the model's response, and return its finish reason."""
        await self._client.compact_if_full(sum(map(estimate_tokens, self._waiting)))
        self._admit_waiting()
        await self._history.save()

        response = await self._client.respond(self._calls)
        message, finish, progress = response.message, response.finish, self._progress
        progress.continued = progress.continued + 1 if finish == "length" else 0
        if finish in ("length", "refusal") and message.calls:
            # Their arguments may be cut short, and the reasoning is signed together with them.
            message = AssistantMessage(message.text, id=message.id, model=message.model)
        goes_on = finish == "pause" or 0 < progress.continued <= self._auto_continue
        progress.open_step(message, unfinished=goes_on and not message.calls)
        self._history.add(message)
        if not message.calls:
            await self._calls.discard()
        return finish

    def _mend_answer(self) -> Slip | None:
        """Make `progress.text` the turn's answer. If there is no usable one, return why."""
        progress, mending = self._progress, self._progress.mending
        answer = mending.answer(progress.text)
        slip = mending.find_slip(answer, self._toolbox.tools, after_calls=progress.calls > 0)
        progress.text = "" if slip else answer
        return slip

    def _correct(self, slip: Slip) -> bool:
        """Tell the model what went wrong. Return False if it has been told already."""
        mending = self._progress.mending
        if slip in mending.corrected:
            return False
        mending.corrected += (slip,)
        self._history.add(UserMessage(CORRECTIONS[slip]))
        return True

    def _read_output(self, output: Output, finish: str) -> str | None:
        """Validate the answer, and keep its output. If it is not valid, return why."""
        progress, split = self._progress, self._setup.split_marker
        if finish in _UNFINISHED_OUTPUT:
            return _UNFINISHED_OUTPUT[finish]
        reply = progress.text.strip() or progress.mending.early_answer
        text, marker = split(reply) if split else (reply, "")
        if text or not marker:
            try:
                text, self._value, progress.output = output.read(text)
            except InvalidOutputError as error:
                return str(error)
        progress.text = f"{text}\n{marker}".strip()
        return None

    def _correct_output(self, problem: str, finish: str) -> bool:
        """Tell the model why its output is not valid. Return False if it gets no more tries."""
        self._progress.invalid_outputs += 1
        if finish in _UNFINISHED_OUTPUT or self._progress.invalid_outputs > OUTPUT_RETRIES:
            return False
        self._history.add(UserMessage(correction(problem)))
        return True

    async def _fail_finally(self, message: str, reason: str = "error") -> Ending:
        """Fail, and record that there is no model call to try again if the turn is resumed."""
        self._progress.ended, self._progress.ended_by = ("failed", reason), message
        await self._history.save_checkpoint()
        return Ending("failed", reason, Failure("error", message))

    def _admit_waiting(self) -> None:
        if self._waiting:
            self._history.add(_joined(self._waiting))
            self._waiting = []

    def _close_step(self) -> Statistics:
        progress = self._progress
        calls, results = self._history.last_step()
        progress.close_step(calls, results, keep_rounds=self._stop.keep_rounds)
        return Statistics(
            steps=progress.steps,
            calls=progress.calls,
            failed_calls=progress.failed_calls,
            error_streak=progress.error_streak,
            usage=progress.usage,
            cost_usd=progress.cost_usd,
            elapsed=self._stopwatch.read(),
            last_text=progress.text,
            last_calls=calls,
            last_results=tuple(results),
            rounds=progress.rounds,
            conversation=self._setup.context.conversation,
            messages=self._history.messages,
        )

    # Endings

    async def _run_guarded(self) -> Ending:
        """Run the loop under the time limit, and return an `Ending` for whatever ends it."""
        timer = None
        if limit := self._stop.time_limit:
            timer = self._setup.clock.call_later(
                max(limit - self._progress.elapsed, 0),
                lambda: self._interruptible.interrupt("stopped", Timeout.reason),
            )
        try:
            if not self._setup.checkpoint:
                self._history.close_earlier_calls()
                await self._history.save()
            return await self._work()
        except Interrupt as interrupt:
            return Ending(interrupt.outcome, interrupt.reason)
        except BudgetReservedError as error:
            return _failed(Failure("transient", str(error), cause="budget"))
        except BudgetSpentError as error:
            return Ending("stopped", "budget", Failure("error", str(error)))
        except ModelError as error:
            return _failed(error.failure)
        except Exception as error:
            if self._history.broken or isinstance(error, StoreError | LeaseLostError):
                raise
            log.debug("The turn failed.", exc_info=True)
            return _failed(Failure("error", describe_error(error)))
        finally:
            if timer:
                timer.cancel()

    def _recorded_ending(self) -> Ending | None:
        ended, message = self._progress.ended, self._progress.ended_by
        return Ending(*ended, Failure("error", message) if message else None) if ended else None

    async def _finish(self, ending: Ending) -> Ending:
        """Close the open calls, and save a checkpoint that says whether the turn can be resumed."""
        progress = self._progress
        if not progress.ended:
            # A failed turn keeps an open step for its next try; a new turn would close it.
            if ending.outcome not in ("awaiting_approval", "failed"):
                if progress.step_open:
                    await self._calls.close(self._client.window)
                    self._close_step()
                progress.ended = ending.outcome, ending.reason
                progress.ended_by = ending.error.message if ending.error else None
            await self._calls.discard()
            await self._history.save_checkpoint()
        if self._replacement is not None and not progress.ended:
            return await self._finish(Ending("cancelled", "cancelled"))
        while self._replacement is not None:
            messages, self._replacement = self._replacement, None
            await self._history.replace(messages)
            self._emit(ContextCleared())
        return ending

    def _announce(self, ending: Ending) -> TurnResult:
        done = self._progress
        outcome, reason, error = ending.outcome, ending.reason, ending.error
        self._emit(
            TurnEnded(outcome, reason, done.text, done.usage, done.cost_usd, error, done.output)
        )
        return TurnResult(
            outcome=outcome,
            reason=reason,
            text=done.text,
            output=self._value if self._setup.typed else done.output,
            usage=done.usage,
            cost_usd=done.cost_usd,
            error=error,
            steps=done.steps,
            calls=done.calls,
            failed_calls=done.failed_calls,
            held=ending.held,
            unanswered=tuple(self._waiting),
        )


class CompactionTurn(Turn):
    """Compacts the history and ends. Its text is the summary."""

    async def _work(self) -> Ending:
        ended = await self._client.compact()
        if ended is None:
            return Ending("completed", "nothing_to_compact")
        self._progress.text = ended.summary
        return _failed(Failure("error", ended.error)) if ended.error else Ending("completed")


def _failed(failure: Failure) -> Ending:
    return Ending("failed", "fatal_error" if failure.kind == "fatal" else failure.kind, failure)


def _joined(messages: Sequence[UserMessage]) -> UserMessage:
    return UserMessage(
        "\n\n".join(message.text for message in messages if message.text),
        tuple(image for message in messages for image in message.images),
        tuple(each for message in messages for each in message.ids),
    )
