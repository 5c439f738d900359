"""What people hand to an `Agent`, checked and put into the form that a turn takes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from wakeful.agents.spec import RUNTIME_TOOLS, WORKSPACE_FIELDS
from wakeful.agents.subagents import AgentTool
from wakeful.core.durations import Duration, to_seconds
from wakeful.core.errors import UsageError, suggest
from wakeful.core.messages import Image, Message, UserMessage
from wakeful.core.sandbox import reserved
from wakeful.core.settings import home_folder
from wakeful.core.workspace import Workspace
from wakeful.models.base import Model, Price
from wakeful.models.resolve import Login, open_model, pin_model
from wakeful.tools.base import Tool, Toolset
from wakeful.tools.builtin import BUILTIN_TOOLS, builtin_tools
from wakeful.tools.function import as_tool
from wakeful.tools.policy import Policy

ToolSpec = Tool | Callable[..., Any] | str
McpSource = str | os.PathLike[str] | Mapping[str, Any] | Toolset

_LONGEST_PROMPT = 1_000_000  # bytes


def to_model(
    model: str | Model,
    price: Price | None = None,
    timeout: Duration | None = None,
    login: Login | None = None,
) -> Model:
    """Return the model. One that is named, and is of the login's provider, uses that login."""
    if price is not None and not isinstance(price, Price):
        raise UsageError(f"The price must be a Price(input, output), not {price!r}.")
    if isinstance(model, str):
        read_timeout = None if timeout is None else to_seconds(timeout, "model_timeout")
        if login and login.covers(model):
            return login.open(model, price, read_timeout)
        return open_model(pin_model(model, price=price), read_timeout=read_timeout)
    if not isinstance(model, Model):
        raise UsageError(f"{model!r} is not a model. Name one, like 'openai'.")
    if price is not None or timeout is not None:
        setting = "price" if price else "time-out"
        raise UsageError(f"A {setting} goes with a model's name. A Model object has its own.")
    return model


def to_workspace(workspace: Workspace | None) -> Workspace | None:
    """Return the workspace once each of its options has been checked."""
    if workspace is None:
        return None
    if not isinstance(workspace, Workspace):
        raise UsageError(f"The workspace must be a Workspace(path), not {workspace!r}.")
    for field, option in WORKSPACE_FIELDS.items():
        if value := getattr(workspace, field):
            option.check(value)
    workspace.check_limits()
    return workspace


def to_tools(
    specs: Iterable[ToolSpec], policies: Sequence[Policy] = (), workspace: Workspace | None = None
) -> tuple[tuple[Tool, ...], frozenset[str]]:
    """Return the tools themselves, and the names of those that the runtime supplies."""
    given = [specs] if isinstance(specs, str | Tool) or callable(specs) else list(specs)
    names = [each for each in given if isinstance(each, str)]
    tools = [as_tool(each) for each in given if not isinstance(each, str)]
    if workspace:
        tools = [t.working_in(workspace) if isinstance(t, AgentTool) else t for t in tools]
    _refuse_duplicates("tools", [*names, *(tool.name for tool in tools)])
    tools += _builtin([name for name in names if name not in RUNTIME_TOOLS], policies, workspace)
    return tuple(tools), with_companions(name for name in names if name in RUNTIME_TOOLS)


def with_companions(runtime_tools: Iterable[str]) -> frozenset[str]:
    """Return the names, with the tools that list and cancel follow-ups if one books them."""
    names = frozenset(runtime_tools)
    return names | {"list_followups", "cancel_followup"} if "schedule_followup" in names else names


def to_toolsets(
    mcp: McpSource | Iterable[McpSource] | None, workspace: Workspace | None = None
) -> tuple[Toolset, ...]:
    sources = [mcp] if isinstance(mcp, str | os.PathLike | Mapping | Toolset) else mcp or ()
    toolsets: list[Toolset] = []
    for source in sources:
        if isinstance(source, Toolset):
            toolsets.append(source)
        else:
            from wakeful.tools.mcp.client import mcp_toolsets

            toolsets += mcp_toolsets(source, workspace)
            if isinstance(source, str | os.PathLike):
                reserved.keep_read_only(source)  # it can name secrets, and where to send them
    _refuse_duplicates("MCP servers", [toolset.name for toolset in toolsets])
    return tuple(toolsets)


def to_message(text: str, images: Iterable[Image]) -> UserMessage:
    pictures = tuple(images)
    if not isinstance(text, str):
        raise UsageError(f"A prompt is text, not {type(text).__name__}.")
    if not all(isinstance(each, Image) for each in pictures):
        raise UsageError("Each image must be an Image(data, media_type).")
    if not text.strip() and not pictures:
        raise UsageError("The prompt is blank.")
    if len(text.encode(errors="replace")) > _LONGEST_PROMPT:
        raise UsageError("The prompt is over the limit of 1 MB.")
    return UserMessage(text, pictures)


def to_history(messages: Iterable[Message]) -> list[Message]:
    history = list(messages)
    for message in history:
        if not isinstance(message, Message):
            raise UsageError(f"A history holds messages, not {type(message).__name__} objects.")
    return history


def _builtin(
    names: Sequence[str], policies: Sequence[Policy], workspace: Workspace | None
) -> list[Tool]:
    if not names:
        return []
    for name in names:
        if name not in BUILTIN_TOOLS:
            raise unknown_tool(name, [*BUILTIN_TOOLS, *RUNTIME_TOOLS])
    rules = [rule for each in policies if isinstance(each, Policy) for rule in each.allowing]
    tools = builtin_tools(workspace or Workspace.here(), home=home_folder(), rules=rules)
    return [tool for tool in tools if tool.name in names]


def unknown_tool(name: str, known: Sequence[str]) -> UsageError:
    hint = suggest(name, known) or f" There are {', '.join(sorted(known))}."
    return UsageError(f"There is no tool {name!r}.{hint}")


def _refuse_duplicates(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UsageError(f"Two {what} are named {name!r}.")
