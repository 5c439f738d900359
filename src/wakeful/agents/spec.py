"""An agent as the store keeps it, and the declaration of each agent option.

Code is never stored: only an agent's name, or how to build it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from msgspec import Struct, structs

from wakeful.agents import values
from wakeful.core.codec import plain
from wakeful.core.options import (
    COMMAND,
    PATH,
    SWITCH,
    TEXT,
    WORD,
    Option,
    choice,
    count,
    declared_on,
    list_of,
)
from wakeful.core.workspace import Workspace
from wakeful.models.base import ModelSpec

# Built-in tools that the runtime supplies. All but `delegate` need a stored turn.
RUNTIME_TOOLS = (
    "ask",
    "cancel_followup",
    "create_routine",
    "delegate",
    "list_followups",
    "memory",
    "report",
    "schedule_followup",
)


_agent = partial(Option, group="Agent", frontends=("flag",))
_tools = partial(Option, group="Tools", frontends=("flag",))
_RULES = list_of(WORD)


class AgentSpec(
    Struct, frozen=True, kw_only=True, omit_defaults=True, rename={"workspace": "workplace"}
):
    """An agent as it is stored.

    At most one of `given`, `model`, `exec` and `acp` is set. With none, there is no agent to run.
    """

    given: str | None = None  # the name of an agent that was handed to the Runtime
    model: Annotated[
        ModelSpec | None,
        _agent(values.MODEL, "MODEL", "PROVIDER:MODEL, or local. With a program, its judge."),
    ] = None
    exec: Annotated[
        str | None,
        _agent(
            COMMAND,
            "COMMAND",
            "Answer with a program: the prompt is its standard input.",
            once=True,
            excludes=("acp",),
        ),
    ] = None
    acp: Annotated[
        str | None,
        _agent(COMMAND, "COMMAND", "Answer with an Agent Client Protocol agent.", once=True),
    ] = None
    fallback: Annotated[
        tuple[ModelSpec, ...],
        _agent(values.MODELS, "MODEL", "Try this model when those before it fail."),
    ] = ()
    judge_model: Annotated[
        ModelSpec | None,
        _agent(
            values.OPTIONAL_MODEL,
            "MODEL",
            "The model that judges conditions, if not the agent's own.",
        ),
    ] = None
    instructions: Annotated[str, _agent(TEXT, "TEXT", "The system prompt.")] = ""
    output_schema: Annotated[
        str | None,
        _agent(values.OUTPUT_SCHEMA, "FILE", "Answer with JSON that fits this JSON schema."),
    ] = None
    skills: Annotated[
        tuple[str, ...],
        _agent(list_of(PATH), "FOLDER", "Offer the skill in this folder, or those in its folders."),
    ] = ()
    project_files: Annotated[
        bool | None,  # None, as in all that 0.1.0 stored, loads nothing
        _agent(SWITCH, "", "Load AGENTS.md or CLAUDE.md, and the usual skills.", default=True),
    ] = None
    effort: Annotated[
        str | None,
        _agent(WORD, "LEVEL", "How hard the model reasons: low, medium, high and so on."),
    ] = None
    context_window: Annotated[
        int | None, _agent(count(1), "N", "The model's context window, in tokens.")
    ] = None
    stop: Annotated[
        tuple[dict[str, Any], ...],
        _agent(values.STOP_POLICIES, "TYPE=VALUE", "Limit each turn: max_rounds=20, timeout=5m."),
    ] = ()

    tools: Annotated[
        tuple[str, ...] | None,  # None offers all
        _tools(values.TOOL_NAMES, "NAMES", "Offer only these tools, separated by commas; or none."),
    ] = None
    mcp: Annotated[
        tuple[str, ...],
        _tools(list_of(PATH), "FILE", "Add the tools of the MCP servers in this file."),
    ] = ()
    allow: Annotated[
        tuple[str, ...],
        _tools(_RULES, "RULE", "Run without asking: write, shell, 'shell(git status*)', all."),
    ] = ()
    deny: Annotated[tuple[str, ...], _tools(_RULES, "RULE", "Never run what this matches.")] = ()
    read_only: Annotated[
        tuple[str, ...],
        _tools(_RULES, "RULE", "What this matches only reads, so heartbeats may run it."),
    ] = ()
    on_ask: Annotated[
        str,
        _tools(choice(("wait", "deny")), "HOW", "When a call needs approval: wait, or deny."),
    ] = "wait"

    guarded: tuple[str, ...] = ()  # files that the agent must ask before writing: its checklist
    workspace: Workspace | None = None

    @property
    def models(self) -> list[ModelSpec]:
        """Every model that the agent may call."""
        return [each for each in (self.model, *self.fallback, self.judge_model) if each]

    @property
    def is_program(self) -> bool:
        return self.exec is not None or self.acp is not None

    @property
    def answers(self) -> bool:
        """Whether there is an agent to run. A routine that only delivers a text has none."""
        return bool(self.given or self.model or self.is_program)

    def unlinked(self) -> AgentSpec:
        """Return the agent as it was described, before a routine's worktree was chosen for it."""
        return structs.replace(self, workspace=self.workspace and self.workspace.unlinked())

    def to_options(self) -> dict[str, Any]:
        """Return the stored form of each agent option that is set."""
        fields = plain(self) | (plain(self.workspace.unlinked()) if self.workspace else {})
        return {name: value for name, value in fields.items() if name in AGENT_OPTIONS}


WORKSPACE_FIELDS = declared_on(Workspace)
# The price is stored in the spec of the model that it belongs to.
_PRICE = _agent(values.PRICE, "IN,OUT", "The model's price, in dollars per million tokens.")
AGENT_OPTIONS: dict[str, Option] = {
    option.name: option
    for option in (
        *declared_on(AgentSpec).values(),
        replace(_PRICE, name="price"),
        *WORKSPACE_FIELDS.values(),
    )
}
