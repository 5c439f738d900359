"""What the agents that run as child processes have in common."""

from __future__ import annotations

import hashlib
import os
from abc import abstractmethod

from wakeful.agents.external.base import OutsideAgent, OutsideTurn
from wakeful.agents.external.quota import DEFAULT_WAIT, needs_login, quota_wait
from wakeful.core.errors import Failure, UsageError
from wakeful.core.process import CANNOT_RUN
from wakeful.core.text import mask, printable
from wakeful.core.workspace import Workspace
from wakeful.models.base import Model

TAIL = 2000  # how much of what a failing program said is kept, in characters

_TRY_LATER = 75  # EX_TEMPFAIL in sysexits.h
_ONE_LOGIN = ("claude", "codex")
LOG_IN = "The agent is not logged in, or its key was refused. Run it by hand once, and log in."


class ProgramAgent(OutsideAgent):
    """An agent that a shell command starts afresh for each turn."""

    runs_a_process = True
    workspace: Workspace

    def __init__(
        self,
        command: str,
        workspace: Workspace | None,
        judge_model: Model | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        if not command.strip() or "\0" in command:
            raise UsageError(f"{command!r} is not a command that can run an agent.")
        super().__init__(judge_model, timeout)
        self.command = command
        self.workspace = workspace or Workspace.here()

    @property
    def account(self) -> str:
        """The key of the quota that the command uses.

        A known program has one quota whatever its flags. `python a.py` and `python b.py` have two.
        """
        program = os.path.basename(self.command.split()[0])
        if program in _ONE_LOGIN:
            return f"command:{program}"
        digest = hashlib.sha256(os.fsencode(f"{self.workspace.path}\0{self.command}"))
        return f"command:{digest.hexdigest()[:16]}"

    async def answer(self, prompt: str, turn: OutsideTurn) -> None:
        context = turn.setup.context
        tick = f"{context.routine or context.conversation or 'turn'}:{context.tick or 0}"
        await self.converse(prompt, tick, turn)

    @abstractmethod
    async def converse(self, prompt: str, tick: str, turn: OutsideTurn) -> None:
        """Start the program, give it the prompt, and end its whole process tree."""


def excerpt(output: str) -> str:
    """Return the end of a program's output as one line, with secrets in URLs masked."""
    return " ".join(mask(printable(output[-2 * TAIL :])).split())[-TAIL:]


def program_failure(
    status: int | None, output: str, now: float, *, stated_error: str | None = None
) -> Failure:
    """Classify a program's failure by its exit status, if it has one, and the end of its output.

    `stated_error` is the error in the program's JSON. If there is one, only it can show a missing
    login, because the program's log may also hold a 401 from one of its MCP servers.
    """
    said = excerpt(output)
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
    if needs_login(stated_error or output):
        return Failure("fatal", f"{LOG_IN} {message}")
    return Failure("error", message)
