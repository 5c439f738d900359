"""The declaration of each routine option, and the Python classes that take them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, ClassVar, get_args

from wakeful.core.durations import Duration
from wakeful.core.errors import UsageError, suggest
from wakeful.core.options import (
    DURATION,
    LABEL,
    NAME,
    PATH,
    SWITCH,
    TEXT,
    Frontend,
    Function,
    Option,
    ValueType,
    choice,
    count,
    list_of,
)
from wakeful.routines import values
from wakeful.routines.recurrence import read_timing
from wakeful.routines.spec import Silence
from wakeful.routines.traits import KINDS, TRAITS, Kind, NotifyOn

When = str | timedelta | datetime
Watch = str | os.PathLike[str] | Function

# The presets' positional arguments, by the names that they have everywhere else.
POSITIONAL_NAMES = {"text": "prompt", "expr": "cron", "when": "at"}

_FOR_GUESTS: tuple[Frontend, ...] = ("flag", "slash", "guest")
_FLAG_ONLY: tuple[Frontend, ...] = ("flag",)  # a slash command's routine joins its conversation
_INTERVALS = ("every", "fixed_rate")


def option(type: ValueType, metavar: str, help: str, *, default: Any = None, **more: Any) -> Any:
    """Return a dataclass field that declares an option. `more` goes to `Option`."""
    declared = Option(type, metavar, help, default=default, **more)
    return field(default=default, metadata={"option": declared})


_routine = partial(option, group="Routine")
_when = partial(option, group="When", frontends=_FOR_GUESTS)
_gate = partial(option, group="Gates", once=True)
_until = partial(option, group="Until")
_budget = partial(option, group="Budgets", once=True, inherited=True)
_reports = partial(option, group="Reports")


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The options that every preset takes. None leaves an option at the preset's default.

    A duration is seconds, a timedelta, or text such as `"5m"`. A probe is a shell command or a
    callable, and costs no tokens.
    """

    kind: ClassVar[Kind]

    name: str | None = _routine(
        NAME, "NAME", "Its name. The same name again replaces its settings.", frontends=_FOR_GUESTS
    )
    conversation: str | None = _routine(
        LABEL, "ID", "The conversation to go on in.", frontends=_FLAG_ONLY
    )
    agent: str | None = _routine(
        LABEL, "NAME", "Which of the Runtime's named agents answers.", frontends=()
    )
    scope: str | None = _routine(
        LABEL,
        "SCOPE",
        "On whose behalf it runs. Those of one scope share their memory.",
        frontends=_FLAG_ONLY,
    )
    data: Mapping[str, Any] | None = _routine(
        values.DATA,
        "JSON",
        "For tools to read from their context. The model never sees it.",
        inherited=True,
    )
    say: str | None = _routine(
        TEXT, "TEXT", "Deliver this text in place of a prompt. No agent runs.", excludes=("prompt",)
    )
    allow_actions: bool | None = _routine(
        SWITCH, "", "Let a heartbeat use tools that write or act outside.", inherited=True
    )
    per_replica: bool = _routine(
        SWITCH,
        "",
        "Fire on each named worker, not once across them all.",
        default=False,
        frontends=_FLAG_ONLY,
    )

    every: Duration | None = _when(
        values.EVERY, "INTERVAL", "The delay after each tick (5m, hourly), or times ('day at 9am')."
    )
    fixed_rate: bool = _when(SWITCH, "", "Count the interval from slot to slot.", default=False)
    cron: str | None = _when(
        values.CRON,
        "EXPR",
        "Fire at these times: 'weekdays at 9', '0 9 * * Mon-Fri', @daily.",
        excludes=(*_INTERVALS, "pace"),
        once=True,
    )
    pace: tuple[Duration, Duration] | None = _when(
        values.PACE,
        "MIN,MAX",
        "Pace itself between these delays. A loop with no interval takes 1m,15m.",
        excludes=_INTERVALS,
    )
    self_paced: bool = _when(
        SWITCH,
        "",
        "Pace itself, and take words such as 'every hour' as part of the prompt.",
        default=False,
        excludes=(*_INTERVALS, "cron"),
    )
    tz: str | None = _when(
        values.ZONE,
        "ZONE",
        "The zone of its times and budgets, such as Europe/Oslo. Default: the machine's.",
    )
    active: str | None = _when(
        values.HOURS, "HH:MM-HH:MM", "Fire only in these hours, such as 08:00-22:00.", once=True
    )
    grace: Duration | None = _when(
        DURATION,
        "DURATION",
        "How late a slot may still run. Default: half the period, from 2m to 2h; with none, 1d.",
    )

    precheck: str | Function | None = _gate(
        values.PROBE, "COMMAND", "Before each tick: exit 0 runs it, exit 1 skips it."
    )
    watch: Watch | Sequence[Watch] | None = _gate(
        values.WATCH, "SOURCE", "Run only when it changed: a command, file:PATH, URL or feed:URL."
    )
    checklist: str | os.PathLike[str] | None = _gate(
        PATH, "FILE", "Add this file to each prompt. While it is empty, skip."
    )

    times: int | None = _until(
        count(1), "N", "It is done after this many ticks.", frontends=_FOR_GUESTS
    )
    count_failed: bool = _until(SWITCH, "", "Count failed ticks toward `times`.", default=True)
    until: str | None = _until(
        TEXT, "TEXT", "It is done when the judge finds this met.", frontends=_FOR_GUESTS, once=True
    )
    criteria: str | Sequence[str] = _until(
        list_of(TEXT),
        "TEXT",
        "More that the judge must find met.",
        default=(),
        frontends=_FOR_GUESTS,
    )
    until_cmd: str | Function | None = _until(
        values.PROBE,
        "COMMAND",
        "It is done when this exits 0, and any other condition holds.",
        once=True,
    )
    check: str | Function | None = _until(
        values.PROBE, "COMMAND", "Verify each tick. The agent gets one chance to repair.", once=True
    )
    probe_timeout: Duration | None = _until(
        DURATION, "DURATION", "How long each probe may take. Default: 5m."
    )
    max_ticks: int | None = _until(
        count(0), "N", "Pause after this many ticks (loop 100, goal 20). 0 is off."
    )
    max_failures: int | None = _until(
        count(0), "N", "Pause after this many failures in a row (loop and goal 3). 0 is off."
    )

    cost_budget: str | float | None = _budget(
        values.budget("usd"),
        "DOLLARS",
        "Such as 2/day: per hour, day or month, or with no period for life.",
    )
    token_budget: str | int | None = _budget(values.budget("tokens"), "TOKENS", "Such as 100k/day.")
    tick_budget: str | int | None = _budget(values.budget("ticks"), "TICKS", "Such as 48/day.")
    shared_budget: str | None = _budget(LABEL, "NAME", "Also spend from the budget of this name.")

    notify: str | Function | Sequence[str | Function] | None = _reports(
        values.DESTINATIONS,
        "URL",
        "Send reports to a webhook or an Apprise URL.",
        frontends=_FOR_GUESTS,
        inherited=True,
    )
    notify_on: NotifyOn | None = _reports(
        choice(get_args(NotifyOn)), "WHEN", "Which results go out: always, change, end or failure."
    )
    silence: Silence = _reports(
        choice(get_args(Silence)),
        "MODE",
        "For HEARTBEAT_OK beside other text: judge, lenient or strict.",
        default="judge",
    )

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.default is MISSING or getattr(self, each.name) is not each.default:
                name = POSITIONAL_NAMES.get(each.name, each.name)
                ROUTINE_OPTIONS[name].check(getattr(self, each.name))
        check_options(self.kind, options_of(self))


