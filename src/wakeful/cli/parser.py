"""From the words that were typed to a call of a command, and from its errors to an exit code.

A command is a function, async or not, with Typer's annotations. It returns its exit code, or None
for 0. A mapping of names to such functions is a command with subcommands; the first is the default.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping
from importlib import import_module
from inspect import Parameter
from typing import Any, get_args

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from wakeful.cli.options import DB, FlagGroup, Flags, read_flags, to_annotation
from wakeful.cli.output import BAD_USAGE, FAILED, logging_to_stderr, note
from wakeful.core.errors import UsageError, WakefulError, describe_error, suggest
from wakeful.core.options import Option
from wakeful.core.settings import home_folder, load_env_file, load_settings
from wakeful.core.text import mask

Command = Callable[..., Any]


def execute(commands: Mapping[str, str], words: list[str]) -> int:
    try:
        with logging_to_stderr():
            name, parser, rest = _choose(commands, words)
            return parser.main(rest, prog_name=f"wakeful {name}", standalone_mode=False) or 0
    except _ClosedPipeError:
        raise BrokenPipeError from None
    except typer.TyperException as error:
        return _complain(getattr(error, "format_message", error.__str__)(), BAD_USAGE)
    except (WakefulError, OSError) as error:
        code = BAD_USAGE if isinstance(error, UsageError) else FAILED
        return _complain(describe_error(error), code)


def load_command(target: str) -> Command | Mapping[str, Command]:
    module, _, name = target.partition(":")
    found: Command | Mapping[str, Command] = getattr(import_module(f"wakeful.cli.{module}"), name)
    return found


def to_parser(function: Command, *, epilog: str | None = None) -> Any:
    """Return the Typer command that calls the function, with its flag groups and `--db`."""
    own, shared = [], []
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        groups = [each for each in get_args(parameter.annotation) if isinstance(each, FlagGroup)]
        shared += [option for group in groups for option in group.options]
        if not groups:
            own.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    def call(**values: Any) -> Any:
        load_env_file(home_folder())
        if location := values.pop(_parameter(DB)):
            # As the variable, so that everything that loads the settings sees the same store.
            os.environ["WAKEFUL_DB"] = load_settings(db=location[-1]).db
        if shared:
            values["flags"] = read_flags({each: values.pop(_parameter(each)) for each in shared})
        try:
            return _call(function, values)
        except UsageError as error:
            raise UsageError(_in_flags(str(error), values.get("flags", {}))) from None

    parameters = own + [
        Parameter(
            _parameter(option),
            Parameter.KEYWORD_ONLY,
            default=None,
            annotation=to_annotation(option),
        )
        for option in (*shared, DB)
    ]
    vars(call)["__signature__"] = inspect.Signature(parameters)
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(
        cls=_GroupedHelp,
        help=inspect.getdoc(function),
        epilog=epilog,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )(call)
    return typer.main.get_command(app)


def _parameter(option: Option) -> str:
    """Return a parameter name for a flag, whose own name may be a keyword such as `for`."""
    return f"flag_{option.name}"


class _ClosedPipeError(Exception):
    """Carries a BrokenPipeError past Typer, which would call it a failure."""


def _call(function: Command, values: dict[str, Any]) -> Any:
    try:
        if not inspect.iscoroutinefunction(function):
            return function(**values)
        import asyncio

        return asyncio.run(function(**values))
    except BrokenPipeError:
        raise _ClosedPipeError from None


def _choose(commands: Mapping[str, str], words: list[str]) -> tuple[str, Any, list[str]]:
    """Return the command's full name, its parser, and the words that are left for that."""
    leading = 2 if words[0] == "--db" else 1 if words[0].startswith("--db=") else 0
    before, (name, *rest) = words[:leading], words[leading:] or [""]
    if name not in commands:
        if not name or name.startswith("-"):
            raise UsageError("Name a command first. To list them: wakeful --help")
        hint = suggest(name[:60], commands) or " To list them: wakeful --help"
        raise UsageError(f"There is no command {name[:60]!r}.{hint}")
    found = load_command(commands[name])
    if callable(found):
        return name, to_parser(found), before + rest
    default = next(iter(found))
    chosen = rest.pop(0) if rest and not rest[0].startswith("-") else default
    if chosen not in found:
        raise UsageError(f"`{name}` takes one of {', '.join(found)}, not {chosen[:60]!r}.")
    others = ", ".join(f"wakeful {name} {each}" for each in found if each != chosen)
    return f"{name} {chosen}", to_parser(found[chosen], epilog=f"Also: {others}"), before + rest


def _in_flags(message: str, given: Flags) -> str:
    """Return the message with options named as flags, since that is what the user typed."""
    for name in given:
        message = message.replace(f"`{name}`", f"--{name.replace('_', '-')}")
    return message


def _complain(message: str, code: int) -> int:
    note(f"wakeful: {mask(' '.join(message.split()))}", "red")
    return code


class _GroupedHelp(TyperCommand):
    """Plain help with a heading for each group of flags. Typer's own headings need rich."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(each.metavar or each.name.upper() for each in self._arguments()), "[FLAGS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        described = [(a.metavar or a.name.upper(), a.help) for a in self._arguments() if a.help]
        sections = {"Arguments": described} if described else {}
        for flag in self.get_params(ctx):
            if isinstance(flag, TyperOption) and (record := flag.get_help_record(ctx)):
                sections.setdefault(flag.rich_help_panel or "Flags", []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def _arguments(self) -> list[Any]:
        return [each for each in self.params if isinstance(each, TyperArgument)]
