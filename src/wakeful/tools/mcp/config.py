"""Reading the JSON that lists MCP servers, in the forms that other clients write too."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wakeful.core.errors import UsageError, suggest
from wakeful.core.files import read_text
from wakeful.core.logs import log
from wakeful.core.text import expand_variables, mask
from wakeful.tools.base import Tool
from wakeful.tools.mcp.names import safe_name

Transport = Literal["stdio", "http", "sse"]


class McpServer(Struct, frozen=True, kw_only=True):
    """One server's settings. `${VAR}` is filled in only when connecting."""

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
    "streamable": "http",
    "sse": "sse",
    "local": "stdio",  # GitHub Copilot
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
    "enabledTools": ("include_tools", *_TEXTS),
    "tools": ("include_tools", *_TEXTS),
    "excludeTools": ("exclude_tools", *_TEXTS),
    "disabledTools": ("exclude_tools", *_TEXTS),
    "startTimeout": ("start_timeout", *_SECONDS),
    "callTimeout": ("call_timeout", *_SECONDS),
}
# Other clients' keys that are ignored without a warning. Approvals given to those clients do not
# carry over, and `timeout` is seconds to some and milliseconds to others.
_IGNORED_KEYS = frozenset(
    {"alwaysAllow", "autoApprove", "trust", "timeout", "description", "name", "icon", "source"}
    | {"gallery", "version", "dev", "watchPaths", "$comment", "_comment", "title", "note"}
)
# Other clients' keys without which the server may not work, and what to do instead.
_USE_HEADERS = (
    "Wakeful has no login of this kind. If the server needs one, put a token in 'headers'."
)
_UNSUPPORTED_KEYS = {
    "oauth": _USE_HEADERS,
    "auth": _USE_HEADERS,
    "authProviderType": _USE_HEADERS,
    "headersHelper": _USE_HEADERS,
    "envFile": 'Name the variables in \'env\', as "KEY": "${KEY}".',
}
_ADDRESS_KEYS = ("command", "url", "httpUrl", "serverUrl")
_TYPO_SIMILARITY = 0.8
_ONLY_FOR = {"command": ("args", "env", "cwd"), "url": ("headers",)}

_SHORTEST_SECRET = 6
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(:-[^{}]*)?\}")
# VS Code and Cursor write `${env:VAR}`. VS Code prompts for `${input:ID}`, and Claude's plugins and
# extensions for `${user_config.ID}`.
_PREFIXED_VARIABLE = re.compile(r"\$\{env:(\w+)\}")
_PROMPTED_VALUE = re.compile(r"\$\{(?:input:|user_config\.)([^{}]+)\}")
_EDITOR_VARIABLE = re.compile(r"\$\{(?:config|command|workspaceFolder):(?!-)[^{}]*\}")
_PLACE_VARIABLE = re.compile(
    r"\$\{(workspaceFolder|workspaceRoot|workspaceFolderBasename|userHome|pathSeparator|/)\}"
)
_PLUGIN_ROOT = "CLAUDE_PLUGIN_ROOT"
# VS Code allows comments and trailing commas. Strings are matched so as to be left alone.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[}\]])")


def read_mcp_file(path: str | os.PathLike[str]) -> list[McpServer]:
    """Return the servers that the file lists and does not disable."""
    text = read_text(path, what="MCP file")
    try:
        servers = parse_servers(_load(text))
    except UsageError as error:
        raise UsageError(f"MCP file {os.fspath(path)}: {error}") from None
    folder = Path(path).expanduser().absolute().parent
    return [_with_folders(server, folder) for server in servers]


def parse_servers(document: object) -> list[McpServer]:
    """Return the servers in JSON that is already loaded."""
    servers: dict[str, McpServer] = {}
    for name, entry in _entries(document).items():
        if server := _server(str(name), entry):
            first = servers.setdefault(safe_name(server.name), server)
            if first is not server:
                both = f"servers {first.name!r} and {name!r}"
                raise UsageError(f"{both} would give their tools the same names. Rename one.")
    return list(servers.values())


