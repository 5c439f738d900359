"""`Runtime`, through which every frontend reaches routines and conversations.

A method that writes imports its work when called, so that a command that reads starts quickly.
"""

from __future__ import annotations

import asyncio
import builtins
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast

from wakeful.agents.base import BaseAgent
from wakeful.agents.traffic import Traffic
from wakeful.core.clock import Clock
from wakeful.core.codec import new_id
from wakeful.core.durations import Duration, to_seconds
from wakeful.core.errors import NotFoundError, UsageError
from wakeful.core.events import AnyEvent, Event
from wakeful.core.logs import log
from wakeful.core.messages import Message
from wakeful.core.sandbox import reserved
from wakeful.core.settings import load_settings
from wakeful.core.worktree import Diff
from wakeful.routines.state import PROVISIONAL, Routine, Tick
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.event_bus import EventBus
from wakeful.runtime.internal.api import Internal
from wakeful.runtime.operations import Operations, prune_if_untended
from wakeful.runtime.registry import DEFAULT, Registry
from wakeful.runtime.services import Services, Write
from wakeful.runtime.views import (
    AlertInfo,
    Approval,
    RoutineInfo,
    TickInfo,
    approval_info,
    routine_info,
    tick_info,
)
from wakeful.store import approvals, reports, routines, ticks, turns
from wakeful.store.outbox import Report
from wakeful.store.query import Tx
from wakeful.store.store import Store

if TYPE_CHECKING:
    from wakeful.models.base import Model
    from wakeful.routines.presets import Preset, When
    from wakeful.runtime.conversation import Conversation
    from wakeful.runtime.keywords import EditKeywords, JobKeywords, SettingKeywords

T = TypeVar("T")
Destination = str | Callable[..., Any]
AnyAgent = BaseAgent | Callable[..., Awaitable[Any]]

_LETTING_GO = 2.0  # how long `remove` waits for a running tick to end in good order


