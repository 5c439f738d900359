"""What callers see of routines, ticks and approvals. Their JSON is the public JSON."""

from __future__ import annotations

from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import to_datetime
from wakeful.core.durations import format_duration
from wakeful.core.markdown import code_span
from wakeful.core.options import Function
from wakeful.core.text import clip, mask
from wakeful.routines import endings
from wakeful.routines.alerts import reminder_at
from wakeful.routines.budgets import Unit, format_amount, format_budget
from wakeful.routines.conditions import for_judge
from wakeful.routines.schedule import cadence, in_words
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import AWAITING, Alert, Routine, Tick
from wakeful.routines.times import local_time
from wakeful.routines.wording import reason_words, status_words
from wakeful.store.approvals import StoredApproval
from wakeful.store.outbox import Report as Report
from wakeful.store.outbox import Send
from wakeful.store.outbox import WaitingCall as WaitingCall
from wakeful.store.reports import Filter
from wakeful.store.workers import WorkerInfo as WorkerInfo
from wakeful.tools.policy import Verdict

ReportFilter = Filter

SEND_TIMEOUT = 10.0  # for one attempt to deliver a report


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
    cadence: str  # for programs: `schedule`, but with a cron expression in place of its words
    schedule: str = ""  # in words
    next_times: tuple[datetime, ...] = ()  # up to three, if ticks take no time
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
    events_waiting: int = 0  # that no tick has yet succeeded with
    ticks_left: int | None  # before `times` or `max_ticks` ends it
    started_at: datetime
    last_tick_at: datetime | None
    met: bool | None = None  # whether all of `until` was shown; None without one, or no verdict yet


class TickInfo(Struct, frozen=True, kw_only=True):
    """One run of a routine."""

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
    text: str  # the agent's final reply
    output: Any = None  # that reply as validated JSON data, if the agent has an output schema
    reports: tuple[str, ...] = ()  # the results that it sent
    model: str | None
    input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None when the price is unknown
    estimated: bool


class Approval(Struct, frozen=True, kw_only=True):
    """A call that waits for a person: for approval, or for the answer to its `question`."""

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
    question: str | None = None
    diff: str | None = None  # for a write to a file, with invisible characters spelled out
    rule: str | None = None  # what `always` would add


class AlertInfo(Struct, frozen=True, kw_only=True):
    """A problem that a routine has reported, and has not yet seen to be over."""

    routine: str
    key: str
    text: str  # what the person was last told
    scope: str | None
    opened_at: datetime
    told_at: datetime
    seen_at: datetime  # when the agent last reported it
    acked: bool
    snoozed_until: datetime | None
    remind_at: datetime | None  # the first tick from then on sends a reminder


class ListedReport(Report, frozen=True, kw_only=True):
    """A report, and whether a person has marked it as read."""

    read: bool


class ReportPage(NamedTuple):
    reports: list[ListedReport]  # newest first
    before: str | None  # the cursor of the next page, if there is one


class SubagentInfo(Struct, frozen=True, kw_only=True):
    """One task that a tick gave to a sub-agent."""

    id: str
    name: str  # of the tool
    parent: str | None  # the id of the sub-agent that gave the task, if the tick itself did not
    tick: int | None
    task: str
    status: str  # running, waiting, completed, stopped, failed or cancelled
    text: str
    tokens: int | None  # with those of its own sub-agents; None until it has ended or waits
    cost_usd: float | None
    started_at: datetime
    ended_at: datetime | None


class ConversationStatus(Struct, kw_only=True):
    conversation: str
    agent: str = ""  # the model, or else the program or callable
    effort: str | None = None
    window: int | None = None  # None for an outside agent
    context: int  # tokens that the next request would hold
    tokens: int
    cost_usd: float | None
    working: bool  # a turn is running, or is about to
    waiting: int  # messages that no turn has taken yet
    routines: list[RoutineInfo]  # the active and the paused
    approvals: list[Approval]

    def summary(self) -> str:
        parts = [f"{self.agent} ({self.effort})" if self.effort else self.agent]
        if self.window:
            parts.append(f"context {self.context / self.window:.0%} of {_short(self.window)}")
        if self.cost_usd is None:
            parts.append(f"{_short(self.tokens)} tokens")
        else:
            parts.append(format_amount("usd", self.cost_usd))
        return " · ".join(parts)


