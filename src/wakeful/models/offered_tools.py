"""A request's tools, fitted to one model so that no single tool gets the request refused."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from wakeful.core.logs import log
from wakeful.core.messages import ToolCall
from wakeful.models.base import ArgumentsChunk, CallChunk, Chunk, Reply, ToolSchema
from wakeful.models.profiles import ModelProfile
from wakeful.models.schemas import UnfitSchemaError, as_parameters

_NAMES_IN_A_WARNING = 8


class OfferedTools:
    """The tools as they are sent. Those that cannot be sent are left out, with a warning."""

    def __init__(self, model: str, profile: ModelProfile, tools: Sequence[ToolSchema]) -> None:
        fitted: dict[str, ToolSchema] = {}
        self._real_names: dict[str, str] = {}  # of the renamed tools, by the name that is sent
        taken = {tool.name for tool in tools}
        for tool in tools:
            name = wire_name(tool.name)
            try:
                if name != tool.name and (name in taken or name in fitted):
                    raise UnfitSchemaError(f"it would be sent as {name}, the name of another tool")
                fitted[name] = ToolSchema(name, tool.description, _parameters(tool, profile))
            except UnfitSchemaError as error:
                _warn_once(f"The tool {tool.name} is not offered to {model}: {error}.")
                continue
            if name != tool.name:
                self._real_names[name] = tool.name
        if excess := _excess(list(fitted), profile.max_tools):
            names = [self._real_names.get(name, name) for name in sorted(excess)]
            more = len(names) - _NAMES_IN_A_WARNING
            _warn_once(
                f"{model} takes {profile.max_tools} tools, and there are {len(fitted)}. Left out: "
                f"{', '.join(names[:_NAMES_IN_A_WARNING])}{f' and {more} more' if more > 0 else ''}"
                ". Choose with --tools, or with includeTools in the MCP file."
            )
        self.schemas = tuple(tool for name, tool in fitted.items() if name not in excess)

    def with_real_names(self, chunk: Chunk) -> Chunk:
        """Return the chunk with its calls named as the request named the tools."""
        if not self._real_names:
            return chunk
        if isinstance(chunk, ArgumentsChunk):
            return replace(chunk, name=self._real_names.get(chunk.name, chunk.name))
        if isinstance(chunk, CallChunk):
            return CallChunk(self._renamed(chunk.call))
        if isinstance(chunk, Reply):
            calls = tuple(map(self._renamed, chunk.message.calls))
            return replace(chunk, message=replace(chunk.message, calls=calls))
        return chunk

    def _renamed(self, call: ToolCall) -> ToolCall:
        return replace(call, name=self._real_names.get(call.name, call.name))


def wire_name(name: str) -> str:
    """Return a tool's name in a form that every provider takes. Gemini refuses a leading digit."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name) or "unnamed"
    return (plain if plain[0].isalpha() or plain[0] == "_" else f"_{plain}")[:64]


def _parameters(tool: ToolSchema, profile: ModelProfile) -> dict[str, object]:
    parameters = as_parameters(tool.parameters)
    if pattern := profile.parameter_names:
        for name in parameters["properties"]:
            if not re.fullmatch(pattern, name):
                raise UnfitSchemaError(f"the model refuses a parameter named {name!r}")
    return parameters


def _excess(names: list[str], limit: int | None) -> set[str]:
    """Return the tools to leave out: the last of whichever MCP server has most, and others last."""
    if limit is None or len(names) <= limit:
        return set()
    by_server: dict[str, list[str]] = {}
    for name in names:
        server, separator, _ = name.partition("__")
        by_server.setdefault(server if separator else "", []).append(name)
    own = by_server.pop("", [])
    return {(max(by_server.values(), key=len, default=[]) or own).pop() for _ in names[limit:]}


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
