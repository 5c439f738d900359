"""Whether a process that Wakeful did not start is still running."""

from __future__ import annotations

import sys

_SAME_START = 0.015  # seconds: start times are kept to a hundredth


def started_at(pid: int) -> float | None:
    """Return when the process started, or None if it has exited.

    On Linux this counts from the boot, so that setting the clock does not change it.
    """
    import psutil  # type: ignore[import-untyped]

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return float(process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0))
    except (psutil.NoSuchProcess, OverflowError):
        return None
    except psutil.AccessDenied:  # it is there, and hidden from this user
        return 0.0


def is_running(pid: int, started: float | None = None) -> bool:
    """Return whether the process runs. Given `started`, a later one of that number is not it."""
    found = started_at(pid)
    return found is not None and (started is None or abs(found - started) < _SAME_START)
