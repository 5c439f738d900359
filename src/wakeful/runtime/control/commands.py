"""What people do to routines, from any process. Each function is one transaction's work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from wakeful.core.durations import Duration, to_seconds
from wakeful.core.errors import ConflictError, UsageError
from wakeful.routines import clock_jumps, transitions, watches
from wakeful.routines.conditions import conditions
from wakeful.routines.presets import check_option
from wakeful.routines.resolve import inherited_fields
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Routine, State
from wakeful.runtime.control import memory, sources
from wakeful.runtime.transactions import limits, parking, records, triggers, turn_end
from wakeful.runtime.transactions.agenda import poke
from wakeful.runtime.views import Draft, Stored
from wakeful.store import conversations, inbox, ledger, routines, ticks, turns
from wakeful.store.query import Tx

PARENT_STOPPED = "parent_stopped"

_LONGEST_BACKLOG = 10_000


def create(tx: Tx, drafted: Draft, *, restart: bool = False) -> Stored:
    """Store a new routine, or replace the settings of the same scope's routine of that name."""
    refuse_other_scope(tx, drafted.spec)
    return put(tx, drafted.spec, drafted.options, restart=restart)


def refuse_other_scope(tx: Tx, spec: RoutineSpec) -> None:
    """Raise if the name belongs to another scope, whose reports would enter this one's prompts."""
    old = routines.get(tx, spec.name)
    # A routine with no scope may be given one, as long as it stays in its conversation.
    if old is None or (not old.spec.scope and old.spec.conversation == spec.conversation):
        return
    if conversations.ensure(tx, spec.conversation, spec.scope).scope != old.spec.scope:
        raise ConflictError(f"The name {spec.name} belongs to a routine of another scope.")


def put(
    tx: Tx,
    spec: RoutineSpec,
    options: Mapping[str, Any] | None = None,
    *,
    restart: bool = False,
    exactly: bool = False,
) -> Stored:
    """Store a routine with the options that it came from. A namesake keeps its history.

    `restart` also reactivates one that is paused or over, as typing a command again should.
    With that or `exactly`, another PATH counts as a change.
    """
    if spec.shared_budget:
        require_shared_budget(tx, spec.shared_budget)
    sources.refuse_cycle(tx, spec)
    conversation = conversations.ensure(tx, spec.conversation, spec.scope)
    spec = replace(spec, scope=conversation.scope)
    if options is not None and spec.scope:
        options = {**options, "scope": spec.scope}
    old = routines.get(tx, spec.name)
    if old and old.state.reason == routines.DAMAGED:
        raise ConflictError(f"{spec.name} is damaged. Remove it, then create it again.")
    if old is None:
        routine = Routine(spec, transitions.create(spec, tx.now))
        memory.adopt(tx, spec)
    elif is_same(old.spec, spec, exactly=restart or exactly) and not (
        restart and old.state.status != "active"
    ):
        if options is not None and options != routines.options(tx, spec.name):
            routines.save_options(tx, spec.name, options)  # such as a default that is now given
        return Stored(old, "unchanged")
    else:
        old = _cancel_outdated_work(tx, old, spec)
        routine = Routine(spec, transitions.change(old, spec, tx.now, restart=restart))

    routines.put(tx, routine, options)
    records.announce(tx, routine)
    if old and not spec.say:
        _update_follow_ups(tx, spec)
    if conversation.settings.agent is None and spec.conversation == spec.name:
        _set_conversation_agent(tx, conversation, spec)
    elif spec.conversation == spec.name:
        _share_worktree(tx, conversation, spec)
    for name in {spec.conversation, (old or routine).spec.conversation}:
        poke(tx, name)
    return Stored(routine, "replaced" if old else "created")


def require_shared_budget(tx: Tx, name: str) -> None:
    if f"shared:{name}" not in ledger.all_budgets(tx):
        raise UsageError(f"There is no shared budget named {name!r}. Set it first.")


def all_options(tx: Tx, routine: Routine) -> dict[str, Any]:
    """Return the stored options of a routine and of its agent, as one table."""
    return (routines.options(tx, routine.spec.name) or {}) | routine.spec.agent.to_options()


def is_same(old: RoutineSpec, new: RoutineSpec, *, exactly: bool = False) -> bool:
    """Return whether two specs are equal. A different PATH counts only if `exactly` is set."""
    was, now = old.agent.workspace, new.agent.workspace
    if not exactly and was and now and was.path == now.path:
        now = replace(now, search_path=was.search_path, virtual_env=was.virtual_env)
        new = replace(new, agent=replace(new.agent, workspace=now))
    return old == new