class ConversationInfo(Struct):
    id: str
    scope: str | None
    running: bool
    used_at: datetime


class Activity(NamedTuple):
    """What is going on in a conversation, for a command that waits in the foreground."""

    routine: Routine | None  # the one that was asked about; None once it is removed
    follow_ups: list[Routine]  # its own that are still to run
    approvals: list[Approval]
    unsent: int  # reports that this process could send
    leased_elsewhere: bool
    running_here: bool  # this process is running a tick of that routine


class Rights(NamedTuple):
    """What a routine's agent may do."""

    tools: dict[str, Verdict]
    warning: str | None = None  # if that amounts to all of the user's rights
    notes: tuple[str, ...] = ()  # the files that instruct it, and how to let it edit its checklist

    def by_verdict(self) -> list[tuple[str, str]]:
        """Return a label for each verdict, with the names of its tools, which may be none."""
        labels = {"allow": "will run", "ask": "will ask", "deny": "withheld"}
        return [
            (label, ", ".join(sorted(name for name in self.tools if self.tools[name] == verdict)))
            for verdict, label in labels.items()
        ]


class Details(NamedTuple):
    routine: Routine
    options: dict[str, Any]  # its own and its agent's, in their stored form
    backlog: int


class BudgetInfo(Struct, frozen=True, kw_only=True):
    """One limit, and how much of it has gone in the present period."""

    account: str  # global, scope:NAME, shared:NAME or routine:NAME
    budget: str  # as people write it
    unit: Unit
    limit: float
    period: str | None
    tz: str
    spent: float
    reserved: float  # by calls that are under way
    resets_at: datetime | None


class DaySpend(Struct, frozen=True, kw_only=True):
    day: date
    routine: str | None  # None for people's own turns; a follow-up counts for what booked it
    ticks: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None if any of it has no known price
    known_usd: float  # the part that has one
    estimated: bool  # some call reported no usage


class Spending(Struct, frozen=True, kw_only=True):
    since: date
    tz: str
    scope: str | None
    days: list[DaySpend]
    cost_usd: float | None
    known_usd: float
    budgets: list[BudgetInfo]


class DeadLetter(Struct, frozen=True, kw_only=True):
    """A report that one of its destinations refused, or never took."""

    id: str  # the report's, which `resend` takes
    destination: str
    error: str
    attempts: int
    report: Report


class Draft(NamedTuple):
    """A routine that has been checked, and is not stored yet."""

    spec: RoutineSpec
    options: dict[str, Any]  # the routine options that were given, in their stored form
    notes: list[str]  # for its creator
    callables: dict[str, Function]  # by key


class Stored(NamedTuple):
    routine: Routine
    change: Literal["created", "replaced", "unchanged"]


class Edited(NamedTuple):
    """A routine after an edit, with all of its options before and after."""

    routine: Routine
    before: dict[str, Any]
    after: dict[str, Any]
    notes: list[str]


