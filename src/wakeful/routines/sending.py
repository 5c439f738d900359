"""Which of the things that a tick said go out. The `report` tool and the commit both ask here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from wakeful.core.text import clip
from wakeful.routines import alerts
from wakeful.routines.outcomes import Outcome
from wakeful.routines.repeats import digest, digests
from wakeful.routines.replies import read_silence, without_markers
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Change, ReportDraft, Routine, State, Tick, ToolReport

_DAY = 86400.0
_REMEMBERED_REPORTS = 3


class Decision(NamedTuple):
    effect: alerts.Effect | Literal["sent", "same_text", "same_key", "not_wanted"]
    text: str | None  # what goes out
    files_of: str | None = None  # the call whose files go with it


def decide(
    routine: Routine,
    tick: Tick,
    said: Sequence[ToolReport],
    now: float,
    *,
    succeeded: bool = True,
    finished: bool = False,
) -> tuple[State, list[Decision]]:
    """Return the state that remembers what was said, and what becomes of each report.

    A report with no `call_id` is the final reply. A tick that did not succeed clears no alert.
    """
    spec, state, at = routine.spec, routine.state, tick.started_at
    is_wanted = spec.notify_on in ("always", "change") or (finished and spec.notify_on == "end")
    open_alerts, recent, decisions = state.alerts, list(state.last_reports), []
    sent: dict[str, float] = {}
    for each in said:
        files_of = each.call_id if each.files else None
        if step := alerts.apply(spec, open_alerts, each, at):
            if succeeded or step.effect != "cleared":
                open_alerts = step.alerts
                decisions.append(Decision(step.effect, step.message, files_of))
            continue
        text = each.text if spec.say else without_markers(each.text)
        if not text or (each.call_id and read_silence(each.text) == "quiet"):
            decisions.append(Decision("not_wanted", None))
            continue
        marks = _marks(routine, tick, each, text, now)
        last = max((state.sent[mark] for mark in marks if mark in state.sent), default=None)
        if not (is_wanted or each.call_id):
            decisions.append(Decision("not_wanted", None))
        elif last is not None and at - last < _DAY and _holds_repeats(spec, each):
            decisions.append(Decision("same_key" if _is_keyed(each) else "same_text", None))
        else:
            decisions.append(Decision("sent", text, files_of))
            last = at
        if last is not None:
            sent |= dict.fromkeys(marks, last)
        if spec.traits.starts_empty:
            recent.append(clip(text, 1000))
    state = replace(state, alerts=open_alerts, last_reports=tuple(recent[-_REMEMBERED_REPORTS:]))
    return replace(state, sent=sent) if said or succeeded else state, decisions


def results(
    routine: Routine,
    tick: Tick,
    said: Sequence[ToolReport],
    now: float,
    *,
    succeeded: bool,
    finished: bool = False,
) -> tuple[State, list[ReportDraft]]:
    """Return the next state and the results to send, with the reminders that are due."""
    state, decisions = decide(routine, tick, said, now, succeeded=succeeded, finished=finished)
    drafts = [
        ReportDraft(
            "result", each.text, is_reminder=each.effect == "reminder", files_of=each.files_of
        )
        for each in decisions
        if each.text
    ]
    if state.status in ("active", "paused"):
        reminded, texts = alerts.remind(routine.spec, state.alerts, tick.started_at)
        # After a scheduled or a failed tick, a precheck that goes quiet is news again.
        rechecked = tick.fired and succeeded and any(a.rechecked for a in routine.state.alerts)
        state = replace(state, alerts=tuple(replace(a, rechecked=rechecked) for a in reminded))
        drafts += [ReportDraft("result", text, is_reminder=True) for text in texts]
    return state, drafts


def is_left_out(before: Routine, outcome: Outcome, change: Change) -> bool:
    """Return whether a tick had nothing new to say, and so stays out of later prompts."""
    traits = before.spec.traits
    is_new = any(each.kind == "result" and not each.is_reminder for each in change.reports)
    if is_new or not outcome.succeeded or change.tick.reason == "notify_on":
        return False
    return traits.forgets_quiet_ticks or (bool(before.state.alerts) and not traits.pursues_goal)


def _is_keyed(report: ToolReport) -> bool:
    """Return whether its key marks it as a repeat. That of an unopened alert does not."""
    return report.key is not None and report.alert not in ("alert", "worse")


def _holds_repeats(spec: RoutineSpec, report: ToolReport) -> bool:
    return spec.notify_on == "change" or (_is_keyed(report) and spec.notify_on != "always")


def _marks(routine: Routine, tick: Tick, report: ToolReport, text: str, now: float) -> set[str]:
    if _is_keyed(report):
        return {digest(report.key or "")}
    # The count has gone up by the time of the commit, and has not when the tool asks.
    counted = routine.state.counted
    shown = counted + 1 if routine.state.open_tick == tick.number else counted
    marks = digests(text, tick, shown_number=shown, tz=routine.spec.schedule.tz, now=now)
    return {digest(mark + report.files) for mark in marks} if report.files else marks
