"""Storing reports, states and ticks, each together with its event."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b
from typing import TypeVar

from msgspec.structs import replace

from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import to_datetime
from wakeful.core.codec import encode, new_id
from wakeful.core.events import Event, ReportIssued, RoutineChanged, TickEnded
from wakeful.core.messages import Usage
from wakeful.core.text import mask
from wakeful.routines import endings, merging, transitions
from wakeful.routines.state import Change, Routine
from wakeful.routines.turn_context import TurnContext
from wakeful.store import attachments, notice_groups, outbox, routines, ticks
from wakeful.store.outbox import Report, WaitingCall
from wakeful.store.query import Tx

E = TypeVar("E", bound=Event)


def labelled(event: E, context: TurnContext, turn: str | None = None) -> E:
    event.conversation, event.turn = context.conversation, turn
    event.routine, event.tick = context.routine, context.tick
    return event


def issue(
    tx: Tx,
    context: TurnContext,
    kind: str,
    text: str,
    *,
    outcome: str | None = None,
    calls: Sequence[WaitingCall] = (),
    output: object = None,
) -> str:
    """Put a report in the log, and in the outbox for each of the destinations. Returns its id."""
    report = Report(
        id=new_id("report"),
        kind=kind,
        source=context.source,
        routine=context.routine,
        tick=context.tick,
        conversation=context.conversation,
        scope=context.scope,
        outcome=outcome,
        text=mask(text) if kind == "notice" else text,  # causes quote URLs
        output=output,
        calls=tuple(calls),
        created_at=to_datetime(tx.now),
        how_to_ask=context.how_to_ask if kind == "result" else None,
    )
    outbox.add(tx, report, context.notify)
    tx.events.append(labelled(ReportIssued(report.id, kind, report.text, output), context))
    return report.id


def issue_or_count(
    tx: Tx, context: TurnContext, text: str, *, outcome: str | None = None, is_ending: bool = False
) -> None:
    """Issue a routine's notice, or count it if its audience has just had several like it.

    An ending that is counted is still stored, since `status` lists its routine until it is read.
    """
    name, text = context.routine or context.conversation, mask(text)
    alike = encode((context.scope, context.origin, context.notify, merging.likeness(name, text)))
    key = blake2b(alike.encode(), digest_size=16).hexdigest()
    before = notice_groups.get(tx, key) or merging.NoticeGroup(
        conversation=context.conversation,
        source=context.source,
        scope=context.scope,
        notify=context.notify,
        until=merging.first_window_ends(tx.now),
    )
    group, is_apart = merging.add(before, name, context.conversation, text, tx.now)
    notice_groups.put(tx, key, group)
    if is_apart:
        issue(tx, context, "notice", text, outcome=outcome)
    elif is_ending:
        issue(tx, replace(context, notify=()), "notice", text, outcome=outcome)


def issue_merged(tx: Tx) -> None:
    """Issue one notice for each group whose time to count is over."""
    for key, counted in notice_groups.due(tx):
        group, text = merging.merge(counted, tx.now)
        notice_groups.put(tx, key, group)
        context = TurnContext(
            conversation=group.conversation,
            agent=AgentSpec(),
            tz="UTC",
            source=group.source,
            routine=counted.names[0] if counted.count == 1 else None,
            scope=group.scope,
            notify=group.notify,
        )
        issue(tx, context, "notice", text)


def save_state(tx: Tx, routine: Routine) -> None:
    routines.save_state(tx, routine)
    announce(tx, routine)


def announce(tx: Tx, routine: Routine, status: str | None = None) -> None:
    state = routine.state
    tx.events.append(
        RoutineChanged(
            status=status or state.status,
            reason=state.reason,
            next_at=to_datetime(state.retry_at or routine.due_at),
            ticks=state.ticks,
            succeeded=state.succeeded,
            failed=state.failed,
            streak=state.streak,
            started_at=to_datetime(state.started_at),
            last_tick_at=to_datetime(state.last_at),
            met=endings.met(routine),
            conversation=routine.spec.conversation,
            routine=routine.spec.name,
        )
    )


def commit(tx: Tx, routine: Routine, change: Change) -> None:
    """Store a tick's outcome, the routine's next state and the reports, all or none."""
    results = tuple(each.text for each in change.reports if each.kind == "result")
    tick, state = replace(change.tick, reports=results), change.state
    if tick.number <= routine.state.number:
        ticks.save(tx, tick)
    elif (
        tick.outcome == "skipped"
        and not tick.fired
        and (merged := transitions.merge_skip(change, ticks.get(tx, tick.routine, tick.number - 1)))
    ):
        tick, state = merged.tick, merged.state
        ticks.save(tx, tick)
    else:
        ticks.add(tx, tick)
    context = TurnContext.of(routine.spec, tick.number)
    usage = Usage(tick.input_tokens, tick.output_tokens)
    ended = TickEnded(
        tick.outcome, tick.reason, tick.detail, tick.text, usage, tick.cost_usd, tick.output
    )
    tx.events.append(labelled(ended, context, tick.turn))
    # How a job has ended is news of its own, however many end alike.
    is_done = state.status == "done"
    may_merge = not is_done or tick.outcome in ("failed", "missed")
    for draft in change.reports:
        if draft.kind == "notice" and may_merge:
            issue_or_count(tx, context, draft.text, outcome=tick.outcome, is_ending=is_done)
        else:
            output = tick.output if draft.kind == "result" and not draft.is_reminder else None
            report = issue(tx, context, draft.kind, draft.text, output=output, outcome=tick.outcome)
            if draft.files_of and tick.turn:
                attachments.hand_over(tx, tick.turn, draft.files_of, report)
    save_state(tx, Routine(routine.spec, state))
