"""The transactions that start a turn, or take one up again."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.base import BaseAgent
from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import to_datetime
from wakeful.core.codec import new_id
from wakeful.core.events import TickStarted
from wakeful.core.messages import UserMessage
from wakeful.routines import transitions
from wakeful.routines.prompts import tick_prompt
from wakeful.routines.state import Routine, Tick
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.services import machine_zone
from wakeful.runtime.tick.gates import GateResult
from wakeful.runtime.transactions import records
from wakeful.store import inbox, ledger, routines, ticks, turns
from wakeful.store.conversations import Conversation
from wakeful.store.ledger import Charge
from wakeful.store.query import Tx
from wakeful.store.turns import OpenTurn, StoredTurn


def person_context(conversation: Conversation, agent: AgentSpec | None) -> TurnContext:
    settings = conversation.settings
    return TurnContext(
        conversation=conversation.id,
        agent=agent or settings.agent or AgentSpec(),
        tz=machine_zone(),
        scope=conversation.scope,
        shared_budget=settings.shared_budget,
        notify=settings.notify,
        origin=settings.origin,
    )


def open_item(tx: Tx, conversation: str, item: inbox.Item) -> OpenTurn:
    turn = StoredTurn(
        id=new_id("turn"),
        conversation=conversation,
        kind="compaction" if item.kind == "compaction" else "message",
        started_at=tx.now,
        agent=item.agent,
        deliver=item.deliver,
    )
    turns.add(tx, turn)
    turns.append(tx, conversation, turn.id, item.messages)
    inbox.take(tx, item.key, turn.id)
    return OpenTurn(turn, None, 0)


def open_tick(
    tx: Tx, routine: Routine, tick: Tick, gate: GateResult, agent: BaseAgent | None
) -> OpenTurn:
    spec = routine.spec
    item, task = routines.oldest_item(tx, spec.name) or (None, None)
    turn = StoredTurn(
        id=new_id("turn"),
        conversation=spec.conversation,
        kind="tick",
        started_at=tx.now,
        routine=spec.name,
        tick=tick.number,
        task=task,
        backlog_item=item,
        watched=gate.watched,
        payloads=transitions.payloads_for(routine, tick),
    )
    turns.add(tx, turn)
    if agent and not spec.say and not gate.failure:
        if _starts_empty(routine):
            turns.replace_context(tx, spec.conversation, ())
        prompt = _prompt(routine, tick, task or spec.prompt, gate, agent)
        turns.append(tx, spec.conversation, turn.id, [UserMessage(prompt)])

    model = agent.model.name if agent and agent.model and not spec.say else None
    begun = transitions.begin(routine, replace(tick, turn=turn.id, model=model))
    ticks.add(tx, begun.tick)
    routines.save_state(tx, Routine(spec, begun.state))
    context = TurnContext.of(spec, tick.number)
    ledger.add(tx, context, turn.id, Charge(ticks=1))
    tx.events.append(records.labelled(TickStarted(to_datetime(tick.due_at)), context, turn.id))
    return OpenTurn(turn, None, 0)


def reopen(tx: Tx, unfinished: OpenTurn, routine: Routine | None) -> OpenTurn:
    turn = replace(unfinished.turn, parked=None, resume_at=None, result=None)
    if turn.kind == "message":  # whoever sent it may be long gone
        turn = replace(turn, deliver=True)
    turns.save(tx, turn)
    if routine and (tick := ticks.get(tx, routine.spec.name, turn.tick or 0)):
        ticks.save(tx, replace(tick, outcome="running", reason=None, detail=""))
        routines.save_state(tx, Routine(routine.spec, transitions.unpark(routine.state)))
        started = TickStarted(to_datetime(tick.due_at), resumed=True)
        tx.events.append(
            records.labelled(started, TurnContext.of(routine.spec, tick.number), turn.id)
        )
    return unfinished._replace(turn=turn)


def _starts_empty(routine: Routine) -> bool:
    """A cron job empties nobody else's context, and must see what it did so as not to repeat it."""
    spec = routine.spec
    return spec.kind == "cron" and spec.conversation == spec.name and not routine.state.half_done


def _prompt(routine: Routine, tick: Tick, task: str, gate: GateResult, agent: BaseAgent) -> str:
    state = routine.state
    return tick_prompt(
        routine.spec,
        number=state.counted + 1,
        now=tick.started_at,
        due_at=tick.due_at,
        last_at=state.last_at,
        task=task,
        checklist=gate.checklist,
        change=gate.change,
        payloads=transitions.payloads_for(routine, tick),
        last_reports=state.last_reports,
        last_reply=state.last_reply if agent.outside else None,  # a model has its history
        feedback=state.feedback,
    )