def _update_follow_ups(tx: Tx, parent: RoutineSpec) -> None:
    """Give the follow-ups what they inherit from their parent, since they cannot be edited."""
    inherited = inherited_fields(parent)
    for child in routines.find(tx, parent=parent.name, kind="follow_up", live=True):
        if child.state.reason != routines.DAMAGED:
            put(tx, replace(child.spec, **inherited), exactly=True)


def _set_conversation_agent(
    tx: Tx, conversation: conversations.Conversation, spec: RoutineSpec
) -> None:
    """Store the routine's agent on its conversation, so that it answers a person there."""
    if spec.agent.given or spec.agent.model:
        settings = replace(conversation.settings, agent=spec.agent)
        conversations.save_settings(tx, conversation.id, settings)


def _share_worktree(tx: Tx, conversation: conversations.Conversation, spec: RoutineSpec) -> None:
    """Move a person's turns to where the routine works, if either is in a worktree."""
    agent, wanted = conversation.settings.agent, spec.agent.workspace
    if agent and any(each and each.linked for each in (agent.workspace, wanted)):
        settings = replace(conversation.settings, agent=replace(agent, workspace=wanted))
        conversations.save_settings(tx, conversation.id, settings)


def _cancel_outdated_work(tx: Tx, old: Routine, spec: RoutineSpec) -> Routine:
    """Void what waits under the old settings."""
    if (old.spec.watch, conditions(old.spec)) != (spec.watch, conditions(spec)):
        baseline = routines.baseline(tx, spec.name)
        routines.set_baseline(tx, spec.name, watches.after_edit(baseline, old.spec, spec))
    if old.state.open_tick is not None and not _give_up_waiting(tx, old, tx.now):
        unfinished = turns.unfinished(tx, old.spec.conversation)
        asked = unfinished and unfinished.turn.attempts
        if asked or (old.spec.conversation, old.spec.agent) != (spec.conversation, spec.agent):
            interrupt(tx, old.spec.conversation, transitions.CHANGED, routine=spec.name)
    return routines.require(tx, spec.name)


def _give_up_waiting(tx: Tx, routine: Routine, until: float | None) -> bool:
    conversation = conversations.get(tx, routine.spec.conversation)
    unfinished = turns.unfinished(tx, routine.spec.conversation)
    if not (unfinished and unfinished.turn.parked == "waiting" and conversation):
        return False
    if unfinished.turn.routine != routine.spec.name or conversation.is_leased(tx):
        return False
    parking.give_up_slot(tx, unfinished.turn, until or unfinished.turn.resume_at)
    return True


def interrupt(tx: Tx, name: str, reason: str, *, routine: str | None = None) -> None:
    """End what the conversation is doing, or only what it is doing for that routine."""
    found = conversations.get(tx, name)
    if found is None:
        return
    if found.is_leased(tx):
        if routine in (None, found.working_on):
            conversations.ask_to_cancel(tx, name, reason)
        return
    if found.owner is not None:
        turn_end.take_over(tx, found)
    unfinished = turns.unfinished(tx, name)
    if unfinished and routine in (None, unfinished.turn.routine):
        turn_end.interrupt(tx, unfinished.turn, reason)
    poke(tx, name)


def pause(tx: Tx, name: str, *, now: bool = False, until: float | None = None) -> Routine:
    """Pause a routine, for good or until a time. A running tick may finish, unless `now`."""
    routine = _save(tx, name, transitions.pause(intact(tx, name), until))
    _give_up_waiting(tx, routine, None)
    if now:
        interrupt(tx, routine.spec.conversation, "external_pause", routine=name)
    for child in _replicas(tx, routine):
        pause(tx, child.spec.name, now=now, until=None if child.trouble == "paused" else until)
    return _poked(tx, name)


def time_after(tx: Tx, duration: Duration) -> float:
    """Return when a pause or a snooze of that length would end."""
    if (seconds := to_seconds(duration)) < 1:
        raise UsageError("The duration must be at least 1s.")
    return tx.now + seconds


def resume(tx: Tx, name: str) -> Routine:
    _repair_after_clock_jump(tx, intact(tx, name))
    routine = _save(tx, name, transitions.resume(intact(tx, name), tx.now))
    for child in _replicas(tx, routine):
        resume(tx, child.spec.name)
    return _poked(tx, name)


def _repair_after_clock_jump(tx: Tx, routine: Routine) -> None:
    name, state = routine.spec.name, routine.state
    if state.status in routines.LIVE and clock_jumps.ahead_by(state, tx.now):
        _give_up_waiting(tx, routine, tx.now)
        ticks.free_slots(tx, name, since=tx.now)
        _save(tx, name, clock_jumps.repair(routines.require(tx, name), tx.now))


