"""Slash commands: one dispatcher for the terminal, the dashboard and chat apps.

A command acts on the caller's conversation and on nothing else. Its reply is plain text, which
may quote a model, so a frontend shows it as text.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import Any

from wakeful.core.errors import NotFoundError, UsageError
from wakeful.core.text import spelled_out
from wakeful.models.resolve import missing_key
from wakeful.runtime.control import answers
from wakeful.runtime.control import commands as commands_module
from wakeful.runtime.control.always import approve_always
from wakeful.runtime.conversation import cancel_in, settings_of
from wakeful.runtime.slash import alerts as slash_alerts
from wakeful.runtime.slash import create as slash_creation
from wakeful.runtime.slash import routines as slash_routines
from wakeful.runtime.slash.caller import Caller
from wakeful.runtime.slash.status import describe, describe_call, waiting_calls
from wakeful.runtime.slash.syntax import (
    CANCELLED,
    KINDS,
    OWNERS_ONLY,
    Command,
    first_word,
    help_text,
    read_command,
    refuse_unknown,
)
from wakeful.runtime.views import Approval
from wakeful.store import inbox, routines, turns
from wakeful.store.query import Tx


async def dispatch(caller: Caller, text: str) -> str | None:
    """Run a command and return its reply; None if the text is no command. Raises UsageError."""
    if (command := read_command(text)) is None:
        refuse_unknown(text)
        return None
    if caller.guest and command.name in OWNERS_ONLY:
        raise UsageError(f"/{command.name} cannot be used from {caller.guest}.")
    if command.name in KINDS:
        return await _routines(caller, command)
    if command.name in _WITH_TEXT:
        return await _WITH_TEXT[command.name](caller, command.text)
    if command.text:
        raise UsageError(f"/{command.name} takes nothing after it.")
    return await _BARE[command.name](caller)


async def _routines(caller: Caller, command: Command) -> str:
    order = await slash_routines.order_of(caller.services, caller.conversation.id, command)
    if order.verb == "create":
        return await slash_creation.create(caller, command.name, order.text)
    if order.verb == "wait_pid" and caller.guest:
        raise UsageError(f"A goal cannot be told from {caller.guest} to wait for a process.")
    return await slash_routines.carry_out(
        caller.services, caller.conversation.id, command.name, order, caller.services.store.write
    )


async def _help(caller: Caller, topic: str) -> str:
    return help_text(topic, guest=bool(caller.guest))


async def _status(caller: Caller) -> str:
    return await describe(caller.services, await caller.status())


async def _model(caller: Caller, name: str) -> str:
    if name:
        await caller.conversation.switch_model(None if name.lower() == "default" else name)
    found, chosen = await caller.status(), (await settings_of(caller.conversation)).model
    lines = [f"The {'model' if found.window else 'agent'} is {found.agent}."]
    if chosen and (variable := missing_key(chosen)):
        lines.append(f"It needs {variable}, which is not set here. To go back: /model default")
    if name and found.routines:
        lines.append("Routines keep the model that they were made with.")
    return "\n".join(lines)


async def _effort(caller: Caller, level: str) -> str:
    if level := level.lower():
        await caller.conversation.set_effort(None if level == "default" else level)
    effort = (await caller.status()).effort or "the model's default"
    return f"The reasoning effort is {effort}."


async def _cancel(caller: Caller) -> str:
    name = caller.conversation.id

    def write(tx: Tx) -> str:
        unfinished, waiting = turns.unfinished(tx, name), inbox.waiting(tx, name)
        ticking = unfinished and unfinished.turn.routine
        routine = routines.get(tx, ticking) if ticking else None
        if unfinished is None:  # a goal may be between two of its turns
            active = routines.find(tx, conversation=name, status="active")
            routine = next((each for each in active if each.spec.traits.pursues_goal), None)
        reply = CANCELLED if unfinished or waiting or routine else "Nothing is running."
        if dropped := sum(item.kind == "message" for item in waiting):
            reply += f" Messages that waited and are dropped: {dropped}."
        # A goal would otherwise begin its next turn at once.
        if routine and routine.spec.traits.pursues_goal and routine.state.status == "active":
            commands_module.pause(tx, routine.spec.name)
            reply += f" {routine.spec.name} is paused. To go on: /goal resume"
        cancel_in(tx, name)
        return reply

    return await caller.services.store.write(write)


async def _clear(caller: Caller) -> str:
    await caller.conversation.clear()
    going_on = (await caller.status()).routines
    return f"The context is cleared.{' The routines here go on.' if going_on else ''}"


async def _compact(caller: Caller) -> str:
    result = await caller.conversation.compact()
    if result.outcome != "completed":
        cause = result.error.message if result.error else f"It was {result.outcome}."
        return f"Nothing was compacted. {cause}"
    if result.reason == "nothing_to_compact":
        return "There is too little to compact."
    return "The older messages are now a summary. The full history is kept."


async def _approve(caller: Caller, text: str) -> str:
    words = text.split()
    if "--always" in words[:2]:
        words.remove("--always")
        return await _approve_always(caller, words)
    which, edit = first_word(text)
    if edit and caller.guest:
        raise UsageError(f"A call's arguments cannot be edited from {caller.guest}.")
    if edit and which == "all":
        raise UsageError("Arguments can be edited for one call only: give its id.")
    return await _decide(caller, which, approved=True, arguments=_arguments(edit), reason="")


async def _approve_always(caller: Caller, words: list[str]) -> str:
    if caller.guest:
        raise UsageError(f"A routine's rules cannot be changed from {caller.guest}.")
    if len(words) > 1 or words == ["all"]:
        raise UsageError("--always is for one call, with its own arguments: /approve ID --always")

    def write(tx: Tx) -> str:
        (call,) = _calls_named("".join(words), waiting_calls(tx, caller.conversation.id))
        rule = spelled_out(approve_always(tx, call.id))
        return f"Approved {call.tool} ({call.id}). From now on its routine allows {rule}."

    return await caller.services.store.write(write)


async def _reject(caller: Caller, text: str) -> str:
    which, reason = first_word(text)
    if which != "all" and not which.startswith("ask_"):
        which, reason = "", text
    return await _decide(caller, which, approved=False, arguments=None, reason=reason)


async def _decide(
    caller: Caller, which: str, *, approved: bool, arguments: dict[str, Any] | None, reason: str
) -> str:
    def write(tx: Tx) -> str:
        waiting = waiting_calls(tx, caller.conversation.id)
        if approved and which == "all":
            waiting = [each for each in waiting if each.question is None]
        calls = _calls_named(which, waiting)
        for call in calls:
            if approved:
                answers.approve(tx, call.id, arguments)
            else:
                answers.reject(tx, call.id, reason)
        named = ", ".join(f"{call.tool} ({call.id})" for call in calls)
        return f"{'Approved' if approved else 'Rejected'} {named}."

    return await caller.services.store.write(write)


async def _answer(caller: Caller, text: str) -> str:
    which, rest = first_word(text)
    which, text = (which, rest) if which.startswith("ask_") else ("", text)

    def write(tx: Tx) -> str:
        waiting = waiting_calls(tx, caller.conversation.id)
        asked = [each for each in waiting if each.question and which in ("", each.id)]
        if not asked:
            named = f" {which[:100]!r}" if which else ""
            raise NotFoundError(f"No question{named} awaits an answer in this conversation.")
        if len(asked) > 1:
            raise UsageError("\n".join(["Say which:", *map(describe_call, asked)]))
        answers.answer(tx, asked[0].id, text)
        return "Answered."

    return await caller.services.store.write(write)


def _calls_named(which: str, waiting: list[Approval]) -> list[Approval]:
    if not waiting:
        raise NotFoundError("No call awaits approval in this conversation.")
    if which == "all" or (not which and len(waiting) == 1):
        return waiting
    if not which:
        raise UsageError("\n".join(["Say which, or all:", *map(describe_call, waiting)]))
    if named := [call for call in waiting if call.id == which]:
        return named
    raise NotFoundError(f"No call {which[:100]!r} awaits approval in this conversation.")


def _arguments(text: str) -> dict[str, Any] | None:
    if not text:
        return None
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The edited arguments are not JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise UsageError('The edited arguments must be a JSON object, such as {"path": "a.txt"}.')
    return arguments


_BARE: dict[str, Callable[[Caller], Awaitable[str]]] = {
    "status": _status,
    "alerts": slash_alerts.list_alerts,
    "cancel": _cancel,
    "clear": _clear,
    "compact": _compact,
}
_WITH_TEXT: dict[str, Callable[[Caller, str], Awaitable[str]]] = {
    "help": _help,
    "reports": slash_alerts.list_reports,
    "ack": slash_alerts.acknowledge,
    "snooze": slash_alerts.snooze,
    "model": _model,
    "effort": _effort,
    "approve": _approve,
    "reject": _reject,
    "answer": _answer,
}
