"""An agent that speaks the Agent Client Protocol over its standard input and output."""

from __future__ import annotations

import importlib

from wakeful.agents.external.base import OutsideTurn
from wakeful.agents.external.program import ProgramAgent
from wakeful.core.clock import PendingIO
from wakeful.core.threads import in_thread
from wakeful.core.workspace import Workspace
from wakeful.models.base import Model
from wakeful.tools.policy import Policy

_SESSION_MODULE = "wakeful.agents.external.acp_session"


class AcpAgent(ProgramAgent):
    """An ACP agent, started anew for each turn. The policy decides its permission requests."""

    def __init__(
        self,
        command: str,
        workspace: Workspace | None,
        policy: Policy,
        judge_model: Model | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        super().__init__(command, workspace, judge_model, timeout=timeout)
        self.policy = policy

    async def converse(self, prompt: str, tick: str, turn: OutsideTurn) -> None:
        with PendingIO():
            # The SDK takes long enough to import to hold up every other turn.
            await in_thread(lambda: importlib.import_module(_SESSION_MODULE))
            from wakeful.agents.external.acp_session import run_session

            await run_session(self.command, self.workspace, tick, prompt, self.policy, turn)
