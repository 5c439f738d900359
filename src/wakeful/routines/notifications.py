"""What a person is told after a tick: results when they want them, and trouble exactly once."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.text import clip
from wakeful.routines import endings, sending
from wakeful.routines.conditions import conditions
from wakeful.routines.outcomes import Outcome, messages
from wakeful.routines.schedule import period
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence, ReportDraft, Routine, State, Tick, ToolReport

_DAY = 86400.0
_QUOTED_TASK = 2000


def tell(
    spec: RoutineSpec,
    state: State,
    tick: Tick,
    outcome: Outcome,
    evidence: Evidence,
    *,
    ended: bool,
    now: float,
) -> tuple[State, list[ReportDraft]]:
    """Return the next state and the reports. `ended` says that this tick ended or paused it."""
    said = _said(spec, outcome, evidence)
    finished = ended and state.status == "done"
    state, results = sending.results(
        Routine(spec, state), tick, said, now, succeeded=outcome.succeeded, finished=finished
    )
    notices: list[ReportDraft] = []
    if outcome.succeeded:
        state, notices = recovery(spec, state)

    # A budget for life has its own notice of the pause, once for all that it binds.
    is_told = state.reason == "budget" and not (evidence.spent and evidence.spent.budget.period)
    if ended and not is_told:
        ending = _ending(spec, state, outcome, withheld=bool(said and not results))
        if finished and results and ending:
            # An unmet condition comes first, since the agent's own words may claim success.
            last = results[-1].text
            parts = (ending, last) if state.met is False else (last, ending)
            results[-1] = replace(results[-1], text="\n\n".join(parts))
        elif ending:
            notices.append(ReportDraft("notice", ending))
    elif outcome.is_fault and not state.failure_told:
        notices.append(ReportDraft("notice", f"{spec.name} is failing. {outcome.detail}"))
    elif outcome.failed and not outcome.is_fault:
        notices.append(ReportDraft("notice", f"{spec.name} was interrupted. {outcome.detail}"))
    if notices and outcome.failed and evidence.result.error and evidence.result.error.is_trouble:
        task = f"Its task was: {clip(spec.prompt, _QUOTED_TASK)}"
        notices[-1] = ReportDraft("notice", f"{notices[-1].text}\n\n{task}")
    if outcome.is_fault:
        state = replace(state, alerted=True, failure_told=True)
    return state, [*results, *notices]


def recovery(spec: RoutineSpec, state: State) -> tuple[State, list[ReportDraft]]:
    """Return the notice that it works again, if a person was told of the trouble."""
    if state.streak or not state.alerted:
        return state, []
    notice = ReportDraft("notice", f"{spec.name} is working again.")
    return replace(state, alerted=False, failure_told=False), [notice]


def missed(
    before: Routine, state: State, tick: Tick, detail: str
) -> tuple[State, list[ReportDraft]]:
    """Return the notice of a missed slot. A frequent routine gets one only for two in a row."""
    name = before.spec.name
    if (period(before.spec.schedule, tick.due_at) or 0) >= _DAY:
        text = f"{name} was missed. {detail} To run it: wakeful fire {name}"
        return state, [ReportDraft("notice", text)]
    if before.state.reason == "too_late" and not state.alerted:
        return replace(state, alerted=True), [overdue(name, "two ticks in a row were missed")]
    return state, []


def overdue(name: str, cause: str) -> ReportDraft:
    return ReportDraft("notice", f"{name} is overdue: {cause}. To see why: wakeful why {name}")


def _said(spec: RoutineSpec, outcome: Outcome, evidence: Evidence) -> list[ToolReport]:
    """Return what the tick has for a person. A call of `report` counts even if the tick failed."""
    if evidence.declared:
        return [each for each in evidence.declared if not each.failed]
    return messages(spec, evidence) if outcome.succeeded else []


def _ending(spec: RoutineSpec, state: State, outcome: Outcome, *, withheld: bool) -> str | None:
    workspace = spec.agent.workspace  # a worktree's diffstat names the files already
    files = "" if workspace and workspace.linked else endings.changed_files(state)
    if state.status == "paused":
        cause = state.detail if state.detail.endswith((".", '"')) else f"{state.detail}."
        return f"{spec.name} is paused. {cause} To go on: wakeful resume {spec.name}{files}"
    if spec.schedule.mode == "once" and not (withheld or conditions(spec)):  # its result ends it
        return f"{spec.name} failed. {outcome.detail}" if outcome.failed else None
    last = f" Its last tick failed. {outcome.detail}" if outcome.failed else ""
    return f"{endings.final_words(spec, state)}{last}{files}"
