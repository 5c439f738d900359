"""The manual's generated tables, drawn from the real command line, events and settings.

A page asks for a table with a pair of comments. All that stands between them is rewritten.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from typer.core import TyperArgument, TyperOption

from wakeful.cli.flag_groups import AGENT, ROUTINE
from wakeful.cli.main import COMMANDS
from wakeful.cli.options import DB, flag_names
from wakeful.cli.parser import load_command, to_parser
from wakeful.core.durations import format_duration
from wakeful.core.events import Event
from wakeful.core.settings import Settings, describe_settings
from wakeful.routines.rehearsal import Rehearsal
from wakeful.runtime.diagnostics.doctor import Finding
from wakeful.runtime.diagnostics.why import Why
from wakeful.runtime.manifest.diff import Applied, Change
from wakeful.runtime.views import Approval, BudgetInfo, DeadLetter, RoutineInfo, Spending, TickInfo

DOCS = Path(__file__).parent.parent / "docs/reference"
PAGES = (DOCS / "commands.md", DOCS / "settings.md")

# What `--json` prints. tests/compatibility holds this to what the commands really print.
JSON_OUTPUTS = {
    "list": list[RoutineInfo],
    "show": RoutineInfo,
    "log": list[TickInfo],
    "why": Why,
    "rehearse": Rehearsal,
    "usage": Spending,
    "budget list": list[BudgetInfo],
    "doctor": list[Finding],
    "approvals": list[Approval],
    "resend --list": list[DeadLetter],
    "apply": Applied,
    "edit": Change,
}

_GENERATED = re.compile(r"(<!-- scripts/reference: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


class Flag(NamedTuple):
    names: tuple[str, ...]
    usage: str
    help: str


class Command(NamedTuple):
    section: str
    parser: Any

    @property
    def arguments(self) -> list[Any]:
        return [each for each in self.parser.params if isinstance(each, TyperArgument)]

    @property
    def flags(self) -> dict[Flag, str | None]:
        """Each flag, with the heading that it has in the help."""
        options = (each for each in self.parser.params if isinstance(each, TyperOption))
        return {_flag(each): each.rich_help_panel for each in options}


@cache
def commands() -> dict[str, Command]:
    """Every command by its full name, such as `budget set`."""
    found = {}
    for section, rows in COMMANDS.items():
        for name, target, _ in rows:
            loaded = load_command(target)
            for sub, function in ({"": loaded} if callable(loaded) else loaded).items():
                found[f"{name} {sub}".strip()] = Command(section, to_parser(function))
    return found


def event_fields() -> dict[str, list[str]]:
    """Each type of event, with the fields that it adds to those of all events."""
    return {
        kind.__struct_config__.tag: [
            name for name in kind.__struct_fields__ if name not in Event.__struct_fields__
        ]
        for kind in Event.__subclasses__()
        if kind.__module__ == Event.__module__
    }


def fresh(page: Path) -> str:
    """The page as it should be."""

    def fill(found: re.Match[str]) -> str:
        return f"{found[1]}\n" + "\n".join(_TABLES[found[2]]()).strip() + f"\n\n{found[3]}"

    return _GENERATED.sub(fill, page.read_text(encoding="utf-8"))


def _flag(option: Any) -> Flag:
    value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
    return Flag(tuple(option.opts), ", ".join(option.opts) + value, option.help or "")


def _shared_flags() -> dict[str, dict[Flag, str | None]]:
    """The groups of flags that stand once, however many commands take them."""
    rest = {"preset": commands()["loop"].flags, "worker": commands()["worker"].flags}
    groups = {}
    for title, group in (("routine", ROUTINE.without("conversation")), ("agent", AGENT)):
        names = {tuple(flag_names(option)) for option in group.options}
        groups[title] = {f: rest["preset"].pop(f) for f in [*rest["preset"]] if f.names in names}
    return {
        title: {flag: under for flag, under in flags.items() if [*flag.names] != [DB.flag]}
        for title, flags in (rest | groups).items()
    }


def _commands() -> Iterator[str]:
    shared = _shared_flags()
    for section, named in groupby(commands().items(), lambda each: each[1].section):
        rows = (row for name, command in named for row in _rows(name, command, shared))
        yield from (f"## {section}", "", *_table(("Command", "Does"), rows), "")
    for title, flags in shared.items():
        rows = []
        for heading, under in groupby(flags, flags.get):
            if heading and heading.lower() != title:
                rows.append((f"**{heading}**", ""))
            rows += [(f"`{flag.usage}`", flag.help) for flag in under]
        yield from (f"## {title.title()} flags", "", *_table(("Flag", "Meaning"), rows), "")


def _rows(name: str, command: Command, shared: dict[str, Any]) -> Iterator[tuple[str, str]]:
    own, takes = [flag for flag in command.flags if [*flag.names] != [DB.flag]], []
    for title, group in shared.items():
        lacking = [flag.names[-1] for flag in group if flag not in own]
        if len(lacking) <= 1:
            own = [flag for flag in own if flag not in group]
            but = f" (without `{lacking[0]}`)" if lacking else ""
            takes.append(f"[{title}](#{title}-flags){but}")
    prose = " ".join(command.parser.help.partition("\b")[0].split())  # \b begins the examples
    if takes:
        listed = " and ".join(filter(None, [", ".join(takes[:-1]), takes[-1]]))
        prose += f" Takes the {listed} flags."
    yield f"**`{' '.join([name, *(each.metavar for each in command.arguments)])}`**", prose
    for argument in command.arguments:
        if argument.help and argument.metavar.startswith("["):
            yield f"&emsp;`{argument.metavar}`", argument.help
    yield from ((f"&emsp;`{flag.usage}`", flag.help) for flag in own)


def _json() -> Iterator[str]:
    rows = ((f"`{name}`", _shape(msgspec.inspect.type_info(t))) for name, t in JSON_OUTPUTS.items())
    return _table(("Command", "Keys"), rows)


def _shape(kind: Any) -> str:
    """`a`, `b` {`c`} for nested objects, and square brackets for an array of objects."""
    if isinstance(kind, msgspec.inspect.CollectionType):
        inner = _shape(kind.item_type)
        return inner and f"\\[{inner[1:-1]}\\]"
    if not isinstance(kind, msgspec.inspect.StructType):
        return ""
    keys = (f"`{field.encode_name}` {_shape(field.type)}".strip() for field in kind.fields)
    return f"{{{', '.join(keys)}}}"


def _events() -> Iterator[str]:
    rows = ((f"`{tag}`", ", ".join(f"`{f}`" for f in own)) for tag, own in event_fields().items())
    return _table(("Type", "Fields"), rows)


def _settings() -> Iterator[str]:
    about = describe_settings()
    rows = (
        (f"`{field.name}`", f"`WAKEFUL_{field.name.upper()}`", _default(field), about[field.name])
        for field in msgspec.structs.fields(Settings)
        if field.name != "home"
    )
    return _table(("Key", "Variable", "Default", "Meaning"), rows)


def _default(field: Any) -> str:
    value = field.default
    if value in (msgspec.NODEFAULT, None, ()):
        return ""
    if isinstance(value, float):
        return f"`{format_duration(value)}`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    yield f"| {' | '.join(headings)} |"
    yield "|---" * len(headings) + "|"
    for row in rows:
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"


_TABLES = {"commands": _commands, "json": _json, "events": _events, "settings": _settings}

if __name__ == "__main__":
    for each in PAGES:
        each.write_text(fresh(each), encoding="utf-8")
