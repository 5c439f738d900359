"""The tools with which an agent wakes itself later.

A follow-up inherits the rights and budgets of the turn that booked it, so it can do and spend no
more than that turn could.
"""

from __future__ import annotations

from typing import Any

from wakeful.core.errors import UsageError
from wakeful.routines.resolve import inherited_fields
from wakeful.routines.spec import RoutineSpec, Schedule
from wakeful.routines.state import Routine
from wakeful.routines.times import local_time, parse_when
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.control import commands
from wakeful.runtime.tools.base import TEXT, Turn, transaction_tool
from wakeful.runtime.views import describe_next
from wakeful.store import routines
from wakeful.store.query import Tx
from wakeful.tools.base import Tool
from wakeful.tools.schema import object_schema

_MAX_PROMPT = 2000


def tools(turn: Turn) -> list[Tool]:
    return [
        transaction_tool(
            turn,
            "schedule_followup",
            "Wake yourself once, later, in this conversation. The prompt says what to do then. "
            "Give delay_minutes, or `at` (18:30, tomorrow 9am).",
            object_schema({"prompt": TEXT}, delay_minutes={"type": "integer"}, at=TEXT),
            _schedule,
        ),
        transaction_tool(
            turn, "list_followups", "List your pending follow-ups.", object_schema({}), _list
        ),
        transaction_tool(
            turn,
            "cancel_followup",
            "Cancel a pending follow-up.",
            object_schema({"id": TEXT}),
            _cancel,
        ),
    ]


def _schedule(
    tx: Tx,
    turn: Turn,
    call_id: str,
    prompt: str,
    delay_minutes: int | None = None,
    at: str | None = None,
) -> str:
    name = f"followup-{call_id[-10:]}"  # so that a replayed call finds the same follow-up
    context, pending = turn.context, _pending(tx, turn)
    same = next((each for each in pending if each.spec.prompt == prompt), None)
    if booked := routines.get(tx, name) or same:
        return f"Already booked: {describe_next(booked, context.tz, tx.now)}"
    due = _due(turn, tx.now, delay_minutes, at)
    _check(tx, turn, prompt, len(pending))
    spec = RoutineSpec(
        name=name,
        kind="follow_up",
        prompt=prompt,
        schedule=Schedule(mode="once", tz=context.tz, at=due),
        conversation=context.conversation,
        scope=context.scope,
        replica=context.replica,
        parent=context.payer,
        depth=context.depth + 1,
        origin=context.origin,
        **_inherited(tx, context),
    )
    return f"Booked: {describe_next(commands.put(tx, spec).routine, context.tz, tx.now)}"


def _inherited(tx: Tx, context: TurnContext) -> dict[str, Any]:
    if context.routine:
        return inherited_fields(routines.require(tx, context.routine).spec)
    return {name: getattr(context, name) for name in ("agent", "shared_budget", "notify")}


def _due(turn: Turn, now: float, minutes: int | None, at: str | None) -> float:
    tz, limit = turn.context.tz, int(turn.services.settings.max_followup_delay // 60)
    if at and minutes:
        raise UsageError("Give delay_minutes or `at`, not both.")
    if not at:
        if minutes is None or not 1 <= minutes <= limit:
            raise UsageError(
                f"delay_minutes must be a whole number from 1 to {limit}, or give `at`."
            )
        return now + minutes * 60
    due = parse_when(at, now=now, tz=tz)
    if not 60 <= due - now <= limit * 60:
        raise UsageError(f"{local_time(due, tz)} must be from 1 to {limit} minutes from now.")
    return due


def _check(tx: Tx, turn: Turn, prompt: str, pending: int) -> None:
    settings, context = turn.services.settings, turn.context
    if not prompt.strip() or len(prompt) > _MAX_PROMPT:
        raise UsageError(f"The prompt must have from 1 to {_MAX_PROMPT} characters.")
    if context.depth >= settings.max_followup_depth:
        raise UsageError(f"A chain may have {settings.max_followup_depth} follow-ups. End it here.")
    if pending >= settings.max_pending_followups:
        raise UsageError(f"{pending} follow-ups are pending, which is the limit. Cancel one first.")
    for name in filter(None, {context.routine, context.payer}):
        if routines.require(tx, name).state.status == "stopped":
            raise UsageError("The routine has been stopped.")


def _list(tx: Tx, turn: Turn, _: str) -> str:
    lines = [
        f"{describe_next(each, turn.context.tz, tx.now)}: {each.spec.prompt}"
        for each in _pending(tx, turn)
    ]
    return "\n".join(lines) or "No follow-ups are pending."


def _cancel(tx: Tx, turn: Turn, _: str, id: str) -> str:
    if id not in [each.spec.name for each in _pending(tx, turn)]:
        raise UsageError(f"No pending follow-up has the id {id!r}.")
    commands.stop(tx, id, "cancelled_by_agent")
    return f"Cancelled {id}."


def _pending(tx: Tx, turn: Turn) -> list[Routine]:
    live = routines.find(tx, conversation=turn.context.conversation, kind="follow_up", live=True)
    return [each for each in live if each.spec.name != turn.context.routine]