# Most frontends take these by position, so they have no flags but in `edit`.
_POSITIONAL = (
    Option(
        TEXT,
        "TEXT",
        "What the agent does at each tick.",
        "Routine",
        "prompt",
        frontends=("guest",),
        once=True,
    ),
    Option(
        values.WHEN,
        "WHEN",
        "When it runs once: 20m, 18:30, 'tomorrow 9am', 'friday 17:00' or an ISO time.",
        "When",
        "at",
        frontends=("guest",),
        excludes=(*_INTERVALS, "pace", "self_paced", "cron"),
        once=True,
    ),
    Option(
        values.SOURCE,
        "SOURCE",
        "What wakes a routine of the kind `on`: webhook, routine:NAME or pid:N.",
        "When",
        "source",
        frontends=("guest",),
        excludes=(*_INTERVALS, "pace", "self_paced", "cron", "per_replica"),
        once=True,
    ),
)
ROUTINE_OPTIONS: dict[str, Option] = {
    **{each.name: each for each in _POSITIONAL},
    **{each.name: replace(each.metadata["option"], name=each.name) for each in fields(Preset)},
}
TIMING = {name for name, each in ROUTINE_OPTIONS.items() if each.group == "When"}


@dataclass(frozen=True)
class Loop(Preset):
    """Runs a prompt now and then again, until it is finished. With no interval it is self-paced.

    >>> deploy = Loop("Check the deploy", every="5m", until="it is live")
    """

    kind = "loop"
    prompt: str | None = None


