"""What the system prompt says of where a turn works, and of what it may run."""

from __future__ import annotations

import platform
from collections.abc import Collection, Iterable, Sequence

from wakeful.core.workspace import Workspace
from wakeful.tools.base import Tool
from wakeful.tools.policy import Policy, Verdict, verdicts_by_pattern

_LISTED = 20  # names for each verdict
_LABELS: dict[Verdict, str] = {
    "allow": "Runs at once",
    "ask": "Pauses the turn until a person approves",
    "deny": "Denied",
}
_ONE_COMMAND = (
    "A * in a command matches within one command only: "
    "add no cd, &&, ;, pipe, redirection or $ that the pattern does not show."
)


def describe_workspace(workspace: Workspace, offered: Collection[Tool]) -> str:
    """Return the working folder and the shell, as far as the offered tools use them."""
    has_shell = any(tool.name == "shell" for tool in offered)
    if not has_shell and not any(tool.directory for tool in offered):
        return ""
    text = f"Working folder: {workspace.path}. Relative paths start there."
    if has_shell:
        text += f" Each command starts there, in {workspace.shell_name} on {platform.system()}."
    return f"{text} {workspace.describe_sandbox()}".rstrip()


def describe_rights(policies: Sequence[Policy], tools: Iterable[Tool], *, may_act: bool) -> str:
    """Return which calls run, wait for approval and are denied. Empty if every call runs."""
    listed: dict[Verdict, list[str]] = {verdict: [] for verdict in _LABELS}
    runs_freely, has_command_pattern = False, False
    for tool in sorted(tools, key=lambda each: each.name):
        usual, exceptions = verdicts_by_pattern(policies, tool, may_act=may_act)
        for pattern, verdict in exceptions.items():
            listed[verdict].insert(0, f"{tool.name}({pattern})")
            is_command = "command" in tool.parameters.get("properties", {})
            has_command_pattern |= is_command and verdict == "allow" and "*" in pattern
        if usual == "allow":
            runs_freely = True
        else:
            listed[usual].append(f"any other {tool.name} call" if exceptions else tool.name)
    if not listed["ask"] and not listed["deny"]:
        return ""
    lines = {verdict: _shortened(names) for verdict, names in listed.items()}
    if runs_freely:
        lines["allow"].append("every call not named below")
    return "\n".join(
        [
            "What you may run:" if may_act else "What you may run (this turn may only read):",
            *(f"- {_LABELS[each]}: {', '.join(names)}." for each, names in lines.items() if names),
            *([_ONE_COMMAND] if has_command_pattern else []),
        ]
    )


def _shortened(names: list[str]) -> list[str]:
    more = len(names) - _LISTED
    return [*names[:_LISTED], f"{more} more"] if more > 0 else list(names)