class Runtime(Operations):
    """Stores routines and conversations, and runs them while it serves. Use it with `async with`.

    Given a `scope`, a method treats what belongs to any other scope, or to none, as not existing.

    Args:
        agent: An `Agent`, an `async def (prompt: str) -> str`, a `PerScope`, or a mapping of
            names to those. With none, it runs the routines that were made on the command line.
        db: A path or a `postgresql://` URL. By default, the store in the home folder.
        notify: The default destinations: URLs, or callables that take a `Report`.
        name: This worker's name, which gives it a child of each per-replica routine.
        judge_model: Judges the conditions of agents that are callables.
        clock: For tests, a `VirtualClock`.
        settings: Any other setting, such as `concurrency=10` or `min_interval="5s"`.
    """

    def __init__(
        self,
        agent: AnyAgent | Mapping[str, AnyAgent] | None = None,
        *,
        db: str | os.PathLike[str] | None = None,
        notify: Destination | Sequence[Destination] | None = None,
        name: str | None = None,
        judge_model: str | Model | None = None,
        clock: Clock | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        judge_name = judge_model if isinstance(judge_model, str) else None
        location = None if db is None else os.fspath(db)
        self._settings = load_settings(db=location, judge_model=judge_name, **settings)
        self._given = _given(agent, judge_model or self._settings.judge_model)
        self._notify, self._name, self._clock = notify, name, clock or Clock()
        self.internal = Internal(self._settings, self._clock)
        self._has_written = False

    async def __aenter__(self) -> Self:
        internal, settings, clock = self.internal, self.internal.settings, self._clock
        if internal._open:
            raise UsageError("This runtime is already open.")
        worker = new_id("worker", 6)
        event_bus = self._event_bus = EventBus(worker)
        registry = Registry(
            self._given,
            home=settings.home,
            replica=self._name,
            read_timeout=settings.model_timeout,
            clock=clock,
            elsewhere=internal.agents_elsewhere,
        )
        reserved.hide_store(settings.home, settings.db)
        store = Store(
            settings.db, clock, worker=worker, publish=self._committed, writers=settings.db_writers
        )
        services = internal._open = Services(
            worker, settings, clock, store, registry, event_bus, Traffic(clock), _run_slash_command
        )
        self._has_written = False
        try:
            if self._notify is not None:
                from wakeful.runtime.control.create import name_destinations

                notify = name_destinations(services, _several(self._notify), "runtime")
                internal._open = services.notifying(notify)
                internal.settings = internal._open.settings
            await store.read(lambda tx: None)  # a store that cannot be opened says so now
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        services = self._services
        try:
            if self.internal._started:
                await self.internal._started.aclose()
            await services.registry.aclose()
            if self._has_written:  # one that only looked never writes
                await prune_if_untended(services)
        finally:
            self.internal._started = self.internal._open = None
            await services.store.aclose()

    def _committed(self, event: Event) -> None:
        self._has_written = True
        self._event_bus.publish(event)

    @property
    def _services(self) -> Services:
        return self.internal._services

    # Running

    async def serve(self) -> None:
        """Run whatever is due and send the reports, until `shutdown` or the runtime closes.

        Cancelling it hands running work back at once.
        """
        await self.internal.serve()

    def shutdown(self) -> None:
        """Have `serve` take no new work, let running turns finish for `drain`, and return."""
        self.internal._worker.shutdown()

    def conversation(
        self,
        id: str,
        *,
        agent: str | None = None,
        scope: str | None = None,
        notify: Destination | Sequence[Destination] | None = None,
    ) -> Conversation:
        """Return the conversation with that id, which is stored once something is said in it."""
        to = (self._services.settings.notify or None) if notify is None else _several(notify)
        return self.internal.conversations.open(id, agent=agent, scope=scope, notify=to)

    def events(
        self, conversation: str | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[AnyEvent]]:
        """Watch what happens from now on, in any process: `async with runtime.events() as e`."""
        return cast(
            "AbstractAsyncContextManager[AsyncIterator[AnyEvent]]",
            self.internal.events(conversation),
        )

    # Routines

    async def add(self, routine: Preset) -> RoutineInfo:
        """Store a routine. The same one again changes nothing, so this can run at each start."""
        from wakeful.routines.presets import options_of

        drafted = await self.internal.routines.draft(routine.kind, options_of(routine))
        for note in drafted.notes:
            log.warning("%s: %s", drafted.spec.name, note)
        return routine_info((await self.internal.routines.store(drafted, restart=False)).routine)

    async def edit(self, name: str, /, **changes: Unpack[EditKeywords]) -> RoutineInfo:
        """Change only these options. None clears one, and `conversation` moves the routine.

        `scope` refuses a routine of another scope. It is also an option: a routine with no scope is
        given that one, and so is one that is moved to another `conversation`.
        """
        if (scope := changes.get("scope")) is not None and "conversation" not in changes:
            found = await self.internal.routines.find(name) if name.isprintable() else None
            if found is None or found.spec.scope:
                await self.get(name, scope=scope)
        edited = await self.internal.routines.edit(name, changes)
        for note in edited.notes:
            log.warning("%s: %s", name, note)
        return routine_info(edited.routine)

    async def enqueue(
        self,
        prompt: str,
        *,
        when: When = "now",
        key: str | None = None,
        deliver: bool = True,
        **options: Unpack[JobKeywords],
    ) -> RoutineInfo:
        """Run one turn in the background, with any of a preset's options. See `result`.

        A `key` that has been used before gives the job that it was used for.
        """
        return routine_info(
            await self.internal.routines.enqueue(prompt, when, key, deliver, dict(options))
        )

    async def result(self, name: str, *, scope: str | None = None) -> TickInfo | None:
        """Wait until a job or routine is no longer active. Gives its last tick, if it had one."""

        def look(tx: Tx) -> builtins.list[Tick] | None:
            state = routines.require(tx, name).state
            is_over = state.status != "active" and state.open_tick is None
            return ticks.newest(tx, name, 1) if is_over else None

        return await self._tick_found(name, scope, look, drive=False)

    async def get(self, name: str, *, scope: str | None = None) -> RoutineInfo:
        return routine_info(
            await self._services.store.read(lambda tx: routines.require(tx, name, scope))
        )

    async def list(
        self,
        *,
        scope: str | None = None,
        conversation: str | None = None,
        kind: str | None = None,
        status: str | None = None,
        after: str = "",
        limit: int | None = None,
    ) -> builtins.list[RoutineInfo]:
        """Return routines by name, follow-ups and jobs included.

        `after` a name gives the next page.
        """
        filters = {"scope": scope, "conversation": conversation, "kind": kind, "status": status}
        found = await self._services.store.read(
            lambda tx: routines.find(tx, after=after, limit=limit, live=False, **filters)
        )
        return [routine_info(each) for each in found]

    async def log(
        self,
        name: str,
        *,
        limit: int | None = None,
        before: int | None = None,
        scope: str | None = None,
    ) -> builtins.list[TickInfo]:
        """Return a routine's newest ticks, oldest first."""

        def read(tx: Tx) -> builtins.list[Tick]:
            routines.require(tx, name, scope)
            return ticks.newest(tx, name, limit, before=before)

        return [tick_info(each) for each in await self._services.store.read(read)]

    async def transcript(
        self, name: str, tick: int, *, scope: str | None = None
    ) -> builtins.list[Message]:
        """Return all that was said and done in one tick."""

        def read(tx: Tx) -> builtins.list[Message]:
            routines.require(tx, name, scope)
            if not 0 < tick < 2**62 or (found := ticks.get(tx, name, tick)) is None:
                raise NotFoundError(f"{name} has no tick {tick}.")
            return turns.transcript(tx, found.turn) if found.turn else []

        return await self._services.store.read(read)

    async def pause(
        self, name: str, *, duration: Duration | None = None, scope: str | None = None
    ) -> RoutineInfo:
        """Start no more ticks until `resume`, or for that long. A running tick finishes."""
        from wakeful.runtime.control import commands

        def end(tx: Tx) -> float | None:
            return None if duration is None else commands.time_after(tx, duration)

        return await self._change(name, scope, lambda tx: commands.pause(tx, name, until=end(tx)))

    async def resume(self, name: str, *, scope: str | None = None) -> RoutineInfo:
        """Renew the tick allowance and the failure count, and fire once."""
        from wakeful.runtime.control import commands

        return await self._change(name, scope, lambda tx: commands.resume(tx, name))

    async def stop(self, name: str, *, scope: str | None = None) -> RoutineInfo:
        """Interrupt it, and cancel its follow-ups. Its history stays."""
        from wakeful.runtime.control import commands

        return await self._change(name, scope, lambda tx: commands.stop(tx, name))

    async def fire(
        self, name: str, *, payload: str | None = None, wait: bool = False, scope: str | None = None
    ) -> TickInfo | None:
        """Run a tick now, whatever its precheck and watch say. `wait` gives that tick."""
        from wakeful.runtime.control import commands

        fired = await self._write(name, scope, lambda tx: commands.fire(tx, name, payload))
        if not wait:
            return None

        def look(tx: Tx) -> builtins.list[Tick] | None:
            state = routines.require(tx, name).state
            since = ticks.newest(tx, name, None, after=fired.state.number)
            mine = [tick for tick in since if tick.fired][:1]
            is_pending = mine[0].outcome == PROVISIONAL[0] if mine else state.fired_at is not None
            return None if is_pending else mine

        return await self._tick_found(name, scope, look, drive=True)

    async def wait(
        self,
        name: str,
        *,
        delay: Duration | None = None,
        pid: int | None = None,
        scope: str | None = None,
    ) -> RoutineInfo:
        """Have a goal sleep for a time, or until a process on its worker's machine exits."""
        from wakeful.runtime.control import commands

        if (delay is None) == (pid is None) or (pid is not None and pid <= 0):
            raise UsageError("Give either a delay or the id of a process to wait for.")
        seconds = None if delay is None else to_seconds(delay)
        return await self._change(
            name, scope, lambda tx: commands.wait(tx, name, seconds=seconds, pid=pid)
        )

    async def push(self, name: str, text: str, *, scope: str | None = None) -> int:
        """Add to a routine's backlog, and give its length. Each tick takes the oldest item."""
        from wakeful.runtime.control import commands

        return await self._write(name, scope, lambda tx: commands.push(tx, name, text))

    async def remove(self, name: str, *, scope: str | None = None) -> None:
        """Stop a routine and delete it, with its history and its follow-ups.

        Its worktree and branch go too, unless they hold unmerged work, which is logged.
        """
        if (await self.get(name, scope=scope)).running:
            await self.stop(name, scope=scope)
            with suppress(TimeoutError):  # its worker then loses the lease instead
                async with asyncio.timeout(_LETTING_GO):
                    await self.result(name, scope=scope)
        await self.internal.routines.remove(name, scope)

    async def diff(self, name: str, *, scope: str | None = None) -> Diff:
        """Return the work in a routine's worktree that is not merged yet, committed or not."""
        await self.get(name, scope=scope)
        return await self.internal.routines.diff(name)

    # Approvals, questions, events and reports

    async def approvals(self, *, scope: str | None = None) -> builtins.list[Approval]:
        """Return the approvals and questions that wait for a person, oldest first."""
        pending = await self._services.store.read(approvals.pending)
        return [approval_info(each) for each in pending if scope in (None, each.scope)]

    async def approve(
        self,
        id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        scope: str | None = None,
        always: bool = False,
    ) -> str | None:
        """Let the call run, once. Edited `arguments` are checked against the policy again.

        With `always`, the narrowest rule that allows the call joins its routine and is returned.
        """
        from wakeful.runtime.control import answers
        from wakeful.runtime.control.always import approve_always

        edited = None if arguments is None else dict(arguments)
        if always and edited is not None:
            raise UsageError("A call with edited arguments can be approved only once.")
        if always:
            return await self._services.store.write(lambda tx: approve_always(tx, id, scope=scope))
        await self._services.store.write(lambda tx: answers.approve(tx, id, edited, scope=scope))
        return None

    async def reject(self, id: str, reason: str = "", *, scope: str | None = None) -> None:
        """Refuse a call, or decline to answer a question. The agent is told, and goes on."""
        from wakeful.runtime.control import answers

        await self._services.store.write(lambda tx: answers.reject(tx, id, reason, scope=scope))

    async def answer(self, id: str, text: str, *, scope: str | None = None) -> None:
        """Answer a question that an agent put with the `ask` tool."""
        from wakeful.runtime.control import answers

        await self._services.store.write(lambda tx: answers.answer(tx, id, text, scope=scope))

    async def resolve(self, key: str, result: object = None, *, scope: str | None = None) -> bool:
        """Give a result to the calls that returned `Pending(key)`, and return whether any waited.

        If none does, the result is kept for a week, for the next one. It is text, or data that
        the model is shown as JSON. Each scope has its own keys. With no `scope`, the result goes
        to whichever scope waits for the key, and `ConflictError` is raised if several do.
        """
        from wakeful.runtime.control import answers
        from wakeful.tools.function import to_output

        output = to_output(result)
        if output.wait or output.images:
            raise UsageError("An event's result is text or data, not an Image or a Pending.")
        resolve = partial(answers.resolve, key=key, result=output.text, scope=scope)
        return await self._services.store.write(resolve)

    async def reports(
        self,
        *,
        routine: str | None = None,
        scope: str | None = None,
        limit: int = 100,
        search: str | None = None,
        unread: bool = False,
        before: str | None = None,
    ) -> builtins.list[Report]:
        """Return the newest reports, oldest first, whether or not they had a destination.

        `search` is a phrase of the text, in any case. `before` a report's id gives the next page.
        """
        wanted = reports.Filter(routine=routine, scope=scope, search=search, unread=unread)

        def read(tx: Tx) -> builtins.list[reports.Listed]:
            number = None if before is None else reports.number_of(tx, before)
            return reports.newest(tx, wanted, limit, before=number)

        return [each.report for each in reversed(await self._services.store.read(read))]

    async def mark_read(self, ids: str | Sequence[str], *, scope: str | None = None) -> int:
        """Mark the reports with these ids as read. Returns how many were unread."""
        several = [ids] if isinstance(ids, str) else ids
        return await self._services.store.write(lambda tx: reports.mark_read(tx, several, scope))

    # Alerts

    async def alerts(
        self, *, routine: str | None = None, scope: str | None = None
    ) -> builtins.list[AlertInfo]:
        """Return the open alerts, by routine."""
        from wakeful.runtime.control import alerts
        from wakeful.store.status import Within

        find = partial(alerts.find, within=Within(scope), routine=routine)
        return await self._services.store.read(find)

    async def ack(
        self, name: str, *, key: str | None = None, scope: str | None = None
    ) -> builtins.list[AlertInfo]:
        """Stop the reminders of a routine's alerts, or of one, until it gets worse."""
        from wakeful.runtime.control import alerts

        return await self._write(name, scope, lambda tx: alerts.acknowledge(tx, name, key))

    async def snooze(
        self, name: str, duration: Duration, *, key: str | None = None, scope: str | None = None
    ) -> builtins.list[AlertInfo]:
        """Put off the next reminder of a routine's alerts, or of one."""
        from wakeful.runtime.control import alerts

        return await self._write(name, scope, lambda tx: alerts.snooze(tx, name, duration, key))

    async def _write(self, name: str, scope: str | None, work: Callable[[Tx], T]) -> T:
        """Run `work` in a transaction that first checks that the routine is the scope's."""

        def write(tx: Tx) -> T:
            if scope is not None:
                routines.require(tx, name, scope)
            return work(tx)

        return await self._services.store.write(write)

    async def _change(
        self, name: str, scope: str | None, work: Callable[[Tx], Routine]
    ) -> RoutineInfo:
        return routine_info(await self._write(name, scope, work))

    async def _tick_found(
        self,
        name: str,
        scope: str | None,
        look: Callable[[Tx], builtins.list[Tick] | None],
        *,
        drive: bool,
    ) -> TickInfo | None:
        """Wait until `look` gives a list, following the routine if it is moved meanwhile."""

        def look_in(conversation: str, tx: Tx) -> builtins.list[Tick] | str | None:
            moved_to = routines.require(tx, name, scope).spec.conversation
            return look(tx) if moved_to == conversation else moved_to

        found: builtins.list[Tick] | str = (await self.get(name, scope=scope)).conversation
        while isinstance(found, str):
            found = await self.internal._worker.until(found, partial(look_in, found), drive=drive)
        return tick_info(found[0]) if found else None


def _several(given: Destination | Sequence[Destination]) -> Sequence[Destination]:
    return [given] if isinstance(given, str) or callable(given) else given


async def _run_slash_command(
    services: Services, context: TurnContext, text: str, write: Write | None
) -> str | None:
    """Run a tick's slash command. The dispatcher is imported here, since few routines need it."""
    from wakeful.runtime.slash.ticks import run_in_tick

    return await run_in_tick(services, context, text, write)


def _given(
    agent: AnyAgent | Mapping[str, AnyAgent] | None, judge_model: str | Model | None
) -> dict[str, BaseAgent]:
    def to_agent(each: object) -> BaseAgent:
        if isinstance(each, BaseAgent):
            return each
        if not callable(each):
            raise UsageError(f"An agent is an Agent or an async function, not {each!r}.")
        from wakeful.agents.external.function import FunctionAgent
        from wakeful.models.resolve import open_model

        judge = open_model(judge_model) if isinstance(judge_model, str) else judge_model
        return FunctionAgent(each, judge)

    if agent is None:
        return {}
    named = agent if isinstance(agent, Mapping) else {DEFAULT: agent}
    return {name: to_agent(each) for name, each in named.items()}
