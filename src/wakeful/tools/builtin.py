"""The tools that the command line offers. Their wording is short, for the smallest models."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from wakeful.core.files import open_regular
from wakeful.core.threads import in_thread
from wakeful.core.workspace import Workspace
from wakeful.tools import file_tools
from wakeful.tools.base import Effect, Tool, ToolContext, ToolError
from wakeful.tools.confined_files import pinned, refuse_reserved
from wakeful.tools.path_guard import PathGuard, holds_secrets
from wakeful.tools.policy import Policy, decide, usual_verdict
from wakeful.tools.rules import patterns_for
from wakeful.tools.schema import SchemaTool, object_schema
from wakeful.tools.shell import Shell
from wakeful.tools.write_diff import write_diff

T = TypeVar("T")
ReadBytes = Callable[[str, int], Awaitable[bytes]]  # given a path, and the most bytes to read

BUILTIN_TOOLS = (
    "read_file",
    "list_files",
    "search_files",
    "write_file",
    "edit_file",
    "shell",
    "fetch",
)

_TEXT = {"type": "string"}
_FOLDER = {"type": "string", "default": "."}
_OFFSET = {"type": "integer", "description": "First line. Leave out to read from the start."}
_AKIN = {"search_files": "read_file", "write_file": "edit_file", "edit_file": "write_file"}


def builtin_tools(
    workspace: Workspace, *, home: Path, guarded: Sequence[str] = (), rules: Sequence[str] = ()
) -> list[Tool]:
    """Return the built-in tools.

    `rules` are those that allow: they may name a sensitive path or host.
    """
    guard = PathGuard(workspace.path, home, guarded, workspace.protect)
    file_tool = partial(_FileTool, guard, rules)
    threaded = partial(_threaded, workspace.sandbox)
    tools: list[Tool] = [
        file_tool(
            "read_file",
            "Read a text file or a PDF.",
            object_schema({"path": _TEXT}, offset=_OFFSET),
            "read",
            threaded(file_tools.read),
        ),
        file_tool(
            "list_files",
            "List the files in a folder.",
            object_schema({}, path=_FOLDER),
            "read",
            threaded(file_tools.listing),
        ),
        file_tool(
            "search_files",
            "Find the lines that match a regular expression, in a folder or a file.",
            object_schema({"pattern": _TEXT}, path=_FOLDER),
            "read",
            partial(_search, guard),
        ),
        file_tool(
            "write_file",
            "Create a file, or replace all of its content.",
            object_schema({"path": _TEXT, "content": _TEXT}),
            "write",
            threaded(file_tools.write),
        ),
        file_tool(
            "edit_file",
            "Replace old_text, which must occur exactly once in the file, with new_text.",
            object_schema({"path": _TEXT, "old_text": _TEXT, "new_text": _TEXT}),
            "write",
            threaded(file_tools.edit),
        ),
        Shell(workspace),
        SchemaTool(
            "fetch",
            "Get the text at an http or https URL.",
            object_schema({"url": _TEXT}),
            "external",
            partial(_fetch, patterns_for("fetch", rules), workspace),
        ),
    ]
    for tool in tools:
        if workspace.sandbox:
            tool.confined, tool.guarded_paths = True, ()
    return tools


def file_reader(tools: Sequence[Tool], policies: Sequence[Policy]) -> ReadBytes | None:
    """Return a function that reads only what `read_file` may read without approval, or None."""
    tool = next((t for t in tools if isinstance(t, _FileTool) and t.name == "read_file"), None)
    if tool is None or usual_verdict(policies, tool, may_act=True) == "deny":
        return None

    async def read(path: str, limit: int) -> bytes:
        real = tool._resolve(path)
        decision = decide(policies, tool, {"path": path}, may_act=True)
        if decision.verdict != "allow":
            raise ToolError(f"{path} may not be read: {decision.reason}.")
        try:
            return await _threaded(tool.confined, _read_bytes)(real, None, limit=limit)
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from error

    return read


def _read_bytes(path: Path, limit: int) -> bytes:
    with open_regular(path, follow_link=False) as file:
        return file.read(limit)


class _FileTool(SchemaTool):
    """Keeps `act` within the working folder, and asks before it touches anything sensitive."""

    def __init__(
        self,
        guard: PathGuard,
        rules: Sequence[str],
        name: str,
        description: str,
        parameters: dict[str, Any],
        effect: Effect,
        act: Callable[..., Awaitable[str]],
    ) -> None:
        super().__init__(name, description, parameters, effect, self._act_in_bounds)
        self.directory, self.akin_to = guard.directory, _AKIN.get(name)
        self.file_use = "write" if effect == "write" else "read"
        self._guard, self._act = guard, act
        self._patterns = patterns_for(name, rules)
        if effect == "write":
            inside = (os.path.relpath(each, guard.directory) for each in guard.guarded)
            paths = (each for each in inside if not each.startswith("../"))
            self.guarded_paths = [each for each in paths if self.reason_to_ask({"path": each})]

    def reason_to_ask(self, arguments: Mapping[str, Any]) -> str | None:
        if self.confined:  # the shell reaches the same files without asking
            return None
        return self._guard.reason_to_ask(
            str(arguments.get("path") or "."),
            writing=self.effect == "write",
            patterns=self._patterns,
        )

    async def check_arguments(self, arguments: dict[str, Any], context: ToolContext) -> None:
        self._resolve(self._converted(arguments).get("path", "."))

    async def preview(self, arguments: dict[str, Any]) -> str | None:
        if self.effect != "write":
            return None
        given = self._converted(arguments)
        real = self._resolve(given["path"])
        if holds_secrets(str(real)):  # a diff would send them to every destination
            return None
        shown = os.path.relpath(real, os.path.realpath(self._guard.directory))
        wanted = {name: given[name] for name in self.parameters["properties"]}

        def compare(path: Path) -> str:
            return write_diff(shown, *file_tools.before_and_after(path, wanted))

        try:
            return await _threaded(self.confined, compare)(real, None)
        except (OSError, ToolError):  # it may yet work, after another call of its step
            return None

    def _resolve(self, path: str) -> Path:
        real = self._guard.resolve(path)
        if self.effect == "write":
            self._guard.refuse_protected(path)
        if self.confined:
            refuse_reserved(real, self._guard.directory, writing=self.effect == "write")
        return real

    async def _act_in_bounds(self, arguments: dict[str, Any], context: ToolContext) -> str:
        path = arguments.pop("path", ".")
        try:
            return await self._act(self._resolve(path), context, **arguments)
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from error


def _threaded(confined: bool, function: Callable[..., T]) -> Callable[..., Awaitable[T]]:
    def act(path: Path, arguments: dict[str, Any]) -> T:
        if not confined:
            return function(path, **arguments)
        with pinned(path, make_folders=function is file_tools.write) as held:
            return function(held, **arguments)

    return lambda path, _, **arguments: in_thread(partial(act, path, arguments))


async def _search(guard: PathGuard, path: Path, context: ToolContext, pattern: str) -> str:
    return await file_tools.search(guard, path, pattern, context._may_reach)


async def _fetch(
    patterns: Sequence[str], workspace: Workspace, arguments: dict[str, Any], context: ToolContext
) -> str:
    from wakeful.tools.fetch import fetch

    net = workspace.net if workspace.sandbox else None
    return await fetch(arguments["url"], patterns, may_reach=context._may_reach, net=net)
