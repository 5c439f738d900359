"""Tools with a written-out JSON schema. They need no pydantic, so they cost nothing to load."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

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
    """`run` gets arguments whose names, types and choices have been checked at the top level."""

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
    ) -> None:
        self.name, self.description, self.parameters = name, description, parameters
        self.effect, self.idempotent, self.always_asks = effect, idempotent, always_asks
        self._run = run

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        return ToolOutput(await self._run(self._checked(arguments), context))

    def _checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        known = self.parameters.get("properties", {})
        # Models write null for an argument that they mean to leave out.
        given = {name: value for name, value in arguments.items() if value is not None}
        problems = [
            f"{name} is required."
            for name in self.parameters.get("required", ())
            if name not in given
        ]
        for name, value in given.items():
            if name not in known:
                problems.append(f"There is no argument {name!r}.{suggest(name, known)}")
                continue
            try:
                given[name] = _converted(value, known[name])
            except ValueError as error:
                problems.append(f"{name} must be {error}.")
        if problems:
            raise bad_arguments(self, problems)
        return given


def object_schema(required: Mapping[str, Any], **optional: Any) -> dict[str, Any]:
    """The schema of a tool's arguments, from the schema of each."""
    return {"type": "object", "properties": {**required, **optional}, "required": list(required)}


def bad_arguments(tool: Tool, problems: list[str]) -> ToolError:
    """An error that tells the model what to send instead."""
    names = ", ".join(tool.parameters.get("properties", {})) or "no arguments"
    return ToolError(f"Bad arguments for {tool.name}: {' '.join(problems[:10])} It takes: {names}.")


def _converted(value: Any, schema: Mapping[str, Any]) -> Any:
    kind = schema.get("type")
    if isinstance(kind, str) and kind in _TYPES:
        try:
            value = msgspec.convert(value, _TYPES[kind], strict=False)  # takes "5" for 5
        except msgspec.ValidationError:
            raise ValueError(f"of type {kind}") from None
    if "enum" in schema and value not in schema["enum"]:
        raise ValueError(f"one of {', '.join(map(str, schema['enum']))}")
    return value
