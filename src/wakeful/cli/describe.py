"""A routine's settings in words, as creation and `show` print them."""

from __future__ import annotations

from wakeful.cli.output import one_line
from wakeful.core.durations import format_duration
from wakeful.core.text import counted, mask
from wakeful.routines.schedule import grace
from wakeful.routines.spec import Probe, RoutineSpec
from wakeful.routines.state import Routine
from wakeful.routines.times import local_time
from wakeful.runtime.views import routine_info

_SENDS = {
    "always": "every result",
    "change": "results that changed",
    "end": "the last result",
    "failure": "failures and the ending",
}


def when(instant: float | None, tz: str, now: float) -> str | None:
    """Such as `Fri 2026-06-05 09:00 CEST, in 2h5m`."""
    if instant is None:
        return None
    distance = format_duration(abs(instant - now), parts=2)
    relative = f"in {distance}" if instant > now else f"{distance} ago"
    return f"{local_time(instant, tz)}, {'now' if abs(instant - now) < 1 else relative}"


def settings_of(routine: Routine, now: float, *, brief: bool = False) -> list[tuple[str, object]]:
    """Labels and values, for `fields`."""
    spec, info, agent = routine.spec, routine_info(routine), routine.spec.agent
    late = format_duration(grace(spec.schedule, routine.due_at or now), parts=2)
    rules = {"allow": agent.allow, "deny": agent.deny, "read-only": agent.read_only}
    shared = spec.shared_budget and f"the shared budget {spec.shared_budget}"
    return [
        ("says" if spec.say else "prompt", one_line(spec.prompt, 200) if brief else spec.prompt),
        ("when", f"{info.cadence} · grace {late}"),
        ("until", None if info.until == spec.prompt else info.until),
        ("limits", ", ".join(_limits(spec))),
        ("precheck", _target(spec.precheck)),
        ("watch", _target(spec.watch)),
        ("check", _target(spec.check)),
        ("checklist", spec.checklist),
        ("budgets", ", ".join(filter(None, [*info.budgets, shared]))),
        ("reports", f"{_SENDS[spec.notify_on]}, to {', '.join(info.notify) or 'the log'}"),
        ("agent", info.agent),
        ("fallback", ", ".join(each.name for each in agent.fallback)),
        ("judge", agent.judge_model and agent.judge_model.name),
        ("folder", agent.workspace and agent.workspace.path),
        ("conversation", None if spec.conversation == spec.name else spec.conversation),
        ("scope", spec.scope),
        ("parent", spec.parent),
        ("rules", ", ".join(f"{how} {rule}" for how, each in rules.items() for rule in each)),
    ]


def _limits(spec: RoutineSpec) -> list[str]:
    limits = []
    if spec.times:
        limits.append(f"done after {counted(spec.times, 'tick')}")
    caps = [counted(spec.max_ticks, "tick")] if spec.max_ticks else []
    if spec.max_failures:
        caps.append(f"{counted(spec.max_failures, 'failure')} in a row")
    if caps:
        limits.append(f"pauses after {' or '.join(caps)}")
    return limits


def _target(probe: Probe | None) -> str | None:
    return None if probe is None else mask(probe.target)
