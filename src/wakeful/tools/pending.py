"""`Pending`, which a tool returns when its result will come from an outside event."""

from __future__ import annotations

from dataclasses import dataclass

from wakeful.core.durations import Duration, to_seconds
from wakeful.core.errors import UsageError

_LONGEST_KEY = 200


@dataclass(frozen=True, init=False)
class Pending:
    """What a tool returns to park the turn until `Runtime.resolve(key, result)` is called.

    Args:
        key: Names the event within the turn's scope, such as `payment:1042`.
        timeout: How long to wait, after which the model is told that nothing came. By default,
            the `approval_expiry` setting.
    """

    key: str
    timeout: float | None

    def __init__(self, key: str, timeout: Duration | None = None) -> None:
        seconds = None if timeout is None else to_seconds(timeout, "time-out")
        if seconds == 0:
            raise UsageError("The time-out of a Pending must be more than 0.")
        object.__setattr__(self, "key", check_key(key))
        object.__setattr__(self, "timeout", seconds)


def check_key(key: object) -> str:
    """Return an event's key, or raise `UsageError` if it cannot be one."""
    if not (isinstance(key, str) and key.strip() and key.isprintable()):
        raise UsageError(f"An event's key is one line of text, not {repr(key)[:100]}.")
    if len(key) > _LONGEST_KEY:
        raise UsageError(f"An event's key may have {_LONGEST_KEY} characters, not {len(key)}.")
    return key
