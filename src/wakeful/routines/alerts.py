"""The life of an alert, as pure functions: opened, repeated, worse, reminded of and cleared.

Only the agent's explicit word clears an alert. Silence may mean "as before", so it changes nothing.
Times are those at which ticks start, so that the `report` tool and the commit decide alike.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from wakeful.core.durations import format_duration
from wakeful.core.errors import NotFoundError, suggest
from wakeful.core.text import clip, printable
from wakeful.routines.quoting import as_data
from wakeful.routines.replies import ALL_CLEAR, without_markers
from wakeful.routines.spec import FRONTEND_PREFIX, RoutineSpec
from wakeful.routines.state import Alert, Routine, State, ToolReport
from wakeful.routines.times import local_time

MAX_OPEN = 20

_REMIND_AFTER = 86400.0 - 300  # under a day, since a daily tick may start earlier than the last
_LONGEST_KEY = 80
_KEPT = 1000  # characters of an alert's text
_IN_PROMPT = 300

_HOW_TO_OPEN = "`report` each problem that may last with status `alert` and a key of its own."
_HOW_TO_FOLLOW_UP = (
    "Check each one, and use its key in `report`. A new problem gets status `alert` and a new key.",
    "- Over: status `ok`. Nothing else closes it.",
    "- Worse or different in a way that matters, or you cannot tell: status `worse`.",
)
_IF_DUE = "- Reminder due: status `alert`, with how it stands now."
_IF_UNCHANGED = (
    "- Much the same, even if a figure has drifted: leave it out, "
    f"and reply {ALL_CLEAR} if nothing else is new."
)

Alerts = tuple[Alert, ...]
Effect = Literal["opened", "worse", "reminder", "repeat", "cleared"]


class Step(NamedTuple):
    """What one call of `report` does to a routine's alerts."""

    effect: Effect
    alerts: Alerts
    message: str | None  # for the person


def normal_key(key: str) -> str:
    """Return a key in the one spelling by which alerts are matched."""
    return " ".join(printable(key).casefold().split())[:_LONGEST_KEY].strip()


def find(alerts: Alerts, key: str | None) -> Alert | None:
    wanted = normal_key(key or "")
    return next((each for each in alerts if each.key == wanted), None)


def apply(spec: RoutineSpec, alerts: Alerts, report: ToolReport, now: float) -> Step | None:
    """Return what a report does to the alerts, or None if it is an ordinary report."""
    key, text = normal_key(report.key or ""), without_markers(report.text)
    if not key or report.failed or spec.schedule.mode == "once":  # no later tick could clear it
        return None
    if (old := find(alerts, key)) is None:
        if report.alert not in ("alert", "worse") or len(alerts) >= MAX_OPEN:
            return None
        return Step("opened", (*alerts, _told(key, text or key, now, now)), text or key)
    if report.alert == "cleared":
        rest = tuple(each for each in alerts if each is not old)
        return Step("cleared", rest, f"Cleared after {_age(old, now)}: {text or key}")

    def with_(new: Alert) -> Alerts:
        return tuple(new if each is old else each for each in alerts)

    told = _told(key, text or old.text, old.opened_at, now)
    if report.alert == "worse" and told.text != old.text:
        return Step("worse", with_(told), f"Worse: {text}")
    if is_reminder_due(old, now):
        return Step("reminder", with_(told), _reminder(spec, told, text or old.text, now))
    return Step("repeat", with_(replace(old, seen_at=now)), None)


def remind(spec: RoutineSpec, alerts: Alerts, now: float) -> tuple[Alerts, list[str]]:
    """Return the alerts and the reminders that are due although the tick did not mention them."""
    kept, messages = [], []
    for each in alerts:
        if not is_reminder_due(each, now):
            kept.append(each)
            continue
        seen = local_time(each.seen_at, spec.schedule.tz)
        messages.append(_reminder(spec, each, f"{each.text}\nLast confirmed: {seen}.", now))
        kept.append(replace(each, told_at=now, snoozed_until=None))
    return tuple(kept), messages


