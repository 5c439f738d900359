"""Starting due work in a fair order, for both drivers, without reading all of a long queue.

A short queue is read whole. For a long one the worker lists the scopes that have due work, and
then reads a few rows of each in turn. The list is made again after a time or a number of starts
that grows with the queue, so its cost for each start is flat.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from wakeful.routines.fairness import LANES, Due, Lane, Scope
from wakeful.routines.requirements import Capabilities
from wakeful.runtime.worker.driver import Advancer
from wakeful.store import conversations, queues
from wakeful.store.query import Tx

_SHORT = 200
_SCOPES_AT_ONCE = 16
_ROWS_AT_ONCE = 64  # enough for workers that compete to choose different ones
_LISTED_A_SECOND, _LISTED_A_START = 10_000, 20  # due rows that listing the scopes may read


@dataclass
class _LongQueue:
    scopes: OrderedDict[Scope, None]  # whose turn comes first
    expires_at: float  # on the monotonic clock
    starts_left: int


class _Found(NamedTuple):
    waiting: list[Due]
    scopes: list[tuple[Scope, float, int]] | None = None  # if the queue has proved to be long


class Dispatcher:
    def __init__(self, worker: Advancer, start: Callable[[str, Lane, Scope], object]) -> None:
        self.is_behind = False  # at the last look, due work was left waiting or a lane was full
        self._worker, self._services, self._start = worker, worker.services, start
        self._long: dict[Lane, _LongQueue] = {}
        self._looks = 0

    async def start_due(self, lanes: Sequence[Lane] = LANES) -> float | None:
        """Start what is due and has room. Returns when to look again if nothing changes."""
        worker, clock = self._worker, self._services.clock
        if not worker.admission.has_room:
            self.is_behind = True
            return None
        can, monotonic = self._services.registry.capabilities, clock.monotonic()
        open_lanes = [lane for lane in lanes if worker.slots.room(lane, monotonic).slots > 0]
        plans = {lane: self._next_scopes(lane) for lane in open_lanes}
        found, next_wake = await self._services.store.read(partial(_look, can, plans))
        self._looks += 1
        if self._looks % 2:  # when the store takes few claims, the two lanes of ticks share them
            open_lanes.sort(key=lambda lane: lane == "tick")
        self.is_behind = len(open_lanes) < len(lanes)
        times = [next_wake, *(self._serve(lane, plans[lane], found[lane]) for lane in open_lanes)]
        for lane in lanes:
            room = worker.slots.room(lane, clock.monotonic())
            if room.spare_at is not None:
                times.append(clock.now() + room.spare_at - clock.monotonic())
            elif room.slots > 0 and lane not in plans:  # it has opened during the read
                times.append(clock.now())
        return min((at for at in times if at is not None), default=None)

    def _next_scopes(self, lane: Lane) -> dict[Scope, int] | None:
        """Return how many rows to read of which scopes, or None to read the lane by time."""
        slots, monotonic = self._worker.slots, self._services.clock.monotonic()
        queue = self._long.get(lane)
        if not (queue and queue.scopes and queue.starts_left > 0 and monotonic < queue.expires_at):
            self._long.pop(lane, None)
            return None
        is_spare = slots.room(lane, monotonic).is_spare
        eligible = (each for each in queue.scopes if not (is_spare and slots.running(lane, each)))
        first = list(islice(eligible, _SCOPES_AT_ONCE))
        # One that has started stays due until its claim commits.
        return {each: _ROWS_AT_ONCE // len(first) + slots.running(lane, each) for each in first}

    def _serve(self, lane: Lane, plan: Mapping[Scope, int] | None, found: _Found) -> float | None:
        """Start what was found in a lane. Returns when to look at it again."""
        worker, clock = self._worker, self._services.clock
        if found.scopes is not None:
            self._long[lane], self.is_behind = self._long_queue(lane, found.scopes), True
            return clock.now()
        if plan is None and not found.waiting:
            worker.slots.forget_turns(lane)
            return None
        running, room = worker.running, worker.slots.room(lane, clock.monotonic())
        waiting = {
            due.conversation: due for due in found.waiting if due.conversation not in running
        }
        order = worker.slots.in_order(lane, waiting.values(), spare=room.is_spare)
        queue, most = self._long.get(lane), room.slots
        if queue and plan is not None and len(queue.scopes) > len(plan):
            most = min(most, len({due.scope for due in order}))  # the rest are for other scopes
        names = worker.admission.choose([due.conversation for due in order], most)
        for name in names:
            self._start(name, lane, waiting[name].scope)
            worker.slots.had_turn(lane, waiting[name].scope, clock.now())
        self.is_behind |= queue is not None or len(names) < len(waiting)
        if queue is None or plan is None:
            if len(names) == len(waiting):
                worker.slots.forget_turns(lane)
            return None
        queue.starts_left -= len(names)
        for name in names:
            queue.scopes.move_to_end(waiting[name].scope)
        for scope in (drained := plan.keys() - {due.scope for due in waiting.values()}):
            del queue.scopes[scope]
        # Each claim wakes the driver. With none, it goes on to the next scopes or a new list.
        if not names and drained and (queue.scopes or not found.waiting):
            return clock.now()
        return clock.now() + max(queue.expires_at - clock.monotonic(), 0.001)

    def _long_queue(self, lane: Lane, scopes: list[tuple[Scope, float, int]]) -> _LongQueue:
        count = sum(each for _, _, each in scopes)
        ranked = sorted(scopes, key=lambda each: self._worker.slots.rank(lane, each[0], each[1]))
        return _LongQueue(
            OrderedDict.fromkeys(scope for scope, _, _ in ranked),
            self._services.clock.monotonic() + max(count / _LISTED_A_SECOND, 1.0),
            max(count // _LISTED_A_START, _SHORT),
        )


def _look(
    can: Capabilities, plans: Mapping[Lane, Mapping[Scope, int] | None], tx: Tx
) -> tuple[dict[Lane, _Found], float | None]:
    """Return what is due in each lane, and the first wake time that is still to come."""
    tx.expect(conversations.next_wake)
    for lane, plan in plans.items():
        if plan is None:
            tx.expect(queues.longest_due, can, lane, _SHORT)
        for scope, limit in (plan or {}).items():
            tx.expect(queues.of_scope, can, lane, scope, limit)
    found = {lane: _read_lane(tx, can, lane, plan) for lane, plan in plans.items()}
    return found, conversations.next_wake(tx)


def _read_lane(tx: Tx, can: Capabilities, lane: Lane, plan: Mapping[Scope, int] | None) -> _Found:
    if plan is not None:
        pages = (queues.of_scope(tx, can, lane, scope, limit) for scope, limit in plan.items())
        return _Found([due for page in pages for due in page])
    first = queues.longest_due(tx, can, lane, _SHORT)
    return _Found(first) if len(first) < _SHORT else _Found([], queues.scopes(tx, can, lane))
