"""The code that a worker has: the agents and callables it was given, and the agents it builds."""

from __future__ import annotations

import inspect
import socket
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wakeful.agents.base import BaseAgent
from wakeful.agents.connections import ConnectionPool
from wakeful.agents.per_scope import PerScope
from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import ApplicationCall, Clock
from wakeful.core.codec import encode
from wakeful.core.errors import UsageError, WakefulError, describe_error, suggest
from wakeful.core.logs import log
from wakeful.core.options import Function
from wakeful.core.text import mask_passwords
from wakeful.core.threads import in_thread
from wakeful.models.base import Model, ModelSpec
from wakeful.routines.requirements import BUILT, Capabilities, Requirements, on_host

if TYPE_CHECKING:
    from wakeful.tools.base import Tool, ToolContext

DEFAULT = "default"
_IDLE_AGENTS = 16  # kept connected, so that the next tick finds its MCP servers running
_FACTORY_TIME = 30.0


class StillRunningError(WakefulError):
    """A callable has not returned from a call that was given up on."""


class Registry:
    def __init__(
        self,
        given: Mapping[str, BaseAgent],
        *,
        home: Path,
        replica: str | None,
        read_timeout: float = 0,
        clock: Clock | None = None,
        elsewhere: Sequence[str] = (),
    ) -> None:
        """`elsewhere` names agents for which work may be stored, and that other processes run."""
        self.given = dict(given)
        self.names = (*given, *elsewhere)
        self._clock = clock or Clock()
        self._pool = ConnectionPool()
        self._warned: set[str] = set()
        self.replica = replica
        self.callables: dict[str, Function] = {}
        self.tools: dict[str, dict[str, Tool]] = {}  # by the conversation that was handed them
        self._home, self._read_timeout = home, read_timeout
        self._built: dict[str, BaseAgent] = {}  # the most recently used comes last
        self._in_use: Counter[str] = Counter()
        self._models: dict[ModelSpec, Model] = {}
        self._probe_sets = {""}
        self._capabilities: Capabilities | None = None
        self._in_threads: set[tuple[str, str]] = set()

    @property
    def capabilities(self) -> Capabilities:
        # An application's runtime leaves the command line's routines to the command line.
        agents = [f"agent:{name}" for name in self.given] if self.names else [BUILT]
        self._capabilities = self._capabilities or Capabilities(
            agents=frozenset(["", *agents]),
            callables=frozenset(self._probe_sets),
            replicas=frozenset(["", self.replica or "", on_host(socket.gethostname())]),
        )
        return self._capabilities

    def can(self, wanted: Requirements) -> bool:
        return self.capabilities.meet(wanted)

    def register(self, callables: Mapping[str, Function], probes: Sequence[str] = ()) -> None:
        """Keep a routine's callables. `probes` are the keys of its probes that are callables.

        Every subset of them is offered, since an edit in any process may clear one.
        """
        self.callables |= callables
        known = [key for key in probes if key in self.callables]
        subsets = {" ".join(keys) for n in range(len(known)) for keys in combinations(known, n + 1)}
        if not subsets <= self._probe_sets:
            self._probe_sets |= subsets
            self._capabilities = None

    async def call(self, key: str, argument: object, *, caller: str, always: bool = False) -> Any:
        """Call an application's function, with the argument if it needs one or `always`.

        A sync function gets a thread of its own. A thread cannot be ended, so while one hangs,
        further calls for the same `caller` raise StillRunningError rather than add threads.
        """
        function = self.callables[key]
        arguments = [argument] if always or _needs_an_argument(function) else []
        return await self._call(function, arguments, (key, caller))

    async def _call(self, function: Function, arguments: list[Any], call: tuple[str, str]) -> Any:
        if inspect.iscoroutinefunction(function):
            value = function(*arguments)
        elif call in self._in_threads:
            raise StillRunningError(f"An earlier call of {call[0]} has not returned.")
        else:
            value = await in_thread(partial(self._call_in_thread, call, function, arguments))
        with ApplicationCall():
            return await value if inspect.isawaitable(value) else value

    def _call_in_thread(self, call: tuple[str, str], function: Function, given: list[Any]) -> Any:
        self._in_threads.add(call)
        try:
            return function(*given)
        finally:
            self._in_threads.discard(call)

    def given_name(self, name: str | None) -> str:
        """Return which of the given agents a caller means."""
        if name is None and len(self.names) == 1:
            return self.names[0]
        if (name or DEFAULT) in self.names:
            return name or DEFAULT
        if name is None:
            raise UsageError(f"Say which agent answers: {', '.join(self.names)}.")
        raise UsageError(f"The runtime has no agent named {name!r}.{suggest(name, self.names)}")

    def model(self, spec: ModelSpec, agent: BaseAgent | None = None) -> Model:
        """Return the model for a spec, under the key of the agent that uses it if that has one."""
        from wakeful.models.resolve import open_model

        if own := agent and agent.own_model(spec):
            return own
        if spec not in self._models:
            self._models[spec] = open_model(spec, read_timeout=self._read_timeout)
        return self._models[spec]

    @asynccontextmanager
    async def agent(
        self, spec: AgentSpec, context: ToolContext | None = None, *, may_act: bool = True
    ) -> AsyncIterator[BaseAgent | None]:
        """Open the agent that the spec describes, or give None if nothing answers.

        A `PerScope` is resolved for the `context`. Without one, it is given as it is.
        """
        if context and isinstance(given := self.given.get(spec.given or ""), PerScope):
            resolved = await self._resolve(given, spec, context, may_act=may_act)
            try:
                yield resolved
            finally:
                await resolved.aclose()
                await self._pool.trim()
            return
        if spec.given is not None and not (spec.workspace and spec.workspace.linked):
            yield self.given[self.given_name(spec.given)]
            return
        key = encode(spec)
        agent = self._built.pop(key, None) or self._build(spec)
        if agent is None:
            yield None
            return
        self._built[key] = agent
        self._in_use[key] += 1
        try:
            yield agent
        finally:
            self._in_use -= Counter([key])
        idle = [key for key in self._built if key not in self._in_use]
        for surplus in [self._built.pop(key) for key in idle[:-_IDLE_AGENTS]]:
            await surplus.aclose()

    async def _resolve(
        self, per_scope: PerScope, spec: AgentSpec, context: ToolContext, *, may_act: bool
    ) -> BaseAgent:
        """Call the factory, and return its agent with connections from the pool."""
        from wakeful.agents.agent import Agent
        from wakeful.agents.build import unmarked_tools_note

        failed = f"The agent for the scope {context.scope!r} could not be built."
        call = "the factory", context.conversation or ""
        try:
            async with self._clock.timeout(_FACTORY_TIME) as deadline:
                agent = await self._call(per_scope.factory, [context], call)
        except (Exception, SystemExit) as error:
            late = f"Its factory took over {_FACTORY_TIME:g}s."
            cause = late if deadline.expired() else mask_passwords(describe_error(error))
            kind = UsageError if isinstance(error, UsageError) else WakefulError
            raise kind(f"{failed} {cause}") from error
        if not isinstance(agent, Agent):
            raise UsageError(f"{failed} Its factory returned {type(agent).__name__}, not an Agent.")
        if agent.workspace and (agent.workspace.worktree or agent.workspace.protect):
            raise UsageError(f"{failed} A factory's workspace cannot have `worktree` or `protect`.")
        if not may_act and (note := unmarked_tools_note(agent)) and note not in self._warned:
            self._warned.add(note)
            log.warning("%s: %s", context.routine, note)
        if spec.workspace and spec.workspace.linked:
            agent = agent.working_in(spec.workspace)
        shared = agent.sharing(self._pool)
        shared.keep_open()
        return shared

    def _build(self, spec: AgentSpec) -> BaseAgent | None:
        if spec.given is not None and spec.workspace:
            return self.given[self.given_name(spec.given)].working_in(spec.workspace)
        from wakeful.agents.build import build_agent

        return build_agent(spec, home=self._home, read_timeout=self._read_timeout)

    async def aclose(self) -> None:
        for each in (*self.given.values(), *self._built.values()):
            await each.aclose()
        await self._pool.aclose()
        for model in self._models.values():
            await model.aclose()


def callable_key(function: Function, place: str) -> str:
    """Return the key under which any process that has this callable knows it.

    Closures, lambdas and methods share their names with others that behave differently, so their
    keys also hold the `place` where they are used.
    """
    named = function if hasattr(function, "__qualname__") else type(function)
    name = f"{named.__module__}:{named.__qualname__}"
    return name if inspect.isfunction(function) and "<" not in name else f"{name}@{place}"


def _needs_an_argument(function: Function) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return True
    return False
