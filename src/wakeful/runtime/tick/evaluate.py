"""Stage 5: what a tick's turn achieved. The checks come first, since they are free."""

from __future__ import annotations

import os

from msgspec.structs import replace

from wakeful.agents.base import TurnResult
from wakeful.agents.build import tool_verdicts
from wakeful.agents.spec import RUNTIME_TOOLS
from wakeful.core.errors import WakefulError
from wakeful.core.interrupts import Interrupt
from wakeful.core.messages import AssistantMessage, ToolResult
from wakeful.core.text import clip
from wakeful.models.decoding import parse_arguments
from wakeful.routines import outcomes
from wakeful.routines.conditions import conditions, has_final_report
from wakeful.routines.file_changes import FileChanges
from wakeful.routines.judging import CallMade
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence
from wakeful.runtime.tick import judge
from wakeful.runtime.tick.probes import run_probe
from wakeful.runtime.tick.session import Session
from wakeful.runtime.transactions import parking
from wakeful.store import turns

_FILE_WRITERS = ("write_file", "edit_file")
_COMPARED = 200_000  # characters of a call, in telling whether a goal has stalled


async def evaluate(session: Session, result: TurnResult, changes: FileChanges | None) -> Evidence:
    """Return what a tick's checks and judge find. A turn that is about to be parked has neither."""
    if session.spec is None or result.held or parking.may_pass(result.error):
        return Evidence(result=result)
    try:
        async with session.lease.cancellable():
            return await _gather(session, session.spec, result, changes)
    except Interrupt:  # the turn's work is done and paid for, so it is kept
        return Evidence(result=replace(result, outcome="cancelled", reason="cancelled"))


def needs_repair(session: Session, evidence: Evidence) -> bool:
    """Return whether the agent gets its one more try after a failed check.

    A goal gets none, since its next tick is that try.
    """
    check, result = evidence.check, evidence.result
    if session.spec is None or check is None or check.passed or check.cannot_run:
        return False
    is_first_try = session.turn.unchecked is None
    has_answered = result.outcome == "completed" and result.steps > 0
    return is_first_try and has_answered and not session.spec.traits.pursues_goal


async def _gather(
    session: Session, spec: RoutineSpec, result: TurnResult, changes: FileChanges | None
) -> Evidence:
    """Return what the checks and the judge find. A tick that waited for its judge asks only it."""
    if unjudged := session.turn.unjudged:
        evidence = replace(unjudged, judge_error=None, judge_failure=None)
        await _judge(session, spec, evidence, await _calls(session))
        return evidence
    services = session.lease.services
    evidence = Evidence(result=result, approval_expired=session.approval_expired, changes=changes)
    if session.agent and "report" in session.agent.runtime_tools and result.calls:
        stored = await services.store.read(lambda tx: turns.get(tx, session.turn.id))
        evidence.declared = stored.declared if stored else ()

    outcome = outcomes.read_tick(spec, evidence)
    is_needed = outcome.kind == "quiet" or has_final_report(spec)
    calls = await _calls(session) if result.calls and is_needed else []
    # Without a snapshot, only what the file tools wrote is known.
    evidence.changed_files = tuple(changes.files) if changes and changes.files else _written(calls)
    if outcome.kind == "quiet":
        evidence.nothing_checked = await _why_nothing_was_checked(session, spec, calls)
    if outcome.reason == "fatal_error" or not (outcome.succeeded or outcome.failed):
        return evidence

    evidence.examined = conditions(spec)
    if spec.check and (outcome.succeeded or spec.until_cmd):
        evidence.check = await run_probe(services, spec, spec.check, session.context.for_tools)
    if spec.until_cmd:
        evidence.until = await run_probe(services, spec, spec.until_cmd, session.context.for_tools)
    if evidence.check or evidence.until:
        outcome = outcomes.read_tick(spec, evidence)

    if outcome.succeeded:  # failed and empty turns are not judged
        if outcomes.may_be_all_clear(spec, evidence):
            evidence.all_clear = await judge.is_all_clear(session, result.text)
        if evidence.all_clear and not result.calls:
            evidence.nothing_checked = await _why_nothing_was_checked(session, spec, calls)
        await _judge(session, spec, evidence, calls)
    return evidence


async def _judge(
    session: Session, spec: RoutineSpec, evidence: Evidence, calls: list[CallMade]
) -> None:
    """Ask the judge about a condition in words, unless a probe has already shown it unmet."""
    if evidence.examined is None:
        return
    evidence.tool_results = tuple(each.describe(_COMPARED) for each in calls)
    if evidence.examined.words and outcomes.probes_agree(evidence):
        await judge.add_verdict(session, spec, evidence.examined.words, evidence, calls)


async def _calls(session: Session) -> list[CallMade]:
    """Return the turn's calls that have a result, oldest first."""
    store = session.lease.services.store
    transcript = await store.read(lambda tx: turns.transcript(tx, session.turn.id))
    arguments = {
        call.id: call.arguments
        for message in transcript
        if isinstance(message, AssistantMessage)
        for call in message.calls
    }
    return [
        CallMade(each.name, arguments[each.call_id], each.text, each.is_error)
        for each in transcript
        if isinstance(each, ToolResult)
    ]


def _written(calls: list[CallMade]) -> tuple[str, ...]:
    """Return the paths that the file tools wrote to."""
    writes = (each for each in calls if each.name in _FILE_WRITERS and not each.failed)
    paths = ((parse_arguments(each.arguments) or {}).get("path") for each in writes)
    return tuple(dict.fromkeys(os.path.normpath(path) for path in paths if isinstance(path, str)))


async def _why_nothing_was_checked(
    session: Session, spec: RoutineSpec, calls: list[CallMade]
) -> str | None:
    """Return why a quiet reply rests on nothing, or None if the agent may have seen something."""
    agent, turn = session.agent, session.turn
    was_shown_something = turn.watched is not None or turn.payloads or spec.check
    has_looked = any(each.name not in RUNTIME_TOOLS for each in calls)
    if agent is None or agent.outside or was_shown_something or has_looked:
        return None
    try:
        verdicts = await tool_verdicts(agent, may_act=spec.allow_actions)
    except WakefulError as error:
        return f"Nothing was checked. {error}"
    if not verdicts:
        return "Nothing was checked: the agent has no tool to look with."
    text = "Nothing was checked: the agent called no tool to look with."
    if withheld := [name for name, verdict in verdicts.items() if verdict == "deny"]:
        why = "by its rules" if spec.allow_actions else "since it may only read"
        how = "" if spec.allow_actions else " See --read-only and --allow-actions."
        text += f" Withheld, {why}: {clip(', '.join(withheld), 300)}.{how}"
    return text
