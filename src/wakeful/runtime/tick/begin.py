"""Stage 3: the transactions that begin a turn, or resume one."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.base import BaseAgent
from wakeful.core.clock import to_datetime
from wakeful.core.codec import new_id
from wakeful.core.events import TickStarted
from wakeful.core.messages import UserMessage
from wakeful.routines import alerts, transitions
from wakeful.routines.prompts import repair_prompt, tick_prompt
from wakeful.routines.state import Evidence, Routine, Tick
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.tick import situation
from wakeful.runtime.tick.claim import Claimed
from wakeful.runtime.tick.gates import GateResult, admit
from wakeful.runtime.tick.lease import Lease
from wakeful.runtime.tick.session import Session
from wakeful.runtime.transactions import records, triggers, turn_end
from wakeful.store import conversations, inbox, ledger, payloads, routines, ticks, turns
from wakeful.store.ledger import Charge
from wakeful.store.query import Tx
from wakeful.store.turns import OpenTurn, StoredTurn


def new_tick(
    lease: Lease, agent: BaseAgent | None, routine: Routine, tick: Tick, gate: GateResult, tx: Tx
) -> Session | None:
    """Begin a tick, unless its routine has changed or a limit was reached since the claim."""
    if (current := admit(tx, routine, tick, agent)) is None:
        return None
    opened = open_tick(tx, current, tick, gate, agent)
    return Session(
        tx, lease, TurnContext.of(current.spec, tick.number), agent, opened, current.spec
    )


def other_work(lease: Lease, agent: BaseAgent | None, claimed: Claimed, tx: Tx) -> Session | None:
    """Resume the unfinished turn, or begin one for what a person sent."""
    work, conversation = claimed.work, claimed.conversation.id
    unfinished = turns.unfinished(tx, conversation)
    # Since the claim, a person may have ended the turn or dropped the item.
    if reason := conversations.cancel_reason(tx, conversation):
        if unfinished:
            turn_end.interrupt(tx, unfinished.turn, reason)
        return None
    spec = work.routine.spec if work.routine else None
    if unfinished:
        opened = _reopen(tx, unfinished, routines.get(tx, spec.name) if spec else None)
    elif work.item and inbox.turn_of(tx, work.item.key) is None:
        opened = open_item(tx, claimed.context, work.item, agent)
    else:
        return None
    return Session(tx, lease, claimed.context, agent, opened, spec)


def repair(session: Session, evidence: Evidence, tx: Tx) -> Session:
    """Show the agent its failed check, and return the session in which it gets one more try."""
    agent, spec = session.agent, session.spec
    assert agent and spec and evidence.check
    session.charge_outside_agent(tx, evidence.result)
    turn = replace(turns.get(tx, session.turn.id) or session.turn, unchecked=evidence.result)
    brief, last_reply = f"Task: {turn.task or spec.prompt}", None
    if agent.outside:  # it remembers nothing, not even its checklist or what it watches
        brief, last_reply = session.history[0].text, evidence.result.text
    prompt = repair_prompt(spec, brief=brief, output=evidence.check.output, last_reply=last_reply)
    turns.save(tx, turn)
    turns.set_checkpoint(tx, turn.id, None, progress=True)
    turns.append(tx, turn.conversation, turn.id, [UserMessage(prompt)])
    return Session(tx, session.lease, session.context, agent, OpenTurn(turn, None, 0), spec)


def open_item(tx: Tx, context: TurnContext, item: inbox.Item, agent: BaseAgent | None) -> OpenTurn:
    conversation, messages = context.conversation, list(item.messages)
    if agent and not agent.outside and messages and isinstance(messages[-1], UserMessage):
        messages[-1] = replace(messages[-1], situation=situation.of_message(tx, context))
    turn = StoredTurn(
        id=new_id("turn"),
        conversation=conversation,
        kind="compaction" if item.kind == "compaction" else "message",
        started_at=tx.now,
        agent=item.agent,
        deliver=item.deliver,
    )
    turns.add(tx, turn)
    turns.append(tx, conversation, turn.id, messages)
    inbox.take(tx, item.key, turn.id)
    return OpenTurn(turn, None, 0)


def open_tick(
    tx: Tx, routine: Routine, tick: Tick, gate: GateResult, agent: BaseAgent | None
) -> OpenTurn:
    routine, spec = triggers.drop(tx, routine, gate.chosen.declined), routine.spec
    for each in gate.chosen.taken:
        payloads.give_to_tick(tx, spec.name, each, tick.number)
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
        payloads=tuple(each.shown for each in gate.chosen.taken),
    )
    turns.add(tx, turn)
    if agent and not spec.say and not gate.failure:
        if _starts_empty(routine):
            turns.replace_context(tx, spec.conversation, ())
        prompt = _prompt(tx, routine, tick, task or spec.prompt, gate, agent)
        turns.append(tx, spec.conversation, turn.id, [UserMessage(prompt)])

    model = agent.model.name if agent and agent.model and not spec.say else None
    begun = transitions.begin(routine, replace(tick, turn=turn.id, model=model))
    ticks.add(tx, begun.tick)
    routines.save_state(tx, Routine(spec, begun.state))
    context = TurnContext.of(spec, tick.number)
    ledger.add(tx, context, turn.id, Charge(ticks=1))
    tx.events.append(records.labelled(TickStarted(to_datetime(tick.due_at)), context, turn.id))
    return OpenTurn(turn, None, 0)


def _reopen(tx: Tx, unfinished: OpenTurn, routine: Routine | None) -> OpenTurn:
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
    """Return whether the tick starts with an empty context.

    Never in a shared or half-done conversation.
    """
    spec = routine.spec
    return (
        spec.traits.starts_empty and spec.conversation == spec.name and not routine.state.half_done
    )


def _prompt(
    tx: Tx, routine: Routine, tick: Tick, task: str, gate: GateResult, agent: BaseAgent
) -> str:
    state = routine.state
    about_alerts = alerts.prompt_section(routine.spec, state.alerts, tick.started_at)
    return tick_prompt(
        routine.spec,
        number=state.counted + 1,
        now=tick.started_at,
        due_at=tick.due_at,
        last_at=state.last_at,
        task=task,
        checklist=gate.checklist,
        change=gate.change,
        payloads=[each.shown for each in gate.chosen.taken],
        last_reports=state.last_reports,
        alerts=about_alerts if "report" in agent.runtime_tools else None,
        last_reply=state.last_reply if agent.outside else None,  # a model has its history
        feedback=state.feedback,
        used=state.used,
        budget=situation.budget_left(tx, TurnContext.of(routine.spec)),
    )
