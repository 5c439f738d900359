"""From a preset to the settings that are stored: every default chosen, every path resolved."""

from __future__ import annotations

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode
from wakeful.core.durations import Duration, format_duration, to_seconds
from wakeful.core.errors import UsageError
from wakeful.routines.budgets import parse_budget
from wakeful.routines.cron import check_cron, slots
from wakeful.routines.spec import Kind, NotifyOn, Probe, RoutineSpec, Schedule
from wakeful.routines.times import check_zone, parse_instant, read_delay
from wakeful.routines.validation import BUDGET_UNITS

if TYPE_CHECKING:
    from wakeful.routines.presets import Function, Preset, When

FUNCTION_PREFIX = "python:"
HEARTBEAT_INTERVAL = 1800.0
DEFAULT_PACE = (60.0, 900.0)

_FIXED_RATE_INTERVAL = 180.0
_PROBE_TIMEOUT = 300.0
_MAX_TICKS: dict[Kind, int] = {"loop": 100, "goal": 20}
_NOTIFY_ON: dict[Kind, NotifyOn] = {"loop": "change", "heartbeat": "change", "goal": "end"}


def kind_defaults(kind: Kind, *, times: int | None, say: bool) -> dict[str, Any]:
    """The settings that a preset chooses when its user does not."""
    return {
        "max_ticks": 0 if times else _MAX_TICKS.get(kind, 0),
        "max_failures": 3 if kind in ("loop", "goal") else 0,
        "allow_actions": kind != "heartbeat",
        # Fixed text never changes, so `change` would deliver it only once a day.
        "notify_on": "always" if say else _NOTIFY_ON.get(kind, "always"),
    }


def to_spec(
    preset: Preset,
    *,
    now: float,
    zone: str,
    agent: AgentSpec,
    directory: str,
    min_interval: float,
    default_notify: Sequence[str],
    name_function: Callable[[Function], str],
) -> tuple[RoutineSpec, list[str]]:
    """The routine to store, and notes for its user. `zone` is the machine's."""
    tz = check_zone(preset.tz or zone)
    asked = _schedule(preset, now, tz)
    schedule, notes = _no_faster_than(max(min_interval, 1.0), asked, now)
    name = preset.name or _derived_name(preset, asked, agent, directory)
    checklist = None if preset.checklist is None else _absolute(preset.checklist, directory)
    if checklist and checklist not in agent.guarded:
        agent = replace(agent, guarded=(*agent.guarded, checklist))
    defaults = kind_defaults(preset.kind, times=preset.times, say=preset.say is not None)
    chosen = {key: value for key in defaults if (value := getattr(preset, key)) is not None}
    notify = _several(default_notify if preset.notify is None else preset.notify)
    spec = RoutineSpec(
        name=name,
        kind=preset.kind,
        prompt=preset.task,
        schedule=schedule,
        agent=agent,
        conversation=preset.conversation or name,
        scope=preset.scope,
        data=json.loads(json.dumps(dict(preset.data or {}))),
        say=preset.say is not None,
        times=preset.times,
        count_failed=preset.count_failed,
        until=preset.until,
        criteria=_several(preset.criteria),
        until_cmd=_probe(preset.until_cmd, name_function),
        precheck=_probe(preset.precheck, name_function),
        watch=_watch(preset.watch, directory, name_function),
        check=_probe(preset.check, name_function),
        probe_timeout=to_seconds(preset.probe_timeout or _PROBE_TIMEOUT),
        checklist=checklist,
        budgets=tuple(
            parse_budget(unit, limit, tz)
            for option, unit in BUDGET_UNITS.items()
            if (limit := getattr(preset, option)) is not None
        ),
        shared_budget=preset.shared_budget,
        notify=tuple(dict.fromkeys(_destination(to, name_function) for to in notify)),
        silence=preset.silence,
        per_replica=preset.per_replica,
        **(defaults | chosen),
    )
    return spec, notes


def _schedule(preset: Preset, now: float, tz: str) -> Schedule:
    base = Schedule(mode="paced", tz=tz, active=preset.active, grace=_seconds(preset.grace))
    if (when := getattr(preset, "when", None)) is not None:
        return _once(base, when, now)
    if expression := getattr(preset, "expr", preset.cron):
        return replace(base, mode="cron", cron=check_cron(expression))
    if preset.pace:
        return replace(base, pace=tuple(map(to_seconds, preset.pace)))
    every = _seconds(preset.every) or (HEARTBEAT_INTERVAL if preset.kind == "heartbeat" else None)
    if preset.fixed_rate:
        return replace(base, mode="rate", every=every or _FIXED_RATE_INTERVAL)
    if every:
        return replace(base, mode="delay", every=every)
    return replace(base, mode="continuous") if preset.kind == "goal" else base


