"""Step 5: what a tick's turn achieved. The checks come first, since they are free."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.base import TurnResult
from wakeful.agents.model_calls import ask
from wakeful.core.errors import BudgetSpentError, ModelError
from wakeful.core.events import Event
from wakeful.core.interrupts import Interrupt
from wakeful.core.logs import log
from wakeful.core.messages import AssistantMessage, Message, ToolResult, UserMessage
from wakeful.core.text import clip
from wakeful.models.base import Request
from wakeful.routines import conditions, judging, outcomes
from wakeful.routines.replies import read_all_clear, read_verdict
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence
from wakeful.runtime.tick.probes import run_probe
from wakeful.runtime.tick.session import Session
from wakeful.runtime.transactions import parking
from wakeful.store import turns

_JUDGE_TIME = 600.0


async def evaluate(session: Session, result: TurnResult) -> Evidence:
    """Return what a tick's checks and judge find. A turn that is about to be parked has neither."""
    if session.spec is None or result.held or parking.may_pass(result.error):
        return Evidence(result=result)
    try:
        async with session.lease.cancellable():
            return await _gather(session, session.spec, result)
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


async def _gather(session: Session, spec: RoutineSpec, result: TurnResult) -> Evidence:
    """Return what the checks and the judge find. A tick that waited for its judge asks only it."""
    if unjudged := session.turn.unjudged:
        evidence = replace(unjudged, judge_error=None, judge_failure=None)
        await _judge(session, spec, evidence)
        return evidence
    services, tool_context = session.lease.services, session.context.for_tools
    evidence = Evidence(result=result, approval_expired=session.approval_expired)
    if session.agent and "report" in session.agent.runtime_tools and result.calls:
        stored = await services.store.read(lambda tx: turns.get(tx, session.turn.id))
        evidence.declared = stored.declared if stored else ()

    outcome = outcomes.read_tick(spec, evidence)
    if outcome.reason == "fatal_error" or not (outcome.succeeded or outcome.failed):
        return evidence
    if spec.check and (outcome.succeeded or spec.until_cmd):
        evidence.check = await run_probe(services, spec, spec.check, tool_context)
    if spec.until_cmd:
        evidence.until = await run_probe(services, spec, spec.until_cmd, tool_context)

    if outcomes.read_tick(spec, evidence).succeeded:  # failed and empty turns are not judged
        if outcomes.may_be_all_clear(spec, evidence):
            evidence.all_clear = await _is_all_clear(session, result.text)
        await _judge(session, spec, evidence)
    return evidence


async def _judge(session: Session, spec: RoutineSpec, evidence: Evidence) -> None:
    """Add the judge's verdict to the evidence, or why there is none."""
    if (condition := conditions.condition(spec)) is None:
        return
    transcript = await session.lease.services.store.read(
        lambda t: turns.transcript(t, session.turn.id)
    )
    evidence.tool_results = _tool_results(transcript)
    proven_by_command = spec.until_cmd and (
        spec.traits.pursues_goal or outcomes.probes_agree(evidence)
    )
    check_failed = evidence.check and not evidence.check.passed
    if proven_by_command or check_failed or outcomes.claims_complete(spec, evidence):
        return
    reply = evidence.result.text or "\n".join(each.text for each in evidence.declared)
    try:
        answer = await _ask(session, *judging.judge_prompt(condition, reply, evidence.tool_results))
    except BudgetSpentError:
        return  # no fault of the judge's, and the next tick's gate deals with it
    except ModelError as error:
        evidence.judge_error, evidence.judge_failure = str(error), error.failure
        return
    evidence.verdict, evidence.judged = read_verdict(answer), condition
    if evidence.verdict is None:
        evidence.judge_error = f"The judge gave no verdict: {clip(answer, 200)!r}."


async def _is_all_clear(session: Session, text: str) -> bool:
    try:
        return read_all_clear(await _ask(session, *judging.all_clear_prompt(text)))
    except (BudgetSpentError, ModelError) as error:
        log.info("The reply is reported, since the judge could not be asked: %s", error)
        return False


async def _ask(session: Session, system: str, question: str) -> str:
    agent = session.agent
    model = (agent.judge_model or agent.model) if agent else None
    if agent is None or model is None:
        raise ModelError("fatal", "There is no model to judge with.")

    def emit(event: Event) -> None:
        session.emit(event)
        agent.observe(event)

    request = Request(system, [UserMessage(question)], purpose="judge")
    clock = session.lease.services.clock
    try:
        async with clock.timeout(_JUDGE_TIME):
            answered = await ask(
                session.meter(model),
                request,
                emit=emit,
                clock=clock,
                fallback=[session.meter(each) for each in agent.fallback],
                routing=session.routing,
            )
            return answered.text
    except TimeoutError:
        raise ModelError("transient", "It did not answer in time.") from None


def _tool_results(transcript: list[Message]) -> tuple[str, ...]:
    calls = {
        call.id: call.arguments
        for message in transcript
        if isinstance(message, AssistantMessage)
        for call in message.calls
    }
    return tuple(
        f"{each.name}({clip(calls[each.call_id], 200)}) "
        f"{'failed' if each.is_error else 'gave'}: {each.text}"
        for each in transcript
        if isinstance(each, ToolResult)
    )
