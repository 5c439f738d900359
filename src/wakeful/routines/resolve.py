"""From the options that a user gave to the options that are stored, and on to a `RoutineSpec`."""

from __future__ import annotations

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace as replace_field
from functools import partial
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from wakeful.agents.spec import AGENT_OPTIONS, AgentSpec
from wakeful.core.codec import encode
from wakeful.core.durations import format_duration
from wakeful.core.errors import UsageError
from wakeful.core.options import Function, Surroundings, as_list, exact_duration
from wakeful.routines.budgets import Unit, parse_budget
from wakeful.routines.cron import slots
from wakeful.routines.cron_words import cron_notes
from wakeful.routines.presets import POSITIONAL_NAMES, ROUTINE_OPTIONS
from wakeful.routines.presets import TIMING as TIMING
from wakeful.routines.recurrence import read_timing
from wakeful.routines.schedule import ever_runs, in_words
from wakeful.routines.spec import RoutineSpec, Schedule
from wakeful.routines.times import check_zone, parse_instant, read_delay
from wakeful.routines.traits import TRAITS

Options = dict[str, Any]

BUDGET_UNITS: dict[str, Unit] = {
    "cost_budget": "usd",
    "token_budget": "tokens",
    "tick_budget": "ticks",
}

_FIXED_RATE_INTERVAL = 180.0
# An option goes into the spec's field of the same name, unless `resolve` derives that field.
_COPIED = (ROUTINE_OPTIONS.keys() & RoutineSpec.__struct_fields__) - {"agent", "say"}
_INHERITED = [name for name, option in ROUTINE_OPTIONS.items() if option.inherited]


def split_options(given: Mapping[str, Any]) -> tuple[Options, Options]:
    """Return the routine's own options, and those of its agent."""
    of_agent = {name: value for name, value in given.items() if name in AGENT_OPTIONS}
    return {name: value for name, value in given.items() if name not in of_agent}, of_agent


def change_options(kind: str, stored: Mapping[str, Any], changes: Mapping[str, Any]) -> Options:
    """Return the options after an edit. None clears an option, and a value clears its rivals."""
    changes = {POSITIONAL_NAMES.get(name, name): value for name, value in changes.items()}
    changes = read_timing(changes)
    chosen = {name for name, value in changes.items() if value} & ROUTINE_OPTIONS.keys()
    rivals = {rival for name in chosen for rival in ROUTINE_OPTIONS[name].excludes}
    rivals |= {name for name, option in ROUTINE_OPTIONS.items() if chosen & {*option.excludes}}
    if TRAITS[kind].required == "cron" and ("cron" in rivals or changes.get("cron", True) is None):
        raise UsageError(
            f"{stored['name']} is a cron job. Give it another `cron`, or create a loop instead."
        )
    rivals -= {"at", "source"}  # without these it would be another kind of routine
    kept = {name: value for name, value in stored.items() if name not in rivals}
    return {name: value for name, value in (kept | changes).items() if value is not None}


def pin_options(
    kind: str,
    given: Mapping[str, Any],
    where: Surroundings,
    *,
    agent: AgentSpec,
    name_callable: Callable[[str, str, Function], str] = lambda *_: "",
) -> Options:
    """Return the stored form of checked options, with the name and the zone filled in.

    `name_callable` is given the routine's name, the option's name and the callable.
    """
    where = replace_field(where, zone=check_zone(given.get("tz") or where.zone))
    timing = {"tz": where.zone} | {
        name: ROUTINE_OPTIONS[name].type.pin(given[name], where) for name in TIMING & given.keys()
    }
    name = given.get("name") or _derived_name(kind, given, _schedule(kind, timing), agent, where)
    stored = {"name": name}
    for key, option in ROUTINE_OPTIONS.items():
        if key in timing:
            stored[key] = timing[key]
        elif key in given:
            naming = replace_field(where, name_callable=partial(name_callable, name, key))
            stored[key] = option.type.pin(given[key], naming)
    return stored


def raise_to_minimum(kind: str, stored: Options, least: float, now: float) -> list[str]:
    """Raise an interval in `stored` that is under the minimum. Returns notes for the user."""
    least, schedule = max(least, 1.0), _schedule(kind, stored)
    minimum = f"the minimum interval of {format_duration(least)}"
    if schedule.mode in ("delay", "rate") and schedule.every and schedule.every < least:
        stored["every"] = exact_duration(least)
        return [f"{format_duration(schedule.every)} was raised to {minimum}."]
    if schedule.mode == "paced" and schedule.pace[0] < least:
        stored["pace"] = [exact_duration(least), exact_duration(max(schedule.pace[1], least))]
        return [
            f"The shortest delay, {format_duration(schedule.pace[0])}, was raised to {minimum}."
        ]
    if schedule.cron and (gap := shortest_gap(schedule.cron, schedule.tz, now)) < least:
        return [f"This fires as little as {format_duration(gap)} apart, under {minimum}."]
    return []


