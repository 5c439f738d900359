"""Who is typing a slash command, and where."""

from __future__ import annotations

from dataclasses import dataclass

from wakeful.agents.spec import AgentSpec
from wakeful.runtime.conversation import Conversation, agent_of, scope_of, services_of
from wakeful.runtime.services import Services
from wakeful.runtime.slash.status import read_status
from wakeful.runtime.views import ConversationStatus


@dataclass(frozen=True)
class Caller:
    conversation: Conversation
    guest: str | None = None  # the frontend, for someone who may not choose models or commands

    @property
    def services(self) -> Services:
        return services_of(self.conversation)

    async def answering(self) -> AgentSpec:
        """Return the agent that would answer a message sent now."""
        return await agent_of(self.conversation)

    async def status(self) -> ConversationStatus:
        here = self.conversation
        return await read_status(self.services, here.id, await self.answering(), scope_of(here))
