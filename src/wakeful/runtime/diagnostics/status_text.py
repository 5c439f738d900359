"""The status, alerts and reports as plain text, for the terminal and for chats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime

from wakeful.core.durations import format_duration
from wakeful.core.text import counted
from wakeful.routines.wording import group_words, outcome_words
from wakeful.runtime.diagnostics.status import Need, Status
from wakeful.runtime.views import AlertInfo, Report, RoutineInfo

_LINE = 240
# For the entries that did not fit: what they are, and the command that lists them all.
_MORE = {
    "approval": "calls that await approval: wakeful approvals",
    "question": "questions: wakeful approvals",
    "alert": "alerts: wakeful alerts",
    "unmet": "routines that ended with their condition unmet: wakeful reports --unread",
    "failed": "routines that ended in a failure: wakeful reports --unread",
    "paused": "routines that paused themselves: wakeful list",
    "failing": "failing routines: wakeful list",
    "overdue": "overdue routines: wakeful doctor",
    "undelivered": "destinations: wakeful resend --list",
    "budget": "spent budgets: wakeful usage",
}


def sections(found: Status, now: float) -> Iterator[tuple[str, list[str]]]:
    """Yield each heading with its lines. A heading with no lines is a sentence of its own."""
    needs = list(_needs(found, now))
    yield ("Needs you", needs) if needs else ("Nothing needs you.", [])
    running = [
        f"{f'{each.routine}, tick {each.tick}' if each.routine else each.conversation}: "
        f"{outcome_words(each.state, None)}, begun {ago(each.since, now)}"
        for each in found.running
    ]
    if more := found.totals["running"] - len(running):
        running.append(f"And {more:,} more.")
    if running:
        yield "Running", running
    if found.next:
        yield "Next", [_next(each, now) for each in found.next]


def summary(found: Status) -> str:
    """Return the counts of routines and unread reports."""
    counts = ", ".join(
        f"{count:,} {group_words(status)}" for status, count in sorted(found.routines.items())
    )
    routines = (
        f"Routines: {counts}."
        if counts
        else 'There are no routines. Start one: wakeful loop 5m "what to do"'
    )
    unread = f"\n{counted(found.unread, 'unread report')}: wakeful reports --unread"
    return routines + (unread if found.unread else "")


def need_line(need: Need, now: float) -> str:
    label = "Alert from " if need.kind == "alert" else ""
    since = f" ({'opened ' if label else ''}{ago(need.since, now)})" if need.since else ""
    return f"{label}{_one_line(need.text)}{since}"


def alert_state(alert: AlertInfo, now: float) -> str:
    """Return whether and when the person is reminded of the alert."""
    if alert.acked:
        return "acknowledged"
    if alert.remind_at is None:
        return "open"
    if (left := alert.remind_at.timestamp() - now) < 1:
        return "reminder due"
    wait = format_duration(left, parts=2)
    return f"snoozed for {wait}" if alert.snoozed_until else f"reminder in {wait}"


def alert_line(alert: AlertInfo, now: float) -> str:
    state = f"opened {ago(alert.opened_at, now)}, {alert_state(alert, now)}"
    return f"{alert.routine}, {alert.key} ({state}): {_one_line(alert.text)}"


def silenced(alerts: Sequence[AlertInfo], now: float) -> str:
    """Return the reply to `ack` or `snooze`."""
    first = alerts[0]
    which = f"{first.routine}: {', '.join(each.key for each in alerts)}"
    if first.snoozed_until:
        wait = format_duration(first.snoozed_until.timestamp() - now, parts=2)
        return f"Snoozed {which}, for {wait}. You still hear if it gets worse or clears."
    return f"Acknowledged {which}. No more reminders, but you hear if it gets worse or clears."


def report_heading(report: Report, now: float) -> str:
    kind = {"notice": "notice", "approval": "request"}.get(report.kind)
    tick = f"tick {report.tick}" if report.tick else None
    parts = [report.routine or report.conversation, tick, kind, ago(report.created_at, now)]
    return " · ".join(filter(None, parts))


def ago(at: datetime, now: float) -> str:
    passed = now - at.timestamp()
    return f"{format_duration(passed, parts=2)} ago" if passed >= 1 else "just now"


def _needs(found: Status, now: float) -> Iterator[str]:
    for kind in dict.fromkeys(each.kind for each in found.needs):
        shown = [each for each in found.needs if each.kind == kind]
        for each in shown:
            yield need_line(each, now)
            if each.fix:
                yield f"  Run: {each.fix}"
        if (more := found.totals[kind] - len(shown)) > 0:
            yield f"And {more:,} more {_MORE[kind]}"


def _next(info: RoutineInfo, now: float) -> str:
    left = info.next_at.timestamp() - now if info.next_at else 0
    when = f"in {format_duration(left, parts=2)}" if left >= 1 else "now"
    verb = "resumes " if info.status == "paused" and left >= 1 else "" if left >= 1 else "due "
    return f"{info.name}: {verb}{when} ({info.schedule})"


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LINE else line[: _LINE - 1] + "…"
