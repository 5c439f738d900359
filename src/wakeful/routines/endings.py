"""When a routine ends or pauses, whether its condition was met, and the words that say so.

Only `examine` can find a condition met, and only if one tick showed every part of it.
"""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from wakeful.core.markdown import code_span
from wakeful.core.text import clip, counted, mask
from wakeful.routines.conditions import Conditions, conditions
from wakeful.routines.outcomes import Outcome, judge_says, probes_agree
from wakeful.routines.replies import says_complete
from wakeful.routines.spec import Probe, ProbeResult, RoutineSpec
from wakeful.routines.state import Evidence, ReportDraft, Routine, State, Status

_PATIENCE = 3  # judge failures, or identical turns of a goal, in a row
_QUOTED = 300
_NAMED_FILES = 20

_AGENT_SAYS = "The agent says that the task is finished."
_AGENT_ENDED = "The agent ended it."  # it may also have given up
_NOT_MET = "The condition was not met."
_NOT_SHOWN = "The condition counts as not met, since nothing showed it."


class Finding(NamedTuple):
    """What one tick showed of a routine's condition."""

    met: bool | None  # None if it showed neither
    grounds: str = ""


def examine(spec: RoutineSpec, evidence: Evidence) -> Finding:
    """Return whether the evidence shows the routine's present condition met, and by what."""
    wanted = conditions(spec)
    if wanted is None or evidence.examined is None:
        return Finding(None)
    if evidence.examined != wanted:
        return Finding(None, "It was changed while the tick ran.")
    if evidence.changed_protected:
        return Finding(False, "Protected paths were changed.")
    grounds = []
    for name, probe, result in (
        ("until-command", wanted.command, evidence.until),
        ("check", wanted.check, evidence.check),
    ):
        if probe and result is None:
            return Finding(None, f"The {name} was not run.")
        if probe and result:
            grounds.append(_probe_says(name, probe, result))
    if not probes_agree(evidence):
        return Finding(False, " ".join(grounds))
    if wanted.words is None:
        return Finding(True, " ".join(grounds))
    if (verdict := evidence.verdict) is None:
        return Finding(None, _joined(*grounds, evidence.judge_error or "The judge was not asked."))
    is_met = verdict.verdict == "done"
    found = f'The judge found this {"met" if is_met else "not met"}: "{_short(wanted.words)}".'
    return Finding(is_met, _joined(*grounds, found, judge_says(verdict)))


def is_undecided(spec: RoutineSpec, evidence: Evidence) -> bool:
    """Return whether the routine has a condition that the tick showed neither met nor unmet."""
    return conditions(spec) is not None and examine(spec, evidence).met is None


def ending(
    spec: RoutineSpec, state: State, outcome: Outcome, evidence: Evidence
) -> tuple[Status, str, str] | None:
    """Return the status, reason and detail with which the routine ends or pauses, if it does.

    The first rule that applies wins. `conclude` adds what was shown of the condition.
    """
    is_current = evidence.examined == conditions(spec)
    claims = spec.traits.agent_may_end and says_complete(evidence.result.text)
    if outcome.reason == "fatal_error":
        return "paused", "fatal_error", outcome.detail
    if outcome.succeeded and claims and is_current and probes_agree(evidence):
        return "done", "complete", _AGENT_SAYS
    if examine(spec, evidence).met:
        return "done", "until_met", ""
    if is_current and evidence.verdict and evidence.verdict.verdict == "blocked":
        return "paused", "blocked", "The judge finds that it needs a person."
    if 0 < spec.max_failures <= state.streak:
        detail = f"{state.streak} ticks in a row failed. {outcome.detail}"
        return "paused", "consecutive_failures", detail
    if spec.times and state.counted >= spec.times:
        return "done", "max_iterations_reached", f"It has had its {counted(spec.times, 'tick')}."
    if state.judge_failures >= _PATIENCE:
        return "paused", "judge_unavailable", "The judge keeps failing."
    if spec.traits.pursues_goal and state.repeats >= _PATIENCE:
        return "paused", "stalled", f"{_PATIENCE} turns gave the same reply and evidence."
    if 0 < spec.max_ticks <= state.used:
        return "paused", "max_ticks", f"It reached its cap of {counted(spec.max_ticks, 'tick')}."
    return None


