"""The flags that commands share, each declared once, and what they mean.

A command takes whole groups with one parameter, `flags: Annotated[Flags, AGENT, ROUTINE]`. It
holds only the flags that were given, by their names in Python: `--max-ticks` is `max_ticks`.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from keyword import iskeyword
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wakeful.core.errors import UsageError

if TYPE_CHECKING:
    from wakeful.agents.spec import AgentSpec
    from wakeful.core.settings import Settings
    from wakeful.models.base import ModelSpec, Price

Flags = dict[str, Any]

Name = Annotated[str, typer.Argument(metavar="NAME", help="The routine's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OfScope = Annotated[str | None, typer.Option("--scope", metavar="SCOPE", help="Only this scope's.")]

_TYPES: dict[str, Any] = {
    "text": str | None,
    "count": int | None,
    "switch": bool | None,
    "several": list[str] | None,
    "once": list[str] | None,  # letting the last one win would drop a safeguard unnoticed
}


@dataclass(frozen=True)
class Flag:
    usage: str  # as the help shows it: "--times N"
    help: str
    kind: Literal["text", "count", "switch", "several", "once"] = "text"
    heading: str | None = None

    @property
    def names(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("-")]

    @property
    def name(self) -> str:
        name = self.names[-1].removeprefix("--").replace("-", "_")
        return f"{name}_" if iskeyword(name) else name

    @property
    def type(self) -> Any:
        return _TYPES[self.kind]

    def option(self) -> Any:
        metavar = None if self.kind == "switch" else self.usage.split()[-1]
        return typer.Option(
            *self.names, metavar=metavar, help=self.help, rich_help_panel=self.heading
        )


class FlagGroup:
    def __init__(self, *flags: Flag) -> None:
        self.flags = flags

    def only(self, *names: str) -> FlagGroup:
        return FlagGroup(*(flag for flag in self.flags if flag.name in names))

    def among(self, flags: Flags) -> Flags:
        """Those of the given flags that belong to this group."""
        return {each.name: flags[each.name] for each in self.flags if each.name in flags}


def _under(heading: str, *rows: tuple[Any, ...]) -> list[Flag]:
    return [Flag(*row, heading=heading) for row in rows]  # type: ignore[misc]


DB = Flag("--db STORE", "The store, as a path or a postgresql:// URL.")

CONVERSATION = FlagGroup(Flag("-c --conversation ID", "The conversation to go on in."))

AGENT = FlagGroup(
    *_under(
        "Agent",
        ("--model MODEL", "PROVIDER or PROVIDER:MODEL, such as openai, ollama:qwen3 or local."),
        ("--fallback MODEL", "Try this model when those before it fail. Repeatable.", "several"),
        ("--instructions TEXT", "The system prompt."),
        ("--effort LEVEL", "How hard the model reasons: low, medium, high and so on."),
        ("--price IN,OUT", "The model's price, in dollars per million tokens."),
        ("--context-window N", "The model's context window, in tokens.", "count"),
        ("--judge-model MODEL", "The model that judges conditions, if not the agent's own."),
        ("--stop TYPE=VALUE", "Limit each turn: max_rounds=20, timeout=5m. Repeatable.", "several"),
        ("--exec COMMAND", "Answer with a program: the prompt is its standard input.", "once"),
        ("--acp COMMAND", "Answer with an Agent Client Protocol agent.", "once"),
    ),
    *_under(
        "Tools (each flag is repeatable)",
        ("--tools NAMES", "Offer only these tools, parted by commas; or none.", "several"),
        ("--mcp FILE", "Add the tools of the MCP servers in this file.", "several"),
        ("--allow RULE", "Run without asking: write, shell, 'shell(git status*)', all.", "several"),
        ("--deny RULE", "Never run what this matches.", "several"),
        ("--read-only RULE", "What this matches only reads, so heartbeats may run it.", "several"),
    ),
)

ROUTINE = FlagGroup(
    *_under(
        "Routine",
        ("--name NAME", "Its name. The same name again replaces its settings."),
        ("--say TEXT", "Deliver this text in place of a prompt. No agent runs."),
        ("--checklist FILE", "Add this file to each prompt. While it is empty, skip.", "once"),
        ("--scope SCOPE", "On whose behalf it runs. Those of one scope share their memory."),
        ("--allow-actions", "Let a heartbeat use tools that write or act outside.", "switch"),
        ("--per-replica", "Fire on each named worker, not once across them all.", "switch"),
    ),
    *_under(
        "When",
        ("--every INTERVAL", "The delay after each tick: 30s, 5m, 1h30m."),
        ("--fixed-rate", "Count the interval from slot to slot.", "switch"),
        ("--cron EXPR", "Fire at these times: '0 9 * * Mon-Fri', @daily.", "once"),
        ("--tz ZONE", "The zone of its times and budgets. By default, the machine's."),
        ("--active HH:MM-HH:MM", "Fire only in these hours.", "once"),
        ("--grace DURATION", "How late a slot may still run."),
        ("--precheck COMMAND", "Before each tick: exit 0 runs it, exit 1 skips it.", "once"),
        ("--watch COMMAND", "Run only when its output changed. Also file:PATH or a URL.", "once"),
    ),
    *_under(
        "Until",
        ("--times N", "It is done after this many ticks.", "count"),
        ("--no-count-failed", "Failed ticks do not count toward --times.", "switch"),
        ("--until TEXT", "It is done when the judge finds this met.", "once"),
        ("--criteria TEXT", "More that the judge must find met. Repeatable.", "several"),
        ("--until-cmd COMMAND", "It is done when this exits 0.", "once"),
        ("--check COMMAND", "Verify each tick. The agent gets one chance to repair.", "once"),
        ("--probe-timeout DURATION", "How long each of these commands may take. Default: 5m."),
        ("--max-ticks N", "Pause after this many ticks (loop 100, goal 20). 0 is off.", "count"),
        ("--max-failures N", "Pause after this many failures in a row. 0 is off.", "count"),
    ),
    *_under(
        "Budgets (per hour, day or month; with no period, for life)",
        ("--cost-budget DOLLARS", "Such as 2/day.", "once"),
        ("--token-budget TOKENS", "Such as 100k/day.", "once"),
        ("--tick-budget TICKS", "Such as 48/day.", "once"),
        ("--shared-budget NAME", "Also spend from the budget of this name.", "once"),
    ),
    *_under(
        "Reports",
        ("--notify URL", "Send reports to a webhook or an Apprise URL. Repeatable.", "several"),
        ("--notify-on WHEN", "Which results go out: always, change, end or failure."),
        ("--silence MODE", "For HEARTBEAT_OK beside other text: judge, lenient or strict."),
    ),
)


REHEARSAL = FlagGroup(
    *_under(
        "Rehearsal",
        ("--from TIME", "Walk it as if it were new and due then."),
        ("--for DURATION", "How long a span. Default: 7d."),
        ("--cost-per-tick DOLLARS", "An estimate, instead of its history's mean."),
        ("--json", "Print the rehearsal as JSON.", "switch"),
    )
)


def given_flags(values: Mapping[Flag, Any]) -> Flags:
    given = {}
    for flag, value in values.items():
        if value is None:
            continue
        if flag.kind == "once" and len(value) > 1:
            raise UsageError(f"{flag.names[-1]} is given twice, and takes only one value.")
        given[flag.name] = value[0] if flag.kind == "once" else value
    return given


def routine_options(flags: Flags) -> dict[str, Any]:
    """The routine flags that were given, as the flat options of a preset."""
    options = ROUTINE.among(flags) | CONVERSATION.among(flags)
    if options.pop("no_count_failed", False):
        options["count_failed"] = False
    return options


def agent_spec(
    flags: Flags, settings: Settings, *, base: AgentSpec | None = None, judged: bool = False
) -> AgentSpec:
    """The agent that the flags describe; or `base`, with only the given flags changed.

    `judged` says that a condition in words is to be judged, for which a program needs a model.
    """
    from msgspec.structs import replace

    from wakeful.agents.spec import AgentSpec
    from wakeful.core.workspace import Workspace

    spec = replace(base or AgentSpec(workspace=Workspace.here()), **_plain_fields(flags))
    if "exec" in flags or "acp" in flags:
        spec = replace(spec, given=None, model=None, exec=flags.get("exec"), acp=flags.get("acp"))
    elif "model" in flags or base is None:
        model = _pin(settings, flags.get("model"))
        spec = replace(spec, given=None, model=model, exec=None, acp=None)

    is_program = spec.exec is not None or spec.acp is not None
    if "fallback" in flags:
        names = [name for name in flags["fallback"] if name != "none"]
        spec = replace(spec, fallback=tuple(_pin(settings, name) for name in names))
    elif is_program:
        spec = replace(spec, fallback=())
    elif base is None:
        spec = replace(spec, fallback=tuple(_pin(settings, name) for name in settings.fallback))

    judge = flags.get("judge_model", flags.get("model") if is_program else None)
    if judge is None and spec.judge_model is None:
        judge = settings.judge_model if base is None else None
        judge = judge or (settings.model if is_program and judged else None)
    if judge is not None:
        spec = replace(spec, judge_model=_pin(settings, judge))

    if "price" in flags:
        field = "model" if spec.model else "judge_model"
        if (priced := getattr(spec, field)) is None:
            raise UsageError("--price is a model's price, and no model is used here.")
        spec = replace(spec, **{field: replace(priced, price=_read_price(flags["price"]))})
    return spec


def require_keys(spec: AgentSpec) -> None:
    """Refuse an agent whose first call would fail for want of a key."""
    from wakeful.core.settings import home_folder
    from wakeful.models.resolve import missing_key

    for model in spec.models:
        if variable := missing_key(model):
            raise UsageError(
                f"{model.name} needs a key, and {variable} is not set. "
                f"Export it, or put it in {home_folder() / 'env'}."
            )


def _plain_fields(flags: Flags) -> dict[str, Any]:
    from wakeful.agents.stop_rules import parse_stop

    readers: dict[str, Any] = {
        **dict.fromkeys(("instructions", "effort"), str),
        **dict.fromkeys(("allow", "deny", "read_only"), tuple),
        "context_window": int,
        "stop": lambda texts: tuple(map(parse_stop, texts)),
        "mcp": lambda paths: tuple(os.path.abspath(os.path.expanduser(path)) for path in paths),
        "tools": lambda lists: tuple(
            name for name in " ".join(lists).replace(",", " ").split() if name != "none"
        ),
    }
    return {name: read(flags[name]) for name, read in readers.items() if name in flags}


def _pin(settings: Settings, name: str | None) -> ModelSpec:
    from wakeful.runtime.control.create import pin

    if name is not None and not name.strip():  # an unset shell variable must not pick a paid model
        raise UsageError("The model's name is blank.")
    return pin(settings, name)


def _read_price(text: str) -> Price:
    from wakeful.models.base import Price

    try:
        per_input, per_output = (float(part.strip().removeprefix("$")) for part in text.split(","))
    except ValueError:
        per_input = per_output = -1
    if not (0 <= per_input <= 1e9 and 0 <= per_output <= 1e9):
        raise UsageError(
            f"--price takes dollars per million tokens, like 1.25,10; not {text[:60]!r}."
        )
    return Price(per_input, per_output)
