"""Tools with a written-out JSON schema. They need no pydantic, so they cost nothing to load."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any, Literal

import msgspec

from wakeful.core.codec import encode
from wakeful.core.errors import suggest
from wakeful.tools.base import Effect, Tool, ToolContext, ToolError, ToolOutput

_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}


class SchemaTool(Tool):
    """A tool with a written-out JSON schema.

    `run` gets arguments whose names, types and choices have been checked at the top level.
    """

    def __init__(
        self,
        name: str,
        description: str,
        parameters: dict[str, Any],
        effect: Effect,
        run: Callable[[dict[str, Any], ToolContext], Awaitable[str]],
        idempotent: bool = False,
        *,
        always_asks: bool = False,
        check: Callable[[dict[str, Any]], Awaitable[object]] | None = None,
    ) -> None:
        self.name, self.description, self.parameters = name, description, parameters
        self.effect, self.idempotent, self.always_asks = effect, idempotent, always_asks
        self._run, self._check = run, check

    async def check_arguments(self, arguments: dict[str, Any], context: ToolContext) -> None:
        converted = self._converted(arguments)
        if self._check:
            await self._check(converted)

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        return ToolOutput(await self._run(self._converted(arguments), context))

    def _converted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        # Models write null for an argument that they mean to leave out.
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            checked = msgspec.convert(given, _struct(encode(self.parameters)), strict=False)
        except msgspec.ValidationError as error:
            raise bad_arguments(self, [f"{error}."]) from None
        return {name: getattr(checked, name) for name in given}


def object_schema(required: Mapping[str, Any], **optional: Any) -> dict[str, Any]:
    """Return the schema of a tool's arguments, from the schema of each."""
    return {"type": "object", "properties": {**required, **optional}, "required": list(required)}


def bad_arguments(tool: Tool, problems: list[str]) -> ToolError:
    """Return an error that tells the model what to send instead."""
    names = ", ".join(tool.parameters.get("properties", {})) or "no arguments"
    return ToolError(f"Bad arguments for {tool.name}: {' '.join(problems[:10])} It takes: {names}.")


def misfit(schema: Mapping[str, Any], arguments: Mapping[str, Any]) -> str | None:
    """Return a sentence on the first wrong name or type at the top level of any tool's schema."""
    known = schema.get("properties") or {}
    for name, value in arguments.items():
        if name not in known and known and not schema.get("additionalProperties"):
            hint = suggest(name[:60], known) or f" It takes {', '.join(known)}."
            return f"It has no argument {name[:60]!r}.{hint}"
        kind = known[name].get("type") if isinstance(known.get(name), dict) else None
        if value is not None and isinstance(kind, str):
            try:
                msgspec.convert(value, _TYPES.get(kind, Any), strict=False)
            except msgspec.ValidationError:
                return f"The argument {name!r} must be of the type {kind}."
    missing = [name for name in schema.get("required") or () if name not in arguments]
    return f"The argument {missing[0]!r} is missing." if missing else None


@lru_cache(maxsize=64)
def _struct(schema_json: str) -> type[msgspec.Struct]:
    """Return a type that checks the names, types and choices at the top level of a schema."""
    schema = msgspec.json.decode(schema_json)
    fields: list[Any] = []
    for name, each in schema.get("properties", {}).items():
        kind = Literal[*each["enum"]] if "enum" in each else _TYPES.get(each.get("type"), Any)
        fields.append((name, kind) if name in schema.get("required", ()) else (name, kind, None))
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
