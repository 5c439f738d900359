"""The slash commands that create a routine in the caller's conversation."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from wakeful.agents.spec import AgentSpec
from wakeful.core.durations import format_duration
from wakeful.core.errors import ConflictError
from wakeful.routines.schedule import grace
from wakeful.routines.state import Routine
from wakeful.routines.syntax import parse_routine
from wakeful.routines.times import local_time
from wakeful.runtime.control import commands, guests
from wakeful.runtime.control.create import draft
from wakeful.runtime.control.rights import rights_of
from wakeful.runtime.conversation import open_conversation, settings_of
from wakeful.runtime.slash import routines as slash_routines
from wakeful.runtime.slash.caller import Caller
from wakeful.runtime.slash.syntax import SINGLE
from wakeful.runtime.views import Draft, later_times, routine_info
from wakeful.store import routines
from wakeful.store.conversations import ConversationSettings
from wakeful.store.query import Tx


async def create(caller: Caller, kind: str, text: str) -> str:
    """Create a routine that joins the caller's conversation, and return the reply."""
    services, drafted = caller.services, await _draft(caller, kind, parse_routine(kind, text))
    speaking = None if caller.guest or drafted.spec.say else await caller.answering()
    rights = await rights_of(services, drafted.spec)
    lines = await services.store.write(lambda tx: _put(tx, caller, drafted, speaking))
    lines += [f"{label.capitalize()}: {names}." for label, names in rights.by_verdict() if names]
    if not caller.guest:
        lines += filter(None, [*rights.notes, rights.warning])
    return "\n".join([*lines, *drafted.notes])


async def _draft(caller: Caller, kind: str, options: dict[str, Any]) -> Draft:
    services, conversation = caller.services, caller.conversation.id
    chosen = await settings_of(caller.conversation)
    notify = chosen.notify or None
    if caller.guest:
        return await guests.draft(
            services,
            kind,
            options,
            frontend=caller.guest,
            conversation=conversation,
            notify=notify,
            agent=await caller.answering(),
        )
    agent, notes = (None, []) if "say" in options else _pinned(await caller.answering(), chosen)
    options["conversation"] = conversation
    drafted = await draft(services, kind, options, agent=agent, notify=notify)
    return drafted._replace(notes=notes + drafted.notes)


def _pinned(agent: AgentSpec, chosen: ConversationSettings) -> tuple[AgentSpec, list[str]]:
    """Return the agent with the model and effort that the conversation has now."""
    if agent.model:
        model, effort = chosen.model or agent.model, chosen.effort or agent.effort
        return replace(agent, model=model, effort=effort), []
    if agent.given and (chosen.model or chosen.effort):
        return agent, [f"It runs on the model and effort that the agent {agent.given} was given."]
    return agent, []


def _put(tx: Tx, caller: Caller, drafted: Draft, speaking: AgentSpec | None) -> list[str]:
    spec = drafted.spec
    taken = routines.get(tx, spec.name)
    if taken and taken.spec.conversation != spec.conversation:
        raise ConflictError(f"The name {spec.name} is taken by a routine of another conversation.")
    open_conversation(tx, caller.conversation, agent=speaking)
    last = slash_routines.find(tx, spec.conversation, spec.kind)[-1:] if spec.kind in SINGLE else []
    replaced = [each.spec.name for each in last if each.spec.name != spec.name]
    for name in replaced:  # first, so that it no longer counts toward a guest's cap
        commands.stop(tx, name, "replaced")
    if caller.guest:
        routine, put = guests.store(tx, caller.services.settings, drafted)
    else:
        routine, put = commands.create(tx, drafted, restart=True)
    lines = [_understood(routine, tx.now)]
    if put != "created":
        same = put == "unchanged"
        lines.append("It was already running." if same else "It replaces its earlier settings.")
    return lines + [f"It replaces {name}, which is stopped." for name in replaced]


def _understood(routine: Routine, now: float) -> str:
    info = routine_info(routine)
    parts = [info.schedule]
    if routine.spec.times:
        parts.append(f"{routine.spec.times} times")
    if info.until and info.until != info.prompt:
        parts.append(f"until {' '.join(info.until.split())}")
    text = f"{info.kind.capitalize()} {info.name}: {', '.join(parts)}."
    if (due := next(iter(routine.next_times), None)) is None:
        return text
    then = f" Then {later}." if (later := later_times(routine, info.tz)) else ""
    if due <= now:
        return f"{text} It starts now.{then}"
    text += f" Next at {local_time(due, info.tz)}, in {format_duration(due - now, parts=2)}"
    if routine.spec.traits.can_miss:  # the others run however late
        text += f", or up to {format_duration(grace(routine.spec.schedule, due))} late"
    return f"{text}.{then}"
