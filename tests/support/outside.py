"""Runs one turn of an outside agent, and keeps what it journalled and emitted."""

import asyncio
import time

import psutil

from wakeful.agents.base import TurnSetup
from wakeful.core.clock import Clock
from wakeful.core.messages import UserMessage


class Bench:
    """Each `begin` after the first resumes from the last checkpoint, as a new worker would."""

    def __init__(self, agent, prompt="Go", clock=None, **setup):
        self.agent, self.setup = agent, {"clock": clock or Clock(), **setup}
        self.history, self.events, self.checkpoint = [UserMessage(prompt)], [], None

    async def append(self, messages, checkpoint):
        self.history += messages
        self.checkpoint = checkpoint

    def begin(self):
        return self.agent.begin(
            TurnSetup(
                history=list(self.history),
                journal=self,
                emit=self.events.append,
                checkpoint=self.checkpoint,
                **self.setup,
            )
        )

    async def run(self):
        return await self.begin().run()

    @property
    def types(self):
        return [event.type for event in self.events]


async def process_named_in(path):
    """The process whose id a child writes to that file, once it has."""
    async with asyncio.timeout(30):
        while not (path.exists() and path.read_text().strip()):
            await asyncio.sleep(0.01)
    return psutil.Process(int(path.read_text()))


def was_killed(pid):
    """Return whether the process is gone, once the kernel has had time to clear it away.

    It blocks the event loop, so no task of the caller's can end the process meanwhile.
    """
    deadline = time.monotonic() + 20
    try:
        while psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass
    return True
