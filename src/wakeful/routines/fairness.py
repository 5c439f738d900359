"""The order in which due work starts, and how much of it a worker has room for.

People go first. Then scopes take turns, and within a scope whoever has waited or missed longest
goes first. All that has no scope counts as one scope.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Literal, NamedTuple

# The queue in which a conversation's next work waits: a person's turn, a tick that calls a model
# or an outside agent, or work that calls neither.
Lane = Literal["person", "tick", "no_model"]
LANES: tuple[Lane, ...] = ("person", "tick", "no_model")
Scope = str | None

# How long no slot must have come free before a lane may use the spare ones.
_STALLED_AFTER: dict[Lane, float] = {"person": 5.0, "tick": 30.0, "no_model": 30.0}
_SPARE_SHARE = 10  # one spare slot for each ten
_SHARING: dict[Lane, tuple[Lane, ...]] = {  # the lanes that use the same slots
    "person": ("person", "tick"),
    "tick": ("person", "tick"),
    "no_model": ("no_model",),
}


class Due(NamedTuple):
    conversation: str
    scope: Scope
    since: float  # when it began to wait, or the first of the slots that it has missed in a row


class Room(NamedTuple):
    slots: int
    is_spare: bool = False  # so each goes to a scope that runs nothing in the lane
    spare_at: float | None = None  # with none, when spare slots may be used


class Slots:
    """What one worker is running. Times are those of a monotonic clock.

    People and ticks share `concurrency` slots, and work with no model has as many of its own.
    When these stall, a tenth more are opened for each lane, so that turns which hang hold up only
    their own scope.
    """

    def __init__(self, concurrency: int) -> None:
        self._size, self._spare = concurrency, max(concurrency // _SPARE_SHARE, 1)
        self._held: dict[str, tuple[Lane, Scope, bool]] = {}
        self._running: dict[Lane, Counter[Scope]] = {lane: Counter() for lane in LANES}
        self._used: Counter[tuple[Lane, ...]] = Counter()
        self._spare_used: Counter[Lane] = Counter()
        self._given_at: dict[Lane, float] = dict.fromkeys(LANES, 0.0)
        self._turns = 0
        self._last_turn: dict[Lane, dict[Scope, tuple[float, int]]] = {lane: {} for lane in LANES}

    def room(self, lane: Lane, monotonic: float) -> Room:
        sharing = _SHARING[lane]
        if (free := self._size - self._used[sharing]) > 0:
            return Room(free)
        spare_at = max(self._given_at[each] for each in sharing) + _STALLED_AFTER[lane]
        if monotonic < spare_at - 1e-3:
            return Room(0, spare_at=spare_at)
        return Room(self._spare - self._spare_used[lane], is_spare=True)

    def take(self, conversation: str, lane: Lane, scope: Scope, monotonic: float) -> None:
        is_spare = self.room(lane, monotonic).is_spare
        self._held[conversation] = lane, scope, is_spare
        self._running[lane][scope] += 1
        self._used[_SHARING[lane]] += 1
        self._spare_used[lane] += is_spare
        if not is_spare:
            self._given_at[lane] = monotonic

    def free(self, conversation: str) -> None:
        lane, scope, is_spare = self._held.pop(conversation)
        self._spare_used[lane] -= is_spare
        self._used[_SHARING[lane]] -= 1
        self._running[lane][scope] -= 1
        if not self._running[lane][scope]:
            del self._running[lane][scope]

    def running(self, lane: Lane, scope: Scope) -> int:
        return self._running[lane][scope]

    def had_turn(self, lane: Lane, scope: Scope, now: float) -> None:
        """Put the scope behind those that were waiting at that time of the wall clock."""
        self._turns += 1
        self._last_turn[lane][scope] = now, self._turns

    def forget_turns(self, lane: Lane) -> None:
        """Drop the record of turns, which means nothing once nothing waits."""
        self._last_turn[lane].clear()

    def rank(self, lane: Lane, scope: Scope, since: float) -> tuple[int, float, int]:
        """Return a scope's sort key: the fewest running first, then the longest without a turn."""
        at, turn = self._last_turn[lane].get(scope, (since, 0))
        return self.running(lane, scope), max(at, since), turn

    def in_order(self, lane: Lane, waiting: Iterable[Due], *, spare: bool = False) -> list[Due]:
        """Return the work in the order to start it. With `spare`, only what may use such slots."""
        by_age = sorted(waiting, key=attrgetter("since"))
        if not spare and len({each.scope for each in by_age}) <= 1:
            return by_age
        ahead: Counter[Scope] = Counter()
        ranked = []
        for due in by_age:
            running, *rest = self.rank(lane, due.scope, due.since)
            share = running + ahead[due.scope]
            ahead[due.scope] += 1
            if not (spare and share):
                ranked.append(((share, *rest), due))
        return [due for _, due in sorted(ranked, key=lambda each: each[0])]
