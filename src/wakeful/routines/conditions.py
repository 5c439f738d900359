"""The conditions that a user gave a routine."""

from __future__ import annotations

from wakeful.routines.spec import RoutineSpec


def condition(spec: RoutineSpec) -> str | None:
    """What the judge is asked about, if anything."""
    main = spec.until or (spec.prompt if spec.traits.pursues_goal else None)
    if not spec.criteria:
        return main
    criteria = "\n".join(f"- {criterion}" for criterion in spec.criteria)
    return f"{main}\nAnd all of these:\n{criteria}" if main else f"All of these:\n{criteria}"
