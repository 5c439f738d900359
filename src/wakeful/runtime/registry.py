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
from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode
from wakeful.core.errors import UsageError, WakefulError, suggest
from wakeful.core.options import Function
from wakeful.core.threads import in_thread
from wakeful.models.base import Model, ModelSpec
from wakeful.routines.requirements import BUILT, Capabilities, Requirements, on_host

if TYPE_CHECKING:
    from wakeful.tools.base import Tool

DEFAULT = "default"
_IDLE_AGENTS = 16  # kept connected, so that the next tick finds its MCP servers running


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
    ) -> None:
        self.given = dict(given)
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
        self._capabilities = self._capabilities or Capabilities(
            agents=frozenset(["", *([f"agent:{name}" for name in self.given] or [BUILT])]),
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
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        if (call := (key, caller)) in self._in_threads:
            raise StillRunningError(f"An earlier call of {key} has not returned.")
        value = await in_thread(partial(self._call_in_thread, call, function, arguments))
        return await value if inspect.isawaitable(value) else value

    def _call_in_thread(self, call: tuple[str, str], function: Function, given: list[Any]) -> Any:
        self._in_threads.add(call)
        try:
            return function(*given)
        finally:
            self._in_threads.discard(call)

    def given_name(self, name: str | None) -> str:
        """Return which of the given agents a caller means."""
        if name is None and len(self.given) == 1:
            return next(iter(self.given))
        if (name or DEFAULT) in self.given:
            return name or DEFAULT
        if name is None:
            raise UsageError(f"Say which agent answers: {', '.join(self.given)}.")
        raise UsageError(f"The runtime has no agent named {name!r}.{suggest(name, self.given)}")

    def model(self, spec: ModelSpec) -> Model:
        from wakeful.models.resolve import open_model

        if spec not in self._models:
            self._models[spec] = open_model(spec, read_timeout=self._read_timeout)
        return self._models[spec]

    @asynccontextmanager
    async def agent(self, spec: AgentSpec) -> AsyncIterator[BaseAgent | None]:
        """Open the agent that the spec describes, or give None if nothing answers."""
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

    def _build(self, spec: AgentSpec) -> BaseAgent | None:
        if spec.given is not None and spec.workspace:
            return self.given[self.given_name(spec.given)].working_in(spec.workspace)
        from wakeful.agents.build import build_agent

        return build_agent(spec, home=self._home, read_timeout=self._read_timeout)

    async def aclose(self) -> None:
        for each in (*self.given.values(), *self._built.values()):
            await each.aclose()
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
