"""How a flag is declared, shown to Typer and read back; and the parameters that commands share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from wakeful.core.errors import UsageError
from wakeful.core.options import SWITCH, WORD, Option, ValueType

Flags = dict[str, Any]

Name = Annotated[str, typer.Argument(metavar="NAME", help="The routine's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OfScope = Annotated[str | None, typer.Option("--scope", metavar="SCOPE", help="Only this scope's.")]

_SHORT_FLAGS = {"conversation": "-c"}


def flag(
    usage: str, help: str, type: ValueType = WORD, *, group: str = "", once: bool = False
) -> Option:
    """Declare a flag that belongs to a command, not to a routine: `flag("--for DURATION", ...)`."""
    name, _, metavar = usage.removeprefix("--").partition(" ")
    return Option(
        type if metavar else SWITCH, metavar, help, group, name.replace("-", "_"), once=once
    )


class FlagGroup:
    def __init__(self, *options: Option) -> None:
        self.options = options

    def only(self, *names: str) -> FlagGroup:
        return FlagGroup(*(each for each in self.options if each.name in names))

    def without(self, *names: str) -> FlagGroup:
        return FlagGroup(*(each for each in self.options if each.name not in names))

    def among(self, flags: Flags) -> Flags:
        """Return those of the given flags that belong to this group."""
        return {each.name: flags[each.name] for each in self.options if each.name in flags}


DB = flag("--db STORE", "The store, as a path or a postgresql:// URL.")


def flag_names(option: Option) -> list[str]:
    return [*filter(None, [_SHORT_FLAGS.get(option.name)]), option.flag]


def to_annotation(option: Option) -> Any:
    """Return the annotation that makes a Typer parameter of an option."""
    help = option.help + (" Repeatable." if option.type.repeatable else "")
    if option.default is True:
        help = f"Do not {help[0].lower()}{help[1:]}"
    declared = typer.Option(
        *flag_names(option),
        metavar=option.metavar or None,
        help=help,
        rich_help_panel=option.group or None,
    )
    return Annotated[list[str] | None if option.metavar else bool | None, declared]


def read_flags(typed: Mapping[Option, list[str] | bool | None]) -> Flags:
    """Return the value of each flag that was given."""
    given: Flags = {}
    for option, texts in typed.items():
        if isinstance(texts, bool):
            given[option.name] = not option.default
        elif texts and option.type.repeatable:
            given[option.name] = [option.parse(each) for each in texts]
        elif texts and option.once and len(texts) > 1:
            raise UsageError(f"{option.flag} is given twice, and takes only one value.")
        elif texts:
            given[option.name] = option.parse(texts[-1])
    return given
