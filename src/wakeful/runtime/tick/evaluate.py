"""What a tick's turn achieved: the checks first, since they are free, and then the judge."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.base import TurnResult
from wakeful.core.errors import BudgetSpentError, ModelError
from wakeful.core.events import Event
from wakeful.core.messages import AssistantMessage, Message, ToolResult, UserMessage
from wakeful.core.text import clip
from wakeful.models.base import Request
from wakeful.routines import outcomes, prompts
from wakeful.routines.replies import read_all_clear, read_verdict
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence
from wakeful.runtime.services import log
from wakeful.runtime.tick.probes import run_probe
from wakeful.runtime.tick.session import Session, tool_context_of
from wakeful.store import turns

_JUDGE_TIME = 600.0


async def examine(session: Session, spec: RoutineSpec, result: TurnResult) -> Evidence:
    """Return what the checks and the judge find. A tick that waited for its judge asks only it."""
    if unjudged := session.turn.unjudged:
        evidence = replace(unjudged, judge_error=None, judge_failure=None)
        await _judge(session, spec, evidence)
        return evidence
    services, tool_context = session.lease.services, tool_context_of(session.context)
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
    """Add the judge's verdict to the findings, or why there is none."""
    if (condition := prompts.condition(spec)) is None:
        return
    transcript = await session.lease.services.store.read(
        lambda t: turns.transcript(t, session.turn.id)
    )
    evidence.evidence = _evidence(transcript)
    proven_by_command = spec.until_cmd and (spec.kind == "goal" or outcomes.probes_agree(evidence))
    check_failed = evidence.check and not evidence.check.passed
    if proven_by_command or check_failed or outcomes.claims_complete(spec, evidence):
        return
    reply = evidence.result.text or "\n".join(each.text for each in evidence.declared)
    try:
        answer = await _ask(session, *prompts.judge_prompt(condition, reply, evidence.evidence))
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
        return read_all_clear(await _ask(session, *prompts.all_clear_prompt(text)))
    except (BudgetSpentError, ModelError) as error:
        log.info("The reply is reported, since the judge could not be asked: %s", error)
        return False


async def _ask(session: Session, system: str, question: str) -> str:
    from wakeful.agents.calls import ask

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


def _evidence(transcript: list[Message]) -> tuple[str, ...]:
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
