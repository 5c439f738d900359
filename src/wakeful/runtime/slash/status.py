"""How a conversation stands, for /status and for a chat's status line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode
from wakeful.core.messages import AssistantMessage, Message
from wakeful.models.tokens import estimate_tokens
from wakeful.runtime.diagnostics import status as overall
from wakeful.runtime.diagnostics.status_text import need_line
from wakeful.runtime.services import Services
from wakeful.runtime.views import (
    Approval,
    ConversationStatus,
    approval_info,
    describe_agent,
    routine_info,
    status_line,
)
from wakeful.store import approvals, conversation_costs, conversations, inbox, routines, turns
from wakeful.store.conversations import ConversationSettings
from wakeful.store.query import Tx
from wakeful.store.status import Within
from wakeful.tools.base import ToolContext

if TYPE_CHECKING:
    from wakeful.agents.agent import Agent

# Calls that wait have their own lines. Workers and destinations are the owner's concern.
_SHOWN_NEEDS = ("alert", "unmet", "failed", "paused", "failing", "overdue", "budget")


async def read_status(
    services: Services, conversation: str, spec: AgentSpec, scope: str | None = None
) -> ConversationStatus:
    found, chosen = await services.store.read(lambda tx: _read(tx, conversation))
    stored = await services.store.read(lambda tx: conversations.get(tx, conversation))
    context = ToolContext(scope=stored.scope if stored else scope, conversation=conversation)
    async with services.registry.agent(spec, context) as agent:
        if agent is None or agent.outside:
            found.agent = describe_agent(spec) or "no agent"
            return found
        config = cast("Agent", agent).config
    model = services.registry.model(chosen.model) if chosen.model else config.model
    found.agent, found.effort = model.name, chosen.effort or config.effort
    found.window = config.context_window or model.context_window
    return found


async def describe(services: Services, found: ConversationStatus) -> str:
    """Return the reply to /status."""
    here, lease = Within(conversation=found.conversation), services.settings.lease
    needs = await services.store.read(lambda tx: overall.read_status(tx, here, lease=lease).needs)
    now = services.clock.now()
    lines = [f"Conversation {found.conversation}", found.summary()]
    if found.waiting:
        lines.append(f"Messages that wait for a turn: {found.waiting}")
    lines += [f"{each.kind} {status_line(each, now)}" for each in found.routines]
    lines += [
        f"Awaits {'an answer' if each.question else 'approval'}: {describe_call(each)}"
        for each in found.approvals
    ]
    lines += [need_line(each, now) for each in needs if each.kind in _SHOWN_NEEDS]
    return "\n".join(lines)


def describe_call(approval: Approval) -> str:
    if approval.question:
        return f"{approval.id} {approval.question}"
    return f"{approval.id} {approval.tool} {encode(approval.arguments)}"


def waiting_calls(tx: Tx, conversation: str) -> list[Approval]:
    """Return the conversation's approvals and questions that can still be answered."""
    unfinished = turns.unfinished(tx, conversation)
    asked = approvals.open_in_turn(tx, unfinished.turn.id) if unfinished else []
    pending = (each for each in asked if not each.event_key and each.expires_at > tx.now)
    return [approval_info(each) for each in pending]


def _read(tx: Tx, conversation: str) -> tuple[ConversationStatus, ConversationSettings]:
    stored, unfinished = conversations.get(tx, conversation), turns.unfinished(tx, conversation)
    tokens, cost = conversation_costs.totals(tx, conversation)
    items = inbox.waiting(tx, conversation)
    live = routines.find(tx, conversation=conversation, live=True)
    found = ConversationStatus(
        conversation=conversation,
        context=_context_size(turns.context(tx, conversation)),
        tokens=tokens,
        cost_usd=cost,
        working=not unfinished.turn.parked if unfinished else bool(items),
        waiting=sum(item.kind == "message" for item in items),
        routines=[routine_info(each) for each in live],
        approvals=waiting_calls(tx, conversation),
    )
    return found, stored.settings if stored else ConversationSettings()


def _context_size(messages: Sequence[Message]) -> int:
    """Return what the provider last reported, and an estimate of what has been added since."""
    size = 0
    for message in reversed(messages):
        size += estimate_tokens(message)
        if isinstance(message, AssistantMessage) and message.input_tokens:
            return size + message.input_tokens
    return size