def check_schedule(schedule: Schedule) -> list[str]:
    """Refuse a schedule that would never run. Returns notes on one that may surprise."""
    if not ever_runs(schedule):
        raise UsageError(
            f"It would never run: {in_words(replace(schedule, active=None))} is always outside "
            f"the active hours {schedule.active}. Change the one or the other."
        )
    return cron_notes(schedule.cron) if schedule.cron else []


def resolve(kind: str, stored: Mapping[str, Any], agent: AgentSpec) -> RoutineSpec:
    """Return the spec that stored options describe, with the preset's defaults filled in."""
    traits, say = TRAITS[kind], "say" in stored
    fields: dict[str, Any] = {
        "kind": kind,
        "prompt": stored.get("say", traits.prompt),
        "conversation": stored["name"],
        "max_ticks": 0 if "times" in stored else traits.max_ticks,
        "max_failures": traits.max_failures,
        "allow_actions": traits.allow_actions,
        # Fixed text never changes, so `change` would deliver it only once a day.
        "notify_on": "always" if say else traits.notify_on,
    }
    fields |= {name: _resolved(stored, name) for name in _COPIED & stored.keys()}
    if (checklist := stored.get("checklist")) and checklist not in agent.guarded:
        agent = replace(agent, guarded=(*agent.guarded, checklist))
    budgets = tuple(
        parse_budget(unit, stored[name], stored["tz"])
        for name, unit in BUDGET_UNITS.items()
        if name in stored
    )
    schedule = _schedule(kind, stored)
    return RoutineSpec(**fields, say=say, agent=agent, budgets=budgets, schedule=schedule)


def inherited_fields(parent: RoutineSpec) -> dict[str, Any]:
    """Return the fields that a follow-up takes from the routine that books it."""
    names = {"budgets" if name in BUDGET_UNITS else name for name in _INHERITED}
    return {name: getattr(parent, name) for name in (*names, "agent")}


def shortest_gap(expression: str, tz: str, now: float) -> float:
    """Return the least time between a cron expression's coming slots, over about a day."""
    cron = slots(expression, tz)
    coming = [cron.after(now)]
    while len(coming) < 2 or (len(coming) < 62 and coming[-1] - coming[0] < 86400):
        coming.append(cron.after(coming[-1]))
    return min(later - earlier for earlier, later in pairwise(coming))


def _resolved(stored: Mapping[str, Any], name: str) -> Any:
    return ROUTINE_OPTIONS[name].type.resolve(stored[name]) if name in stored else None


def _schedule(kind: str, stored: Mapping[str, Any]) -> Schedule:
    traits, tz = TRAITS[kind], stored["tz"]
    base = Schedule(
        mode="paced", tz=tz, active=stored.get("active"), grace=_resolved(stored, "grace")
    )
    if traits.runs_once:
        when = stored.get("at", "now")
        if (delay := read_delay(when)) is not None:
            return replace(base, mode="once", every=delay)
        return replace(base, mode="once", at=parse_instant(when, now=0, tz=tz))
    if "source" in stored:
        return replace(base, mode="event", source=stored["source"])
    if "cron" in stored:
        return replace(base, mode="cron", cron=stored["cron"])
    if "pace" in stored:
        return replace(base, pace=_resolved(stored, "pace"))
    if stored.get("self_paced"):
        return base
    every = _resolved(stored, "every") or traits.every
    if stored.get("fixed_rate"):
        return replace(base, mode="rate", every=every or _FIXED_RATE_INTERVAL)
    if every:
        return replace(base, mode="delay", every=every)
    return replace(base, mode="continuous") if traits.pursues_goal else base


def _derived_name(
    kind: str, given: Mapping[str, Any], schedule: Schedule, agent: AgentSpec, where: Surroundings
) -> str:
    """Return a name that is the same whenever the same routine is added, in any release."""
    written = given.get("say") or given.get("prompt") or ""
    # The machine's zone and the grace are left out: changing them makes no other routine.
    timing = replace(schedule, tz=given.get("tz", ""), grace=None)
    identity = [kind, written or TRAITS[kind].prompt, timing]
    identity += [given.get("scope"), given.get("conversation"), where.folder]
    # The same words about another subject, or to another program, are another routine.
    subjects = as_list(given.get("watch"))
    subjects += [given.get("checklist"), given.get("agent"), agent.exec, agent.acp]
    identity += [os.fspath(each) for each in subjects if isinstance(each, str | os.PathLike)]
    digest = hashlib.blake2b(encode(identity).encode(), digest_size=4).hexdigest()
    letters = unicodedata.normalize("NFKD", written[:200]).encode("ascii", "ignore").decode()
    words = re.findall("[a-z0-9]+", letters.lower().replace("'", ""))
    return f"{'-'.join(words[:3])[:24].rstrip('-') or kind}-{digest}"
