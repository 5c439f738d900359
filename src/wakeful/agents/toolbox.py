"""What a turn offers the model at each step: its tools and its system prompt."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from wakeful.agents.base import HeldCall, TurnSetup
from wakeful.agents.config import AgentConfig
from wakeful.agents.project_files import Loaded
from wakeful.agents.results import ReadResult
from wakeful.agents.situation import describe_rights, describe_workspace
from wakeful.core.background import current_jobs
from wakeful.core.errors import LeaseLostError, StoreError, WakefulError, describe_error
from wakeful.core.events import Emit, ToolsChanged
from wakeful.core.threads import in_thread
from wakeful.models.base import Model, Request, ToolSchema
from wakeful.models.profiles import profile_named
from wakeful.models.tokens import estimate_request
from wakeful.tools.base import Decision, Reach, Tool, ToolOutput, Toolset
from wakeful.tools.function import error_for_model
from wakeful.tools.policy import decide, reach, usual_verdict
from wakeful.tools.rules import narrowest_rule
from wakeful.tools.shell import PROCESS_TOOL, Shell


class Toolbox:
    """The tools and system prompt of a turn.

    They change only in `refresh`, so a step's calls run the tools that the model was shown.
    """

    def __init__(self, config: AgentConfig, setup: TurnSetup, emit: Emit) -> None:
        self._config, self._setup, self._emit = config, setup, emit
        # Adding a tool later would make such a model lose its reasoning so far.
        self._needs_fixed_tools = profile_named((setup.model or config.model).name).binds_reasoning
        self.own: Sequence[Tool] = config.tools
        self.server_instructions: dict[str, str] = {}  # these replace a server's own instructions
        self._files: Loaded | None = None
        self._rights = ""
        self._sources: tuple[list[Tool], list[str]] | None = None
        self.tools: dict[str, Tool] = {}  # including those that the policy keeps from the model
        self.schemas: tuple[ToolSchema, ...] = ()
        self.system = ""
        self.tokens = 0  # an estimate, of the schemas and the system prompt

    async def refresh(self, read_result: ReadResult) -> None:
        config, output = self._config, self._config.output
        files = self._files = self._files or await read_project_files(config, self._setup.model)
        tools = [*await served_tools(config.toolsets), *self._setup.tools, *self.own]
        has_skills = files.tool is not None and self._is_offered(files.tool)
        if files.tool and has_skills:
            tools.insert(0, files.tool)
        if read_result.has_results or (self._needs_fixed_tools and tools):
            tools.insert(0, read_result)
        has_shell = any(isinstance(each, Shell) and self._is_offered(each) for each in self.own)
        if has_shell and (self._needs_fixed_tools or current_jobs()):
            tools.insert(0, PROCESS_TOOL)
        servers = {each.name: each.instructions() for each in config.toolsets}
        servers |= self.server_instructions
        sections = [
            *files.sections,
            files.skill_list if has_skills else "",
            *(f"About the {name} tools:\n{text}" for name, text in servers.items() if text),
            self._setup.instructions,
            output.instructions(markers=bool(self._setup.split_marker)) if output else "",
        ]
        if (tools, sections) != self._sources:
            self._rebuild(tools, sections)

    def decide(self, tool: Tool, arguments: dict[str, Any]) -> Decision:
        if _needs_no_rule(tool):
            return Decision("allow", only_reads=True)
        decision = decide(self._config.policies, tool, arguments, may_act=self._setup.may_act)
        if decision.verdict == "deny" and self._rights:
            return replace(decision, reason=f"{decision.reason}.\n{self._rights}")
        return decision

    async def prepare_approval(self, call: HeldCall) -> HeldCall | ToolOutput:
        """Return the call with its diff and rule; or the error that it is sure to end in."""
        tool = self.tools[call.tool]
        try:
            await tool.check_arguments(call.arguments, self._setup.context)
            diff = await tool.preview(call.arguments)
        except (StoreError, LeaseLostError):
            raise
        except Exception as error:
            return ToolOutput(error_for_model(tool, error), is_error=True)
        rule = narrowest_rule(tool, call.arguments)
        allowing = str(rule) if rule else None
        return replace(call, diff=diff, rule=allowing, parameters=tool.parameters)

    def reach(self, tool: Tool, arguments: dict[str, Any]) -> Reach:
        return reach(self._config.policies, tool, arguments)

    def _rebuild(self, tools: list[Tool], sections: list[str]) -> None:
        self.tools = {tool.name: tool for tool in tools}  # on a clash, the agent's own wins
        schemas = tuple(
            ToolSchema(name, tool.description, tool.parameters)
            for name, tool in sorted(self.tools.items())
            if self._is_offered(tool)
        )
        if schemas != self.schemas:
            self.schemas = schemas
            if self._sources is not None:
                self._emit(ToolsChanged(tuple(schema.name for schema in schemas)))
        self._sources = tools, sections
        config, offered = self._config, [self.tools[schema.name] for schema in schemas]
        ruled = (tool for tool in self.tools.values() if not _needs_no_rule(tool))
        self._rights = describe_rights(config.policies, ruled, may_act=self._setup.may_act)
        place = describe_workspace(config.workspace, offered)
        # What changes most often comes last, so that providers can cache what is before it.
        parts = [config.instructions, place, self._rights, *sections]
        self.system = "\n\n".join(filter(None, parts))
        self.tokens = estimate_request(Request(self.system, (), self.schemas))

    def _is_offered(self, tool: Tool) -> bool:
        return (
            _needs_no_rule(tool)
            or usual_verdict(self._config.policies, tool, may_act=self._setup.may_act) != "deny"
        )


async def read_project_files(config: AgentConfig, model: Model | None = None) -> Loaded:
    """Return the instructions and skills that a turn on that model, or the agent's own, gets."""
    if not config.project_files:
        return Loaded()
    window = config.context_window or (model or config.model).context_window
    return await in_thread(partial(config.project_files.load, config.workspace.path, window))


def _needs_no_rule(tool: Tool) -> bool:
    """Return whether the tool reaches only what an allowed call has returned or started."""
    return isinstance(tool, ReadResult) or tool is PROCESS_TOOL


async def served_tools(toolsets: Sequence[Toolset]) -> list[Tool]:
    """Return the current tools of all the toolsets, starting them concurrently."""
    if not toolsets:
        return []
    answers = await asyncio.gather(*(each.tools() for each in toolsets), return_exceptions=True)
    tools: list[Tool] = []
    for toolset, answer in zip(toolsets, answers, strict=True):
        if isinstance(answer, WakefulError):
            raise answer
        if isinstance(answer, BaseException):
            cause = describe_error(answer)
            raise WakefulError(
                f"The tools of {toolset.name} are not available: {cause}"
            ) from answer
        tools += answer
    return tools
