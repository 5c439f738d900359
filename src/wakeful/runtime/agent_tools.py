"""The tools that the runtime gives an agent: follow-ups, memory, reports and routines.

What they schedule inherits the turn's permissions and budgets, so it can do and spend no more
than the turn could.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from wakeful.core.clock import to_datetime
from wakeful.core.durations import format_duration
from wakeful.core.errors import UsageError
from wakeful.core.settings import Settings
from wakeful.routines.options import from_options
from wakeful.routines.resolve import to_spec
from wakeful.routines.spec import RoutineSpec, Schedule
from wakeful.routines.state import Routine, ToolReport
from wakeful.routines.times import local_time
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.control import commands, memory
from wakeful.runtime.tick.lease import Lease
from wakeful.store import routines, turns
from wakeful.store.query import Tx
from wakeful.tools.base import Tool, ToolContext, ToolError
from wakeful.tools.schema import SchemaTool

_LONGEST_PROMPT = 2000
_MAX_REPORTS = 10
_TEXT = {"type": "string"}


@dataclass(frozen=True)
class _Call:
    tx: Tx
    settings: Settings
    context: TurnContext
    turn: str
    id: str


def offered(names: frozenset[str], lease: Lease, context: TurnContext, turn: str) -> list[Tool]:
    if context.routine or context.origin:  # only for a person in a frontend of their own
        names -= {"create_routine"}
    return [_bind(name, lease, context, turn) for name in sorted(names)]


def _bind(name: str, lease: Lease, context: TurnContext, turn: str) -> Tool:
    work, description, properties, required = _TOOLS[name]

    async def run(arguments: dict[str, Any], tool_context: ToolContext) -> str:
        settings, call_id = lease.services.settings, tool_context.call_id
        return await lease.write(
            lambda tx: work(_Call(tx, settings, context, turn, call_id), **arguments)
        )

    schema = {"type": "object", "properties": properties, "required": required}
    asks = name == "create_routine"
    effect = "write" if asks else "internal"
    return SchemaTool(name, description, schema, effect, run, idempotent=True, always_asks=asks)  # type: ignore[arg-type]


def _schedule_followup(call: _Call, delay_minutes: int, prompt: str) -> str:
    name = f"followup-{call.id[-10:]}"  # so that a replayed call finds the same follow-up
    pending = _pending(call)
    same = next((each for each in pending if each.spec.prompt == prompt), None)
    if booked := routines.get(call.tx, name) or same:
        return f"Already booked: {_describe(call, booked)}"
    _check_followup(call, delay_minutes, prompt, len(pending))
    context = call.context
    spec = RoutineSpec(
        name=name,
        kind="follow_up",
        prompt=prompt,
        schedule=Schedule(mode="once", tz=context.tz, at=call.tx.now + delay_minutes * 60),
        agent=context.agent,
        conversation=context.conversation,
        scope=context.scope,
        data=context.data,
        allow_actions=context.may_act,
        budgets=context.budgets,
        shared_budget=context.shared_budget,
        notify=context.notify,
        replica=context.replica,
        parent=context.payer,
        depth=context.depth + 1,
        origin=context.origin,
    )
    return f"Booked: {_describe(call, commands.put(call.tx, spec)[0])}"


def _check_followup(call: _Call, minutes: int, prompt: str, pending: int) -> None:
    settings = call.settings
    limit = int(settings.max_followup_delay // 60)
    if not 1 <= minutes <= limit:
        raise UsageError(f"delay_minutes must be a whole number from 1 to {limit}.")
    if not prompt.strip() or len(prompt) > _LONGEST_PROMPT:
        raise UsageError(f"The prompt must have from 1 to {_LONGEST_PROMPT} characters.")
    if call.context.depth >= settings.max_followup_depth:
        raise UsageError(f"A chain may have {settings.max_followup_depth} follow-ups. End it here.")
    if pending >= settings.max_pending_followups:
        raise UsageError(f"{pending} follow-ups are pending, which is the limit. Cancel one first.")
    for name in {call.context.routine, call.context.payer} - {None}:
        if routines.require(call.tx, name or "").state.status == "stopped":
            raise UsageError("The routine has been stopped.")


def _list_followups(call: _Call) -> str:
    lines = [f"{_describe(call, each)}: {each.spec.prompt}" for each in _pending(call)]
    return "\n".join(lines) or "No follow-ups are pending."


def _cancel_followup(call: _Call, id: str) -> str:
    if id not in [each.spec.name for each in _pending(call)]:
        raise UsageError(f"No pending follow-up has the id {id!r}.")
    commands.stop(call.tx, id, "cancelled_by_agent")
    return f"Cancelled {id}."


def _pending(call: _Call) -> list[Routine]:
    live = routines.find(
        call.tx, conversation=call.context.conversation, kind="follow_up", live=True
    )
    return [each for each in live if each.spec.name != call.context.routine]


def _describe(call: _Call, routine: Routine) -> str:
    if (at := routine.state.next_at) is None:
        return f"{routine.spec.name}, {routine.state.status}"
    utc = to_datetime(at).strftime("%Y-%m-%dT%H:%M:%SZ")
    delay = format_duration(at - call.tx.now, parts=2)
    return f"{routine.spec.name}, at {local_time(at, call.context.tz)} ({utc}), in {delay}"


def _memory(
    call: _Call, action: str, block: str = "memory", text: str | None = None, old: str | None = None
) -> str:
    if action == "remove":
        old, text = old or text, None
    if action != "remove" and text is None:
        raise UsageError(f"To {action}, give `text`.")
    if action != "add" and old is None:
        raise UsageError(f"To {action}, give `old`: a part of the entry.")
    old = None if action == "add" else old
    memory.check_block(block)
    try:
        entries = memory.change(call.tx, call.context.memory_scope, block, old=old, new=text)
    except UsageError as error:
        # The system prompt shows the entries as they were when the turn began.
        present = memory.describe_block(call.tx, call.context.memory_scope, block)
        raise ToolError(f"{error} {present}") from error
    return f"Saved. {sum(map(len, entries))} of {memory.BLOCKS[block]} characters are used."


def _report(call: _Call, text: str, status: str = "ok", key: str | None = None) -> str:
    turn = turns.get(call.tx, call.turn)
    assert turn
    if not text.strip():
        raise UsageError("The text is blank.")
    others = [each for each in turn.declared if each.call_id != call.id]
    if len(others) >= _MAX_REPORTS:
        raise UsageError(f"A turn may make {_MAX_REPORTS} reports.")
    declared = ToolReport(call.id, text, failed=status == "failed", key=key or None)
    turns.save(call.tx, replace(turn, declared=(*others, declared)))
    return "Noted. It is sent when this turn ends."


def _create_routine(call: _Call, kind: str, **options: Any) -> str:
    context = call.context
    spec, notes = to_spec(
        from_options(kind, {**options, "conversation": context.conversation}),
        now=call.tx.now,
        zone=context.tz,
        agent=context.agent,
        directory=context.agent.workspace.path if context.agent.workspace else "",
        min_interval=call.settings.min_interval,
        default_notify=context.notify or call.settings.notify,
        name_function=repr,
    )
    spec = replace(spec, scope=context.scope, shared_budget=context.shared_budget)
    existing = routines.get(call.tx, spec.name)
    if existing and existing.spec != spec:
        raise UsageError(f"Another routine is named {spec.name}. Choose another name.")
    routine, _ = commands.put(call.tx, spec, restart=True)
    return " ".join([f"Created {_describe(call, routine)}.", *notes])


def _choice(*words: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(words)}


_TOOLS: dict[str, tuple[Callable[..., str], str, dict[str, Any], list[str]]] = {
    "schedule_followup": (
        _schedule_followup,
        "Wake yourself once, later, in this conversation. The prompt says what to do then.",
        {"delay_minutes": {"type": "integer"}, "prompt": _TEXT},
        ["delay_minutes", "prompt"],
    ),
    "list_followups": (_list_followups, "List your pending follow-ups.", {}, []),
    "cancel_followup": (_cancel_followup, "Cancel a pending follow-up.", {"id": _TEXT}, ["id"]),
    "memory": (
        _memory,
        "Keep short notes for later turns: facts in the block `memory`, facts about the person "
        "in `user`. `old` is a part of the entry to replace or remove.",
        {
            "action": _choice("add", "replace", "remove"),
            "block": _choice(*memory.BLOCKS),
            "text": _TEXT,
            "old": _TEXT,
        },
        ["action"],
    ),
    "report": (
        _report,
        "Notify the person, in place of your final reply. Use status `failed` if you could not "
        "do the task. Give the same `key` for the same matter, and they are told only once.",
        {"text": _TEXT, "status": _choice("ok", "failed"), "key": _TEXT},
        ["text"],
    ),
    "create_routine": (
        _create_routine,
        "Set up a standing routine that the person asked for. A cron needs `cron` (five fields), "
        "an at needs `at` (20m, 18:30 or an ISO time), a loop or heartbeat takes `every` (5m).",
        {
            "kind": _choice("loop", "goal", "heartbeat", "cron", "at"),
            **dict.fromkeys(("prompt", "name", "every", "cron", "at", "tz", "until"), _TEXT),
            "times": {"type": "integer"},
        },
        ["kind", "prompt"],
    ),
}
