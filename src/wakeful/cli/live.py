"""What commands that stay in the foreground share: signals, showing events, and last sends."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from wakeful.cli.output import warn
from wakeful.core.events import Emit
from wakeful.core.tasks import first_of
from wakeful.core.text import counted
from wakeful.runtime.event_bus import Subscription
from wakeful.runtime.runtime import Runtime

T = TypeVar("T")
Work = Coroutine[Any, Any, T]

DRAINING = "Stopping once the running turns end. Signal again to hand them back at once."


@contextmanager
def catching_signals(handle: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Send Ctrl-C, SIGTERM and SIGHUP to `handle` during the block.

    Under nohup, SIGHUP stays ignored.
    """
    loop, caught = asyncio.get_running_loop(), [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        caught.append(signal.SIGHUP)
    for number in caught:
        loop.add_signal_handler(number, handle, number)
    try:
        yield
    finally:
        for number in caught:
            loop.remove_signal_handler(number)


async def showing(events: Subscription, show: Emit, work: Work[T], *, elsewhere: bool = True) -> T:
    """Do the work, and show each event, up to the last that came before it ended."""

    async def keep_showing() -> None:
        async for event in events:
            show(event)

    result: T = await first_of(work, keep_showing())
    if elsewhere:  # news of another process's last commit may still be on its way
        events.stale.set()
    while event := await events.poll():
        show(event)
    return result


async def send_reports(runtime: Runtime, conversation: str) -> None:
    """Try each report once, for a command that is about to exit. A worker sends the rest."""
    warn_of_unsent(await runtime.internal.delivery.flush(conversation))


def warn_of_unsent(count: int) -> None:
    if count:
        warn(f"{counted(count, 'report')} could not be sent yet. `wakeful worker` keeps trying.")
