"""Typed results: the schema that a turn's answer must fit, and reading an answer against it."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from wakeful.core.codec import encode, well_formed
from wakeful.core.errors import UsageError, describe_error
from wakeful.core.text import clip

OUTPUT_RETRIES = 2

_FENCE = re.compile(r"^[ \t]*+```.*+$", re.MULTILINE)
_MOST_PROBLEMS = 10


class InvalidOutputError(Exception):
    """An answer does not fit the schema. The message tells the model why."""


class TypedAnswer(NamedTuple):
    text: str  # the JSON alone, as the model wrote it
    value: Any  # an instance of the type
    data: Any  # the same as plain JSON data, which can be stored


class Output(ABC):
    """What a turn's final answer must be."""

    schema: dict[str, Any]

    def instructions(self, *, markers: bool) -> str:
        """Return the system prompt's section. With `markers`, a tick's marker is allowed too."""
        text = "Your final reply must be only JSON that fits this schema, with no other text."
        if markers:
            text += " Where the task names a marker, give it alone or on a line after the JSON."
        return f"{text}\n{encode(self.schema)}"

    def read(self, reply: str) -> TypedAnswer:
        """Return the answer in a reply, bare or in one code fence. Raises `InvalidOutputError`."""
        parts = _FENCE.split(well_formed(reply))
        text = (parts[1] if len(parts) == 3 else well_formed(reply)).strip()
        try:
            data = msgspec.json.decode(text)
            return TypedAnswer(text, *self._validate(text, data))
        except msgspec.DecodeError as error:
            raise InvalidOutputError(f"{str(error).rstrip('.')}.") from None
        except RecursionError:
            raise InvalidOutputError("The JSON is nested too deeply.") from None

    @abstractmethod
    def _validate(self, text: str, data: Any) -> tuple[Any, Any]:
        """Return the value and its plain form, or raise `InvalidOutputError`."""


def to_output_type(output: Any) -> Output | None:
    """Return the output for a type or a JSON schema, or raise `UsageError`."""
    if output is None:
        return None
    if isinstance(output, Mapping):
        return _Schema(dict(output))
    try:
        return _of_type(output)
    except Exception as error:  # pydantic and msgspec raise several kinds
        raise UsageError(
            f"The output must be a type that has a JSON schema, or such a schema, not {output!r}. "
            f"{clip(describe_error(error), 200)}"
        ) from error


def correction(problem: str) -> str:
    """Return the message that has the model try again."""
    return f"Your reply is not valid. {problem} Reply again, with only JSON that fits the schema."


@lru_cache(maxsize=64)  # a factory names the same type at every turn
def _of_type(kind: Any) -> Output:
    is_struct = isinstance(kind, type) and issubclass(kind, msgspec.Struct)
    return _Struct(kind) if is_struct else _Type(kind)


class _Type(Output):
    def __init__(self, kind: Any) -> None:
        from pydantic import TypeAdapter

        self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
        self.schema = self._adapter.json_schema()

    def _validate(self, text: str, data: Any) -> tuple[Any, Any]:
        from pydantic import ValidationError

        try:
            value = self._adapter.validate_json(text)
        except ValidationError as error:
            raise _invalid((each["loc"], each["msg"]) for each in error.errors()) from None
        written = self._adapter.dump_json(value, by_alias=True, round_trip=True)
        return value, msgspec.json.decode(written)


class _Struct(Output):
    def __init__(self, kind: type[msgspec.Struct]) -> None:
        self._kind, self.schema = kind, msgspec.json.schema(kind)

    def _validate(self, text: str, data: Any) -> tuple[Any, Any]:
        value = msgspec.json.decode(text, type=self._kind)
        return value, msgspec.json.decode(encode(value))


class _Schema(Output):
    def __init__(self, schema: dict[str, Any]) -> None:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012

        try:
            self.schema = schema = json.loads(json.dumps(schema, allow_nan=False))
            Draft202012Validator.check_schema({"$schema": schema.get("$schema", "")})
            kind = validators.validator_for(schema, Draft202012Validator)
            kind.check_schema(schema)
        except SchemaError as error:
            cause = _invalid([(error.absolute_path, error.message)])
            raise UsageError(f"The output schema is not valid. {cause}") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"The output schema is not JSON: {error}.") from None
        if schema and not schema.keys() & kind.VALIDATORS.keys():
            raise UsageError('The output schema has no keyword, such as "type". Is it an example?')
        registry: Registry[Any] = Registry()  # an empty one, so that no reference is fetched
        resolver = registry.resolver_with_root(DRAFT202012.create_resource(schema))
        for reference in _references(schema):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                cause_text = f"refers to {clip(reference, 200)}, which it does not hold"
                raise UsageError(f"The output schema {cause_text}.") from None
        self._validator = kind(schema, registry=registry)

    def _validate(self, text: str, data: Any) -> tuple[Any, Any]:
        if errors := list(islice(self._validator.iter_errors(data), _MOST_PROBLEMS)):
            raise _invalid((each.absolute_path, each.message) for each in errors)
        return data, data


def _references(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(reference := node.get("$ref"), str):
            yield reference
        node = list(node.values())
    for each in node if isinstance(node, list) else ():
        yield from _references(each)


def _invalid(problems: Iterable[tuple[Sequence[object], str]]) -> InvalidOutputError:
    sentences = (
        f"{'.'.join(map(str, place))}: {message}" if place else message
        for place, message in islice(problems, _MOST_PROBLEMS)
    )
    return InvalidOutputError(" ".join(f"{clip(each, 300).rstrip('.')}." for each in sentences))
