"""ACP's kinds of tool under the names of our own, so that the same rules serve every agent."""

from __future__ import annotations

from typing import Any, NoReturn

from wakeful.core.errors import WakefulError
from wakeful.tools.base import Effect, Tool, ToolContext

# For each kind: its name in rules, its effect, and the argument that a rule's pattern is about.
_KINDS: dict[str, tuple[str, Effect, str | None]] = {
    "read": ("read_file", "read", "path"),
    "search": ("search_files", "read", "path"),
    "think": ("think", "internal", None),
    "edit": ("edit_file", "write", "path"),
    "delete": ("delete_file", "write", "path"),
    "move": ("move_file", "write", "path"),
    "execute": ("shell", "external", "command"),
    "fetch": ("fetch", "external", "url"),
    "switch_mode": ("switch_mode", "external", None),  # a mode can be one that never asks again
    "other": ("other", "external", None),
}

ACP_TOOLS = tuple(name for name, _, _ in _KINDS.values())


class AcpTool(Tool):
    """One of an ACP agent's own tools, as far as a policy needs to know it."""

    def __init__(self, kind: str, directory: str) -> None:
        self.name, self.effect, argument = _KINDS.get(kind, _KINDS["other"])
        self.description = f"A tool of the kind {kind}."
        self.parameters = {"properties": {argument: {"type": "string"}} if argument else {}}
        self.directory = directory

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> NoReturn:
        raise WakefulError(f"Only the agent itself can run {self.name}.")
