"""ACP's tool kinds mapped to Wakeful's tool names, so that the same rules apply to both."""

from __future__ import annotations

from typing import Any, NoReturn

from wakeful.core.errors import WakefulError
from wakeful.core.workspace import Workspace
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
    """The name, effect and main argument of an ACP agent's tool, for a policy to decide on."""

    def __init__(self, kind: str, workspace: Workspace) -> None:
        self.name, self.effect, self.argument = _KINDS.get(kind, _KINDS["other"])
        self.description = f"A tool of the kind {kind}."
        properties = {self.argument: {"type": "string"}} if self.argument else {}
        self.parameters = {"properties": properties}
        self.directory = workspace.path
        # In a mode that never asks, the agent would pass by the rules that deny.
        self.confined = workspace.sandbox and self.name != "switch_mode"

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> NoReturn:
        raise WakefulError(f"Only the agent itself can run {self.name}.")
