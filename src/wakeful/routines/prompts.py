"""The prompts of ticks. They are short, since every tick pays for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from wakeful.core.text import counted
from wakeful.routines.budgets import Balance, format_amount
from wakeful.routines.conditions import condition
from wakeful.routines.quoting import as_data, paragraphs
from wakeful.routines.replies import ALL_CLEAR, COMPLETE
from wakeful.routines.schedule import in_words
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.times import local_time

_OUTPUT = 8000  # characters of a probe's output
_REPLY = 4000
_NOTE = 1000
_LATE = 60  # seconds, from which a tick is told when it was due


def tick_prompt(
    spec: RoutineSpec,
    *,
    number: int,
    now: float,
    due_at: float,
    last_at: float | None,
    task: str,
    checklist: str | None = None,
    change: str | None = None,
    payloads: Sequence[str] = (),
    last_reports: Sequence[str] = (),
    alerts: str | None = None,
    last_reply: str | None = None,
    feedback: str | None = None,
    used: int = 0,
    budget: str = "",
) -> str:
    """Return the message that starts a tick. `used` is how many of `max_ticks` have gone."""
    return paragraphs(
        _heading(spec, number, now, due_at, last_at),
        " ".join(filter(None, [_ticks_left(spec, used), budget])),
        *(as_data("An earlier report of yours", report, _NOTE) for report in last_reports),
        as_data("Your last reply", last_reply, _REPLY),
        as_data("Why it is not done yet", feedback, _REPLY),
        as_data("What you watch", change, len(change or "")),
        *(as_data("An event that woke you", text, len(text)) for text in payloads),
        f"Task: {task}",
        checklist and _checklist(spec, checklist),
        _aim(spec, task),
        _guidance(spec),
        alerts,
    )


def repair_prompt(spec: RoutineSpec, *, brief: str, output: str, last_reply: str | None) -> str:
    """Return the message that gives an agent its one chance after a failed check."""
    command = f" `{spec.check.target}`" if spec.check and spec.check.kind == "command" else ""
    return paragraphs(
        brief,
        as_data("Your last reply", last_reply, _REPLY),
        as_data(f"The check{command} failed. Its output", output or "(none)", _OUTPUT),
        "Fix the cause and say what you did. The check will run once more.",
    )


def describe_now(now: float, tz: str) -> str:
    """Return a sentence such as `Now: Fri 2026-06-05 09:00 CEST (Europe/Oslo).`"""
    time = local_time(now, tz)
    return f"Now: {time}." if time.endswith(tz) else f"Now: {time} ({tz})."


def describe_budgets(balances: Iterable[Balance]) -> str:
    """Return a sentence with the least that is left in each unit. Empty if there is no budget."""
    least: dict[str, str] = {}
    for each in sorted(balances, key=lambda each: each.budget.limit - each.spent):
        unit, period = each.budget.unit, each.budget.period
        left = format_amount(unit, max(each.budget.limit - each.spent, 0))
        least.setdefault(unit, f"{left} for this {period}" if period else f"{left} in all")
    return f"Budget left: {', '.join(least.values())}." if least else ""


def _ticks_left(spec: RoutineSpec, used: int) -> str:
    if not spec.max_ticks or spec.traits.runs_once:
        return ""
    if (left := spec.max_ticks - used - 1) > 0:
        return f"At most {counted(left, 'more tick')} after this one."
    return "This is the last tick allowed, so say how things stand and what is left."


def _heading(
    spec: RoutineSpec, number: int, now: float, due_at: float, last_at: float | None
) -> str:
    tz = spec.schedule.tz
    count = f"{number} of {spec.times}" if spec.times and number <= spec.times else number
    heading = f"Tick {count}, {in_words(spec.schedule)}. {describe_now(now, tz)}"
    if abs(now - due_at) >= _LATE:
        heading += f" Due: {local_time(due_at, tz)}."
    return heading if last_at is None else f"{heading} Last tick: {local_time(last_at, tz)}."


def _checklist(spec: RoutineSpec, text: str) -> str:
    lines = [f"Checklist, as {spec.checklist} has it now:", text.strip()]
    if spec.allow_actions and "[ ]" in text:
        lines.append("If editing that file needs approval, name the finished items in your reply.")
    return "\n".join(lines)


def _aim(spec: RoutineSpec, task: str) -> str:
    lines = []
    if (aim := condition(spec)) and aim != task:
        lines.append(f"Done when: {aim}")
    if spec.until_cmd and spec.until_cmd.kind == "command":
        lead = "And when" if lines else "Done when"
        lines.append(f"{lead} this command succeeds: {spec.until_cmd.target}")
    if (workspace := spec.agent.workspace) and workspace.protect:
        lines.append(f"Do not add, change or delete: {', '.join(workspace.protect)}")
    if workspace and workspace.linked:
        lines.append(f"Your changes are committed for you, to {workspace.linked.branch}.")
    return "\n".join(lines)


def offers_marker(spec: RoutineSpec) -> bool:
    """Return whether a tick's prompt lets the agent answer with a marker."""
    return any(marker in _guidance(spec) for marker in (COMPLETE, ALL_CLEAR))


def _guidance(spec: RoutineSpec) -> str:
    if spec.traits.pursues_goal:
        return "Look at how things stand now, take the next steps, and say what is done and left."
    if spec.traits.agent_may_end:
        return (
            "Look afresh, then say briefly what you found. The next tick comes by itself, so do "
            "not wait or book a follow-up for it. Only if the task is finished, has failed for "
            f"good or no longer applies, add {COMPLETE} on a line of its own."
        )
    if spec.traits.runs_once and not spec.is_follow_up:
        return "Do this now. Your reply is delivered as it is."
    return f"Look afresh, and do this now. If there is nothing to tell, reply {ALL_CLEAR} alone."
