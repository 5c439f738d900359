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
from wakeful.routines.state import Findings
from wakeful.runtime.host import log
from wakeful.runtime.probes import run_probe
from wakeful.runtime.turning import Running, context_of
from wakeful.store import turns

_JUDGE_TIME = 600.0


async def examine(running: Running, spec: RoutineSpec, result: TurnResult) -> Findings:
    """Return what the checks and the judge find. A tick that waited for its judge asks only it."""
    if unjudged := running.turn.unjudged:
        found = replace(unjudged, judge_error=None, judge_failure=None)
        await _judge(running, spec, found)
        return found
    host, context = running.lease.host, context_of(running.terms)
    found = Findings(result=result, approval_expired=running.approval_expired)
    if running.agent and "report" in running.agent.runtime_tools and result.calls:
        stored = await host.store.read(lambda tx: turns.get(tx, running.turn.id))
        found.declared = stored.declared if stored else ()

    reading = outcomes.read_tick(spec, found)
    if reading.reason == "fatal_error" or not (reading.succeeded or reading.failed):
        return found
    if spec.check and (reading.succeeded or spec.until_cmd):
        found.check = await run_probe(host, spec, spec.check, context)
    if spec.until_cmd:
        found.until = await run_probe(host, spec, spec.until_cmd, context)

    if outcomes.read_tick(spec, found).succeeded:  # failed and empty turns are not judged
        if outcomes.may_be_all_clear(spec, found):
            found.all_clear = await _is_all_clear(running, result.text)
        await _judge(running, spec, found)
    return found


async def _judge(running: Running, spec: RoutineSpec, found: Findings) -> None:
    """Add the judge's verdict to the findings, or why there is none."""
    if (condition := prompts.condition(spec)) is None:
        return
    transcript = await running.lease.host.store.read(lambda t: turns.transcript(t, running.turn.id))
    found.evidence = _evidence(transcript)
    proven_by_command = spec.until_cmd and (spec.kind == "goal" or outcomes.probes_agree(found))
    check_failed = found.check and not found.check.passed
    if proven_by_command or check_failed or outcomes.claims_complete(spec, found):
        return
    reply = found.result.text or "\n".join(each.text for each in found.declared)
    try:
        answer = await _ask(running, *prompts.judge_prompt(condition, reply, found.evidence))
    except BudgetSpentError:
        return  # no fault of the judge's, and the next tick's gate deals with it
    except ModelError as error:
        found.judge_error, found.judge_failure = str(error), error.failure
        return
    found.verdict, found.judged = read_verdict(answer), condition
    if found.verdict is None:
        found.judge_error = f"The judge gave no verdict: {clip(answer, 200)!r}."


async def _is_all_clear(running: Running, text: str) -> bool:
    try:
        return read_all_clear(await _ask(running, *prompts.all_clear_prompt(text)))
    except (BudgetSpentError, ModelError) as error:
        log.info("The reply is reported, since the judge could not be asked: %s", error)
        return False


async def _ask(running: Running, system: str, question: str) -> str:
    from wakeful.agents.calls import ask

    agent = running.agent
    model = (agent.judge_model or agent.model) if agent else None
    if agent is None or model is None:
        raise ModelError("fatal", "There is no model to judge with.")

    def emit(event: Event) -> None:
        running.emit(event)
        agent.observe(event)

    request = Request(system, [UserMessage(question)], purpose="judge")
    clock = running.lease.host.clock
    try:
        async with clock.timeout(_JUDGE_TIME):
            answered = await ask(
                running.meter(model),
                request,
                emit=emit,
                clock=clock,
                fallback=[running.meter(each) for each in agent.fallback],
                routing=running.routing,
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
