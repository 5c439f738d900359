"""The conditions that a user gave a routine, and what must show each of them."""

from __future__ import annotations

from msgspec import Struct

from wakeful.routines.spec import Probe, RoutineSpec


class Conditions(Struct, frozen=True, omit_defaults=True):
    """All that must hold, in one tick, for a routine's condition to be met."""

    words: str | None = None  # for the judge
    command: Probe | None = None
    check: Probe | None = None


def conditions(spec: RoutineSpec) -> Conditions | None:
    """Return what must hold, or None if the routine has no condition. A check alone is none."""
    words = for_judge(spec)
    return Conditions(words, spec.until_cmd, spec.check) if words or spec.until_cmd else None


def has_final_report(spec: RoutineSpec) -> bool:
    """Return whether the routine works toward an end, at which it says what it did."""
    return spec.traits.agent_may_end or conditions(spec) is not None


def condition(spec: RoutineSpec) -> str | None:
    """Return what the routine aims at, in words: its `until` or its goal, with its criteria."""
    return _with_criteria(spec, spec.until or (spec.prompt if spec.traits.pursues_goal else None))


def for_judge(spec: RoutineSpec) -> str | None:
    """Return what the judge must find met. An until-command proves a goal's own prompt."""
    return _with_criteria(spec, spec.until) if spec.until_cmd else condition(spec)


def _with_criteria(spec: RoutineSpec, main: str | None) -> str | None:
    if not spec.criteria:
        return main
    criteria = "\n".join(f"- {criterion}" for criterion in spec.criteria)
    return f"{main}\nAnd all of these:\n{criteria}" if main else f"All of these:\n{criteria}"