def stop(tx: Tx, name: str, reason: str = "external_stop") -> Routine:
    """Stop it, whatever it is doing, together with the follow-ups that it booked."""
    routine = _save(tx, name, transitions.stop(intact(tx, name), reason))
    interrupt(tx, routine.spec.conversation, reason, routine=name)
    for child in routines.find(tx, parent=name, live=True):
        if child.state.reason != routines.DAMAGED:
            stop(tx, child.spec.name, reason if child.spec.is_follow_up else PARENT_STOPPED)
    return _poked(tx, name)


def fire(tx: Tx, name: str, payload: str | None = None, *, heading: str = "") -> Routine:
    """Ask for a tick now, whatever its schedule and its precheck say."""
    routine = _save(tx, name, transitions.fire(intact(tx, name), tx.now))
    if payload:
        routine = triggers.accept(tx, routine, payload, heading=heading, is_checked=True)
    _give_up_waiting(tx, routine, None)
    return _poked(tx, name)


def receive(tx: Tx, name: str, text: str, *, heading: str) -> None:
    """Take a webhook's event. A routine with no clock queues it, even while paused."""
    routine = intact(tx, name)
    status = routine.state.status
    if routine.spec.schedule.mode == "event" and status in routines.LIVE:
        triggers.accept(tx, routine, text, heading=heading)
        poke(tx, routine.spec.conversation)
    elif status == "active":
        fire(tx, name, text, heading=heading)
    else:  # only a person overrides a pause
        raise ConflictError(f"{name} is {status}, so it was not fired.")


def wait(tx: Tx, name: str, *, seconds: float | None, pid: int | None) -> Routine:
    routine = intact(tx, name)
    if routine.state.status != "active":
        raise ConflictError(f"{name} is {routine.state.status}, so it has nothing to wait for.")
    _save(tx, name, transitions.wait(routine.state, tx.now, seconds=seconds, pid=pid))
    return _poked(tx, name)


def push(tx: Tx, name: str, text: str) -> int:
    """Add to the backlog, and give its length."""
    check_option("prompt", text)
    routine = intact(tx, name)
    if routine.state.status not in routines.LIVE:
        raise ConflictError(f"{name} is {routine.state.status}, so nothing would take the item.")
    if routine.spec.say:
        raise ConflictError(f"{name} only delivers its text, so nothing would take the item.")
    if routine.spec.per_replica:
        raise ConflictError(f"{name} runs on each replica: push to one of its children.")
    if (size := routines.backlog_size(tx, name)) >= _LONGEST_BACKLOG:
        raise UsageError(f"The backlog of {name} is full: it holds {_LONGEST_BACKLOG:,} items.")
    routines.push(tx, name, text)
    return size + 1


def remove(tx: Tx, name: str) -> None:
    """Delete a routine with its history. A worker that is still on it loses its lease."""
    routine = routines.require(tx, name)
    for child in routines.find(tx, parent=name):
        remove(tx, child.spec.name)
    conversation = conversations.get(tx, routine.spec.conversation)
    if conversation and conversation.working_on == name:
        turn_end.take_over(tx, conversation)
    interrupt(tx, routine.spec.conversation, "removed", routine=name)
    routines.remove(tx, name)
    limits.forget_routine(tx, name)
    if routine.spec.conversation == name and not routines.find(tx, conversation=name, limit=1):
        remove_conversation(tx, name)
    if conversations.get(tx, name) is None:  # otherwise that conversation still uses the memory
        memory.forget_unscoped(tx, name)
    poke(tx, routine.spec.conversation)
    records.announce(tx, routine, "removed")


def remove_conversation(tx: Tx, name: str) -> None:
    """Delete a conversation, and end what people wait for in it, since nothing could finish it."""
    for item in inbox.waiting(tx, name):
        inbox.take(tx, item.key, inbox.NO_TURN)
    if unfinished := turns.unfinished(tx, name):
        turn_end.interrupt(tx, unfinished.turn, "removed")
    conversations.remove(tx, name)
    tx.topics.add(conversations.topic_of(name))


def intact(tx: Tx, name: str) -> Routine:
    routine = routines.require(tx, name)
    if routine.state.reason == routines.DAMAGED:
        raise ConflictError(f"{name} is damaged. {routine.state.detail}")
    return routine


def _replicas(tx: Tx, routine: Routine) -> list[Routine]:
    if not routine.spec.per_replica:
        return []
    children = routines.find(tx, parent=routine.spec.name, live=True)
    return [child for child in children if not child.spec.is_follow_up]


def _save(tx: Tx, name: str, state: State) -> Routine:
    old = routines.require(tx, name)
    routine = Routine(old.spec, state)
    if state != old.state:
        records.save_state(tx, routine)
    return routine


def _poked(tx: Tx, name: str) -> Routine:
    routine = routines.require(tx, name)
    poke(tx, routine.spec.conversation)
    return routine
