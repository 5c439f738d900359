"""One rule, such as `write`, `github__*` or `shell(git status*)`, and the calls that it covers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from msgspec import Struct

from wakeful.core.errors import UsageError, suggest
from wakeful.tools import patterns
from wakeful.tools.base import Effect, Tool

_CLASSES = ("all", *get_args(Effect))  # the words that stand for many tools
_RULE = re.compile(r"([A-Za-z0-9_.*-]+)(?:\((.+)\))?", re.DOTALL)


class Rule(Struct, frozen=True):
    name: str
    pattern: str | None = None

    @classmethod
    def parse(cls, text: str) -> Rule:
        parts = _RULE.fullmatch(text.strip()) if isinstance(text, str) else None
        if not parts or (parts[2] and not parts[2].strip()) or "\0" in text:
            raise UsageError(
                f"{text!r} is not a rule. Write one tool, one effect or all, "
                "or a tool with a pattern, like 'shell(git status*)'."
            )
        name = parts[1] if parts[1].strip("*") else "all"
        if parts[2] and name in _CLASSES:
            raise UsageError(f"In the rule {text!r}, a pattern needs a tool's name before it.")
        return cls(name, parts[2] and parts[2].strip())

    def __str__(self) -> str:
        return f"{self.name}({self.pattern})" if self.pattern else self.name

    @property
    def names_tools(self) -> bool:
        return self.name not in _CLASSES

    @property
    def precision(self) -> int:
        """How precise the rule is. Of the rules that cover a call, the most precise decides."""
        if not self.names_tools:
            return 0 if self.name == "all" else 1
        return 4 if self.pattern else 2 if "*" in self.name else 3

    def concerns(self, tool: Tool) -> bool:
        if self.names_tools:
            return patterns.fits(self.name, tool.name)
        return self.name in ("all", tool.effect)

    def includes(self, tool: Tool, pattern: str | None) -> bool:
        """Return whether it covers all of a tool's calls that fit a pattern. None fits any call."""
        fits = not self.pattern or (pattern is not None and patterns.fits(self.pattern, pattern))
        return fits and self.concerns(tool)

    def covers(self, tool: Tool, arguments: Mapping[str, Any], *, in_doubt: bool) -> bool:
        """Return whether the rule covers a call, or `in_doubt` where that is unclear."""
        binds_kin = in_doubt and self.pattern and self.name == tool.akin_to
        if not (binds_kin or self.concerns(tool)):
            return False
        if self.pattern is None:
            return True
        name, value = _main_argument(tool, arguments)
        if not isinstance(value, str):
            return in_doubt
        try:
            if name == "command":
                command_fits = patterns.command_holds if in_doubt else patterns.command_is
                return command_fits(self.pattern, value)
            if name == "path":
                path_fits = patterns.path_may_be if in_doubt else patterns.path_is
                return path_fits(self.pattern, value, tool.directory)
            if name == "url":
                return patterns.url_is(self.pattern, value)
        except ValueError:  # not a path or a URL at all
            return in_doubt
        return patterns.fits(self.pattern, value)


def narrowest_rule(tool: Tool, arguments: Mapping[str, Any]) -> Rule | None:
    """Return the rule that allows this call and the fewest others, or None if none is safe.

    A `*` in the call would be a wildcard in the rule, which would then allow far more.
    """
    name, value = _main_argument(tool, arguments)
    if tool.always_asks or (isinstance(value, str) and ("*" in value or not value.strip())):
        return None
    try:
        if not isinstance(value, str):
            text = tool.name
        elif name == "path":
            root = os.path.realpath(tool.directory or ".")
            text = f"{tool.name}({os.path.relpath(patterns.locate(value, root)[1], root)})"
        elif name == "url":
            text = f"{tool.name}({patterns.pattern_of_url(value)})"
        else:
            text = f"{tool.name}({value})"
        rule = Rule.parse(text)
    except (ValueError, UsageError):
        return None
    is_exact = rule.names_tools and "*" not in text
    return rule if is_exact and rule.covers(tool, arguments, in_doubt=False) else None


def _main_argument(tool: Tool, arguments: Mapping[str, Any]) -> tuple[str, object]:
    known = tool.parameters.get("properties", {})
    candidates = ("command", "path", "url", *tool.parameters.get("required", ()), *known)
    name = next((each for each in candidates if each in known), None)
    if name is None:
        return "", None
    value = arguments.get(name)
    if value is None and isinstance(known[name], dict):
        value = known[name].get("default")
    return name, str(value) if type(value) is int else value


def patterns_for(tool_name: str, rules: Iterable[str]) -> list[str]:
    """Return the patterns that these rules give for one tool."""
    parsed = map(Rule.parse, rules)
    return [rule.pattern for rule in parsed if rule.pattern and patterns.fits(rule.name, tool_name)]


def check_rules(
    rules: Iterable[str], tool_names: Iterable[str], mcp_server_names: Iterable[str] = ()
) -> None:
    """Refuse a rule that could never apply: a misspelt denial would protect nothing."""
    tools = list(tool_names)
    prefixes = [f"{server}__" for server in mcp_server_names]
    for rule in map(Rule.parse, rules):
        if not rule.names_tools or any(patterns.fits(rule.name, name) for name in tools):
            continue
        # A server's tools are not known until it runs, so only its name can be checked.
        start, wildcard, _ = rule.name.partition("*")
        if any(
            start.startswith(each) or (wildcard and each.startswith(start)) for each in prefixes
        ):
            continue
        tail = rule.name.partition("__")[2] or "*"
        hint = suggest(rule.name, [*tools, *_CLASSES, *(each + tail for each in prefixes)])
        raise UsageError(f"The rule {str(rule)!r} names no tool or effect.{hint}")
