"""Sub-agents: tools whose call is a turn of its own, with a fresh context and its own journal.

A sub-agent's turn runs within its parent's call, so it needs no other worker slot and ends when
that call is cancelled. If it must wait, its held calls become its parent's, and the stored turn at
the top is parked for them. When that turn resumes, after a wait or a crash, the call runs again
and the sub-agent goes on from its journal.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from wakeful.agents.base import Child, SuspendedError, TurnResult, TurnSetup
from wakeful.agents.config import AgentConfig
from wakeful.agents.connections import ConnectionPool, ConnectionUse
from wakeful.agents.journal import NoJournal, Progress
from wakeful.agents.parent import Parent, current_call
from wakeful.agents.spec import RUNTIME_TOOLS
from wakeful.agents.traffic import Routing
from wakeful.agents.turn import Turn
from wakeful.core.codec import new_id
from wakeful.core.errors import Failure, UsageError
from wakeful.core.events import Event, ModelCallEnded, ModelCallStarted, ToolCalled
from wakeful.core.messages import UserMessage
from wakeful.core.workspace import Workspace
from wakeful.tools.base import Tool, ToolContext, ToolError
from wakeful.tools.function import check_name
from wakeful.tools.schema import SchemaTool, object_schema

if TYPE_CHECKING:
    from wakeful.agents.agent import Agent

MAX_DEPTH = 3
MAX_PER_TURN = 20  # at all depths together

_TASK = {
    "type": "string",
    "description": "What to do and to reply with. Give every fact it needs: it sees nothing else.",
}
_AS_A_HELPER = (
    "Another agent has given you one task, and sees only your final reply. "
    "Put your findings in it, with the evidence, and say what you could not do."
)


def check_room(count: int) -> None:
    """Raise `ToolError` if a turn that has had this many sub-agents may have no more."""
    if count >= MAX_PER_TURN:
        raise ToolError(f"A turn may have {MAX_PER_TURN} sub-agents. Do the rest yourself.")


class _Subagent(SchemaTool, ABC):
    """A tool that runs a sub-agent.

    Its own effect is `internal`, since the policy judges each call that the sub-agent makes.
    """

    timeout = 0  # the time limits of its turn and of its parent's bound it

    def __init__(self, name: str, description: str) -> None:
        schema = object_schema({"task": _TASK})
        super().__init__(name, description, schema, "internal", self._run_task, idempotent=True)

    @abstractmethod
    def _prepare(self, parent: Parent, setup: TurnSetup) -> tuple[AgentConfig, TurnSetup]:
        """Return the sub-agent's own configuration, and the setup with what it changes."""

    async def _run_task(self, arguments: dict[str, Any], context: ToolContext) -> str:
        task, call = arguments["task"], current_call()
        if not task.strip():
            raise ToolError("The task is blank.")
        if call is None or (children := call.parent.setup.children) is None:
            raise UsageError(f"The sub-agent {self.name} runs only as a tool of an Agent.")
        parent = call.parent
        above = parent.setup.id if parent.setup.depth else None
        child = await children.open(context.call_id, self.name, task, above)
        if child.checkpoint:
            parent.catch_up(child.id, Progress.restore(child.checkpoint))
        config, setup = self._prepare(parent, _inherited(parent, child, context))
        if setup.depth >= MAX_DEPTH:
            config = dataclasses.replace(config, tools=_without_subagents(config.tools))
            setup.tools = _without_subagents(setup.tools)
        connections = ConnectionUse(config.model, *config.fallback, *config.toolsets)
        try:
            result = await Turn(config, setup).run()
        finally:
            await connections.release()
        await children.record(child, result)
        if result.held:
            by = f"The sub-agent {self.name} asks."
            held = [replace(each, reason=f"{by} {each.reason}".strip()) for each in result.held]
            raise SuspendedError(held)
        if result.error and _parent_can_wait(parent, config, result.error):
            raise SuspendedError(trouble=result.error)
        return _answer(result)


