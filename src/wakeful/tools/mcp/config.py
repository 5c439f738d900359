"""The JSON that lists MCP servers, as other clients write it too. Nothing here connects."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wakeful.core.errors import UsageError, suggest
from wakeful.core.files import read_text
from wakeful.core.text import expand_variables, mask
from wakeful.tools.base import Tool
from wakeful.tools.mcp.names import safe_name

Transport = Literal["stdio", "http", "sse"]


class McpServer(Struct, frozen=True, kw_only=True):
    """One server as it was written: `${VAR}` stays in it until the moment of connecting."""

    name: str
    transport: Transport
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    trusted: bool = False
    include_tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    start_timeout: float = 60
    call_timeout: float = Tool.timeout

    def offers(self, tool: str) -> bool:
        included = self.include_tools is None or tool in self.include_tools
        return included and tool not in self.exclude_tools


_SECTIONS = ("mcpServers", "servers")
_TRANSPORTS: dict[str, Transport] = {
    "stdio": "stdio",
    "http": "http",
    "streamable-http": "http",
    "streamable_http": "http",
    "streamableHttp": "http",
    "sse": "sse",
}

_TEXT = (str, "a string")
_TEXTS = (tuple[str, ...], "a list of strings")
_PAIRS = (dict[str, str], "an object of strings")
_SWITCH = (bool, "true or false")
_SECONDS = (float, "a number of seconds")
# Each key, the field that it sets, its type, and that type in words.
_KEYS: dict[str, tuple[str, Any, str]] = {
    "type": ("transport", *_TEXT),
    "transport": ("transport", *_TEXT),
    "transportType": ("transport", *_TEXT),
    "command": ("command", *_TEXT),
    "args": ("args", *_TEXTS),
    "env": ("env", *_PAIRS),
    "cwd": ("cwd", *_TEXT),
    "url": ("url", *_TEXT),
    "httpUrl": ("url", *_TEXT),
    "serverUrl": ("url", *_TEXT),
    "headers": ("headers", *_PAIRS),
    "trusted": ("trusted", *_SWITCH),
    "disabled": ("disabled", *_SWITCH),
    "enabled": ("enabled", *_SWITCH),
    "includeTools": ("include_tools", *_TEXTS),
    "excludeTools": ("exclude_tools", *_TEXTS),
    "disabledTools": ("exclude_tools", *_TEXTS),
    "startTimeout": ("start_timeout", *_SECONDS),
    "callTimeout": ("call_timeout", *_SECONDS),
}
# What other clients keep here for themselves. Approvals given to them do not carry over, and
# `timeout` is seconds to some and milliseconds to others.
_FOREIGN_KEYS = frozenset(
    {"alwaysAllow", "autoApprove", "trust", "timeout", "description", "name", "icon", "source"}
    | {"gallery", "version", "dev", "watchPaths", "$comment", "_comment"}
)
_ONLY_FOR = {"command": ("args", "env", "cwd"), "url": ("headers",)}

_SHORTEST_SECRET = 6
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(:-[^{}]*)?\}")
_PREFIXED_VARIABLE = re.compile(r"\$\{env:(\w+)\}")
# VS Code allows comments and trailing commas. Strings are matched so as to be left alone.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[}\]])")


def read_mcp_file(path: str | os.PathLike[str]) -> list[McpServer]:
    """The servers that the file lists and does not disable."""
    text = read_text(path, what="MCP file")
    try:
        return parse_servers(_load(text))
    except UsageError as error:
        raise UsageError(f"MCP file {os.fspath(path)}: {error}") from None


def parse_servers(document: object) -> list[McpServer]:
    """The same for JSON that is already loaded."""
    if not isinstance(document, Mapping):
        raise UsageError("it must be an object with the key 'mcpServers'.")
    # The servers often share a file with another program's settings, which are none of ours.
    sections = [key for key in _SECTIONS if key in document]
    if not sections:
        near = next((key for key in document if suggest(str(key), _SECTIONS)), None)
        hint = f" It has {near!r}.{suggest(str(near), _SECTIONS)}" if near else ""
        raise UsageError(f"the key 'mcpServers' is missing.{hint}")
    if len(sections) > 1:
        raise UsageError("it has both 'mcpServers' and 'servers'. Keep one.")
    entries = document[sections[0]]
    if not isinstance(entries, Mapping):
        raise UsageError(f"{sections[0]!r} must be an object of servers by name.")
    servers: dict[str, McpServer] = {}
    for name, entry in entries.items():
        if server := _server(str(name), entry):
            first = servers.setdefault(safe_name(server.name), server)
            if first is not server:
                both = f"servers {first.name!r} and {name!r}"
                raise UsageError(f"{both} would give their tools the same names. Rename one.")
    return list(servers.values())


def needed_variables(server: McpServer) -> list[str]:
    """The variables that must be set wherever the server is connected to."""
    return sorted({name for name, default in _variables(server) if not default})


def without_values(server: McpServer, text: str, env: Mapping[str, str]) -> str:
    """The text with `${VAR}` put back wherever one of the server's variables shows in it."""
    for name, _ in _variables(server):
        if len(value := env.get(name, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${{{name}}}")
    return text


def with_variables(server: McpServer, env: Mapping[str, str]) -> McpServer:
    """The server with each `${VAR}` filled in. It may hold secrets now, so never show it."""

    def fill(text: str) -> str:
        return expand_variables(_unprefixed(text), env)

    headers = {name: fill(value).strip() for name, value in server.headers.items()}
    for name, value in headers.items():
        # The HTTP library's own complaint would quote the value.
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"The header {name!r} holds a character that HTTP does not allow.")
    return replace(
        server,
        command=fill(server.command),
        args=tuple(map(fill, server.args)),
        env={name: fill(value) for name, value in server.env.items()},
        cwd=fill(server.cwd),
        url=fill(server.url).strip(),
        headers=headers,
    )


def _variables(server: McpServer) -> list[tuple[str, str]]:
    texts = [server.command, server.cwd, server.url, *server.args]
    texts += [*server.env.values(), *server.headers.values()]
    return [found for text in texts for found in _VARIABLE.findall(_unprefixed(text))]


def _unprefixed(text: str) -> str:
    """VS Code and Cursor write `${env:VAR}`."""
    return _PREFIXED_VARIABLE.sub(r"${\1}", text)


def _load(text: str) -> object:
    if not text.strip():
        raise UsageError("it is empty.")
    for pattern in (_COMMENT, _TRAILING_COMMA):
        # Blanks keep an error's line and column true.
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    try:
        return json.loads(text, object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"it is not JSON at {where}: {error.msg}.") from None
    except RecursionError:
        raise UsageError("it is nested too deeply.") from None
    except UsageError:
        raise
    except ValueError as error:  # a number of thousands of digits
        raise UsageError(f"it cannot be read as JSON: {error}.") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise UsageError(f"the key {key!r} appears twice in one object.")
        found[key] = value
    return found


def _server(name: str, entry: object) -> McpServer | None:
    if not name.strip():
        raise UsageError("a server has a blank name.")
    if not isinstance(entry, Mapping):
        raise UsageError(f"server {name!r} must be an object with a 'command' or a 'url'.")
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return None
    try:
        fields = _fields(entry)
        fields.pop("disabled", None)
        fields.pop("enabled", None)
        fields["transport"] = _transport(fields)
    except UsageError as error:
        raise UsageError(f"server {name!r}: {error}") from None
    return McpServer(name=name, **fields)


def _fields(entry: Mapping[str, object]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    set_by: dict[str, str] = {}
    for key, value in entry.items():
        if key in _FOREIGN_KEYS:
            continue
        if key not in _KEYS:
            raise UsageError(f"unknown key {key!r}.{suggest(str(key), _KEYS)}")
        if value is None:
            continue
        field = _KEYS[key][0]
        if field in fields:
            raise UsageError(f"{set_by[field]!r} and {key!r} mean the same. Keep one.")
        fields[field], set_by[field] = _value(key, value), key
    return fields


def _value(key: str, value: object) -> Any:
    _, kind, in_words = _KEYS[key]
    try:
        checked = msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        # The value is left out, since it may be a secret.
        items = value.items() if isinstance(value, Mapping) else ()
        wrong = next((name for name, item in items if not isinstance(item, str)), None)
        cause = f"{wrong!r} is not a string" if wrong else str(error).replace("`", "")
        raise UsageError(f"{key!r} must be {in_words} ({cause}).") from None
    if kind is float and not 0 < checked < math.inf:
        raise UsageError(f"{key!r} must be {in_words} above 0.")
    if "\0" in "".join(_texts(checked)):
        raise UsageError(f"{key!r} holds a NUL character.")
    return checked


def _texts(value: object) -> list[str]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return list(value) if isinstance(value, tuple) else [str(value)]


def _transport(fields: Mapping[str, Any]) -> Transport:
    given = [key for key in _ONLY_FOR if fields.get(key, "").strip()]
    if len(given) != 1:
        raise UsageError(f"it needs a 'command' or a 'url'{', not both' if given else ''}.")
    for owner, keys in _ONLY_FOR.items():
        for key in keys:
            if fields.get(key) and owner not in given:
                raise UsageError(f"{key!r} goes with a {owner!r}, but this has a {given[0]!r}.")
    if url := fields.get("url"):
        _check_url(url)
    named = fields.get("transport", "http" if url else "stdio")
    if named not in _TRANSPORTS:
        raise UsageError(f"'type' must be stdio, http or sse.{suggest(named, _TRANSPORTS)}")
    if (_TRANSPORTS[named] == "stdio") == bool(url):
        raise UsageError(f"the type {named!r} does not go with a {given[0]!r}.")
    return _TRANSPORTS[named]


def _check_url(url: str) -> None:
    if "${" in url:  # it cannot be judged until it is filled in
        return
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"'url' must be an http:// or https:// address, not {mask(url)!r}.")
