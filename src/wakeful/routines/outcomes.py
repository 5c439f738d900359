"""Reading a tick's evidence for its outcome, and for what it has to tell a person."""

from __future__ import annotations

from typing import NamedTuple

from wakeful.core.text import clip
from wakeful.routines.replies import Verdict, read_silence, says_complete, without_markers
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence, TickOutcome, ToolReport

# The stop policies that make a tick fail.
_LIMITS = {
    "timeout_reached": "The turn ran out of time.",
    "max_rounds_reached": "The turn ran out of steps.",
    "token_budget_exceeded": "The turn ran out of tokens.",
    "consecutive_errors_exceeded": "The agent's tool calls kept failing.",
    "loop_detected": "The agent kept repeating the same steps.",
}
_EXCERPT = 1000


class Outcome(NamedTuple):
    kind: TickOutcome
    reason: str | None = None
    detail: str = ""

    @property
    def failed(self) -> bool:
        return self.is_fault or self.reason == "agent_interrupted"

    @property
    def is_fault(self) -> bool:
        """Whether something went wrong. An interrupted agent counts as failed, but is no fault."""
        return self.kind == "failed"

    @property
    def succeeded(self) -> bool:
        return self.kind in ("reported", "quiet", "stopped") and self.reason != "budget"


def read_tick(spec: RoutineSpec, evidence: Evidence) -> Outcome:
    """Return the tick's outcome, from the evidence so far."""
    return _read_turn(evidence) or _read_checks(spec, evidence) or _read_reply(spec, evidence)


def _read_turn(evidence: Evidence) -> Outcome | None:
    result = evidence.result
    cause = result.error.message if result.error else ""
    kind = result.error.kind if result.error else None
    if result.outcome == "cancelled":
        return Outcome("interrupted", result.reason)
    if kind == "interrupted":
        return Outcome("interrupted", "agent_interrupted", cause)
    if kind == "wait":
        return Outcome("failed", result.reason, f"It kept asking to wait. {cause}")
    if result.outcome == "failed":
        return Outcome("failed", "fatal_error" if kind == "fatal" else result.reason, cause)
    if result.reason == "budget":
        return Outcome("stopped" if result.steps else "skipped", "budget", cause)
    if result.reason in _LIMITS:
        return Outcome("failed", result.reason, _LIMITS[result.reason])
    return None


def _read_checks(spec: RoutineSpec, evidence: Evidence) -> Outcome | None:
    for name, probe in (("check", evidence.check), ("until-command", evidence.until)):
        if probe and probe.cannot_run:
            return Outcome("failed", "fatal_error", explain(f"The {name} cannot run", probe.output))
    if evidence.changes and evidence.changes.protected:
        return Outcome("failed", "protected_changed", evidence.changes.what_to_restore())
    if evidence.approval_expired:
        return Outcome("failed", "approval_expired", "Nobody answered in time, so it was denied.")
    if failure := next((each for each in evidence.declared if each.failed), None):
        return Outcome("failed", "declared_failure", clip(failure.text, _EXCERPT))
    # A goal's check says only that the goal is not reached yet.
    if evidence.check and not evidence.check.passed and not spec.traits.pursues_goal:
        return Outcome("failed", "check_failed", explain("The check failed", evidence.check.output))
    return None


def _read_reply(spec: RoutineSpec, evidence: Evidence) -> Outcome:
    result = evidence.result
    if result.outcome == "stopped":
        return Outcome("stopped", result.reason)
    if not result.text.strip() and not evidence.declared:
        return Outcome("failed", "empty_reply", "The agent's reply was empty.")
    if messages(spec, evidence) or says_complete(result.text):
        return Outcome("reported")
    if result.calls and result.failed_calls == result.calls:
        detail = "The agent said all was well, but every one of its tool calls failed."
        return Outcome("failed", "tools_failed", detail)
    return Outcome("quiet")


def messages(spec: RoutineSpec, evidence: Evidence) -> list[ToolReport]:
    """Return what the tick has for a person: its calls to `report`, or else its reply."""
    if spec.say:
        return [ToolReport("", spec.prompt)]
    said = evidence.declared or (ToolReport("", evidence.result.text),)
    return [
        ToolReport(each.call_id, text, key=each.key)
        for each in said
        if not _is_silence(spec, evidence, each) and (text := without_markers(each.text))
    ]


def _is_silence(spec: RoutineSpec, evidence: Evidence, said: ToolReport) -> bool:
    silence = read_silence(said.text)
    if silence == "unclear" and not said.call_id:
        return spec.silence == "lenient" or evidence.all_clear
    return silence == "quiet"


def may_be_all_clear(spec: RoutineSpec, evidence: Evidence) -> bool:
    """Return whether only the judge can tell this reply from an alert."""
    asks = spec.silence == "judge" and not spec.say and not evidence.declared
    return asks and read_silence(evidence.result.text) == "unclear"


def probes_agree(evidence: Evidence) -> bool:
    """Return whether every check and until-command that ran has passed.

    None has while a protected path is changed.
    """
    probes = (evidence.check, evidence.until)
    return not evidence.changed_protected and all(probe.passed for probe in probes if probe)


def judge_says(verdict: Verdict | None) -> str:
    """Return the judge's reason, marked as the judge's, or an empty string if it gave none."""
    return f'The judge says: "{verdict.reason}"' if verdict and verdict.reason else ""


def explain(what: str, output: str) -> str:
    output = clip(output.strip(), _EXCERPT)
    return f"{what}: {output}" if output else f"{what}."