def needed_variables(server: McpServer) -> list[str]:
    """Return the environment variables that must be set to connect to the server."""
    return sorted({name for name, default in _variables(server) if not default})


def without_values(server: McpServer, text: str, env: Mapping[str, str]) -> str:
    """Return the text with the value of each of the server's variables replaced by `${VAR}`."""
    for name, _ in _variables(server):
        if len(value := env.get(name, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${{{name}}}")
    return text


def with_variables(server: McpServer, env: Mapping[str, str], directory: str) -> McpServer:
    """Return the server with its variables filled in. It may then hold secrets: never show it.

    `directory` is the routine's working directory, which `${workspaceFolder}` stands for.
    """
    for text in _templates(server):
        for prompted in _PROMPTED_VALUE.finditer(text):
            if (name := _variable_for(prompted[1])) not in env:
                raise UsageError(
                    f"Wakeful cannot prompt for {prompted[0]}. Set the environment variable {name}."
                )
    places = {"userHome": os.path.expanduser("~"), "pathSeparator": os.sep, "/": os.sep}
    places |= _workspace_variables(directory)

    def fill(text: str) -> str:
        placed = _PLACE_VARIABLE.sub(lambda found: places[found[1]], text)
        return expand_variables(_as_environment_variables(placed), env)

    filled = _map_templates(server, fill)
    headers = {name: value.strip() for name, value in filled.headers.items()}
    for name, value in headers.items():
        # The HTTP library's own complaint would quote the value.
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"The header {name!r} holds a character that HTTP does not allow.")
    return replace(filled, command=filled.command.strip(), url=filled.url.strip(), headers=headers)


def _with_folders(server: McpServer, folder: Path) -> McpServer:
    """Fill in the variables that follow from the folder that holds the MCP file."""
    values = {_PLUGIN_ROOT: os.environ.get(_PLUGIN_ROOT) or str(folder)}
    if folder.name in (".vscode", ".cursor") and folder.parent != Path.home():
        values |= _workspace_variables(str(folder.parent))

    def fill(text: str) -> str:
        return _VARIABLE.sub(lambda found: values.get(found[1], found[0]), text)

    return _map_templates(server, fill)


def _workspace_variables(directory: str) -> dict[str, str]:
    return {
        "workspaceFolder": directory,
        "workspaceRoot": directory,
        "workspaceFolderBasename": os.path.basename(directory),
    }


def _templates(server: McpServer) -> list[str]:
    """Return the server's texts that may hold variables."""
    texts = [server.command, server.cwd, server.url, *server.args]
    return [*texts, *server.env.values(), *server.headers.values()]


def _map_templates(server: McpServer, change: Callable[[str], str]) -> McpServer:
    return replace(
        server,
        command=change(server.command),
        args=tuple(map(change, server.args)),
        env={name: change(value) for name, value in server.env.items()},
        cwd=change(server.cwd),
        url=change(server.url),
        headers={name: change(value) for name, value in server.headers.items()},
    )


def _variables(server: McpServer) -> list[tuple[str, str]]:
    """Return the name and the default of each environment variable that the server uses."""
    texts = (_PLACE_VARIABLE.sub("", text) for text in _templates(server))
    return [found for text in texts for found in _VARIABLE.findall(_as_environment_variables(text))]


def _as_environment_variables(text: str) -> str:
    """Rewrite `${env:VAR}` as `${VAR}`, and `${input:api-key}` as `${MCP_INPUT_API_KEY}`."""
    text = _PROMPTED_VALUE.sub(lambda found: f"${{{_variable_for(found[1])}}}", text)
    return _PREFIXED_VARIABLE.sub(r"${\1}", text)


def _variable_for(prompt_id: str) -> str:
    """Return the environment variable that supplies a value which other clients prompt for.

    The prefix keeps `${input:token}` from sending an unrelated `TOKEN` to the server.
    """
    return "MCP_INPUT_" + re.sub(r"[^A-Za-z0-9]", "_", prompt_id).upper()


def _entries(document: object) -> Mapping[Any, object]:
    """Return the servers' entries by name, from wherever the document keeps them."""
    if not isinstance(document, Mapping):
        raise UsageError("it must be an object with the key 'mcpServers'.")
    # The servers often share a file with another program's settings, which are ignored.
    sections = [key for key in _SECTIONS if key in document]
    if len(sections) > 1:
        raise UsageError("it has both 'mcpServers' and 'servers'. Keep one.")
    if sections:
        entries = document[sections[0]]
        if not isinstance(entries, Mapping):
            raise UsageError(f"{sections[0]!r} must be an object of servers by name.")
        return entries
    if isinstance(nested := document.get("mcp"), Mapping) and "servers" in nested:
        return _entries(nested)  # VS Code's settings.json
    # Claude Code's plugins list their servers at the top level.
    objects = {name: each for name, each in document.items() if isinstance(each, Mapping)}
    if any(isinstance(each.get(key), str) for each in objects.values() for key in _ADDRESS_KEYS):
        return objects
    near = next((key for key in document if suggest(str(key), _SECTIONS)), None)
    hint = f" It has {near!r}.{suggest(str(near), _SECTIONS)}" if near else ""
    raise UsageError(f"the key 'mcpServers' is missing.{hint}")


def _load(text: str) -> object:
    if not text.strip():
        raise UsageError("it is empty.")
    if text.lstrip().startswith("```"):
        raise UsageError("it starts with a Markdown code fence. Remove the lines with ```.")
    for pattern in (_COMMENT, _TRAILING_COMMA):
        # Replace with blanks, so that an error's line and column stay right.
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
        fields = _fields(name, entry)
        fields.pop("disabled", None)
        fields.pop("enabled", None)
        if "*" in fields.get("include_tools", ()):  # GitHub Copilot's way to say "all"
            del fields["include_tools"]
        fields["transport"] = _transport(fields)
    except UsageError as error:
        raise UsageError(f"server {name!r}: {error}") from None
    return McpServer(name=name, **fields)


def _fields(name: str, entry: Mapping[str, object]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    set_by: dict[str, str] = {}
    for key, value in entry.items():
        if key in _IGNORED_KEYS or value is None:
            continue
        if key not in _KEYS:
            _ignore_key(name, str(key))
            continue
        field = _KEYS[key][0]
        if field in fields:
            raise UsageError(f"{set_by[field]!r} and {key!r} mean the same. Keep one.")
        fields[field], set_by[field] = _value(key, value), key
    return fields


def _ignore_key(server: str, key: str) -> None:
    """Warn that the key has no effect, or raise if it is probably one of ours misspelt.

    Ignoring a misspelt `excludeTools` would offer the tools that it was meant to withhold.
    """
    spellings = {known.lower(): known for known in _KEYS}
    near = get_close_matches(key.lower(), spellings, n=1, cutoff=_TYPO_SIMILARITY)
    if near and key not in _UNSUPPORTED_KEYS:
        raise UsageError(f"unknown key {key!r}. Did you mean {spellings[near[0]]!r}?")
    advice = _UNSUPPORTED_KEYS.get(key, "Wakeful does not know it.")
    _warn_once(f"MCP server {server!r}: the key {key!r} is ignored. {advice}")


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    """Log a warning unless it was logged already. One command reads the same file many times."""
    log.warning(message)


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
    if found := _EDITOR_VARIABLE.search(" ".join(_texts(checked))):
        advice = "Write the value, or an environment variable as ${NAME}."
        raise UsageError(f"{key!r} holds {found[0]}, which only an editor can fill in. {advice}")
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
