"""When a routine ends or pauses after a tick."""

from __future__ import annotations

from wakeful.core.text import counted
from wakeful.routines.conditions import condition
from wakeful.routines.outcomes import Outcome, claims_complete, probes_agree
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence, State, Status

_PATIENCE = 3  # judge failures, or identical turns of a goal, in a row


def ending(
    spec: RoutineSpec, state: State, outcome: Outcome, evidence: Evidence
) -> tuple[Status, str, str] | None:
    """Why the routine goes no further, if so. The first rule that applies wins."""
    verdict = evidence.verdict
    if outcome.reason == "fatal_error":
        return "paused", "fatal_error", outcome.detail
    if outcome.succeeded and claims_complete(spec, evidence):
        return "done", "complete", "The agent says that the task is finished."
    if evidence.until and probes_agree(evidence):
        return "done", "until_met", "The until-command succeeded."
    if verdict and verdict.verdict == "done" and evidence.judged == condition(spec):
        return "done", "until_met", verdict.reason or "The condition is met."
    if verdict and verdict.verdict == "blocked":
        return "paused", "blocked", verdict.reason or "The condition cannot be met."
    if 0 < spec.max_failures <= state.streak:
        detail = f"{state.streak} ticks in a row failed. {outcome.detail}"
        return "paused", "consecutive_failures", detail
    if spec.times and state.counted >= spec.times:
        return "done", "max_iterations_reached", f"It has had its {counted(spec.times, 'tick')}."
    if state.judge_failures >= _PATIENCE:
        return "paused", "judge_unavailable", f"The judge keeps failing. {evidence.judge_error}"
    if spec.traits.pursues_goal and state.repeats >= _PATIENCE:
        return "paused", "stalled", f"{_PATIENCE} turns gave the same reply and evidence."
    if 0 < spec.max_ticks <= state.used:
        return "paused", "max_ticks", f"It reached its cap of {counted(spec.max_ticks, 'tick')}."
    return None
