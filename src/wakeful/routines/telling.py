"""What a person is told after a tick: results when they want them, and trouble exactly once."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.core.text import clip
from wakeful.routines.outcomes import Reading, messages
from wakeful.routines.replies import fingerprint
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Declared, Draft, Findings, State

_REPEAT_AFTER = 24 * 3600.0
_REMEMBERED_REPORTS = 3


def tell(
    spec: RoutineSpec, state: State, reading: Reading, found: Findings, *, ended: bool, now: float
) -> tuple[State, list[Draft]]:
    """The reports to send. `ended` says that this very tick ended or paused the routine."""
    # An explicit report is owed even when the tick then went wrong.
    said = messages(spec, found) if reading.succeeded else _declared(spec, found)
    finished = ended and state.status == "done"
    state, texts = _results(spec, state, said, reading, finished=finished, now=now)
    notices = []
    if reading.succeeded and state.alerted:
        state = replace(state, alerted=False)
        notices.append(f"{spec.name} is working again.")

    if ended and state.reason != "budget":  # the budget has its own notice, once for all it binds
        ending = _ending(spec, state, reading)
        if finished and texts and ending:
            texts[-1] += f"\n\n{ending}"
        elif ending:
            notices.append(ending)
    elif reading.failed and (state.streak == 1 or reading.outcome == "interrupted"):
        what = "was interrupted" if reading.outcome == "interrupted" else "is failing"
        notices.append(f"{spec.name} {what}. {reading.detail}")
    if reading.failed:
        state = replace(state, alerted=True)
    return state, [*(Draft("result", t) for t in texts), *(Draft("notice", t) for t in notices)]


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
    sent, texts = {}, []
    for each in said:
        key = fingerprint(each.key or each.text)
        last = state.sent.get(key)
        is_repeat = last is not None and now - last < _REPEAT_AFTER
        held_back = is_repeat and (spec.notify_on == "change" or each.key is not None)
        wanted = spec.notify_on in ("always", "change") or bool(each.call_id)
        if finished or (wanted and not held_back):
            texts.append(each.text)
            last = now
        if last is not None:
            sent[key] = last
    if spec.kind == "cron":
        recent = (*state.last_reports, *(clip(each.text, 1000) for each in said))
        state = replace(state, last_reports=recent[-_REMEMBERED_REPORTS:])
    return replace(state, sent=sent), texts


def _ending(spec: RoutineSpec, state: State, reading: Reading) -> str | None:
    if state.status == "paused":
        return f"{spec.name} is paused. {state.detail} To go on: wakeful resume {spec.name}"
    if spec.schedule.mode == "once":  # its result is its ending
        return f"{spec.name} failed. {reading.detail}" if reading.failed else None
    last = f" Its last tick failed. {reading.detail}" if reading.failed else ""
    return f"{spec.name} is done. {state.detail}{last}"
