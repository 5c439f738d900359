"""`Client`: the methods of `Runtime` for sync code, in a process that runs no agent."""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from typing import Concatenate, NamedTuple, ParamSpec, Self, TypeVar, Unpack

from anyio.from_thread import BlockingPortal, start_blocking_portal

from wakeful.core.durations import Duration, to_seconds
from wakeful.routines.presets import check_option
from wakeful.runtime.keywords import SettingKeywords
from wakeful.runtime.registry import DEFAULT
from wakeful.runtime.runtime import Destination, Runtime
from wakeful.runtime.views import TickInfo

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Runtime, P], Awaitable[T]],
) -> Callable[Concatenate[Client, P], T]:
    @functools.wraps(method)
    def call(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(lambda runtime: method(runtime, *args, **kwargs))

    return call


class _Connection(NamedTuple):
    portal: BlockingPortal
    runtime: Runtime
    stack: ExitStack


class Client:
    """Adds, steers and reads work from sync code. A `Runtime` that serves the store runs it.

    Its methods are those of `Runtime`, without `await`. It is safe to share between threads, and
    connects on first use in each process, so it can be made when a module is imported.

    Args:
        db: A path or a `postgresql://` URL. By default, the store in the home folder.
        agent: The name or names under which the serving runtime has its agents, if it names them.
        notify: The default destinations of the routines that it adds.
        settings: Any other setting, such as `min_interval="5s"`.
    """

    def __init__(
        self,
        db: str | os.PathLike[str] | None = None,
        *,
        agent: str | Sequence[str] = DEFAULT,
        notify: Destination | Sequence[Destination] | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        self._agents = (agent,) if isinstance(agent, str) else tuple(agent) or (DEFAULT,)
        for name in self._agents:
            check_option("agent", name)
        self._new_runtime = functools.partial(Runtime, db=db, notify=notify, **settings)
        self._new_runtime()  # a bad setting is refused now
        self._lock = threading.Lock()
        self._connections: dict[int, _Connection] = {}  # by process: a fork has no threads

    add = _blocking(Runtime.add)
    edit = _blocking(Runtime.edit)
    remove = _blocking(Runtime.remove)
    enqueue = _blocking(Runtime.enqueue)
    pause = _blocking(Runtime.pause)
    resume = _blocking(Runtime.resume)
    stop = _blocking(Runtime.stop)
    fire = _blocking(Runtime.fire)
    push = _blocking(Runtime.push)
    wait = _blocking(Runtime.wait)
    get = _blocking(Runtime.get)
    list = _blocking(Runtime.list)
    log = _blocking(Runtime.log)
    transcript = _blocking(Runtime.transcript)
    why = _blocking(Runtime.why)
    status = _blocking(Runtime.status)
    approvals = _blocking(Runtime.approvals)
    approve = _blocking(Runtime.approve)
    reject = _blocking(Runtime.reject)
    answer = _blocking(Runtime.answer)
    resolve = _blocking(Runtime.resolve)
    reports = _blocking(Runtime.reports)
    mark_read = _blocking(Runtime.mark_read)
    alerts = _blocking(Runtime.alerts)
    ack = _blocking(Runtime.ack)
    snooze = _blocking(Runtime.snooze)
    set_budget = _blocking(Runtime.set_budget)
    clear_budget = _blocking(Runtime.clear_budget)
    budgets = _blocking(Runtime.budgets)
    usage = _blocking(Runtime.usage)
    memory = _blocking(Runtime.memory)
    remember = _blocking(Runtime.remember)
    forget = _blocking(Runtime.forget)
    remove_scope = _blocking(Runtime.remove_scope)

    def result(
        self, name: str, *, scope: str | None = None, timeout: Duration | None = None
    ) -> TickInfo | None:
        """Wait as `Runtime.result` does. After `timeout`, raise `TimeoutError`; the job goes on."""
        seconds = None if timeout is None else to_seconds(timeout, "timeout")
        return self._run(lambda it: asyncio.wait_for(it.result(name, scope=scope), seconds))

    def send(
        self,
        conversation: str,
        text: str,
        *,
        agent: str | None = None,
        scope: str | None = None,
        key: str | None = None,
    ) -> None:
        """Store a person's message, as `Conversation.send` does. The reply comes as a report."""
        self._run(
            lambda it: it.conversation(conversation, agent=agent, scope=scope).send(text, key=key)
        )

    def close(self) -> None:
        """Close the store and end the client's thread. A later call connects again."""
        with self._lock:
            if connection := self._connections.pop(os.getpid(), None):
                connection.stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, work: Callable[[Runtime], Awaitable[T]]) -> T:
        with self._lock:
            if (pid := os.getpid()) not in self._connections:
                self._connections[pid] = self._connect()
            portal, runtime, _ = self._connections[pid]
        return portal.call(work, runtime)

    def _connect(self) -> _Connection:
        runtime = self._new_runtime()
        runtime.internal.agents_elsewhere = self._agents
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            stack.callback(portal.call, portal.stop, True)  # cancels the calls that still wait
            stack.enter_context(portal.wrap_async_context_manager(runtime))
            return _Connection(portal, runtime, stack.pop_all())
