"""Blocking code, run where it can hold up neither the event loop nor the program's exit."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from wakeful.core.clock import PendingIO

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    """Run a function in a daemon thread, so that one that never returns cannot block the exit.

    A thread cannot be killed, so cancelling abandons it. In a pool it would keep its slot,
    and the interpreter would wait for it at exit.
    """
    outcome: Future[T] = Future()

    def work() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            outcome.set_result(function())
        except (StopIteration, SystemExit, KeyboardInterrupt) as error:
            # asyncio cannot carry the first, and the others would stop the whole loop.
            outcome.set_exception(RuntimeError(f"The function raised {error!r}."))
        except BaseException as error:
            outcome.set_exception(error)

    with PendingIO():
        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        return await asyncio.wrap_future(outcome)
