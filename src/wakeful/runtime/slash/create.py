"""The slash commands that create a routine in the caller's conversation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from wakeful.agents.spec import AgentSpec
from wakeful.core.durations import format_duration
from wakeful.core.errors import ConflictError, UsageError
from wakeful.routines.options import from_options
from wakeful.routines.schedule import grace
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Routine
from wakeful.routines.syntax import parse_routine
from wakeful.routines.times import local_time
from wakeful.runtime.control import commands, guests
from wakeful.runtime.control import create as create_module
from wakeful.runtime.control.create import Prepared
from wakeful.runtime.control.rights import full_rights_warning, rights_of, tool_lists
from wakeful.runtime.conversation import open_conversation, settings_of
from wakeful.runtime.slash import routines as slash_routines
from wakeful.runtime.slash.syntax import SINGLE
from wakeful.runtime.views import routine_info
from wakeful.store import routines
from wakeful.store.conversations import ConversationSettings
from wakeful.store.query import Tx

if TYPE_CHECKING:
    from wakeful.runtime.slash.dispatch import Caller


async def create(caller: Caller, kind: str, text: str) -> str:
    services, options = caller.services, parse_routine(kind, text)
    if "scope" in options or "per_replica" in options:
        flag = "--scope" if "scope" in options else "--per-replica"
        raise UsageError(f"{flag} does not fit a routine that joins this conversation.")
    if caller.guest:
        spec, notes = await guests.prepare_for_guest(
            services,
            kind,
            options,
            frontend=caller.guest,
            conversation=caller.conversation.id,
            notify=caller.notify,
            agent=caller.agent,
        )
    else:
        spec, notes = await _prepare(caller, kind, options)
    speaking = None if caller.guest or spec.say else await caller.answering()
    rights = await rights_of(services, spec)
    lines = await services.store.write(lambda tx: _put(tx, caller, spec, speaking))
    lines += [f"{label.capitalize()}: {names}." for label, names in tool_lists(rights) if names]
    if not caller.guest and (warning := full_rights_warning(spec, rights)):
        lines.append(warning)
    return "\n".join([*lines, *notes])


async def _prepare(caller: Caller, kind: str, options: dict[str, Any]) -> Prepared:
    preset = from_options(kind, options | {"conversation": caller.conversation.id})
    chosen = await settings_of(caller.conversation)
    agent, notes = (AgentSpec(), []) if preset.say else _pinned(await caller.answering(), chosen)
    notify = (chosen.notify or None) if caller.notify is None else caller.notify
    spec, more = await create_module.prepare(caller.services, preset, agent=agent, notify=notify)
    return Prepared(spec, notes + more)


def _pinned(agent: AgentSpec, chosen: ConversationSettings) -> tuple[AgentSpec, list[str]]:
    """The agent with the model and effort that the conversation has now."""
    if agent.model:
        model, effort = chosen.model or agent.model, chosen.effort or agent.effort
        return replace(agent, model=model, effort=effort), []
    if agent.given and (chosen.model or chosen.effort):
        return agent, [f"It runs on the model and effort that the agent {agent.given} was given."]
    return agent, []


def _put(tx: Tx, caller: Caller, spec: RoutineSpec, speaking: AgentSpec | None) -> list[str]:
    taken = routines.get(tx, spec.name)
    if taken and taken.spec.conversation != spec.conversation:
        raise ConflictError(f"The name {spec.name} is taken by a routine of another conversation.")
    open_conversation(tx, caller.conversation, agent=speaking)
    last = slash_routines.find(tx, spec.conversation, spec.kind)[-1:] if spec.kind in SINGLE else []
    ousted = [each.spec.name for each in last if each.spec.name != spec.name]
    for name in ousted:  # first, so that it no longer counts toward a guest's cap
        commands.stop(tx, name, "replaced")
    if caller.guest:
        routine, put = guests.put_for_guest(tx, caller.services.settings, spec)
    else:
        routine, put = commands.put(tx, spec, restart=True)
    lines = [_understood(routine, tx.now)]
    if put != "created":
        same = put == "unchanged"
        lines.append("It was already running." if same else "It replaces its earlier settings.")
    return lines + [f"It replaces {name}, which is stopped." for name in ousted]


def _understood(routine: Routine, now: float) -> str:
    info = routine_info(routine)
    parts = [info.cadence]
    if routine.spec.times:
        parts.append(f"{routine.spec.times} times")
    if info.until and info.until != info.prompt:
        parts.append(f"until {' '.join(info.until.split())}")
    text = f"{info.kind.capitalize()} {info.name}: {', '.join(parts)}."
    if (due := routine.due_at) is None:
        return text
    if due <= now:
        return f"{text} It starts now."
    text += f" Next at {local_time(due, info.tz)}, in {format_duration(due - now, parts=2)}"
    if info.kind in ("cron", "heartbeat"):  # the others run however late
        text += f", or up to {format_duration(grace(routine.spec.schedule, due))} late"
    return f"{text}."
