"""Driving one routine in the foreground, with its follow-ups and reports, until it is over.

This process is an ordinary worker for one conversation, and holds no state of its own: another
worker may run the ticks, and any process may steer the routine. It shows what the store says.
"""

from __future__ import annotations

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from wakeful.cli.approval_prompt import ask, can_ask, say_how_to_answer
from wakeful.cli.live import DRAINING, catching_signals, showing, warn_of_unsent
from wakeful.cli.output import FAILED, FINISHED, INTERRUPTED, PAUSED, UNMET
from wakeful.cli.render import Renderer, spending
from wakeful.core.tasks import first_of
from wakeful.core.text import counted
from wakeful.routines import endings
from wakeful.routines.conditions import conditions
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import DAMAGED, Routine, State
from wakeful.routines.wording import status_words
from wakeful.runtime.event_bus import Subscription
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.views import Activity, Approval, routine_info, status_line

_FAILURES = ("consecutive_failures", "fatal_error", DAMAGED)
_BY_A_PERSON = "external_pause"
_REDRAW_EVERY = 0.25


@asynccontextmanager
async def in_foreground(runtime: Runtime, spec: RoutineSpec) -> AsyncIterator[Foreground]:
    """Watch a routine in the foreground.

    Enter before storing it, so that no event or signal is missed.
    """
    async with runtime.internal.events(spec.conversation) as events:
        foreground = Foreground(runtime, spec, events)
        try:
            with catching_signals(foreground.on_signal):
                yield foreground
        finally:
            foreground.screen.close()


