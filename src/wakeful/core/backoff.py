"""The wait before another try."""

from __future__ import annotations

import random

_MAX_DOUBLINGS = 32


def backoff(failures: int, *, first: float, longest: float, jitter: float = 0) -> float:
    """Return `first` after one failure, doubled for each further one, up to `longest`.

    `jitter` is the largest share of the wait that is added at random.
    """
    doubled = first * 2.0 ** min(failures - 1, _MAX_DOUBLINGS)
    return min(doubled * (random.uniform(1, 1 + jitter) if jitter else 1), longest)