def conclude(spec: RoutineSpec, state: State, evidence: Evidence, *, ended: bool) -> State:
    """Record what a tick showed of the condition. If it `ended` the routine, say so in words."""
    if conditions(spec) is None:
        return state
    is_met, grounds = examine(spec, evidence)
    if is_met is None and state.met is None and state.status != "done":
        state_met = None
    else:
        state_met = bool(is_met)  # what an earlier tick showed may no longer hold
    if not ended:
        return replace(state, met=state_met)
    unmet = "" if is_met else _NOT_SHOWN if is_met is None else _NOT_MET
    if state.status == "done":
        how = _AGENT_ENDED if unmet and state.detail == _AGENT_SAYS else state.detail
        return replace(state, met=state_met, detail=_joined(unmet, how, grounds))
    known = "" if is_met is None else unmet  # a paused routine may yet show it
    return replace(state, met=state_met, detail=_joined(state.detail, known, grounds))


def end_without_tick(spec: RoutineSpec, state: State) -> tuple[State, tuple[ReportDraft, ...]]:
    """Return the state and the notice of a routine that is done because its one tick is skipped."""
    if conditions(spec) is None:
        return state, ()
    state = replace(state, met=False, detail=_joined(_NOT_SHOWN, state.detail))
    return state, (ReportDraft("notice", final_words(spec, state)),)


def after_edit(old: Routine, spec: RoutineSpec) -> State:
    """Return the state without what was shown of a condition that has been changed."""
    state = old.state
    if conditions(spec) == conditions(old.spec):
        return state
    if state.status != "done" or conditions(spec) is None:
        return replace(state, met=None)
    return replace(state, met=False, detail=f"{_NOT_SHOWN} It was changed after the routine ended.")


def met(routine: Routine) -> bool | None:
    """Return whether the condition was shown to be met; None with no condition or no verdict yet.

    A routine that is over will get no verdict, so without one its condition is not met.
    """
    state = routine.state
    if (wanted := conditions(routine.spec)) is None:
        return None
    if state.met is not None or state.status in ("active", "paused"):
        return state.met
    return state.status == "done" and _was_shown_in_0_1_0(wanted, state)


def final_words(spec: RoutineSpec, state: State) -> str:
    """Return how a routine that is done ended: what was proved and by what, or that it was not."""
    verb = "has ended" if met(Routine(spec, state)) is False else "is done"
    return f"{spec.name} {verb}. {state.detail}"


def changed_files(state: State) -> str:
    """Return a paragraph that names the files that the routine changed, or an empty string."""
    if not (files := state.changed_files):
        return ""
    more = ", and others" if len(files) > _NAMED_FILES else ""
    return f"\n\nFiles changed: {', '.join(map(_short, files[-_NAMED_FILES:]))}{more}"


def _was_shown_in_0_1_0(wanted: Conditions, state: State) -> bool:
    """Read an ending that was stored without `met`. Then either part of a condition sufficed."""
    by_command = state.detail == "The until-command succeeded."
    if wanted.words is None:  # LOOP_COMPLETE counted only if the command succeeded too
        return by_command or state.detail == _AGENT_SAYS
    return wanted.command is None and state.reason == "until_met" and not by_command


def _probe_says(name: str, probe: Probe, result: ProbeResult) -> str:
    verb = "succeeded" if result.passed else "timed out" if result.status is None else "failed"
    command = f": {code_span(_short(mask(probe.target)))}" if probe.kind == "command" else ""
    return f"The {name} {verb}{command}."


def _short(text: str) -> str:
    return " ".join(clip(text, _QUOTED).split())


def _joined(*sentences: str) -> str:
    """Return the sentences as one text. One that ends in a command's output gets a full stop."""
    *earlier, last = [each for each in sentences if each] or [""]
    stopped = (each if each.endswith((".", '"', "!", "?")) else f"{each}." for each in earlier)
    return " ".join([*stopped, last])
