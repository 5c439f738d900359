"""Back-pressure: how many more conversations a worker may start, given how busy its store is."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

_SPREAD = 6  # workers that compete choose among this many times as many as each starts


class Admission:
    """Limits the claims that wait for the store.

    A claim runs only when the turns that have begun leave a connection free, so claims queue up
    just when the store is full. What is not started stays due, for any worker, in the store's
    order. A store with one writer commits its whole queue at once, and needs no limit.
    """

    def __init__(self, writers: int) -> None:
        self.on_room: Callable[[], object] = lambda: None
        self._writers = writers
        self._claiming: set[str] = set()
        self._contended = 0  # for how many more choices

    @property
    def has_room(self) -> bool:
        """Whether it is worth asking the store what is due."""
        return self._writers == 1 or len(self._claiming) <= self._writers

    def choose(self, due: Sequence[str], slots: int) -> list[str]:
        """Return which of the conversations to start now. `due` has the most pressing first.

        Every worker sees the same list. So once a claim is lost, each takes the first and a
        random few of the next, or most claims would be for what another has just taken.
        """
        if self._writers > 1:
            slots = min(slots, 2 * self._writers - len(self._claiming))
        if not self._contended or not 0 < slots < len(due):
            return list(due[: max(slots, 0)])
        self._contended -= 1
        others = range(1, min(len(due), _SPREAD * slots))
        return [due[place] for place in (0, *sorted(random.sample(others, slots - 1)))]

    def started(self, conversation: str) -> None:
        self._claiming.add(conversation)

    def claimed(self, conversation: str, *, won: bool) -> None:
        if not won and self._writers > 1:
            self._contended = 8
        self.ended(conversation)

    def ended(self, conversation: str) -> None:
        had_room = self.has_room
        self._claiming.discard(conversation)
        if self.has_room and not had_room:
            self.on_room()
