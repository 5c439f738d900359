"""What a person is told after a tick: results when they want them, and trouble exactly once."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.text import clip
from wakeful.routines.outcomes import Reading, messages
from wakeful.routines.replies import fingerprint
from wakeful.routines.schedule import period
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Declared, Draft, Findings, Routine, State, Tick

_DAY = 86400.0
_REMEMBERED_REPORTS = 3
_QUOTED_TASK = 2000


def tell(
    spec: RoutineSpec, state: State, reading: Reading, found: Findings, *, ended: bool, now: float
) -> tuple[State, list[Draft]]:
    """The reports to send. `ended` says that this very tick ended or paused the routine."""
    # An explicit report is owed even when the tick then went wrong.
    said = messages(spec, found) if reading.succeeded else _declared(spec, found)
    finished = ended and state.status == "done"
    state, texts = _results(spec, state, said, reading, finished=finished, now=now)
    notices: list[Draft] = []
    if reading.succeeded:
        state, notices = recovery(spec, state)

    # A budget for life has its own notice of the pause, once for all that it binds.
    is_told = state.reason == "budget" and not (found.spent and found.spent.budget.period)
    if ended and not is_told:
        ending = _ending(spec, state, reading, withheld=bool(said and not texts))
        if finished and texts and ending:
            texts[-1] += f"\n\n{ending}"
        elif ending:
            notices.append(Draft("notice", ending))
    elif reading.is_fault and not state.failure_told:
        notices.append(Draft("notice", f"{spec.name} is failing. {reading.detail}"))
    elif reading.failed and not reading.is_fault:
        notices.append(Draft("notice", f"{spec.name} was interrupted. {reading.detail}"))
    if notices and reading.failed and found.result.error and found.result.error.is_trouble:
        task = f"Its task was: {clip(spec.prompt, _QUOTED_TASK)}"
        notices[-1] = Draft("notice", f"{notices[-1].text}\n\n{task}")
    if reading.is_fault:
        state = replace(state, alerted=True, failure_told=True)
    return state, [*(Draft("result", text) for text in texts), *notices]


def recovery(spec: RoutineSpec, state: State) -> tuple[State, list[Draft]]:
    """Whoever was told of the trouble hears that it is over."""
    if state.streak or not state.alerted:
        return state, []
    notice = Draft("notice", f"{spec.name} is working again.")
    return replace(state, alerted=False, failure_told=False), [notice]


def missed(before: Routine, state: State, tick: Tick, detail: str) -> tuple[State, list[Draft]]:
    """One miss of a frequent routine is a laptop's nap. Two running may be the start of many."""
    name = before.spec.name
    if (period(before.spec.schedule, tick.due_at) or 0) >= _DAY:
        text = f"{name} was missed. {detail} To run it: wakeful fire {name}"
        return state, [Draft("notice", text)]
    if before.state.reason == "too_late" and not state.alerted:
        return replace(state, alerted=True), [overdue(name, "two ticks in a row were missed")]
    return state, []


def overdue(name: str, cause: str) -> Draft:
    return Draft("notice", f"{name} is overdue: {cause}. To see why: wakeful why {name}")


def _declared(spec: RoutineSpec, found: Findings) -> list[Declared]:
    wanted = {each.call_id for each in found.declared if not each.failed}
    return [each for each in messages(spec, found) if each.call_id in wanted]


def _results(
    spec: RoutineSpec,
    state: State,
    said: list[Declared],
    reading: Reading,
    *,
    finished: bool,
    now: float,
) -> tuple[State, list[str]]:
    if not said and not reading.succeeded:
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
    if spec.kind == "cron":
        recent = (*state.last_reports, *(clip(each.text, 1000) for each in said))
        state = replace(state, last_reports=recent[-_REMEMBERED_REPORTS:])
    return replace(state, sent=sent), texts


def _ending(spec: RoutineSpec, state: State, reading: Reading, *, withheld: bool) -> str | None:
    if state.status == "paused":
        cause = state.detail.removesuffix(".")
        return f"{spec.name} is paused. {cause}. To go on: wakeful resume {spec.name}"
    if spec.schedule.mode == "once" and not withheld:  # its result is its ending
        return f"{spec.name} failed. {reading.detail}" if reading.failed else None
    last = f" Its last tick failed. {reading.detail}" if reading.failed else ""
    return f"{spec.name} is done. {state.detail}{last}"
