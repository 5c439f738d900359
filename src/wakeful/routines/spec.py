"""A routine's settings, as stored. Every preset is one of these."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

from wakeful.agents.spec import AgentSpec
from wakeful.routines.traits import TRAITS, Kind, NotifyOn, Traits

CALLABLE_PREFIX = "python:"  # a probe or a destination that is a callable of the application
FRONTEND_PREFIX = "door:"  # door:NAME:ADDRESS is a destination of the frontend with that name

Silence = Literal["judge", "lenient", "strict"]


class Schedule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    mode: Literal[
        "delay",  # `every` after each tick ends
        "rate",  # on a grid of `every`
        "paced",  # sooner while replies change, later while they do not
        "cron",
        "continuous",  # at once after each tick
        "once",  # at `at`, or `every` after the routine is made
        "event",  # while events from `source` wait
    ]
    tz: str
    every: float | None = None
    cron: str | None = None
    at: float | None = None
    active: str | None = None  # HH:MM-HH:MM
    grace: float | None = None
    pace: tuple[float, float] = (60, 900)  # the shortest and longest self-paced delay
    source: str | None = None  # see `triggers.read_source`

    @property
    def awaits_process(self) -> bool:
        return (self.source or "").startswith("pid:")


class Probe(Struct, frozen=True, omit_defaults=True):
    """A command, callable, file or URL that Wakeful checks itself.

    Only a watch can be a file, URL or feed.
    """

    kind: Literal["command", "function", "file", "url", "feed"]
    target: str  # for a function, the name under which a worker was given it


class ProbeResult(Struct, frozen=True):
    status: int | None  # None after a time-out
    output: str  # standard output and standard error

    @property
    def passed(self) -> bool:
        return self.status == 0

    @property
    def cannot_run(self) -> bool:
        return self.status in (126, 127)


class Budget(Struct, frozen=True, omit_defaults=True):
    unit: Literal["usd", "tokens", "ticks"]
    limit: float
    period: Literal["hour", "day", "month"] | None = None  # None is for life
    tz: str = "UTC"


class RoutineSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    kind: Kind
    prompt: str
    schedule: Schedule
    agent: AgentSpec
    conversation: str  # the routine's own is named after it
    scope: str | None = None
    data: dict[str, Any] = {}
    say: bool = False  # the prompt is the report, and no agent runs

    times: int | None = None
    count_failed: bool = True  # whether failed ticks count toward `times`
    until: str | None = None  # a goal's condition is its prompt, unless this is set
    criteria: tuple[str, ...] = ()
    until_cmd: Probe | None = None
    max_ticks: int = 0  # 0 is unlimited
    max_failures: int = 0  # 0 never halts

    precheck: Probe | None = None
    watch: Probe | tuple[Probe, ...] | None = None  # read it through `watches`
    check: Probe | None = None
    probe_timeout: float = 300
    checklist: str | None = None  # an absolute path
    allow_actions: bool = True

    budgets: tuple[Budget, ...] = ()
    shared_budget: str | None = None

    notify: tuple[str, ...] = ()
    notify_on: NotifyOn = "always"
    silence: Silence = "judge"

    per_replica: bool = False  # it never fires itself: each named worker gets a child
    replica: str | None = None  # the one worker that runs this child
    parent: str | None = None  # whose budgets it spends, and with which it is stopped
    depth: int = 0  # how many follow-ups led to this one
    origin: str | None = (
        None  # the frontend that made it, such as `mcp`, or the file that declares it
    )

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    @property
    def watches(self) -> tuple[Probe, ...]:
        return (self.watch,) if isinstance(self.watch, Probe) else self.watch or ()

    @property
    def probes(self) -> list[Probe]:
        every = (self.precheck, *self.watches, self.check, self.until_cmd)
        return [each for each in every if each]

    @property
    def callable_probes(self) -> list[str]:
        """The keys of the probes that are callables of an application."""
        return [probe.target for probe in self.probes if probe.kind == "function"]

    @property
    def runs_commands(self) -> bool:
        return any(probe.kind == "command" for probe in self.probes)

    @property
    def is_follow_up(self) -> bool:
        return self.traits.made_by == "agent"