def routine_info(routine: Routine) -> RoutineInfo:
    spec, state = routine.spec, routine.state
    caps = ((spec.times, state.counted), (spec.max_ticks, state.used))
    command = f"{code_span(mask(spec.until_cmd.target))} succeeds" if spec.until_cmd else None
    is_idle = spec.schedule.awaits_process and not (state.waiting or state.fired_at)
    return RoutineInfo(
        name=spec.name,
        kind=spec.kind,
        status=state.status,
        reason=state.reason,
        detail=mask(state.detail),
        next_at=None if is_idle else to_datetime(state.retry_at or routine.due_at),
        running=state.open_tick is not None,
        prompt=spec.prompt,
        cadence=cadence(spec.schedule),
        schedule=in_words(spec.schedule),
        next_times=tuple(map(to_datetime, routine.next_times)),
        tz=spec.schedule.tz,
        until="\nAnd: ".join(filter(None, (command, for_judge(spec)))) or None,
        met=endings.met(routine),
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
        events_waiting=state.waiting,
        ticks_left=min((max(cap - used, 0) for cap, used in caps if cap), default=None),
        started_at=to_datetime(state.started_at),
        last_tick_at=to_datetime(state.last_at),
    )


def describe_agent(agent: AgentSpec) -> str | None:
    program = agent.exec or agent.acp
    return agent.model.name if agent.model else mask(program) if program else agent.given


def status_line(info: RoutineInfo, now: float) -> str:
    """Return one line with the schedule, the ticks used, the condition and the countdown."""
    cap = "" if info.ticks_left is None else f"/{info.ticks + info.ticks_left}"
    parts = [info.name, info.schedule, f"{info.ticks}{cap} ticks"]
    if info.until:
        parts.append(f"until {clip(' '.join(info.until.split()), 80)}")
    if info.status != "active":
        parts.append(status_words(info.status, info.reason, info.met))
    elif info.next_at:
        parts.append(f"next in {format_duration(info.next_at.timestamp() - now, parts=2)}")
    elif info.running:
        parts.append(reason_words(info.reason) if info.reason in AWAITING else "running")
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
        output=tick.output,
        reports=tick.reports,
        model=tick.model,
        input_tokens=tick.input_tokens,
        output_tokens=tick.output_tokens,
        cost_usd=tick.cost_usd,
        estimated=tick.estimated,
    )


def alert_info(routine: Routine, alert: Alert) -> AlertInfo:
    has_ticks = routine.state.status == "active"
    return AlertInfo(
        routine=routine.spec.name,
        key=alert.key,
        text=alert.text,
        scope=routine.spec.scope,
        opened_at=to_datetime(alert.opened_at),
        told_at=to_datetime(alert.told_at),
        seen_at=to_datetime(alert.seen_at),
        acked=alert.acked,
        snoozed_until=to_datetime(alert.snoozed_until),
        remind_at=to_datetime(reminder_at(alert) if has_ticks else None),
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
        question=approval.call.wait.subject if approval.call.wait else None,
        diff=approval.call.diff,
        rule=approval.call.rule,
    )


def dead_letter(send: Send) -> DeadLetter:
    return DeadLetter(
        id=send.report.id,
        destination=mask(send.destination),
        error=send.error or "",
        attempts=send.attempts,
        report=send.report,
    )


def describe_next(routine: Routine, tz: str, now: float) -> str:
    """Return a routine's name, its schedule and its next times, for a model to read."""
    spec, coming = routine.spec, routine.next_times
    name = spec.name if spec.schedule.mode == "once" else f"{spec.name}, {in_words(spec.schedule)}"
    if not coming:
        return f"{name}, {routine.state.status}"
    utc = to_datetime(coming[0]).strftime("%Y-%m-%dT%H:%M:%SZ")
    delay = format_duration(coming[0] - now, parts=2)
    first = f"{name}, at {local_time(coming[0], tz)} ({utc}), in {delay}"
    return f"{first}, then {later}" if (later := later_times(routine, tz)) else first


def later_times(routine: Routine, tz: str) -> str:
    """Return the two times after the next, in words. An interval's depend on its ticks' length."""
    later = " and ".join(local_time(at, tz) for at in routine.next_times[1:])
    return f"about {later}" if later and routine.spec.schedule.mode == "delay" else later


def _short(count: int) -> str:
    for size, unit in ((10**6, "M"), (10**3, "k")):
        if count >= size:
            return f"{round(count / size, 1 if count < 10 * size else 0):g}{unit}"
    return str(count)