def _once(base: Schedule, when: When, now: float) -> Schedule:
    """A delay is stored as a delay, so that adding the routine again finds it identical."""
    if isinstance(when, datetime):
        return replace(base, mode="once", at=when.timestamp())
    if isinstance(when, timedelta):
        return replace(base, mode="once", every=when.total_seconds())
    if (delay := read_delay(when)) is not None:
        return replace(base, mode="once", every=delay)
    return replace(base, mode="once", at=parse_instant(when, now=now, tz=base.tz))


def _no_faster_than(least: float, schedule: Schedule, now: float) -> tuple[Schedule, list[str]]:
    minimum = f"the minimum interval of {format_duration(least)}"
    if schedule.mode in ("delay", "rate") and schedule.every and schedule.every < least:
        note = f"{format_duration(schedule.every)} was raised to {minimum}."
        return replace(schedule, every=least), [note]
    if schedule.mode == "paced" and schedule.pace[0] < least:
        note = f"The shortest delay, {format_duration(schedule.pace[0])}, was raised to {minimum}."
        return replace(schedule, pace=(least, max(schedule.pace[1], least))), [note]
    if schedule.cron and (gap := shortest_gap(schedule.cron, schedule.tz, now)) < least:
        return schedule, [f"This fires as little as {format_duration(gap)} apart, under {minimum}."]
    return schedule, []


def shortest_gap(expression: str, tz: str, now: float) -> float:
    cron = slots(expression, tz)
    coming = [cron.after(now)]
    while len(coming) < 2 or (len(coming) < 62 and coming[-1] - coming[0] < 86400):
        coming.append(cron.after(coming[-1]))
    return min(later - earlier for earlier, later in pairwise(coming))


def _derived_name(preset: Preset, schedule: Schedule, agent: AgentSpec, directory: str) -> str:
    # The machine's zone and the grace are left out: changing them makes no other routine.
    timing = replace(schedule, tz=preset.tz or "", grace=None)
    identity = [preset.kind, preset.task, timing, preset.scope, preset.conversation, directory]
    # The same words about another subject, or to another program, are another routine.
    subjects = (preset.watch, preset.checklist, preset.agent, agent.exec, agent.acp)
    identity += [os.fspath(each) for each in subjects if isinstance(each, str | os.PathLike)]
    digest = hashlib.blake2b(encode(identity).encode(), digest_size=4).hexdigest()
    opening = preset.task[:200] if preset.say or getattr(preset, "prompt", True) else ""
    letters = unicodedata.normalize("NFKD", opening).encode("ascii", "ignore").decode()
    words = re.findall("[a-z0-9]+", letters.lower().replace("'", ""))
    return f"{'-'.join(words[:3])[:24].rstrip('-') or preset.kind}-{digest}"


def _seconds(span: Duration | None) -> float | None:
    return None if span is None else to_seconds(span)


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _absolute(path: str | os.PathLike[str], directory: str) -> str:
    return os.path.normpath(os.path.join(directory, os.path.expanduser(path)))


def _destination(value: str | Function, name_function: Callable[[Function], str]) -> str:
    return value.strip() if isinstance(value, str) else FUNCTION_PREFIX + name_function(value)


def _probe(value: str | Function | None, name_function: Callable[[Function], str]) -> Probe | None:
    if value is None:
        return None
    if not isinstance(value, str):
        return Probe("function", name_function(value))
    if value.startswith(FUNCTION_PREFIX):
        return Probe("function", value.removeprefix(FUNCTION_PREFIX))
    return Probe("command", value)


def _watch(
    value: str | os.PathLike[str] | Function | None,
    directory: str,
    name_function: Callable[[Function], str],
) -> Probe | None:
    if isinstance(value, os.PathLike):
        return Probe("file", _absolute(value, directory))
    if isinstance(value, str) and value.startswith("file:"):
        return Probe("file", _absolute(re.sub("^file:(//(?=/))?", "", value), directory))
    if isinstance(value, str) and re.match("https?://", value, re.IGNORECASE):
        if not re.fullmatch(r"https?://[^\s/?#]\S*", value, re.IGNORECASE):
            raise UsageError("Bad `watch`: a URL needs a host, and holds no spaces.")
        return Probe("url", value)
    return _probe(value, name_function)
