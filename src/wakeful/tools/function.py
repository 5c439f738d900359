"""Python functions as tools."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, get_args, overload

import msgspec

from wakeful.core.clock import ApplicationCall
from wakeful.core.durations import Duration, to_seconds
from wakeful.core.errors import UsageError, WakefulError, describe_error, suggest
from wakeful.core.messages import Image
from wakeful.core.text import mask_passwords
from wakeful.core.threads import in_thread
from wakeful.tools.base import Effect, Tool, ToolContext, ToolOutput, Wait
from wakeful.tools.pending import Pending
from wakeful.tools.schema import bad_arguments

if TYPE_CHECKING:
    from wakeful.tools.signature import Signature

P = ParamSpec("P")
R = TypeVar("R")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every provider accepts


class FunctionTool(Tool, Generic[P, R]):
    """A function that the model can call, and that Python code can still call as before."""

    def __init__(
        self,
        function: Callable[P, R],
        effect: Effect | None = None,
        name: str | None = None,
        idempotent: bool = False,
        timeout: Duration = Tool.timeout,
    ) -> None:
        if not callable(function):
            raise UsageError(f"A tool must be a function, not {function!r}.")
        inner = function.func if isinstance(function, functools.partial) else function
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self.name = name or str(getattr(inner, "__name__", type(inner).__name__))
        self.stated_effect = effect
        self.effect, self.idempotent = Tool.effect if effect is None else effect, idempotent
        self.timeout = to_seconds(timeout, "time-out")
        check_name(self.name, " with tool(function, name=...)")
        if self.effect not in (effects := get_args(Effect)):
            hint = suggest(str(effect), effects)
            raise UsageError(f"The effect {effect!r} is not one of {', '.join(effects)}.{hint}")
        if not self.timeout:
            raise UsageError(f"The time-out of the tool {self.name} must be more than 0.")
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise UsageError(f"The tool {self.name} must return its result, not yield it.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> FunctionTool[..., R]:
        """Return a tool bound to the instance, when the function is a method."""
        if instance is None:
            return self
        method = self._function.__get__(instance, owner)
        return FunctionTool(method, self.stated_effect, self.name, self.idempotent, self.timeout)

    @functools.cached_property
    def signature(self) -> Signature:
        """The function's description and schema.

        They are read on first use: pydantic is slow to import, and hints may name later classes.
        """
        from wakeful.tools.signature import Signature

        return Signature(self._function, self.name)

    @functools.cached_property
    def description(self) -> str:  # type: ignore[override]
        return self.signature.description

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:  # type: ignore[override]
        return self.signature.schema

    async def check_arguments(self, arguments: dict[str, Any], context: ToolContext) -> None:
        self._bind(arguments, context)

    def _bind(self, arguments: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        bound = self.signature.bind(arguments, context)
        if isinstance(bound, list):
            raise bad_arguments(self, bound)
        return bound

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        bound = self._bind(arguments, context)
        value = bound() if inspect.iscoroutinefunction(self._function) else await in_thread(bound)
        with ApplicationCall():
            return to_output(await value if inspect.isawaitable(value) else value)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    effect: Effect = ...,
    name: str | None = ...,
    idempotent: bool = ...,
    timeout: Duration = ...,
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, effect: Effect = ..., name: str | None = ..., idempotent: bool = ..., timeout: Duration = ...
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    effect: Effect | None = None,
    name: str | None = None,
    idempotent: bool = False,
    timeout: Duration = Tool.timeout,
) -> FunctionTool[P, R] | Callable[[Callable[P, R]], FunctionTool[P, R]]:
    """Make a function a tool. Its type hints and docstring tell the model how to call it.

    Args:
        effect: The most that a call does: "read", "internal", "write" or "external". Without
            one it is taken to write, so a heartbeat is not offered it.
        name: What the model calls it, if not the function's name.
        idempotent: Whether a call may run again when a crash has hidden its result.
        timeout: How long a call may take, in seconds or as text such as "30s".
    """

    def decorate(function: Callable[P, R]) -> FunctionTool[P, R]:
        return FunctionTool(function, effect, name, idempotent, timeout)

    return decorate if function is None else decorate(function)


def check_name(name: object, how: str = "") -> None:
    """Raise `UsageError` unless every provider accepts this as a tool's name."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise UsageError(
            f"{name!r} cannot name a tool. Give it up to 64 letters, digits, _ or -{how}."
        )


def as_tool(value: Tool | Callable[..., Any]) -> Tool:
    """Return the value as a tool.

    A signature that no model could call is refused now, not mid-turn.
    """
    made = value if isinstance(value, Tool) else FunctionTool(value)
    _ = made.parameters
    return made


def error_for_model(raised_by: Tool, error: BaseException) -> str:
    """Return what the model is told of a tool's exception, with passwords and tokens masked.

    The errors of Wakeful's own tools stay whole, since they quote what the model needs.
    """
    text = describe_error(error)
    is_ours = isinstance(error, WakefulError) and not isinstance(raised_by, FunctionTool)
    return text if is_ours else mask_passwords(text)


def to_output(value: object) -> ToolOutput:
    """Return what the model is shown for a tool's return value."""
    if isinstance(value, ToolOutput):
        return value
    if isinstance(value, Pending):
        return ToolOutput("", wait=Wait("event", value.key, value.timeout))
    if isinstance(value, str):
        return ToolOutput(value)
    if value is None:
        return ToolOutput("Done.")
    items = value if isinstance(value, list | tuple) else [value]
    if images := tuple(item for item in items if isinstance(item, Image)):
        texts = [to_output(item).text for item in items if not isinstance(item, Image)]
        return ToolOutput("\n".join(texts) or "See the image.", images)
    return ToolOutput(_json(value))


def _json(value: object) -> str:
    from pydantic_core import to_json

    def fallback(part: object) -> object:
        return msgspec.to_builtins(part) if isinstance(part, msgspec.Struct) else str(part)

    try:
        return to_json(value, fallback=fallback).decode()
    except ValueError:
        # The tool has acted. An error here would invite the model to call it again.
        return repr(value)
