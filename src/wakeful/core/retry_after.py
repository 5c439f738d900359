"""The parser of HTTP's `Retry-After` header, for providers and destinations alike."""

from __future__ import annotations

import math
from datetime import UTC

LONGEST_WAIT = 31 * 86400.0


def parse_retry_after(header: str | None, now: float) -> float | None:
    """Return the seconds to wait, from 0 to 31 days, or None if the header cannot be read.

    The header holds either seconds or an HTTP date.
    """
    if not header:
        return None
    try:
        seconds = float(header)
    except ValueError:
        from email.utils import parsedate_to_datetime

        try:
            date = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return None
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    return bounded_wait(seconds)


def bounded_wait(seconds: float) -> float | None:
    """Return a server's wait within 0 to 31 days, or None if it is not a finite number."""
    return min(max(seconds, 0.0), LONGEST_WAIT) if math.isfinite(seconds) else None