class Foreground:
    def __init__(self, runtime: Runtime, spec: RoutineSpec, events: Subscription) -> None:
        self.screen = Renderer()
        self._runtime, self._internal, self._events = runtime, runtime.internal, events
        self._spec, self._name, self._conversation = spec, spec.name, spec.conversation
        self._signal: signal.Signals | None = None
        self._hurry = asyncio.Event()
        self._latest: Activity | None = None
        self._said: set[object] = set()

    def on_signal(self, number: signal.Signals) -> None:
        """Handle a signal.

        Ctrl-C and any second signal act at once; otherwise a running turn may finish.
        """
        if self._signal or number == signal.SIGINT:
            self._hurry.set()
        else:
            self._runtime.shutdown()
        self._signal = number
        if not self._hurry.is_set() and self._runtime.internal.running:
            self.screen.note(DRAINING)

    async def drive(self, start: State) -> int:
        """Run the routine until it is over, and return the exit code.

        `start` is its state as stored.
        """
        await first_of(self._internal.serve(self._conversation), self._follow(), self._interrupt())
        last = await showing(self._events, self.screen.show, self._look())
        self._sum_up(last)
        warn_of_unsent(last.unsent)
        return INTERRUPTED if self._signal else _exit_code(last.routine, self._spec, start)

    async def _interrupt(self) -> None:
        await self._hurry.wait()
        if self._signal == signal.SIGINT:
            await self._internal.routines.pause_now(self._name)

    async def _follow(self) -> None:
        """Show events, and stop to ask whenever a call waits, until there is nothing left to do."""
        while True:
            found = await showing(self._events, self.screen.show, self._until_over_or_asked())
            if self._is_over(found):
                return
            for approval in self._unasked(found):
                self._said.add(approval.id)
                self.screen.close()
                if not (can_ask() and await self._ask(approval)):
                    say_how_to_answer(approval)

    async def _until_over_or_asked(self) -> Activity:
        found: Activity = await first_of(
            self._until(lambda now: self._is_over(now) or bool(self._unasked(now))),
            self._keep_status(),
        )
        return found

    async def _ask(self, approval: Approval) -> bool:
        """Ask about an approval, and return False if the person gives no answer here."""
        is_moot = self._until(lambda now: approval not in now.approvals or self._is_over(now))
        return bool(await first_of(is_moot, ask(self._runtime, approval)))

    def _unasked(self, found: Activity) -> list[Approval]:
        return [each for each in found.approvals if each.id not in self._said][:1]

    async def _until(self, is_wanted: Callable[[Activity], bool]) -> Activity:
        def look(found: Activity) -> bool:
            self._latest = found
            return is_wanted(found)

        return await self._internal.conversations.wait_for(self._conversation, look, self._name)

    async def _look(self) -> Activity:
        return await self._internal.conversations.activity(self._conversation, self._name)

    def _is_over(self, found: Activity) -> bool:
        routine = found.routine
        if routine is None or routine.spec.conversation != self._conversation:
            return True
        state = routine.state
        if state.status == "stopped" or state.reason in (_BY_A_PERSON, DAMAGED):
            return (
                not found.running_here
            )  # a stop ends that tick at once, and a pause lets it finish
        return state.status != "active" and not (found.follow_ups or found.unsent)

    async def _keep_status(self) -> None:
        while True:
            await asyncio.sleep(_REDRAW_EVERY)
            if self._latest and _is_due(self._latest, self._internal.clock.now()):
                self._latest = await self._look()  # a start wakes no listener
            if (found := self._latest) and found.routine:
                self._explain_wait(found, found.routine)
                self.screen.status(self._status(found, found.routine))

    def _explain_wait(self, found: Activity, routine: Routine) -> None:
        if found.leased_elsewhere:
            self._say_once(
                "Standing by: another worker holds the lease. If it dies, this one takes over."
            )
        if routine.state.reason == _BY_A_PERSON:
            self._say_once(f"{self._name} is paused. The tick that is running finishes first.")
        elif routine.state.status != "active" and found.follow_ups:
            self._say_once("Waiting for its follow-ups. Ctrl-C leaves them for `wakeful worker`.")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.screen.note(text)

    def _status(self, found: Activity, routine: Routine) -> str:
        now = self._internal.clock.now()
        if routine.state.status != "active" and found.follow_ups:
            routine = min(found.follow_ups, key=lambda each: each.due_at or now)
        parts = [status_line(routine_info(routine), now), self._spent()]
        if found.unsent:
            parts.append(f"sending {counted(found.unsent, 'report')}")
        return " · ".join(filter(None, parts))

    def _spent(self) -> str:
        return spending(self.screen.usage, self.screen.cost)

    def _sum_up(self, last: Activity) -> None:
        name, routine = self._name, last.routine
        if routine is None:
            return self.screen.note(f"{name} was removed.", "bold")
        state = routine.state
        stands = status_words(state.status, state.reason, endings.met(routine))
        status = "still active" if state.status == "active" else stands
        ticks = counted(state.ticks, "tick") + (f", {state.failed} failed" if state.failed else "")
        self.screen.note(" · ".join(filter(None, [f"{name}: {status}", ticks, self._spent()])))
        if state.reason == _BY_A_PERSON:
            self.screen.note(f"To go on, run the same command again, or: wakeful resume {name}")
        elif state.status == "active" or last.follow_ups:
            self.screen.note("What is left runs under any worker: wakeful worker")
        return None


def _is_due(found: Activity, now: float) -> bool:
    mine = filter(None, (found.routine, *found.follow_ups))
    return any(at <= now for each in mine if (at := each.state.retry_at or each.due_at))


def _exit_code(routine: Routine | None, spec: RoutineSpec, start: State) -> int:
    """Return the exit code for a routine that was started with `spec`, and is None if removed."""
    if routine is None:
        return UNMET if conditions(spec) else FINISHED
    state = routine.state
    if state.status == "paused":
        return FAILED if state.reason in _FAILURES else PAUSED
    only_failed = state.failed > start.failed and state.succeeded == start.succeeded
    if state.status == "done" and (only_failed or state.reason in ("failed", "interrupted")):
        return FAILED
    if conditions(routine.spec) or conditions(spec):  # one that was taken away was never shown
        return FINISHED if endings.met(routine) else UNMET
    is_unverified = routine.spec.check and state.streak  # its last tick failed
    return UNMET if is_unverified else FINISHED
