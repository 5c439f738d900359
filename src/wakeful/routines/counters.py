"""What a routine keeps of a tick: its counts, and what the next tick needs to know."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.text import clip
from wakeful.routines.conditions import has_final_report
from wakeful.routines.outcomes import Outcome, judge_says
from wakeful.routines.replies import fingerprint
from wakeful.routines.schedule import next_pace
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence, State, Tick

_KEPT = 4000  # characters of a reply, or of a check's output
_KEPT_FILES = 200


def after_tick(
    spec: RoutineSpec, state: State, tick: Tick, outcome: Outcome, evidence: Evidence
) -> State:
    """Return the state after a tick that succeeded or failed. No other tick is counted."""
    failed, text = outcome.failed, evidence.result.text
    unmet = [
        probe.output for probe in (evidence.check, evidence.until) if probe and not probe.passed
    ]
    feedback = clip("\n".join(unmet) or judge_says(evidence.verdict), _KEPT)
    if evidence.changed_protected:
        feedback = outcome.detail
    since = state.failing_since or (tick.due_at if outcome.is_fault else None)
    state = replace(
        state,
        last_at=tick.started_at,
        succeeded=state.succeeded + (not failed),
        failed=state.failed + failed,
        streak=state.streak + 1 if failed else 0,
        gate_failures=state.gate_failures + 1 if evidence.at_gate else 0,
        failing_since=since if failed else None,
        counted=state.counted + (spec.count_failed or not failed),
        used=state.used + 1,
        # An event is offered again, and its next tick must see what this one has done about it.
        half_done=bool(failed and state.waiting and (state.half_done or evidence.result.calls)),
        # A tick that broke before it said or checked anything leaves these as they were.
        last_reply=clip(text, _KEPT) or state.last_reply,
        feedback=feedback or (state.feedback if failed else None),
    )
    if failed:
        return state
    mark = fingerprint(
        "\n".join([text, *evidence.tool_results, *unmet]) if spec.traits.pursues_goal else text
    )
    same = mark == state.fingerprint
    is_waiting = evidence.verdict is not None and evidence.verdict.verdict == "wait"
    judge_failures = 0 if evidence.verdict else state.judge_failures
    return replace(
        state,
        fingerprint=mark,
        repeats=0 if is_waiting else state.repeats + 1 if same else 1,
        pace=next_pace(spec.schedule, state.pace, changed=not same),
        judge_failures=judge_failures + (evidence.judge_error is not None),
    )


def with_changed_files(spec: RoutineSpec, state: State, evidence: Evidence) -> State:
    """Add the files that a tick changed, for later judges and the final report."""
    if not (evidence.changed_files and has_final_report(spec)):
        return state
    files = tuple(dict.fromkeys((*state.changed_files, *evidence.changed_files)))
    return replace(state, changed_files=files[-_KEPT_FILES:])


def after_nothing_to_do(state: State) -> State:
    """Return the state without the failures of its gates. Those of its agent still count."""
    streak = state.streak - state.gate_failures
    return replace(state, streak=streak, gate_failures=0, failing_since=None)
