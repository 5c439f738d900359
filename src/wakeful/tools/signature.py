"""What a function's type hints and docstring say about calling it. Imports pydantic."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_type_hints

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from wakeful.core.errors import UsageError, describe_error
from wakeful.tools.base import ToolContext


class _Untitled(GenerateJsonSchema):
    """Generates schemas without titles, which only repeat the names and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """A function's description and JSON schema, and the way from JSON back to a call."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        inner, fixed = function, {}
        if isinstance(function, functools.partial):
            inner, fixed = function.func, function.keywords  # the model may not override these
        doc = inspect.getdoc(inner) or ""
        parsed = docstring_parser.parse(doc)
        self.description = ((parsed.description or "") if parsed.params else doc).strip()
        notes = {each.arg_name: each.description for each in parsed.params}
        try:
            self._parameters = [
                each.replace(annotation=_hint(each, inner))
                for each in inspect.signature(function).parameters.values()
                if each.name not in fixed
                and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            ]
            self._model = _model(self._parameters, notes)
            self.schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            cause = describe_error(error).split(". ")[0]
            raise UsageError(
                f"The arguments of the tool {name} have no schema: {cause}."
            ) from error
        del self.schema["title"]

    def bind(
        self, arguments: Mapping[str, Any], context: ToolContext
    ) -> Callable[[], Any] | list[str]:
        """Return the call, ready to make, or what is wrong with the arguments."""
        try:
            checked = self._model.model_validate(arguments)
        except pydantic.ValidationError as error:
            return [f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors()]
        positional, named = [], {}
        for each in self._parameters:
            value = context if _is_context(each) else getattr(checked, _field(each))
            if each.kind is each.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[each.name] = value
        return functools.partial(self._function, *positional, **named)


def _hint(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """Return one parameter's type hint.

    They are resolved one by one, since the result's may not resolve.
    """
    if parameter.annotation is parameter.empty:
        return Any
    source = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    # ToolContext may have been imported only for the type checker.
    names = {"ToolContext": ToolContext, **getattr(source, "__globals__", {})}
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return get_type_hints(holder, names, include_extras=True)["hint"]


def _model(
    parameters: list[inspect.Parameter], notes: Mapping[str, str | None]
) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    for each in parameters:
        if not _is_context(each):
            note: dict[str, Any] = {"description": notes[each.name]} if each.name in notes else {}
            hint = Annotated[each.annotation, pydantic.Field(alias=each.name, **note)]  # type: ignore[name-defined]
            fields[_field(each)] = (hint, ... if each.default is each.empty else each.default)
    config = pydantic.ConfigDict(extra="forbid")
    return pydantic.create_model("Arguments", __config__=config, **fields)


def _field(parameter: inspect.Parameter) -> str:
    # Under its own name, an argument such as `json` or `_id` would clash with pydantic's.
    return f"argument_{parameter.name}"


def _is_context(parameter: inspect.Parameter) -> bool:
    return ToolContext in (parameter.annotation, *get_args(parameter.annotation))
