"""The state of a routine, the record of a tick, and the evidence about a tick."""

from __future__ import annotations

from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from wakeful.agents.base import TurnResult
from wakeful.core.errors import Failure
from wakeful.routines.budgets import Balance
from wakeful.routines.conditions import Conditions
from wakeful.routines.file_changes import FileChanges
from wakeful.routines.replies import Verdict
from wakeful.routines.schedule import overdue_after, times_from
from wakeful.routines.spec import ProbeResult, RoutineSpec

Status = Literal["active", "paused", "done", "stopped"]
TickOutcome = Literal[
    "running",
    "waiting",  # for the provider, the network or a quota, or for an outside event
    "awaiting_approval",  # or a question's answer
    # The three above are provisional: the same row gets one of those below.
    "reported",
    "quiet",
    "skipped",
    "missed",
    "failed",
    "stopped",
    "interrupted",
]
DAMAGED = "damaged"  # the reason of a routine whose row cannot be read
# The reasons of a tick that is parked for held calls.
AWAITING = ("awaiting_approval", "awaiting_answer", "awaiting_event")
PROVISIONAL = ("running", "waiting", "awaiting_approval")


class Alert(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A problem that a routine's agent has reported, and has not yet seen to be over."""

    key: str
    text: str  # what the person was last told
    opened_at: float
    told_at: float
    seen_at: float  # when the agent last reported it
    acked: bool = False
    snoozed_until: float | None = None
    rechecked: bool = False  # a tick was fired for it when the precheck found nothing to do


class State(Struct, frozen=True, kw_only=True, omit_defaults=True):
    status: Status = "active"
    reason: str | None = None
    detail: str = ""  # the reason in words
    started_at: float
    met: bool | None = None  # as the ticks showed it; read it through `endings.met`
    changed_files: tuple[str, ...] = ()  # by all of its ticks, the latest last

    next_at: float | None = None
    fired_at: float | None = None  # when someone asked for a tick outside the schedule
    waiting: int = 0  # events that no tick has yet succeeded with
    exited: str | None = None  # the source whose process has exited
    paused_until: float | None = None  # when a pause that was asked for ends by itself
    wait_pid: int | None = None  # a goal sleeps while this process lives
    last_slot: float = 0  # the next slot is later, whatever the clock does
    last_at: float | None = None
    missed_since: float | None = None  # the first of the slots that it has just missed in a row
    scheduled_at: float | None = None  # what the clock read when a tick last ended or was skipped

    number: int = 0  # of the newest tick, skipped ones included
    open_tick: int | None = None
    retry_at: float | None = None  # when the open tick tries again

    succeeded: int = 0
    failed: int = 0
    streak: int = 0
    gate_failures: int = 0  # the end of the streak that never got past a gate
    counted: int = 0  # toward `times`
    used: int = 0  # of the `max_ticks` allowance
    judge_failures: int = 0
    failing_since: float | None = None
    alerted: bool = False  # a person knows of the trouble, and is owed word of the recovery
    failure_told: bool = False  # with its cause, which a notice of being overdue lacks

    pace: float | None = None
    fingerprint: str = ""  # of the last reply
    repeats: int = 0  # ticks in a row with that fingerprint
    last_reply: str | None = None
    half_done: bool = False  # a tick made calls and then gave up its slot, to be tried afresh
    feedback: str | None = None  # why the last tick did not finish the job
    sent: dict[str, float] = {}  # when the last tick's reports went out, by key
    last_reports: tuple[str, ...] = ()
    alerts: tuple[Alert, ...] = ()

    @property
    def ticks(self) -> int:
        return self.succeeded + self.failed


class Routine(Struct, frozen=True):
    spec: RoutineSpec
    state: State

    @property
    def recurs(self) -> bool:
        """Whether a later slot makes up for one that is skipped."""
        return self.spec.schedule.mode not in ("once", "continuous", "event")

    @property
    def slot_at(self) -> float | None:
        plan = self.spec.schedule
        if plan.mode == "event" and not (self.state.waiting or plan.awaits_process):
            return None
        return self.state.next_at if self.state.status == "active" else None

    @property
    def source_has_ended(self) -> bool:
        """Whether the process that it waited for has exited, and that has been dealt with."""
        source = self.spec.schedule.source
        return bool(source) and self.state.exited == source and not self.state.waiting

    @property
    def due_at(self) -> float | None:
        """When it wants its next tick. Never while one is open."""
        if self.state.open_tick is not None:
            return None
        times = (self.slot_at, self.state.fired_at, self.resumes_at)
        return min((at for at in times if at is not None), default=None)

    @property
    def resumes_at(self) -> float | None:
        """When its pause ends by itself."""
        return self.state.paused_until if self.state.status == "paused" else None

    @property
    def trouble(self) -> Literal["failing", "paused", "unmet", "failed"] | None:
        """Whether it is failing, has paused itself, or has ended unmet or in a failure."""
        state = self.state
        if state.status == "done":
            has_failed = state.failing_since is not None  # a cancelled tick does not set it
            return "unmet" if state.met is False else "failed" if has_failed else None
        if state.status == "paused":
            return None if state.reason == "external_pause" else "paused"
        return "failing" if state.status == "active" and state.streak else None

    @property
    def open_alerts(self) -> tuple[Alert, ...]:
        """Its alerts. Stopping it drops them; once it is done, acknowledging one does."""
        status = self.state.status
        kept = (each for each in self.state.alerts if not (status == "done" and each.acked))
        return () if status == "stopped" else tuple(kept)

    @property
    def next_times(self) -> list[float]:
        """Its next three scheduled times, or as many as are known and left."""
        spec, state = self.spec, self.state
        if spec.schedule.mode == "event" and not state.waiting:
            return []
        if self.slot_at is None or (state.open_tick and self.slot_at <= state.last_slot):
            return []
        caps = ((spec.times, state.counted), (spec.max_ticks, state.used))
        left = min([3, *(max(cap - used, 0) for cap, used in caps if cap)])
        return list(islice(times_from(spec.schedule, self.slot_at), left))

    @property
    def overdue_at(self) -> float | None:
        """The time by which it should have succeeded."""
        if self.slot_at is None:
            return None
        since = self.state.failing_since or self.state.retry_at or self.slot_at
        return since + overdue_after(self.spec.schedule, since)


class Tick(Struct, frozen=True, kw_only=True, omit_defaults=True):
    routine: str
    number: int
    due_at: float
    started_at: float
    ended_at: float | None = None
    fired: bool = False  # asked for, not scheduled
    slots: int = 1  # more when it stands for a run of skips, or for slots that were merged

    outcome: TickOutcome = "running"
    reason: str | None = None
    detail: str = ""
    text: str = ""
    output: Any = None  # the validated answer of an agent that has an output schema
    reports: tuple[str, ...] = ()  # the results that it sent
    nothing_checked: bool = False  # it was quiet without looking, and `detail` says why

    turn: str | None = None
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    estimated: bool = False


class Trouble(Struct, frozen=True, omit_defaults=True):
    """A period in which a tick's model calls fail. It ends when the turn makes another step."""

    since: float
    steps: int  # of the turn, when it began
    waits: int = 0
    last_try: bool = False  # the next try comes after the grace is over
    pauses: int = 0  # that the provider asked for
    paused_since: float | None = None
    refused_by: tuple[str, ...] = ()  # the workers whose key was refused


class ToolReport(Struct, frozen=True, omit_defaults=True):
    """What the agent said through its `report` tool."""

    call_id: str
    text: str
    failed: bool = False
    key: str | None = None
    alert: Literal["alert", "worse", "cleared"] | None = None  # what it says of that key's alert
    files: str | None = None  # a digest of the files that it attached


class Evidence(Struct, kw_only=True):
    """All that is known once a tick's turn has ended. What was not looked at stays None."""

    result: TurnResult
    at_gate: bool = False  # it failed there, so no turn ran
    declared: tuple[ToolReport, ...] = ()
    approval_expired: bool = False
    spent: Balance | None = None  # the budget that cut the turn short
    check: ProbeResult | None = None
    until: ProbeResult | None = None
    verdict: Verdict | None = None
    examined: Conditions | None = None  # as the probes and the judge had them; edits may follow
    judge_error: str | None = None
    judge_failure: Failure | None = None  # if the error was that of its call
    all_clear: bool = False
    nothing_checked: str | None = None  # why a quiet reply rests on nothing
    tool_results: tuple[str, ...] = ()
    changed_files: tuple[str, ...] = ()  # shown to the judge, and named in the final report
    changes: FileChanges | None = None  # if the workspace's files were followed

    @property
    def changed_protected(self) -> bool:
        return bool(self.changes and self.changes.protected)


class ReportDraft(Struct, frozen=True):
    """A report that a transition wants sent."""

    kind: Literal["result", "approval", "notice"]
    text: str
    is_reminder: bool = False  # of an open alert
    files_of: str | None = None  # the call of `report` whose files go with it


class Change(Struct, frozen=True):
    """What one transaction commits."""

    state: State
    tick: Tick
    reports: tuple[ReportDraft, ...] = ()
