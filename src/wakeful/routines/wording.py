"""The words for each status, outcome and reason. People read these, and JSON keeps the codes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, cast

from wakeful.routines.state import AWAITING, PROVISIONAL, Status, TickOutcome

Reason = Literal[
    # What a person or a file did
    "external_pause",
    "external_stop",
    "resumed",
    "cancelled",
    "cancelled_by_agent",
    "replaced",
    "removed",
    "pruned",
    "routine_changed",
    "parent_stopped",
    "replica_gone",
    # How a routine ends, or pauses itself
    "complete",
    "until_met",
    "max_iterations_reached",
    "max_ticks",
    "blocked",
    "stalled",
    "consecutive_failures",
    "judge_unavailable",
    "damaged",
    # Why a tick is skipped, or waits
    "outside_hours",
    "too_late",
    "empty_checklist",
    "precheck",
    "unchanged",
    "budget",
    "budget_reserved",
    "quota",
    "provider_trouble",
    "unreachable",
    "key_refused",
    "awaiting_approval",
    "awaiting_answer",
    "awaiting_event",
    "waiting",
    # Why nothing was sent
    "repeat",
    "notify_on",
    # Why a tick fails
    "failed",
    "fatal_error",
    "fatal",
    "error",
    "transient",
    "wait",
    "overflow",
    "interrupted",
    "agent_interrupted",
    "abandoned",
    "no_progress",
    "approval_expired",
    "declared_failure",
    "check_failed",
    "protected_changed",
    "empty_reply",
    "invalid_output",
    "tools_failed",
    # Why a turn ends early
    "timeout_reached",
    "max_rounds_reached",
    "token_budget_exceeded",
    "consecutive_errors_exceeded",
    "loop_detected",
    "tool_called",
    "content_matched",
    "output_limit",
    "refusal",
    "nothing_to_compact",
]

STATUSES: Mapping[Status, str] = {
    "active": "active",
    "paused": "paused",
    "done": "done",
    "stopped": "stopped",
}

OUTCOMES: Mapping[TickOutcome, str] = {
    "running": "running",
    "waiting": "waiting",
    "awaiting_approval": "awaiting approval",
    "reported": "reported",
    "quiet": "quiet",
    "skipped": "skipped",
    "missed": "missed",
    "failed": "failed",
    "stopped": "stopped",
    "interrupted": "interrupted",
}

# Each is short enough for a table's cell, and reads well in brackets after a status or an outcome.
REASONS: Mapping[Reason, str] = {
    "external_pause": "on request",
    "external_stop": "on request",
    "resumed": "just resumed",
    "cancelled": "cancelled",
    "cancelled_by_agent": "cancelled by the agent",
    "replaced": "replaced by a new one",
    "removed": "it was removed",
    "pruned": "no longer in its file",
    "routine_changed": "its settings changed",
    "parent_stopped": "its parent stopped",
    "replica_gone": "its worker is gone",
    "complete": "finished",
    "until_met": "condition met",
    "max_iterations_reached": "it ran as many times as asked",
    "max_ticks": "tick cap reached",
    "blocked": "it needs a person",
    "stalled": "no progress",
    "consecutive_failures": "too many failures in a row",
    "judge_unavailable": "the judge keeps failing",
    "damaged": "damaged",
    "outside_hours": "outside its active hours",
    "too_late": "too late to run",
    "empty_checklist": "empty checklist",
    "precheck": "the precheck found nothing to do",
    "unchanged": "nothing changed",
    "budget": "budget spent",
    "budget_reserved": "budget reserved by other calls",
    "quota": "provider's quota used up",
    "provider_trouble": "provider in trouble",
    "unreachable": "model unreachable",
    "key_refused": "key refused",
    "awaiting_approval": "awaiting approval",
    "awaiting_answer": "awaiting an answer",
    "awaiting_event": "awaiting an event",
    "waiting": "waiting",
    "repeat": "not sent again",
    "notify_on": "not sent, by --notify-on",
    "failed": "failed",
    "fatal_error": "an error that needs a person",
    "fatal": "an error that needs a person",
    "error": "an error",
    "transient": "provider in trouble",
    "wait": "the provider kept asking to wait",
    "overflow": "too much for the context window",
    "interrupted": "interrupted",
    "agent_interrupted": "the agent was cut off",
    "abandoned": "its caller went away",
    "no_progress": "it kept crashing its worker",
    "approval_expired": "nobody answered in time",
    "declared_failure": "the agent could not do it",
    "check_failed": "the check failed",
    "protected_changed": "a protected path was changed",
    "empty_reply": "empty reply",
    "invalid_output": "invalid output",
    "tools_failed": "every tool call failed",
    "timeout_reached": "out of time",
    "max_rounds_reached": "out of steps",
    "token_budget_exceeded": "out of tokens",
    "consecutive_errors_exceeded": "tool calls kept failing",
    "loop_detected": "it kept repeating itself",
    "tool_called": "it called the tool that ends it",
    "content_matched": "it wrote the text that ends it",
    "output_limit": "the reply was too long",
    "refusal": "the model refused",
    "nothing_to_compact": "too little to compact",
}


def reason_words(reason: str) -> str:
    """Return a reason in words. That of an application's own stop policy loses its underscores."""
    return REASONS.get(cast("Reason", reason)) or reason.replace("_", " ")


def status_words(status: str, reason: str | None, met: bool | None = None) -> str:
    """Return how a routine stands, such as `paused (tick cap reached)`."""
    if met is False and status in ("done", "stopped"):
        return f"{'over' if status == 'done' else status} (condition not met)"
    return _with_reason(STATUSES.get(cast("Status", status), status), reason)


def group_words(status: str) -> str:
    """Return the label for a count of routines with this status, as in "3 ended".

    `done` is shown as ended, since some of those may have left their condition unmet.
    """
    return "ended" if status == "done" else status


def outcome_words(outcome: str, reason: str | None) -> str:
    """Return how a tick or a turn went, such as `skipped (nothing changed)`."""
    if reason in AWAITING and outcome in PROVISIONAL:  # the reason says it more exactly
        return reason_words(reason)
    return _with_reason(OUTCOMES.get(cast("TickOutcome", outcome), outcome), reason)


def _with_reason(head: str, reason: str | None) -> str:
    words = reason_words(reason) if reason else head
    return head if words == head else f"{head} ({words})"
