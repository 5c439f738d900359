"""The agent that people build in Python: a model with instructions, tools and policies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from types import UnionType
from typing import Any, Generic, Self

from wakeful.agents.base import BaseAgent, OutputT, TurnResult, TurnSetup
from wakeful.agents.config import AgentConfig, Observer
from wakeful.agents.connections import ConnectionPool, ConnectionUse
from wakeful.agents.inputs import (
    McpSource,
    ToolSpec,
    to_history,
    to_message,
    to_model,
    to_tools,
    to_toolsets,
    to_workspace,
)
from wakeful.agents.journal import NoJournal
from wakeful.agents.model_calls import RETRIES
from wakeful.agents.observers import show
from wakeful.agents.output import to_output_type
from wakeful.agents.parent import current_call
from wakeful.agents.project_files import Folders, ProjectFiles
from wakeful.agents.stop_policies import StopRules, StopSpec
from wakeful.agents.stream import TurnStream
from wakeful.agents.subagents import AgentTool, UnstoredChildren
from wakeful.agents.telemetry import telemetry_observer
from wakeful.agents.traffic import Routing, Traffic
from wakeful.agents.turn import CompactionTurn, Turn
from wakeful.core.clock import Clock
from wakeful.core.durations import Duration
from wakeful.core.events import Emit, Event
from wakeful.core.messages import Image, Message
from wakeful.core.workspace import Workspace
from wakeful.models.base import Model, ModelSpec, Price
from wakeful.models.resolve import Login
from wakeful.tools.base import Tool, ToolContext, Toolset
from wakeful.tools.policy import Policy


class Agent(BaseAgent, Generic[OutputT]):
    """A model with instructions, tools and policies. One agent serves any number of turns at once.

    Args:
        model: `PROVIDER:MODEL`, a provider such as `openai` for its default model, or a `Model`.
        api_key: The key for `model`, and for fallbacks and a judge of the same provider, instead
            of the provider's variable. It is never stored.
        base_url: The address of those same models. The key in the environment is not sent there.
        output: A type, such as a pydantic model or a dataclass, or a JSON schema. The answer is
            validated against it, retried with the error, and given as the result's `output`.
        fallback: Models to try, in order, when `model` is overloaded, down, out of quota or
            credit, or retired.
        instructions: The system prompt.
        skills: Folders that hold a SKILL.md, or whose folders do. The model reads one on demand.
        project_files: Load the working folder's AGENTS.md or CLAUDE.md, and the usual skills.
        tools: Functions, tools, and the names of built-in tools such as `read_file` or `memory`.
        mcp: The path of an MCP file, its content as a mapping, or several of those.
        workspace: Where the built-in tools and MCP servers work. By default, the current folder.
        policy: What is allowed, asked and denied. Of several, the strictest answer counts.
        stop: Stop policies. Each replaces the default of its own type.
        judge_model: The model that judges `until` conditions and goals, if not `model`.
        observers: Functions that see each event before the caller does.
        effort: The reasoning effort, from `none` through `low`, `medium` and `high` to `max`.
        context_window: In tokens, instead of the model's own.
        max_output: The most tokens that one response may have.
        price: For a model whose price is unknown, or differs from the list.
        model_timeout: How long the model may send nothing before its call is tried again.
        retries: How often a step's failed model call is tried again.
        auto_continue: How often in a row a reply cut off by the output limit is continued.
        compact_at: The share of the window at which the history is compacted. 0 is never.
    """

    model: Model

    def __init__(
        self,
        model: str | Model,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        output: type[OutputT] | UnionType | Mapping[str, Any] | None = None,
        fallback: str | Model | Iterable[str | Model] = (),
        instructions: str = "",
        skills: Folders = (),
        project_files: bool = False,
        tools: Iterable[ToolSpec] = (),
        mcp: McpSource | Iterable[McpSource] | None = None,
        workspace: Workspace | None = None,
        policy: Policy | Iterable[Policy] | None = None,
        stop: Iterable[StopSpec] = (),
        judge_model: str | Model | None = None,
        observers: Iterable[Observer] = (),
        effort: str | None = None,
        context_window: int | None = None,
        max_output: int | None = None,
        price: Price | None = None,
        model_timeout: Duration | None = None,
        retries: int = RETRIES,
        auto_continue: int = 3,
        compact_at: float = 0.85,
    ) -> None:
        self._login = login = Login.of(model, api_key, base_url)
        self._switched_to: dict[ModelSpec, Model] = {}
        self.model = to_model(model, price, model_timeout, login)
        self.fallback = tuple(
            to_model(each, timeout=model_timeout if isinstance(each, str) else None, login=login)
            for each in ([fallback] if isinstance(fallback, str | Model) else fallback or ())
        )
        self.judge_model = None if judge_model is None else to_model(judge_model, login=login)
        policies = (policy,) if isinstance(policy, Policy) else tuple(policy or ())
        self.workspace = to_workspace(workspace)
        # Kept for `working_in`, so an iterator must not be used up.
        self._tools = tools = list(tools) if isinstance(tools, Iterator) else tools
        self._mcp = mcp = list(mcp) if isinstance(mcp, Iterator) else mcp
        own_tools, self.runtime_tools = to_tools(tools, policies, self.workspace)
        for each in own_tools:
            if isinstance(each, AgentTool):
                each.check_workspace(self.workspace)
        self.config = AgentConfig(
            model=self.model,
            fallback=self.fallback,
            instructions=instructions,
            workspace=self.workspace or Workspace.here(),
            project_files=ProjectFiles(skills, project_files, policies),
            tools=own_tools,
            toolsets=to_toolsets(mcp, self.workspace),
            policies=policies,
            stop=StopRules(stop),
            observers=(observers,) if callable(observers) else tuple(observers),
            effort=effort,
            context_window=context_window,
            max_output=max_output,
            retries=retries,
            auto_continue=auto_continue,
            compact_at=compact_at,
            output=to_output_type(output),
        )
        self._traffic = Traffic(Clock())  # for turns outside a runtime
        self._blocks: list[ConnectionUse] = []  # one for each `async with` that is open
        self._runtime_hold: ConnectionUse | None = None
        self._telemetry: Observer | None = None  # for calls outside any turn

    async def run(
        self,
        prompt: str,
        *,
        images: Iterable[Image] = (),
        history: Iterable[Message] = (),
        scope: str | None = None,
        data: Mapping[str, Any] | None = None,
        clock: Clock | None = None,
    ) -> TurnResult[OutputT]:
        """Run one turn, storing nothing. A failure is an `outcome` of the result, not raised.

        Inside a tool, its model calls count against the budgets of the turn that called the tool.
        """
        messages = [*to_history(history), to_message(prompt, images)]
        turn = self._unstored_turn(messages, lambda event: None, scope, data, clock)
        hold = ConnectionUse(*self._connections())
        try:
            return await turn.run()
        finally:
            await hold.release()

    def stream(
        self,
        prompt: str,
        *,
        images: Iterable[Image] = (),
        history: Iterable[Message] = (),
        scope: str | None = None,
        data: Mapping[str, Any] | None = None,
        clock: Clock | None = None,
    ) -> TurnStream[OutputT]:
        """Run a turn as `run` does, and return a stream of its events that can also steer it."""
        messages = [*to_history(history), to_message(prompt, images)]
        return TurnStream(
            lambda emit: self._unstored_turn(messages, emit, scope, data, clock),
            self._connections(),
            self._login,
        )

    def as_tool(self, name: str, description: str) -> Tool:
        """Return a tool with which another agent gives this one a task, and gets its reply.

        It starts with an empty context, runs under both agents' policies and in its parent's
        workspace, spends its parent's budgets, and stops when its parent does.
        """
        return AgentTool(self, name, description)

    async def __aenter__(self) -> Self:
        """Keep connections and MCP servers open between runs."""
        self._blocks.append(ConnectionUse(*self._connections()))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._blocks.pop().release()

    def working_in(self, workspace: Workspace) -> Self:
        moved = self._copy()
        moved.workspace = workspace
        tools, _ = to_tools(self._tools, self.config.policies, workspace)
        moved.config = replace(
            self.config,
            workspace=workspace,
            tools=tools,
            toolsets=to_toolsets(self._mcp, workspace),
        )
        return moved

    def sharing(self, pool: ConnectionPool) -> Self:
        """Return a copy that takes its models and MCP servers from the pool, where equal."""
        shared, config = self._copy(), self.config
        shared.model = pool.share(self.model)
        shared.fallback = tuple(map(pool.share, self.fallback))
        shared.judge_model = pool.share(self.judge_model) if self.judge_model else None
        shared.config = replace(
            config,
            model=shared.model,
            fallback=shared.fallback,
            tools=tuple(t.sharing(pool) if isinstance(t, AgentTool) else t for t in config.tools),
            toolsets=tuple(map(pool.share, config.toolsets)),
        )
        return shared

    def _copy(self) -> Self:
        copied = copy(self)
        copied._blocks, copied._runtime_hold, copied._switched_to = [], None, {}
        return copied

    def own_model(self, spec: ModelSpec) -> Model | None:
        if not (self._login and self._login.covers(spec.name)):
            return None
        if spec not in self._switched_to:
            self._switched_to[spec] = self._login.open(spec.name, spec.price, None)
            self.keep_open().add(self._switched_to[spec])
        return self._switched_to[spec]

    def begin(self, setup: TurnSetup) -> Turn:
        self.keep_open()
        return Turn(self.config, setup)

    def begin_compaction(self, setup: TurnSetup) -> Turn:
        """Return a turn that compacts the history and ends."""
        self.keep_open()
        return CompactionTurn(self.config, setup)

    def observe(self, event: Event) -> None:
        self._telemetry = self._telemetry or telemetry_observer()
        if self._telemetry:
            show([self._telemetry], event)
        show(self.config.observers, event)

    async def aclose(self) -> None:
        """Close connections and servers, but for those that a run elsewhere still uses."""
        hold, self._runtime_hold = self._runtime_hold or ConnectionUse(*self._connections()), None
        self._switched_to = {}
        await hold.release()

    def keep_open(self) -> ConnectionUse:
        """Keep the connections open until `aclose`, even after a `run` ends."""
        self._runtime_hold = self._runtime_hold or ConnectionUse(*self._connections())
        return self._runtime_hold

    def _connections(self) -> list[Model | Toolset]:
        subagents = [each.agent for each in self.config.tools if isinstance(each, AgentTool)]
        theirs = [held for agent in subagents for held in agent._connections()]
        return [*self.models, *self.config.toolsets, *theirs]

    def _unstored_turn(
        self,
        history: list[Message],
        emit: Emit,
        scope: str | None,
        data: Mapping[str, Any] | None,
        clock: Clock | None,
    ) -> Turn:
        if self.workspace:
            self.workspace.refuse_unlinked()
        traffic = Traffic(clock) if clock else self._traffic
        children = UnstoredChildren()
        setup = TurnSetup(
            history=history,
            journal=NoJournal(),
            emit=emit,
            clock=traffic.clock,
            routing=Routing(traffic),
            context=ToolContext(scope=scope, data=data or {}),
            children=children,
            typed=True,
            tools=children.tools(self.runtime_tools),
        )
        if call := current_call():
            setup.meter, setup.on_spend = call.meter, call.parent.spend
        return Turn(self.config, setup)
