"""The words for a routine's settings, which the terminal and the dashboard share."""

from __future__ import annotations

from wakeful.core.codec import encode
from wakeful.core.text import counted, mask
from wakeful.routines.spec import RoutineSpec

_SENDS = {
    "always": "every result",
    "change": "results that changed",
    "end": "the last result",
    "failure": "failures and the ending",
}


def limits_words(spec: RoutineSpec) -> str:
    """Return after how many ticks or failures it ends or pauses, or "" if it never does."""
    limits = []
    if spec.times:
        limits.append(f"done after {counted(spec.times, 'tick')}")
    caps = [counted(spec.max_ticks, "tick")] if spec.max_ticks else []
    if spec.max_failures:
        caps.append(f"{counted(spec.max_failures, 'failure')} in a row")
    if caps:
        limits.append(f"pauses after {' or '.join(caps)}")
    return ", ".join(limits)


def reports_words(spec: RoutineSpec, *, otherwise: str) -> str:
    """Return which results are sent, and where. `otherwise` stands for no destination."""
    return f"{_SENDS[spec.notify_on]}, to {', '.join(map(mask, spec.notify)) or otherwise}"


def value_words(stored: object) -> str:
    """Return an option's stored value in words, with secrets masked."""
    if isinstance(stored, list | tuple):
        return ", ".join(map(value_words, stored)) or "none"
    if isinstance(stored, bool):
        return "yes" if stored else "no"
    if isinstance(stored, dict) and "protocol" in stored:
        return str(stored["name"])
    return mask(stored if isinstance(stored, str) else encode(stored))
