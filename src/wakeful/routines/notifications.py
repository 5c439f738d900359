"""What a person is told after a tick: results when they want them, and trouble exactly once."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.text import clip
from wakeful.routines.outcomes import Outcome, messages
from wakeful.routines.replies import fingerprint
from wakeful.routines.schedule import period
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence, ReportDraft, Routine, State, Tick, ToolReport

_DAY = 86400.0
_REMEMBERED_REPORTS = 3
_QUOTED_TASK = 2000


def tell(
    spec: RoutineSpec,
    state: State,
    outcome: Outcome,
    evidence: Evidence,
    *,
    ended: bool,
    now: float,
) -> tuple[State, list[ReportDraft]]:
    """The reports to send. `ended` says that this very tick ended or paused the routine."""
    # An explicit report is owed even when the tick then went wrong.
    said = messages(spec, evidence) if outcome.succeeded else _declared(spec, evidence)
    finished = ended and state.status == "done"
    state, texts = _results(spec, state, said, outcome, finished=finished, now=now)
    notices: list[ReportDraft] = []
    if outcome.succeeded:
        state, notices = recovery(spec, state)

    # A budget for life has its own notice of the pause, once for all that it binds.
    is_told = state.reason == "budget" and not (evidence.spent and evidence.spent.budget.period)
    if ended and not is_told:
        ending = _ending(spec, state, outcome, withheld=bool(said and not texts))
        if finished and texts and ending:
            texts[-1] += f"\n\n{ending}"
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
    return state, [*(ReportDraft("result", text) for text in texts), *notices]


def recovery(spec: RoutineSpec, state: State) -> tuple[State, list[ReportDraft]]:
    """Whoever was told of the trouble hears that it is over."""
    if state.streak or not state.alerted:
        return state, []
    notice = ReportDraft("notice", f"{spec.name} is working again.")
    return replace(state, alerted=False, failure_told=False), [notice]


def missed(
    before: Routine, state: State, tick: Tick, detail: str
) -> tuple[State, list[ReportDraft]]:
    """One miss of a frequent routine is a laptop's nap. Two running may be the start of many."""
    name = before.spec.name
    if (period(before.spec.schedule, tick.due_at) or 0) >= _DAY:
        text = f"{name} was missed. {detail} To run it: wakeful fire {name}"
        return state, [ReportDraft("notice", text)]
    if before.state.reason == "too_late" and not state.alerted:
        return replace(state, alerted=True), [overdue(name, "two ticks in a row were missed")]
    return state, []


def overdue(name: str, cause: str) -> ReportDraft:
    return ReportDraft("notice", f"{name} is overdue: {cause}. To see why: wakeful why {name}")


def _declared(spec: RoutineSpec, evidence: Evidence) -> list[ToolReport]:
    wanted = {each.call_id for each in evidence.declared if not each.failed}
    return [each for each in messages(spec, evidence) if each.call_id in wanted]


def _results(
    spec: RoutineSpec,
    state: State,
    said: list[ToolReport],
    outcome: Outcome,
    *,
    finished: bool,
    now: float,
) -> tuple[State, list[str]]:
    if not said and not outcome.succeeded:
        return state, []
    is_wanted = spec.notify_on in ("always", "change") or (finished and spec.notify_on == "end")
    sent, texts = {}, []
    for each in said:
        key = fingerprint(each.key or each.text)
        last = state.sent.get(key)
        is_repeat = last is not None and now - last < _DAY
        held_back = is_repeat and (spec.notify_on == "change" or each.key is not None)
        if (is_wanted or each.call_id) and not held_back:
            texts.append(each.text)
            last = now
        if last is not None:
            sent[key] = last
    if spec.traits.starts_empty:
        recent = (*state.last_reports, *(clip(each.text, 1000) for each in said))
        state = replace(state, last_reports=recent[-_REMEMBERED_REPORTS:])
    return replace(state, sent=sent), texts


def _ending(spec: RoutineSpec, state: State, outcome: Outcome, *, withheld: bool) -> str | None:
    if state.status == "paused":
        cause = state.detail.removesuffix(".")
        return f"{spec.name} is paused. {cause}. To go on: wakeful resume {spec.name}"
    if spec.schedule.mode == "once" and not withheld:  # its result is its ending
        return f"{spec.name} failed. {outcome.detail}" if outcome.failed else None
    last = f" Its last tick failed. {outcome.detail}" if outcome.failed else ""
    return f"{spec.name} is done. {state.detail}{last}"
