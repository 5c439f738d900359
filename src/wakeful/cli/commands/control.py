"""`pause`, `resume`, `stop`, `fire`, `push` and `remove`. They work from any process."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from typer import Argument, Option

from wakeful.cli.approval_prompt import say_how_to_answer
from wakeful.cli.inputs import read_prompt
from wakeful.cli.live import send_reports, showing
from wakeful.cli.options import AsJson, Name
from wakeful.cli.output import (
    FAILED,
    FINISHED,
    PAUSED,
    UNMET,
    note,
    open_runtime,
    show,
    show_json,
    warn_if_no_worker,
)
from wakeful.cli.render import Renderer
from wakeful.core.events import Event
from wakeful.core.text import counted
from wakeful.routines.replies import without_markers
from wakeful.routines.traits import TRAITS
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.views import RoutineInfo


@asynccontextmanager
async def _opened(name: str) -> AsyncIterator[tuple[Runtime, RoutineInfo]]:
    """Open the runtime and find the routine.

    It reads first, so that a wrong name makes no store.
    """
    async with open_runtime() as runtime:
        yield runtime, await runtime.get(name)


async def pause(
    name: Name,
    duration: Annotated[
        str | None, Option("--for", metavar="DURATION", help="Resume by itself after this long.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start no more ticks until `wakeful resume`. A tick that is running finishes."""
    async with _opened(name) as (runtime, _):
        paused = await runtime.pause(name, duration=duration)
    if as_json:
        show_json(paused)
        return
    begun = "The tick that has begun may finish." if paused.running else ""
    show(" ".join(filter(None, [f"{name} is paused.", duration and paused.detail, begun])))


async def resume(name: Name) -> None:
    """Set a paused routine going: it fires once now, with a fresh tick cap and failure count."""
    async with _opened(name) as (runtime, before):
        after = await runtime.resume(name)
        is_same = before.status == "active" and before.next_at == after.next_at
        show(f"{name} is {'already active' if is_same else 'resumed'}.")
        await warn_if_no_worker(runtime, before.conversation)


async def stop(name: Name) -> None:
    """End a routine now, whatever it is doing, and cancel its follow-ups. Its history stays."""
    async with _opened(name) as (runtime, _):
        is_done = (await runtime.stop(name)).status == "done"
    show(f"{name} is {'already done, and has no follow-ups left' if is_done else 'stopped'}.")


async def fire(
    name: Name,
    wait: Annotated[
        bool, Option("--wait", help="Wait for the tick, running it here if no worker does.")
    ] = False,
) -> int:
    """Run a tick now, whatever its precheck and watch say. This uses up a reminder."""
    async with _opened(name) as (runtime, routine):
        if TRAITS[routine.kind].runs_once and routine.status == "active":
            note(f"{name} runs only once, so it will not run again at its own time.", "yellow")
        if wait:
            return await _fire_and_wait(runtime, routine)
        await runtime.fire(name)
        show(f"{name} is due now.")
        await warn_if_no_worker(runtime, routine.conversation)
    return FINISHED


def push(name: Name, words: Annotated[list[str] | None, Argument(metavar="TEXT")] = None) -> None:
    """Add to a routine's backlog. Each tick takes the oldest item in place of the prompt.

    A TEXT of - is read from standard input.
    """
    asyncio.run(_push(name, read_prompt(words) or ""))


async def remove(name: Name) -> None:
    """Stop a routine and delete it, with its history and its follow-ups."""
    async with _opened(name) as (runtime, _):
        await runtime.remove(name)
    show(f"{name} is removed.")


async def _push(name: str, text: str) -> None:
    async with _opened(name) as (runtime, _):
        size = await runtime.push(name, text)
    show(f"The backlog of {name} holds {counted(size, 'item')}.")


async def _fire_and_wait(runtime: Runtime, routine: RoutineInfo) -> int:
    screen = Renderer()

    def show_its_own(event: Event) -> None:
        if event.routine == routine.name:
            screen.show(event)

    async with runtime.internal.events(routine.conversation) as events:
        tick = await showing(events, show_its_own, runtime.fire(routine.name, wait=True))
    if tick and tick.reason in ("repeat", "notify_on"):  # it was not sent, but it was asked for
        screen.answer(without_markers(tick.text))
    screen.close()
    for approval in await runtime.approvals():
        if approval.routine == routine.name:
            say_how_to_answer(approval)
    await send_reports(runtime, routine.conversation)
    if tick is None:
        note(f"{routine.name} was paused or stopped before the tick began.", "yellow")
        return PAUSED
    if tick.outcome in ("failed", "interrupted"):
        return FAILED
    after = await runtime.get(routine.name)
    if after.until and not after.met and after.status != "active":
        note(f"{after.name} is {after.status}, and its condition is not met.", "yellow")
        return UNMET
    has_run = tick.outcome in ("reported", "quiet", "stopped") and tick.reason != "budget"
    return FINISHED if has_run else PAUSED