def reminder_at(alert: Alert) -> float | None:
    """Return the time from which the next tick sends a reminder, or None if none will."""
    return None if alert.acked else alert.snoozed_until or alert.told_at + _REMIND_AFTER


def is_reminder_due(alert: Alert, now: float) -> bool:
    at = reminder_at(alert)
    return at is not None and at <= now


def after_gate(state: State, reason: str, now: float) -> State:
    """Return the state after a probe skipped a tick, with a tick fired if an alert needs one.

    A precheck that finds nothing to do suggests that the problem is over, which only the agent can
    confirm. A watch that stays the same would otherwise never let a reminder go out.
    """
    if state.status != "active" or reason not in ("precheck", "unchanged"):
        return state
    may_be_over = reason == "precheck" and not all(each.rechecked for each in state.alerts)
    if not (may_be_over or any(is_reminder_due(each, now) for each in state.alerts)):
        return state
    rechecked = tuple(replace(each, rechecked=True) for each in state.alerts)
    return replace(state, alerts=rechecked, fired_at=state.fired_at or now)


# What people do


def acknowledge(routine: Routine, key: str | None) -> State:
    """Return the state in which no reminder goes out until the alert gets worse."""
    return _change(routine, key, lambda each: replace(each, acked=True, snoozed_until=None))


def snooze(routine: Routine, key: str | None, until: float) -> State:
    """Return the state in which the next reminder comes at that time."""
    return _change(routine, key, lambda each: replace(each, acked=False, snoozed_until=until))


def chosen(routine: Routine, key: str | None) -> Alerts:
    """Return the open alert with that key, or with no key all. Raises NotFoundError for none."""
    name, alerts = routine.spec.name, routine.open_alerts
    if not alerts:
        raise NotFoundError(f"{name} has no open alert.")
    if key is None:
        return alerts
    if found := find(alerts, key):
        return (found,)
    keys = [each.key for each in alerts]
    hint = suggest(normal_key(key), keys) or f" It has: {', '.join(keys)}."
    raise NotFoundError(f"{name} has no open alert {key[:100]!r}.{hint}")


def _change(routine: Routine, key: str | None, change: Callable[[Alert], Alert]) -> State:
    wanted, state = chosen(routine, key), routine.state
    return replace(state, alerts=tuple(change(a) if a in wanted else a for a in state.alerts))


# Words


def prompt_section(spec: RoutineSpec, alerts: Alerts, now: float) -> str | None:
    """Return what a tick whose agent has the `report` tool is told about alerts."""
    if not alerts:
        is_a_watch = spec.schedule.mode != "once" and not spec.traits.pursues_goal
        return _HOW_TO_OPEN if is_a_watch else None
    lines, is_due = [], False
    for each in alerts:
        since, due = local_time(each.opened_at, spec.schedule.tz), is_reminder_due(each, now)
        text = " ".join(clip(each.text, _IN_PROMPT).split())
        lines.append(f'key "{each.key}", since {since}{" (reminder due)" if due else ""}: {text}')
        is_due |= due
    listed = as_data("Open alerts, as the person last heard them", "\n".join(lines), 10**5)
    return "\n".join([listed or "", *_HOW_TO_FOLLOW_UP, *[_IF_DUE] * is_due, _IF_UNCHANGED])


def _told(key: str, text: str, opened_at: float, now: float) -> Alert:
    return Alert(key=key, text=clip(text, _KEPT), opened_at=opened_at, told_at=now, seen_at=now)


def _age(alert: Alert, now: float) -> str:
    return format_duration(now - alert.opened_at, parts=2)


def _reminder(spec: RoutineSpec, alert: Alert, text: str, now: float) -> str:
    in_chat = any(each.startswith(FRONTEND_PREFIX) for each in spec.notify)
    command = "/ack" if in_chat else "wakeful ack"
    return (
        f"Still open after {_age(alert, now)}: {text}\n\n"
        f"To stop these reminders: {command} {spec.name}"
    )
