"""Waiting for the store to change, while showing what happens meanwhile."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from wakeful.cli.output import warn
from wakeful.core.events import Emit
from wakeful.core.text import counted
from wakeful.runtime.event_bus import Subscription
from wakeful.runtime.runtime import Runtime, services_of, worker_of
from wakeful.runtime.services import Services, end_tasks
from wakeful.store import conversations, outbox
from wakeful.store.query import Tx

T = TypeVar("T")
Work = Coroutine[Any, Any, T]

DRAINING = "Stopping once the running turns end. Signal again to hand them back at once."

_MAX_SENDS = 1000
_SENDING_TIME = 12.0


@contextmanager
def catching_signals(handle: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP go to `handle` meanwhile. Under nohup, SIGHUP stays ignored."""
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


async def first_of(*works: Work[Any]) -> Any:
    """Run them until one ends, end the others, and give what that one gave or raised."""
    tasks = [asyncio.create_task(work) for work in works]
    ended: set[asyncio.Task[Any]] = set()
    try:
        ended, _ = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
    finally:
        await end_tasks(*(task for task in tasks if task not in ended))
    results = [task.result() for task in tasks if task in ended]
    return results[0]


async def until(services: Services, conversation: str, look: Callable[[Tx], T | None]) -> T:
    """Wait until `look` finds something. It looks whenever the conversation or outbox changes."""
    store = services.store
    with store.listen(conversations.topic_of(conversation)) as changed:
        with store.listen(outbox.TOPIC, changed):
            while (found := await store.read(look)) is None:
                await services.clock.wait(changed, None)
        return found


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


def unsent(tx: Tx, runtime: Runtime, conversation: str) -> list[outbox.Send]:
    """The conversation's reports that this process could send, and that have not arrived yet."""
    sends = outbox.find_sends(tx, _MAX_SENDS, status="pending", conversation=conversation)
    return [each for each in sends if worker_of(runtime).outbox.can_reach(each.destination)]


async def send_reports(runtime: Runtime, conversation: str) -> None:
    """Try each report once, for a command that is about to exit. The rest is a worker's job."""
    services = services_of(runtime)

    def look(tx: Tx) -> list[outbox.Send]:
        return unsent(tx, runtime, conversation)

    def all_tried(tx: Tx) -> bool | None:
        failing = {each.destination for each in look(tx) if each.error}
        return all(each.destination in failing for each in look(tx)) or None

    if await services.store.read(look):
        sending = worker_of(runtime).outbox.run()
        await first_of(
            until(services, conversation, all_tried), sending, asyncio.sleep(_SENDING_TIME)
        )
        warn_of_unsent(len(await services.store.read(look)))


def warn_of_unsent(count: int) -> None:
    if count:
        warn(f"{counted(count, 'report')} could not be sent yet. `wakeful worker` keeps trying.")
