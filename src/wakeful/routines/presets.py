"""The ways to describe a routine in Python. Each is the one routine with other defaults."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, ClassVar

from wakeful.core.durations import Duration
from wakeful.core.errors import UsageError
from wakeful.routines.resolve import to_spec as to_spec
from wakeful.routines.spec import Kind, NotifyOn, Silence
from wakeful.routines.validation import FLAT_NAMES, check_option

Function = Callable[..., Any]
When = str | timedelta | datetime

HEARTBEAT_PROMPT = "Check on what you look after, and tell me only what needs my attention."

# Each of these sets a schedule, so it cannot stand beside the options listed with it.
_RIVALS = {
    "pace": ("every", "fixed_rate"),
    "cron": ("every", "fixed_rate", "pace"),
    "expr": ("every", "fixed_rate", "pace", "cron"),
    "when": ("every", "fixed_rate", "pace", "cron"),
}


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The options that every preset takes. None leaves an option at the preset's default.

    A duration is seconds, a timedelta, or text such as `"5m"`. A probe is a shell command or a
    callable, and costs no tokens.
    """

    kind: ClassVar[Kind]

    name: str | None = None
    """Unique in the store. By default it is made from the prompt, the same each time."""
    conversation: str | None = None
    """A conversation to join, instead of one of its own."""
    agent: str | None = None
    """Which of the Runtime's named agents answers."""
    scope: str | None = None
    """On whose behalf it runs. Tools see it, and reports carry it."""
    data: Mapping[str, Any] | None = None
    """JSON for tools to read from their context. The model never sees it."""
    say: str | None = None
    """Text to deliver as it is, in place of a prompt. No model is called."""

    every: Duration | None = None
    """The delay after each tick ends."""
    fixed_rate: bool = False
    """Count `every` from slot to slot, however long a tick takes."""
    cron: str | None = None
    """Five fields, or six with seconds first, or a name such as `@daily`."""
    pace: tuple[Duration, Duration] | None = None
    """Self-paced, between these delays: a minute and 15 minutes for a loop with no interval."""
    tz: str | None = None
    """The zone of its schedule, active hours and budgets. By default, the machine's."""
    active: str | None = None
    """The hours in which it may fire, such as `"08:00-22:00"`."""
    grace: Duration | None = None
    """How late a slot may still run. By default half the period, from 2 minutes to 2 hours."""

    times: int | None = None
    """It is done after this many ticks."""
    count_failed: bool = True
    """Whether failed ticks count toward `times`."""
    until: str | None = None
    """It is done when the judge finds this met."""
    criteria: str | Sequence[str] = ()
    """More that the judge must find met."""
    until_cmd: str | Function | None = None
    """It is done when this probe passes."""
    max_ticks: int | None = None
    """It pauses after this many ticks: with no `times`, 100 for a loop, 20 for a goal. 0 is off."""
    max_failures: int | None = None
    """It pauses after this many failed ticks in a row: 3 for a loop or a goal. 0 is off."""

    precheck: str | Function | None = None
    """A probe before each tick: exit 0 runs it, and exit 1 skips it."""
    watch: str | os.PathLike[str] | Function | None = None
    """A probe, a path, `"file:PATH"` or a URL. A tick runs only when its output has changed."""
    check: str | Function | None = None
    """A probe that verifies each tick. After a failure the agent has one chance to repair."""
    probe_timeout: Duration | None = None
    """How long a probe may take: 5 minutes."""
    checklist: str | os.PathLike[str] | None = None
    """A file that joins each tick's prompt. While it lists nothing, ticks are skipped."""
    allow_actions: bool | None = None
    """Whether tools that write or act outside may run. Only a heartbeat says no by default."""
    per_replica: bool = False
    """Fire on each named worker, rather than once across them all."""

    cost_budget: str | float | None = None
    """Dollars, such as `"2/day"`. Periods are hour, day and month; with none it is for life."""
    token_budget: str | int | None = None
    """Tokens, such as `"100k/day"`."""
    tick_budget: str | int | None = None
    """Ticks, such as `"48/day"`."""
    shared_budget: str | None = None
    """The name of a budget that it spends together with other routines."""

    notify: str | Function | Sequence[str | Function] | None = None
    """Where reports go: URLs or callables. None is the default destination; empty is nowhere."""
    notify_on: NotifyOn | None = None
    """Which results go out: `change` for loops and heartbeats, `end` for goals, else `always`."""
    silence: Silence = "judge"
    """What becomes of HEARTBEAT_OK beside a little text: ask the judge, stay quiet, or report."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                check_option(field.name, value)
        if self.say is not None and self._written is not None:
            raise UsageError("Give a prompt or `say`, not both: with `say` no agent runs.")
        if not self.task:
            raise UsageError("The prompt is missing: say what the agent should do.")
        for option, rivals in _RIVALS.items():
            if getattr(self, option, None) is not None:
                self._refuse(rivals, option)

    @property
    def task(self) -> str:
        """What each tick is given, or what it says."""
        return self.say or self._written or ""

    @property
    def _written(self) -> str | None:
        return getattr(self, "prompt", None)

    def _refuse(self, options: Sequence[str], rival: str) -> None:
        for option in options:
            if getattr(self, option) not in (None, False):
                other = FLAT_NAMES.get(rival, rival)
                raise UsageError(f"`{other}` and `{option}` both say when to fire. Give only one.")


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

    @property
    def _written(self) -> str | None:
        return self.text


@dataclass(frozen=True)
class Heartbeat(Preset):
    """Looks around every 30 minutes, only reading, and stays quiet while all is well.

    >>> office = Heartbeat(cron="*/30 8-18 * * Mon-Fri", checklist="HEARTBEAT.md")
    """

    kind = "heartbeat"

    prompt: str | None = None

    @property
    def task(self) -> str:
        return super().task or HEARTBEAT_PROMPT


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
    """Runs a prompt once: after a delay, at the next `"18:30"`, or at a date and time.

    >>> tea = At("20m", say="The tea is ready")
    """

    kind = "at"

    when: When
    prompt: str | None = None


@dataclass(frozen=True)
class Job(Preset):
    """One turn in the background, now or later."""

    kind = "job"

    prompt: str | None = None
    when: When = "now"
