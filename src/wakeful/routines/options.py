"""A routine as one flat mapping: the form that files, requests and slash commands share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import MISSING, fields
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from wakeful.core.clock import to_datetime
from wakeful.core.durations import format_duration, read_duration
from wakeful.core.errors import UsageError, suggest
from wakeful.routines.presets import HEARTBEAT_PROMPT, At, Cron, Goal, Heartbeat, Job, Loop, Preset
from wakeful.routines.resolve import (
    DEFAULT_PACE,
    FUNCTION_PREFIX,
    HEARTBEAT_INTERVAL,
    kind_defaults,
)
from wakeful.routines.spec import Budget, Probe, RoutineSpec
from wakeful.routines.validation import BUDGET_UNITS, FLAT_NAMES

PRESETS: dict[str, type[Preset]] = {
    preset.kind: preset for preset in (Loop, Goal, Heartbeat, Cron, At, Job)
}

_PLAIN_DEFAULTS: dict[str, Any] = {
    "scope": None,
    "data": {},
    "times": None,
    "count_failed": True,
    "until": None,
    "checklist": None,
    "per_replica": False,
    "shared_budget": None,
    "silence": "judge",
}
# A change to one of these options takes the place of those listed with it.
_REPLACES = {
    "every": ("cron", "pace"),
    "fixed_rate": ("cron", "pace"),
    "cron": ("every", "fixed_rate", "pace"),
    "pace": ("every", "fixed_rate", "cron"),
    "prompt": ("say",),
    "say": ("prompt",),
}


def from_options(kind: str, options: Mapping[str, Any]) -> Preset:
    """The preset that the options describe. An option that is None counts as not given."""
    if not isinstance(kind, str) or kind not in PRESETS:
        word = str(kind)[:60]
        hint = suggest(word, PRESETS) or " It is loop, goal, heartbeat, cron or at."
        raise UsageError(f"Unknown kind of routine {word!r}.{hint}")
    known = fields(PRESETS[kind])
    names = {field.name: field.name for field in known}
    names |= {flat: own for own, flat in FLAT_NAMES.items() if own in names}
    arguments: dict[str, Any] = {}
    for key, value in options.items():
        if key not in names:
            word = str(key)[:60]
            hint = suggest("every" if word == "interval" else word, names)
            raise UsageError(f"Unknown option {word!r} for `{kind}`.{hint}")
        if value is None:
            continue
        if names[key] in arguments:
            raise UsageError(f"`{FLAT_NAMES[names[key]]}` is given twice, once as `{names[key]}`.")
        arguments[names[key]] = _written_time(value) if names[key] == "when" else value
    for field in known:
        if field.default is MISSING and field.name not in arguments:
            raise UsageError(f"`{FLAT_NAMES[field.name]}` is missing: every {kind} needs it.")
    return PRESETS[kind](**arguments)


def _written_time(value: object) -> object:
    """TOML has dates and times of its own, which mean the routine's zone if they name none."""
    return value.isoformat() if isinstance(value, datetime | date | time) else value


def change_options(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The options after an edit. A new schedule replaces the old one, and None clears a key."""
    replaced = {old for key, value in changes.items() if value for old in _REPLACES.get(key, ())}
    merged = {key: value for key, value in options.items() if key not in replaced} | dict(changes)
    return {key: value for key, value in merged.items() if value is not None}


def to_options(spec: RoutineSpec) -> dict[str, Any]:
    """What differs from the kind's defaults, such that `from_options` gives the routine back.

    The name, zone and destinations are always there, since their defaults vary by machine.
    """
    defaults = _PLAIN_DEFAULTS | kind_defaults(spec.kind, times=spec.times, say=spec.say)
    usual_prompt = spec.kind == "heartbeat" and not spec.say and spec.prompt == HEARTBEAT_PROMPT
    budgets = {budget.unit: budget_text(budget) for budget in spec.budgets}
    options = {
        "name": spec.name,
        "say" if spec.say else "prompt": None if usual_prompt else spec.prompt,
        **_timing(spec),
        "tz": spec.schedule.tz,
        "active": spec.schedule.active,
        "grace": None if spec.schedule.grace is None else _span(spec.schedule.grace),
        "conversation": None if spec.conversation == spec.name else spec.conversation,
        "agent": spec.agent.given,
        **{key: getattr(spec, key) for key in defaults if getattr(spec, key) != defaults[key]},
        "criteria": list(spec.criteria) or None,
        **{key: _probe(getattr(spec, key)) for key in ("until_cmd", "precheck", "watch", "check")},
        "probe_timeout": None if spec.probe_timeout == 300 else _span(spec.probe_timeout),
        **{option: budgets.get(unit) for option, unit in BUDGET_UNITS.items()},
        "notify": list(spec.notify),
    }
    return {key: value for key, value in options.items() if value is not None}


def _timing(spec: RoutineSpec) -> dict[str, Any]:
    schedule, every = spec.schedule, _span(spec.schedule.every or 0)
    match schedule.mode:
        case "once":
            return {"at": every if schedule.at is None else to_datetime(schedule.at).isoformat()}
        case "cron":
            return {"cron": schedule.cron}
        case "rate":
            return {"every": every, "fixed_rate": True}
        case "delay" if (spec.kind, schedule.every) != ("heartbeat", HEARTBEAT_INTERVAL):
            return {"every": every}
        case "paced" if (spec.kind, schedule.pace) != ("loop", DEFAULT_PACE):
            return {"pace": [_span(delay) for delay in schedule.pace]}
    return {}


def _span(seconds: float) -> str:
    text = format_duration(seconds)
    return text if read_duration(text) == seconds else f"{round(Decimal(seconds), 9):f}s"


def budget_text(budget: Budget) -> str:
    limit = format(Decimal(repr(budget.limit)).normalize(), "f")
    return f"{limit}/{budget.period}" if budget.period else limit


def _probe(probe: Probe | None) -> str | None:
    if probe is None:
        return None
    return {"function": FUNCTION_PREFIX, "file": "file:"}.get(probe.kind, "") + probe.target
