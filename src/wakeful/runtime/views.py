"""What callers see of routines, ticks and approvals. Their JSON is the public JSON."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from msgspec import Struct

from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import to_datetime
from wakeful.core.durations import format_duration
from wakeful.core.text import clip, mask
from wakeful.routines.budgets import format_budget
from wakeful.routines.prompts import condition
from wakeful.routines.schedule import cadence
from wakeful.routines.state import Routine, Tick
from wakeful.store.approvals import StoredApproval


class RoutineInfo(Struct, frozen=True, kw_only=True):
    """A routine as it stands."""

    name: str
    kind: str
    status: str  # active, paused, done or stopped
    reason: str | None  # for that status; while active, for a last tick that did not succeed
    detail: str
    next_at: datetime | None
    running: bool  # a tick has begun and not ended

    prompt: str
    cadence: str
    tz: str
    until: str | None
    agent: str | None
    conversation: str
    scope: str | None
    parent: str | None
    notify: tuple[str, ...]
    budgets: tuple[str, ...]

    ticks: int
    succeeded: int
    failed: int
    streak: int
    ticks_left: int | None  # before `times` or `max_ticks` ends it
    started_at: datetime
    last_tick_at: datetime | None


class TickInfo(Struct, frozen=True, kw_only=True):
    """One waking of a routine."""

    routine: str
    number: int
    due_at: datetime
    started_at: datetime
    ended_at: datetime | None
    fired: bool  # asked for, not scheduled
    count: int  # the slots that this row stands for
    outcome: str
    reason: str | None
    detail: str
    text: str
    model: str | None
    input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None when the price is unknown
    estimated: bool


class Approval(Struct, frozen=True, kw_only=True):
    """A call that waits for an answer."""

    id: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    routine: str | None
    tick: int | None
    conversation: str
    scope: str | None
    asked_at: datetime
    expires_at: datetime


def routine_info(routine: Routine) -> RoutineInfo:
    spec, state = routine.spec, routine.state
    caps = ((spec.times, state.counted), (spec.max_ticks, state.used))
    command = spec.until_cmd and f"`{mask(spec.until_cmd.target)}` succeeds"
    return RoutineInfo(
        name=spec.name,
        kind=spec.kind,
        status=state.status,
        reason=state.reason,
        detail=mask(state.detail),
        next_at=to_datetime(state.retry_at or routine.due_at),
        running=state.open_tick is not None,
        prompt=spec.prompt,
        cadence=cadence(spec.schedule),
        tz=spec.schedule.tz,
        until=command or condition(spec),
        agent=None if spec.say else describe_agent(spec.agent),
        conversation=spec.conversation,
        scope=spec.scope,
        parent=spec.parent,
        notify=tuple(map(mask, spec.notify)),
        budgets=tuple(map(format_budget, spec.budgets)),
        ticks=state.ticks,
        succeeded=state.succeeded,
        failed=state.failed,
        streak=state.streak,
        ticks_left=min((max(cap - used, 0) for cap, used in caps if cap), default=None),
        started_at=to_datetime(state.started_at),
        last_tick_at=to_datetime(state.last_at),
    )


def describe_agent(agent: AgentSpec) -> str | None:
    program = agent.exec or agent.acp
    return agent.model.name if agent.model else mask(program) if program else agent.given


def status_line(info: RoutineInfo, now: float) -> str:
    """The cadence, the ticks against the cap, the condition and the countdown."""
    cap = "" if info.ticks_left is None else f"/{info.ticks + info.ticks_left}"
    parts = [info.name, info.cadence, f"{info.ticks}{cap} ticks"]
    if info.until:
        parts.append(f"until {clip(' '.join(info.until.split()), 80)}")
    if info.status != "active":
        parts.append(f"{info.status} ({info.reason})")
    elif info.next_at:
        parts.append(f"next in {format_duration(info.next_at.timestamp() - now, parts=2)}")
    elif info.running:
        parts.append("awaiting approval" if info.reason == "awaiting_approval" else "running")
    return " · ".join(parts)


def tick_info(tick: Tick) -> TickInfo:
    return TickInfo(
        routine=tick.routine,
        number=tick.number,
        due_at=to_datetime(tick.due_at),
        started_at=to_datetime(tick.started_at),
        ended_at=to_datetime(tick.ended_at),
        fired=tick.fired,
        count=tick.slots,
        outcome=tick.outcome,
        reason=tick.reason,
        detail=mask(tick.detail),
        text=tick.text,
        model=tick.model,
        input_tokens=tick.input_tokens,
        output_tokens=tick.output_tokens,
        cost_usd=tick.cost_usd,
        estimated=tick.estimated,
    )


def approval_info(approval: StoredApproval) -> Approval:
    return Approval(
        id=approval.id,
        tool=approval.call.tool,
        arguments=approval.call.arguments,
        reason=approval.call.reason,
        routine=approval.routine,
        tick=approval.tick,
        conversation=approval.conversation,
        scope=approval.scope,
        asked_at=to_datetime(approval.asked_at),
        expires_at=to_datetime(approval.expires_at),
    )
