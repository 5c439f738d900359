"""`worker`."""

from __future__ import annotations

from typing import Annotated

from wakeful.cli.options import Flags
from wakeful.cli.worker_process import WORKER, open_worker, work


async def worker(flags: Annotated[Flags, WORKER]) -> int:
    """Run every routine in the store and send the reports, until a signal comes.

    Any number of workers can share a store. After SIGTERM, running turns get a few seconds to
    finish; what is left is handed back, and the next worker takes it up.
    """
    async with open_worker(flags) as runtime:
        return await work(runtime, flags)
