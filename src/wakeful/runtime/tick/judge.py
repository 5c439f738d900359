"""Asking the judge, in stage 5: whether a condition is met, or whether a reply is an all-clear."""

from __future__ import annotations

from collections.abc import Sequence

from wakeful.agents.model_calls import ask
from wakeful.core.errors import BudgetSpentError, ModelError, UsageError
from wakeful.core.events import Event
from wakeful.core.logs import log
from wakeful.core.messages import UserMessage
from wakeful.core.text import clip
from wakeful.models.base import Model, Request
from wakeful.routines import judging
from wakeful.routines.judging import CallMade, Observed, Question
from wakeful.routines.replies import read_all_clear, read_verdict
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence
from wakeful.routines.watches import as_watched
from wakeful.runtime.tick.gates import read_checklist
from wakeful.runtime.tick.session import Session
from wakeful.store import routines

_JUDGE_TIME = 600.0


async def add_verdict(
    session: Session,
    spec: RoutineSpec,
    condition: str,
    evidence: Evidence,
    calls: Sequence[CallMade],
) -> None:
    """Add the judge's verdict to the evidence, or why there is none."""
    observed = await _observed(session, spec, calls)
    try:
        window = _model(session).context_window
        question = judging.judge_question(spec, condition, evidence, observed, window=window)
        answer = await _ask_constrained(session, question)
        if answer is None or read_verdict(answer) is None:
            answer = await _ask(session, _request(question, constrained=False))
    except BudgetSpentError:
        return  # the judge has not failed, and the next tick's gate reports the budget
    except ModelError as error:
        evidence.judge_error, evidence.judge_failure = str(error), error.failure
        return
    evidence.verdict = read_verdict(answer)
    if evidence.verdict is None:
        evidence.judge_error = f"The judge gave no verdict: {clip(answer, 200)!r}."


async def is_all_clear(session: Session, text: str) -> bool:
    """Return whether the judge finds that the text needs nobody. Without an answer, it does."""
    question = judging.all_clear_question(text)
    try:
        if (answer := await _ask_constrained(session, question)) is None:
            answer = await _ask(session, _request(question, constrained=False))
    except (BudgetSpentError, ModelError) as error:
        log.info("The reply is reported, since the judge could not be asked: %s", error)
        return False
    return read_all_clear(answer)


async def _observed(session: Session, spec: RoutineSpec, calls: Sequence[CallMade]) -> Observed:
    turn, name = session.turn, spec.name
    routine = await session.lease.services.store.read(lambda tx: routines.get(tx, name))
    watched = None if turn.watched is None else as_watched(turn.watched)
    try:
        checklist = (
            await read_checklist(spec.checklist, spec.agent.workspace) if spec.checklist else None
        )
    except UsageError as error:
        checklist = str(error)
    return Observed(
        calls=None if session.agent and session.agent.outside else calls,
        changed_earlier=routine.state.changed_files if routine else (),
        watched=(watched.text or "(empty)") if watched else None,
        change=watched.change if watched else None,
        payloads=turn.payloads,
        checklist=checklist,
    )


async def _ask_constrained(session: Session, question: Question) -> str | None:
    """Return the answer, or None if the request is rejected, as some servers do with a schema."""
    try:
        return await _ask(session, _request(question, constrained=True))
    except ModelError as error:
        if error.failure.kind != "error" or not error.refused:
            raise
        log.info("The judge is asked again, without an output schema: %s", error)
        return None


def _request(question: Question, *, constrained: bool) -> Request:
    text, schema = (question.text, question.schema) if constrained else (question.again(), None)
    return Request(question.system, [UserMessage(text)], purpose="judge", output_schema=schema)


def _model(session: Session) -> Model:
    if model := session.agent and (session.agent.judge_model or session.agent.model):
        return model
    raise ModelError("fatal", "There is no model to judge with.")


async def _ask(session: Session, request: Request) -> str:
    model, agent, clock = _model(session), session.agent, session.lease.services.clock
    assert agent

    def emit(event: Event) -> None:
        session.emit(event)
        agent.observe(event)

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
        raise ModelError("transient", "The judge did not answer in time.") from None