@dataclass(frozen=True)
class Goal(Preset):
    """Works turn after turn until the judge, or `until_cmd`, finds the goal reached.

    >>> green = Goal("Make the tests pass", until_cmd="pytest -q")
    """

    kind = "goal"
    text: str


@dataclass(frozen=True)
class Heartbeat(Preset):
    """Looks around every 30 minutes, only reading, and stays quiet while all is well.

    >>> office = Heartbeat(cron="*/30 8-18 * * Mon-Fri", checklist="HEARTBEAT.md")
    """

    kind = "heartbeat"
    prompt: str | None = None


@dataclass(frozen=True)
class Cron(Preset):
    """Runs a prompt at set times, each time with an empty context and its last reports.

    >>> brief = Cron("0 7 * * Mon-Fri", "Write my morning brief", tz="Europe/Oslo")
    """

    kind = "cron"
    expr: str
    prompt: str | None = None


@dataclass(frozen=True)
class At(Preset):
    """Runs a prompt once: after a delay, or at a time such as `"18:30"` or `"friday 9am"`.

    >>> tea = At("20m", say="The tea is ready")
    """

    kind = "at"
    when: When
    prompt: str | None = None


@dataclass(frozen=True)
class On(Preset):
    """Runs a prompt for each event from a source: `"webhook"`, `"routine:NAME"` or `"pid:N"`.

    >>> triage = On("webhook", "Triage this issue", name="triage")
    """

    kind = "on"
    source: str
    prompt: str | None = None


def options_of(preset: Preset) -> dict[str, Any]:
    """Return the options that a preset was given."""
    given = {each.name: getattr(preset, each.name) for each in fields(preset)}
    defaults = {each.name: each.default for each in fields(preset)}
    return {name: value for name, value in given.items() if value is not defaults[name]}


def check_option(name: str, value: object) -> None:
    """Raise a UsageError that names the routine option, unless the value is valid for it."""
    ROUTINE_OPTIONS[name].check(value)


def check_kind(kind: object) -> str:
    """Return the kind, if a person can create it."""
    if kind in KINDS:
        return str(kind)
    word = str(kind)[:60]
    hint = suggest(word.lower(), KINDS) or f" It is one of {', '.join(KINDS)}."
    raise UsageError(f"Bad `kind`: {word!r} is not a kind of routine.{hint}")


def check_options(kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the routine options under their usual names, or raise a UsageError.

    An option that is None counts as not given.
    """
    traits = TRAITS[kind]
    names = {name: name for name in ROUTINE_OPTIONS if name != "at" or traits.runs_once}
    if traits.required != "source":
        del names["source"]
    positional = "at" if traits.runs_once else traits.required
    names |= {alias: name for alias, name in POSITIONAL_NAMES.items() if name == positional}
    options: dict[str, Any] = {}
    for key, value in given.items():
        if key not in names:
            word = str(key)[:60]
            hint = suggest("every" if word == "interval" else word, names)
            raise UsageError(f"Unknown option {word!r} for `{kind}`.{hint}")
        if value is None:
            continue
        if (name := names[key]) in options:
            raise UsageError(f"`{name}` is given twice. Give only one.")
        options[name] = values.written_time(value) if name == "at" else value
        check_option(name, options[name])

    options = read_timing(options)
    if traits.required and traits.required not in options:
        raise UsageError(f"`{traits.required}` is missing: every {kind} needs it.")
    if "say" in options and "prompt" in options:
        raise UsageError("Give a prompt or `say`, not both: with `say` no agent runs.")
    if not (options.keys() & {"say", "prompt"} or traits.prompt):
        raise UsageError("The prompt is missing: say what the agent should do.")
    for name in options:
        for rival in ROUTINE_OPTIONS[name].excludes:
            if options[name] is not False and options.get(rival, False) is not False:
                clash = "both say when to fire" if rival in TIMING else "do not go together"
                raise UsageError(f"`{name}` and `{rival}` {clash}. Give only one.")
    return options
