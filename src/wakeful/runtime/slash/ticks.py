"""A routine whose prompt is a slash command: `/loop 1h /compact`, `/at 18:00 /loop stop`.

Nobody is watching, so the command may look, tidy up or stop things, and do nothing else. The tick
holds the conversation's lease, so nothing here waits for the conversation.
"""

from __future__ import annotations

from typing import Literal

from wakeful.core.errors import UsageError
from wakeful.routines.traits import TRAITS
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.services import Services, Write
from wakeful.runtime.slash import routines as slash_routines
from wakeful.runtime.slash.status import describe, read_status
from wakeful.runtime.slash.syntax import KINDS, Command, Order, help_text, read_command
from wakeful.runtime.transactions.agenda import poke
from wakeful.store import conversations, inbox, turns
from wakeful.store.query import Tx

_PLAIN = ("help", "status", "compact", "clear")
_VERBS = ("status", "help", "pause", "stop")


async def run_in_tick(
    services: Services, context: TurnContext, text: str, write: Write | None
) -> str | None:
    """Run a tick's prompt as a command, and return the reply; None if the text is no command.

    Raises UsageError if a tick may not run it. With no `write`, that is all that is checked.
    """
    if (allowed := await _check(services, context, text)) is None or write is None:
        return None
    command, order = allowed
    if order:
        return await slash_routines.carry_out(
            services, context.conversation, command.name, order, write
        )
    if command.name == "help":
        return help_text(command.text)
    if command.name == "status":
        status = await read_status(services, context.conversation, context.agent)
        return await describe(services, status)
    if command.name == "clear":
        await write(lambda tx: _queue(tx, context, "replacement"))
        return "The context is cleared after this tick."
    await write(lambda tx: _queue(tx, context, "compaction"))
    return "The context is compacted after this tick."


async def _check(
    services: Services, context: TurnContext, text: str
) -> tuple[Command, Order | None] | None:
    """Return the command and the order that the tick would run, or raise if it may not."""
    # An agent's or an application's prompt stays text, and so does the statement of a goal.
    traits = TRAITS[context.source]
    command = read_command(text) if traits.made_by == "person" and not traits.pursues_goal else None
    if command is None:
        return None
    if command.name == "compact":
        await services.store.read(lambda tx: _refuse_to_escape_budgets(tx, context))
    if command.name in _PLAIN and (command.name == "help" or not command.text):
        return command, None
    if command.name in KINDS:
        order = await slash_routines.order_of(services, context.conversation, command)
        if order.verb in _VERBS:
            return command, order
    raise UsageError(
        f"A routine cannot run that /{command.name}. It can run /status, /compact and /clear, "
        "and list, pause or stop routines."
    )


def _refuse_to_escape_budgets(tx: Tx, context: TurnContext) -> None:
    found = conversations.get(tx, context.conversation)
    is_shared = context.shared_budget in (None, found.settings.shared_budget if found else None)
    if not is_shared or any(budget.unit != "ticks" for budget in context.budgets):
        raise UsageError(
            "/compact is charged to the conversation, so this routine's budget would not bind it."
        )


def _queue(tx: Tx, context: TurnContext, kind: Literal["compaction", "replacement"]) -> None:
    if tick := turns.unfinished(tx, context.conversation):
        # Under the turn's id, so that a tick that is recovered queues nothing twice.
        agent = context.agent if kind == "compaction" else None
        inbox.add(tx, context.conversation, inbox.Item(key=tick.turn.id, kind=kind, agent=agent))
        poke(tx, context.conversation)
