"""Reading one tick: did it succeed, and does it have anything to say?"""

from __future__ import annotations

from typing import NamedTuple

from wakeful.core.text import clip
from wakeful.routines.replies import read_silence, says_complete, without_markers
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Declared, Findings, TickOutcome

# The stop policies that mean the turn did not get where it was going.
_LIMITS = {
    "timeout_reached": "The turn ran out of time.",
    "max_rounds_reached": "The turn ran out of steps.",
    "token_budget_exceeded": "The turn ran out of tokens.",
    "consecutive_errors_exceeded": "The agent's tool calls kept failing.",
    "loop_detected": "The agent kept repeating the same steps.",
}
_EXCERPT = 1000


class Reading(NamedTuple):
    outcome: TickOutcome
    reason: str | None = None
    detail: str = ""

    @property
    def failed(self) -> bool:
        return self.is_fault or self.reason == "agent_interrupted"

    @property
    def is_fault(self) -> bool:
        """An agent that was cut off counts as failed, but nothing is wrong with it."""
        return self.outcome == "failed"

    @property
    def succeeded(self) -> bool:
        return self.outcome in ("reported", "quiet", "stopped") and self.reason != "budget"


def read_tick(spec: RoutineSpec, found: Findings) -> Reading:
    """The tick's outcome, from as much as has been found out so far."""
    return _read_turn(found) or _read_checks(spec, found) or _read_reply(spec, found)


def _read_turn(found: Findings) -> Reading | None:
    result = found.result
    cause = result.error.message if result.error else ""
    kind = result.error.kind if result.error else None
    if result.outcome == "cancelled":
        return Reading("interrupted", result.reason)
    if kind == "interrupted":
        return Reading("interrupted", "agent_interrupted", cause)
    if kind == "wait":
        return Reading("failed", result.reason, f"It kept asking to wait. {cause}")
    if result.outcome == "failed":
        return Reading("failed", "fatal_error" if kind == "fatal" else result.reason, cause)
    if result.reason == "budget":
        return Reading("stopped" if result.steps else "skipped", "budget", cause)
    if result.reason in _LIMITS:
        return Reading("failed", result.reason, _LIMITS[result.reason])
    return None


def _read_checks(spec: RoutineSpec, found: Findings) -> Reading | None:
    for name, probe in (("check", found.check), ("until-command", found.until)):
        if probe and probe.cannot_run:
            return Reading("failed", "fatal_error", explain(f"The {name} cannot run", probe.output))
    if found.approval_expired:
        return Reading("failed", "approval_expired", "Nobody answered in time, so it was denied.")
    if failure := next((each for each in found.declared if each.failed), None):
        return Reading("failed", "declared_failure", clip(failure.text, _EXCERPT))
    # A goal's check says only that the goal is not reached yet.
    if found.check and not found.check.passed and spec.kind != "goal":
        return Reading("failed", "check_failed", explain("The check failed", found.check.output))
    return None


def _read_reply(spec: RoutineSpec, found: Findings) -> Reading:
    result = found.result
    if result.outcome == "stopped":
        return Reading("stopped", result.reason)
    if not result.text.strip() and not found.declared:
        return Reading("failed", "empty_reply", "The agent's reply was empty.")
    if messages(spec, found) or says_complete(result.text):
        return Reading("reported")
    if result.calls and result.failed_calls == result.calls:
        detail = "The agent said all was well, but every one of its tool calls failed."
        return Reading("failed", "tools_failed", detail)
    return Reading("quiet")


def messages(spec: RoutineSpec, found: Findings) -> list[Declared]:
    """What the tick has for a person. An agent that used `report` has said what it means to."""
    if spec.say:
        return [Declared("", spec.prompt)]
    said = found.declared or (Declared("", found.result.text),)
    return [
        Declared(each.call_id, text, key=each.key)
        for each in said
        if (text := without_markers(each.text)) and not _is_silence(spec, found, each)
    ]


def _is_silence(spec: RoutineSpec, found: Findings, said: Declared) -> bool:
    silence = read_silence(said.text)
    if silence == "unclear" and not said.call_id:
        return spec.silence == "lenient" or found.all_clear
    return silence == "quiet"


def may_be_all_clear(spec: RoutineSpec, found: Findings) -> bool:
    """Whether it takes the judge to tell this reply from an alert."""
    asks = spec.silence == "judge" and not spec.say and not found.declared
    return asks and read_silence(found.result.text) == "unclear"


def probes_agree(found: Findings) -> bool:
    """Whether no probe speaks against the job being finished."""
    return all(probe.passed for probe in (found.check, found.until) if probe)


def claims_complete(spec: RoutineSpec, found: Findings) -> bool:
    return spec.kind == "loop" and says_complete(found.result.text) and probes_agree(found)


def explain(what: str, output: str) -> str:
    output = clip(output.strip(), _EXCERPT)
    return f"{what}: {output}" if output else f"{what}."
