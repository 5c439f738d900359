"""The code that a worker has: the agents and callables it was given, and those it can build."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wakeful.agents.base import BaseAgent
from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode
from wakeful.core.errors import UsageError, suggest
from wakeful.models.base import Model, ModelSpec
from wakeful.routines.turn_context import BUILT, agent_needs, on_replica

if TYPE_CHECKING:
    from wakeful.tools.base import Tool

Function = Callable[..., Any]

DEFAULT = "default"
_IDLE_AGENTS = 16  # kept connected, so that the next tick finds its MCP servers running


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
        self.functions: dict[str, Function] = {}
        self.tools: dict[str, dict[str, Tool]] = {}  # by the conversation that was handed them
        self._home, self._read_timeout = home, read_timeout
        self._built: dict[str, BaseAgent] = {}  # the most recently used comes last
        self._in_use: Counter[str] = Counter()
        self._models: dict[ModelSpec, Model] = {}
        self._needs: set[str] = set()
        self._frozen: frozenset[str] | None = None
        self.offer("")
        # An application's runtime leaves the command line's routines to the command line.
        for needs in [agent_needs(AgentSpec(given=name)) for name in given] or [BUILT]:
            self.offer(needs)

    @property
    def needs(self) -> frozenset[str]:
        """The needs that this worker can meet."""
        self._frozen = self._frozen or frozenset(self._needs)
        return self._frozen

    def can(self, needs: str) -> bool:
        return needs in self._needs

    def offer(self, needs: str) -> None:
        if needs not in self._needs:
            self._needs |= {needs, on_replica(needs, self.replica)}
            self._frozen = None

    def given_name(self, name: str | None) -> str:
        """Which of the given agents a caller means."""
        if name is None and len(self.given) == 1:
            return next(iter(self.given))
        if (name or DEFAULT) in self.given:
            return name or DEFAULT
        if name is None:
            raise UsageError(f"Say which agent answers: {', '.join(self.given)}.")
        raise UsageError(f"The runtime has no agent named {name!r}.{suggest(name, self.given)}")

    def function_name(self, function: Function, owner: str, *, taken: Collection[str]) -> str:
        """The name under which any process that has this callable knows it."""
        named = function if hasattr(function, "__qualname__") else type(function)
        name = f"{named.__module__}:{named.__qualname__}"
        if inspect.isfunction(function) and "<" not in name:
            return name
        # Closures, lambdas and methods share their names with others that behave differently.
        return f"{name}@{owner}#{len(taken)}"

    def model(self, spec: ModelSpec) -> Model:
        from wakeful.models.resolve import open_model

        if spec not in self._models:
            self._models[spec] = open_model(spec, read_timeout=self._read_timeout)
        return self._models[spec]

    @asynccontextmanager
    async def agent(self, spec: AgentSpec) -> AsyncIterator[BaseAgent | None]:
        """The agent that the spec describes; None if nothing answers."""
        if spec.given is not None:
            yield self.given[self.given_name(spec.given)]
            return
        from wakeful.agents.build import build_agent

        key = encode(spec)
        built = self._built.pop(key, None)
        agent = built or build_agent(spec, home=self._home, read_timeout=self._read_timeout)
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

    async def aclose(self) -> None:
        for each in (*self.given.values(), *self._built.values()):
            await each.aclose()
        for model in self._models.values():
            await model.aclose()
