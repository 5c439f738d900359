"""What the agents that run as child processes have in common."""

from __future__ import annotations

import hashlib
import os
from abc import abstractmethod

from wakeful.agents.outside.base import OutsideAgent, OutsideTurn
from wakeful.agents.outside.quota import DEFAULT_WAIT, quota_wait
from wakeful.core.errors import Failure, UsageError
from wakeful.core.process import CANNOT_RUN, child_environment
from wakeful.core.text import mask, printable
from wakeful.core.workplace import Workplace
from wakeful.models.base import Model

TAIL = 2000  # how much of what a failing program said is kept, in characters

_TRY_LATER = 75  # EX_TEMPFAIL in sysexits.h
_ONE_LOGIN = ("claude", "codex")


class ProgramAgent(OutsideAgent):
    """An agent that a shell command starts afresh for each turn."""

    runs_a_process = True

    def __init__(
        self,
        command: str,
        workplace: Workplace | None,
        judge_model: Model | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        if not command.strip() or "\0" in command:
            raise UsageError(f"{command!r} is not a command that can run an agent.")
        super().__init__(judge_model, timeout)
        self.command = command
        self.workplace = workplace or Workplace.here()

    @property
    def account(self) -> str:
        """Known programs have one quota whatever their flags; `python a.py` and `b.py` do not."""
        program = os.path.basename(self.command.split()[0])
        if program in _ONE_LOGIN:
            return f"command:{program}"
        digest = hashlib.sha256(os.fsencode(f"{self.workplace.directory}\0{self.command}"))
        return f"command:{digest.hexdigest()[:16]}"

    async def answer(self, prompt: str, turn: OutsideTurn) -> None:
        context = turn.setup.context
        tick = f"{context.routine or context.conversation or 'turn'}:{context.tick or 0}"
        env = child_environment(self.workplace, tick=tick, keep_secrets=True)
        await self.converse(prompt, env, turn)

    @abstractmethod
    async def converse(self, prompt: str, env: dict[str, str], turn: OutsideTurn) -> None:
        """Start the program, give it the prompt, and end its whole process tree."""


def program_failure(status: int | None, said: str, now: float) -> Failure:
    """Why a program failed, from its exit status, if it has one, and its last words."""
    said = " ".join(mask(printable(said[-2 * TAIL :])).split())[-TAIL:]
    if not status:
        summary = "The agent failed"
    elif status < 0:
        summary = f"The agent was ended by signal {-status}"
    else:
        summary = f"The agent exited with status {status}"
    message = f"{summary}: {said}" if said else f"{summary}."
    if status in CANNOT_RUN:
        return Failure("fatal", message)
    wait = quota_wait(said, now)
    if wait or status == _TRY_LATER:
        return Failure("wait", message, wait or DEFAULT_WAIT)
    return Failure("error", message)
