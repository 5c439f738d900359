"""The reads that each transaction of a tick begins with, so that one round trip makes them all.

These change no result. A read that is missing here costs one more round trip on PostgreSQL.
"""

from __future__ import annotations

from wakeful.agents.base import BaseAgent
from wakeful.routines.state import Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.tick.session import account_of
from wakeful.runtime.transactions.agenda import expect_next_work
from wakeful.store import conversations, ledger, memory, quotas, routines, ticks, turns
from wakeful.store.query import Tx
from wakeful.store.turns import StoredTurn


def claim(conversation: str, tx: Tx) -> None:
    tx.expect(conversations.get, conversation)
    expect_next_work(tx, conversation)


def new_tick(routine: Routine, agent: BaseAgent | None, tx: Tx) -> None:
    name, context = routine.spec.name, TurnContext.of(routine.spec)
    tx.expect(routines.get, name)
    tx.expect(routines.oldest_item, name)
    tx.expect(ledger.binding, context)
    tx.expect(quotas.blocked_until, account_of(agent, name))
    if agent and "memory" in agent.runtime_tools:
        tx.expect(memory.get, context.memory_owner)


def commit(turn: StoredTurn, tx: Tx) -> None:
    tx.expect(turns.get, turn.id)
    if turn.routine:
        tx.expect(routines.get, turn.routine)
        tx.expect(ticks.get, turn.routine, turn.tick or 0)
        tx.expect(ledger.of_turn, turn.id)
        tx.expect(routines.is_source, f"routine:{turn.routine}")
