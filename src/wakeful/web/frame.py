"""What surrounds every page of the dashboard."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlencode

from wakeful.runtime.views import Approval
from wakeful.web.site import Site


class Frame(NamedTuple):
    """What surrounds every page, and the events on which it is drawn again."""

    now: float
    after: int
    events: str
    approvals: list[Approval]
    can_add_rules: bool  # the rules of an application's own agents are in its code

    @property
    def waiting(self) -> int:
        return len(self.approvals)


async def read_frame(site: Site, following: str | None = None, **events: str) -> Frame:
    """Return a page's frame.

    Read it before the page's data, so that no event is missed in between.
    """
    internal = site.runtime.internal
    after = await internal.monitoring.feed_position(following)
    waiting = await site.runtime.approvals()
    return Frame(internal.clock.now(), after, urlencode(events), waiting, not internal.agent_names)


async def removed_among(site: Site, names: Iterable[str | None]) -> set[str]:
    """Return the names that are no routine's any more. Reports and spend outlast a routine."""
    find = site.runtime.internal.routines.find
    return {name for name in set(names) if name and await find(name) is None}
