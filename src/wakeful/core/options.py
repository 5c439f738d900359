"""How an option is declared, and the value types that need nothing but `core`.

Routine options are declared on `routines.presets.Preset`, and agent options on
`agents.spec.AgentSpec` and `core.workspace.Workspace`. Every frontend loops over those
declarations. A value has up to four forms:

    typed text --parse--> given --pin--> stored --resolve--> the field of the spec

The stored form is JSON and TOML data that means the same on any machine at any time, and is also
a valid given form. So an edit is `stored | changes`, and an export is a dump.
"""

from __future__ import annotations

import os
import re
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal, get_args, get_type_hints

from wakeful.core.durations import format_duration, read_duration, to_seconds
from wakeful.core.errors import UsageError, suggest

Function = Callable[..., Any]
Frontend = Literal["flag", "slash", "guest"]  # Python, files and HTTP take every option

_MAX_TEXT = 2**20
_MAX_COUNT = 10**9
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,99}")


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """What a given value is relative to."""

    folder: str
    now: float = 0
    zone: str = "UTC"
    name_callable: Callable[[Function], str] = repr


def _same(value: Any, *_: object) -> Any:
    return value


@dataclass(frozen=True, kw_only=True)
class ValueType:
    """How one kind of value is read, checked and stored."""

    check: Callable[[Any], object]  # raises UsageError
    parse: Callable[[str], Any] = _same
    pin: Callable[[Any, Surroundings], Any] = _same
    resolve: Callable[[Any], Any] = _same
    json_types: tuple[str, ...] = ("string",)
    choices: tuple[str, ...] = ()
    # How far the value reaches in a slash command. A phrase or command runs to the next flag.
    extent: Literal["word", "phrase", "command"] = "word"
    repeatable: bool = False
    may_hold_secret: bool = False


@dataclass(frozen=True)
class Option:
    """One option of a routine or an agent."""

    type: ValueType
    metavar: str  # empty for a switch
    help: str
    group: str
    name: str = ""  # filled in from the field that carries the declaration
    default: Any = None
    frontends: tuple[Frontend, ...] = ("flag", "slash")
    excludes: tuple[str, ...] = ()  # giving both is an error, and an edit of one clears the other
    once: bool = False  # a repeated flag is an error, where the last would drop a safeguard
    inherited: bool = False  # by follow-ups

    @property
    def flag(self) -> str:
        """The flag, such as `--max-ticks`. A switch that is on by default gets `--no-`."""
        return f"--{'no-' if self.default is True else ''}{self.name.replace('_', '-')}"

    def check(self, value: object) -> None:
        """Raise a UsageError that names the option, unless the value is valid."""
        try:
            self.type.check(value)
        except UsageError as error:
            raise UsageError(f"Bad `{self.name}`: {error}") from None

    def parse(self, text: str) -> Any:
        """Return the value that a flag's text stands for."""
        try:
            return self.type.parse(text)
        except UsageError as error:
            raise UsageError(f"Bad {self.flag}: {error}") from None

    def json_schema(self) -> dict[str, Any]:
        """Return the schema of the value in its first JSON type."""
        schema: dict[str, Any] = {"type": self.type.json_types[0], "description": self.help}
        choices = {"enum": list(self.type.choices)} if self.type.choices else {}
        return schema | ({"items": {"type": "string"}} if schema["type"] == "array" else choices)


def declared_on(struct: type) -> dict[str, Option]:
    """Return the options that a class declares as `field: Annotated[type, Option(...)]`."""
    found = {}
    for field, hint in get_type_hints(struct, include_extras=True).items():
        for option in get_args(hint)[1:]:
            if isinstance(option, Option):
                found[field] = replace(option, name=option.name or field)
    return found


def expect(holds: bool, wanted: str, value: object) -> None:
    if not holds:
        raise UsageError(f"it must be {wanted}, not {reprlib.repr(value)}.")


def check_text(value: Any) -> str:
    expect(isinstance(value, str), "text", value)
    if not value.strip():
        raise UsageError("it is blank.")
    if len(value.encode(errors="replace")) > _MAX_TEXT:
        raise UsageError("it is over the limit of 1 MB.")
    if re.search("[\0\ud800-\udfff]", value):
        raise UsageError("it holds a NUL, or bytes that are not UTF-8.")
    return str(value)


def absolute(path: str | os.PathLike[str], folder: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def read_seconds(value: Any) -> float:
    # An integer too large for a float would overflow before it was found too long.
    return to_seconds(max(min(value, 10**15), -1) if type(value) is int else value)


def exact_duration(seconds: float) -> str:
    """Return text that reads back as the same number of seconds."""
    text = format_duration(seconds)
    return text if read_duration(text) == seconds else f"{round(Decimal(seconds), 9):f}s"


def count(least: int) -> ValueType:
    wanted = f"a whole number from {least} to a billion"

    def parse(text: str) -> int:
        expect(bool(re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", text)), wanted, text)
        return int(text)

    def check(value: object) -> None:
        expect(type(value) is int and least <= value <= _MAX_COUNT, wanted, value)

    return ValueType(check=check, parse=parse, json_types=("integer",))


def choice(choices: Sequence[str]) -> ValueType:
    def check(value: object) -> None:
        if (text := check_text(value)[:60]) not in choices:
            hint = suggest(text, choices)
            raise UsageError(f"{text!r} is not one of {', '.join(choices)}.{hint}")

    return ValueType(check=check, choices=tuple(choices))


def list_of(item: ValueType) -> ValueType:
    """Return the type of a list of such values. One value alone counts as a list of one."""
    return replace(
        item,
        check=lambda value: [item.check(each) for each in as_list(value)],
        pin=lambda value, where: [item.pin(each, where) for each in as_list(value)],
        resolve=lambda stored: tuple(map(item.resolve, stored)),
        json_types=("array", *item.json_types),
        repeatable=True,
    )


def _check_name(value: object) -> None:
    wanted = "1 to 100 letters, digits and `_.:@-`, starting with a letter or digit"
    expect(bool(_NAME.fullmatch(check_text(value))), wanted, value)


def _check_label(value: object) -> None:
    text = check_text(value)
    expect(len(text) <= 200 and text.isprintable(), "one line of at most 200 characters", value)


TEXT = ValueType(check=check_text, extent="phrase")
WORD = ValueType(check=check_text)
COMMAND = ValueType(check=check_text, extent="command", may_hold_secret=True)
NAME = ValueType(check=_check_name)
LABEL = ValueType(check=_check_label)
SWITCH = ValueType(
    check=lambda value: expect(isinstance(value, bool), "true or false", value),
    json_types=("boolean",),
)
DURATION = ValueType(
    check=lambda value: expect(read_seconds(value) > 0, "longer than zero", value),
    pin=lambda value, _: exact_duration(read_seconds(value)),
    resolve=to_seconds,
)
PATH = ValueType(
    check=lambda value: check_text(os.fspath(value) if isinstance(value, os.PathLike) else value),
    pin=lambda value, where: absolute(value, where.folder),
)