class AgentTool(_Subagent):
    """Another agent, as `Agent.as_tool` returns it."""

    def __init__(self, agent: Agent, name: str, description: str) -> None:
        check_name(name)
        if not isinstance(description, str) or not description.strip():
            raise UsageError(f"Describe {name}, so that a model knows when to call it.")
        super().__init__(name, description)
        self.agent, self._own_workspace = agent, agent.workspace

    def check_workspace(self, parents: Workspace | None) -> None:
        """Raise if the agent was given another workspace than its parent's, which would win."""
        own = self._own_workspace
        if own and own != parents and (parents or own.worktree):
            raise UsageError(
                f"The sub-agent {self.name} works in its parent's workspace, "
                "so give it none of its own."
            )

    def working_in(self, workspace: Workspace) -> AgentTool:
        """Return a copy whose agent's built-in tools and MCP servers work there."""
        moved = AgentTool(self.agent, self.name, self.description)
        moved.agent = self.agent.working_in(workspace)
        return moved

    def sharing(self, pool: ConnectionPool) -> AgentTool:
        """Return a copy whose agent takes its models and MCP servers from the pool."""
        shared = AgentTool(self.agent, self.name, self.description)
        shared.agent = self.agent.sharing(pool)
        return shared

    def _prepare(self, parent: Parent, setup: TurnSetup) -> tuple[AgentConfig, TurnSetup]:
        assert setup.children
        config = self.agent.config
        # In a turn that may only read, only its parent's word says what a call does.
        own = [each if setup.may_act else each.without_vouching() for each in config.policies]
        config = dataclasses.replace(config, policies=(*parent.config.policies, *own))
        tools = setup.children.tools(self.agent.runtime_tools)
        return config, dataclasses.replace(
            setup, tools=tools, instructions="", model=None, effort=None
        )


class Delegate(_Subagent):
    """A copy of the calling agent, without the tools that speak to people or outlast the turn."""

    def __init__(self) -> None:
        super().__init__(
            "delegate",
            "Give a large, self-contained task to a helper that has your tools and an empty "
            "context, and get its reply. Several calls run at once.",
        )

    def _prepare(self, parent: Parent, setup: TurnSetup) -> tuple[AgentConfig, TurnSetup]:
        config = dataclasses.replace(parent.config, tools=tuple(parent.toolbox.own), output=None)
        tools = [each for each in setup.tools if each.name not in RUNTIME_TOOLS]
        return config, dataclasses.replace(setup, tools=tools, instructions=_AS_A_HELPER)


class UnstoredChildren:
    """The sub-agents of a turn that is not stored."""

    def __init__(self) -> None:
        self._count = 0

    async def open(self, call_id: str, name: str, task: str, parent: str | None) -> Child:
        check_room(self._count)
        self._count += 1
        return Child(new_id("turn"), NoJournal(), [UserMessage(task)], None)

    async def record(self, child: Child, result: TurnResult) -> None:
        """Discard the result, since this turn is not stored."""

    def tools(self, names: frozenset[str]) -> Sequence[Tool]:
        return [Delegate()] if "delegate" in names else []


def _inherited(parent: Parent, child: Child, context: ToolContext) -> TurnSetup:
    """Return the parent's setup, with the child's journal and charging what it spends upward."""

    def emit(event: Event) -> None:
        # Its text is not its parent's, so whoever watches the parent sees only progress and spend.
        if type(event) is ToolCalled:
            context.progress(f"calls {event.name}")
        elif isinstance(event, ModelCallStarted | ModelCallEnded):
            turn = parent.setup.id or parent.progress.turn
            parent.setup.emit(replace(event, purpose="subagent", turn=turn))

    routing = parent.setup.routing
    return dataclasses.replace(
        parent.setup,
        id=child.id,
        history=child.history,
        journal=child.journal,
        checkpoint=child.checkpoint,
        emit=emit,
        meter=parent.meter,
        on_spend=partial(parent.spend_for, child.id),
        routing=routing and Routing(routing.traffic, routing.parks, routing.queues),
        depth=parent.setup.depth + 1,
        split_marker=None,
    )


def _without_subagents(tools: Sequence[Tool]) -> tuple[Tool, ...]:
    return tuple(each for each in tools if not isinstance(each, _Subagent))


def _parent_can_wait(parent: Parent, config: AgentConfig, failure: Failure) -> bool:
    """Return whether to park the parent for a sub-agent's failure, as it would be for its own.

    A used-up quota pauses all the work of the parent's account, so it must be that account's.
    """
    routing = parent.setup.routing
    is_same_account = config.model.account == parent.config.model.account
    may_pass = failure.is_trouble and (failure.kind != "wait" or is_same_account)
    return bool(routing and routing.parks and may_pass)


def _answer(result: TurnResult) -> str:
    """Return the sub-agent's reply, or raise `ToolError` with why there is no whole one."""
    text = result.text.strip()
    was_meant = result.reason in ("tool_called", "content_matched")  # its own stop policy's end
    if (result.outcome == "completed" and not result.reason and text) or was_meant:
        return text or "Done."
    cause = result.error.message if result.error else f"({result.reason or 'an empty reply'})"
    last = f" Its last words:\n{text}" if text else ""
    raise ToolError(f"The sub-agent did not finish, and may have done a part. {cause}{last}")
