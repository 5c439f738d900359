"""Racing and ending asyncio tasks, so that none is left without an owner."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any

from wakeful.core.logs import log


async def first_of(*works: Coroutine[Any, Any, Any]) -> Any:
    """Run the coroutines together, and return or raise what the first to end does.

    The others are cancelled.
    """
    tasks = [asyncio.create_task(work) for work in works]
    first = None
    try:
        ended, _ = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
        first = next(task for task in tasks if task in ended)
        return first.result()
    finally:
        await end_tasks(*(task for task in tasks if task is not first))


async def end_tasks(*tasks: asyncio.Task[object]) -> None:
    """Cancel tasks and wait for them. An exception that one of them ended with is logged."""
    for task in tasks:
        task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(result, Exception):
            log.error("A background task failed.", exc_info=result)
