"""A routine whose prompt is a slash command: `/loop 1h /compact`, `/at 18:00 /loop stop`.

Nobody is watching, so the command may look, tidy up or stop things, and do nothing else. The tick
holds the conversation's lease, so nothing here waits for the conversation.
"""

from __future__ import annotations

from typing import Literal

from wakeful.core.errors import UsageError
from wakeful.routines.terms import Terms
from wakeful.runtime.agenda import poke
from wakeful.runtime.host import Host
from wakeful.runtime.slash import routines as slash_routines
from wakeful.runtime.slash.status import describe, standing
from wakeful.runtime.slash.words import KINDS, Command, Order, help_text, read_command
from wakeful.store import conversations, inbox, turns
from wakeful.store.query import Tx

# A follow-up's prompt is written by the agent, and a job's by an application: those stay text.
_WRITTEN_BY_A_PERSON = ("loop", "heartbeat", "cron", "at")
_PLAIN = ("help", "status", "compact", "clear")
_VERBS = ("status", "help", "pause", "stop")


async def run_in_tick(host: Host, terms: Terms, text: str) -> str | None:
    """The tick's reply. None if the text is no command, and a UsageError if it is refused."""
    if (allowed := await check_in_tick(host, terms, text)) is None:
        return None
    command, order = allowed
    if order:
        return await slash_routines.carry_out(host, terms.conversation, command.name, order)
    if command.name == "help":
        return help_text(command.text)
    if command.name == "status":
        return describe(await standing(host, terms.conversation, terms.agent), host.clock.now())
    if command.name == "clear":
        await host.store.write(lambda tx: _queue(tx, terms, "replacement"))
        return "The context is cleared after this tick."
    await host.store.write(lambda tx: _queue(tx, terms, "compaction"))
    return "The context is compacted after this tick."


async def check_in_tick(host: Host, terms: Terms, text: str) -> tuple[Command, Order | None] | None:
    """What such a tick would run, so that a routine that could only fail is refused at creation."""
    command = read_command(text) if terms.source in _WRITTEN_BY_A_PERSON else None
    if command is None:
        return None
    if command.name == "compact":
        await host.store.read(lambda tx: _refuse_to_escape_budgets(tx, terms))
    if command.name in _PLAIN and (command.name == "help" or not command.text):
        return command, None
    if command.name in KINDS:
        order = await slash_routines.order_of(host, terms.conversation, command)
        if order.verb in _VERBS:
            return command, order
    raise UsageError(
        f"A routine cannot run that /{command.name}. It can run /status, /compact and /clear, "
        "and list, pause or stop routines."
    )


def _refuse_to_escape_budgets(tx: Tx, terms: Terms) -> None:
    found = conversations.get(tx, terms.conversation)
    is_shared = terms.shared_budget in (None, found.settings.shared_budget if found else None)
    if not is_shared or any(budget.unit != "ticks" for budget in terms.budgets):
        raise UsageError(
            "/compact is charged to the conversation, so this routine's budget would not bind it."
        )


def _queue(tx: Tx, terms: Terms, kind: Literal["compaction", "replacement"]) -> None:
    if tick := turns.unfinished(tx, terms.conversation):
        # Under the turn's id, so that a tick that is recovered queues nothing twice.
        agent = terms.agent if kind == "compaction" else None
        inbox.add(tx, terms.conversation, inbox.Item(key=tick.turn.id, kind=kind, agent=agent))
        poke(tx, terms.conversation)
