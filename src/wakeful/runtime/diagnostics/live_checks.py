"""`doctor --live`: one small exchange with each model in use, and a report to each destination.

Nothing here is stored, so the calls count against no budget and a failed report is not retried.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from wakeful.agents.agent import Agent
from wakeful.agents.base import TurnResult
from wakeful.agents.spec import AgentSpec
from wakeful.agents.stop_policies import MaxRounds, Timeout
from wakeful.core.clock import to_datetime
from wakeful.core.codec import new_id
from wakeful.core.errors import Refused, UsageError
from wakeful.core.messages import Usage
from wakeful.core.text import mask, some
from wakeful.models.base import Model, ModelSpec
from wakeful.models.resolve import open_model
from wakeful.routines.budgets import format_amount
from wakeful.runtime.control.create import default_agent
from wakeful.runtime.delivery.destinations import Sender
from wakeful.runtime.delivery.outbox import Outbox
from wakeful.runtime.diagnostics.doctor import Finding, Survey
from wakeful.runtime.services import Services
from wakeful.store.outbox import Report

_MODEL, _REPORT = "live_model", "live_report"
_CALLS = 2  # one that calls the tool, and one that reads its result
_MAX_OUTPUT = 2048  # leaves room for a model that reasons first
_INPUT_ESTIMATE = 700  # tokens for a call, with the tool instructions that vendors add
_TIME_LIMIT = 180.0
_SENDS_AT_ONCE = 8
_PROMPT = "Call the get_code tool, then tell me the code that it returned."
_TEXT = "This is a test report from `wakeful doctor --live`. Reports can reach you here."
_ANOTHER_MODEL = "Choose another model with --model or WAKEFUL_MODEL."


@dataclass
class _Plan:
    """What will be tried, and findings about what cannot be."""

    models: list[tuple[Model, list[str]]] = field(default_factory=list)  # each with who uses it
    destinations: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


async def live_checks(
    services: Services, survey: Survey, announce: Callable[[str], object] | None
) -> list[Finding]:
    """Try every model and destination, after telling `announce` what will be spent and sent."""
    plan = _Plan()
    _plan_models(plan, services, survey)
    _plan_destinations(plan, services, survey)
    if announce:
        announce("\n".join(_describe(plan)))
    async with asyncio.TaskGroup() as tasks:
        tried = [tasks.create_task(_try_model(services, *each)) for each in plan.models]
        sent = tasks.create_task(_try_destinations(services, plan.destinations))
    found = [*(each.result() for each in tried), *sent.result(), *plan.findings]
    return sorted(found, key=lambda each: each.check)


# The plan


def _plan_models(plan: _Plan, services: Services, survey: Survey) -> None:
    users: dict[ModelSpec, list[str]] = {}
    outside = list(survey.outside)
    for name, agent in services.registry.given.items():
        if not isinstance(agent, Agent):
            outside.append(f"the agent {name!r}")
            continue
        for model in filter(None, (agent.model, *agent.fallback, agent.judge_model)):
            if not any(model is planned for planned, _ in plan.models):
                plan.models.append((model, [f"the agent {name!r}"]))
    if not services.registry.given:
        users = {spec: ["new routines"] for spec in _defaults(plan, services, survey).models}
    for spec, names in survey.models_in_use.items():
        users.setdefault(spec, []).extend(names)
    for spec, names in users.items():
        try:
            plan.models.append(
                (open_model(spec, read_timeout=services.settings.model_timeout), names)
            )
        except UsageError as error:
            text = f"{spec.name}, for {some(names)}: {error}"
            plan.findings.append(Finding(_MODEL, "problem", text))
    if outside:
        text = f"Not tried, since an outside agent can act on its own: {some(outside)}."
        plan.findings.append(Finding(_MODEL, "warning", text))


def _defaults(plan: _Plan, services: Services, survey: Survey) -> AgentSpec:
    """Return the default agent. Lacking one is only a warning where routines bring their own."""
    try:
        return default_agent(services)
    except UsageError as error:
        is_needed = services.settings.model or not (survey.models_in_use or survey.outside)
        plan.findings.append(Finding(_MODEL, "problem" if is_needed else "warning", str(error)))
        return AgentSpec()


def _plan_destinations(plan: _Plan, services: Services, survey: Survey) -> None:
    every = dict.fromkeys([*services.settings.notify, *survey.destinations_in_use])
    plan.destinations = list(filter(Outbox(services).can_reach, every))
    if elsewhere := sorted(map(mask, every.keys() - plan.destinations)):
        text = f"Not tried, since only a running worker can reach them: {some(elsewhere)}."
        plan.findings.append(Finding(_REPORT, "warning", text))
    if not every:
        text = "No destination is set. To try one, set WAKEFUL_NOTIFY to its URL."
        plan.findings.append(Finding(_REPORT, "warning", text))


def _describe(plan: _Plan) -> Iterator[str]:
    if plan.models:
        yield f"Calling each model twice, for at most {_MAX_OUTPUT:,} output tokens a call:"
    # The second call's input includes the first one's output.
    largest = Usage(_CALLS * _INPUT_ESTIMATE + _MAX_OUTPUT, _CALLS * _MAX_OUTPUT)
    for model, _ in plan.models:
        if _is_local(model):
            price = "free; its first use may download several GB"
        elif (cost := model.cost(largest)) is None:
            price = f"price unknown, up to about {format_amount('tokens', largest.total_tokens)}"
        else:
            price = f"up to about {format_amount('usd', cost)}" if cost else "free"
        yield f"  {model.name} ({price})"
    if plan.destinations:
        yield "Sending one test report to each destination:"
    yield from (f"  {mask(each)}" for each in plan.destinations)
    if not (plan.models or plan.destinations):
        yield "There is no model to call and no destination to send to."


def _is_local(model: Model) -> bool:
    return model.name.partition(":")[0] == "local"


# Models


async def _try_model(services: Services, model: Model, users: list[str]) -> Finding:
    """Have the model call a tool and repeat its result, which it cannot know otherwise."""
    code, called = str(100 + secrets.randbelow(900)), False

    async def get_code() -> str:
        """Return the code."""
        nonlocal called
        called = True
        return f"The code is {code}."

    agent = Agent(
        model,
        tools=[get_code],
        # A local model may have to be downloaded first.
        stop=[MaxRounds(_CALLS), Timeout(0 if _is_local(model) else _TIME_LIMIT)],
        max_output=min(model.max_output or _MAX_OUTPUT, _MAX_OUTPUT),
        retries=0,
        auto_continue=0,
        compact_at=0,
    )
    started = services.clock.monotonic()
    result = await agent.run(_PROMPT, clock=services.clock)
    subject = f"{model.name}, for {some(users)},"
    if failure := _failure(result):
        return Finding(_MODEL, "problem", f"{subject} failed. {failure}")
    if not called:
        text = f"{subject} answered without calling the tool, so it may be unable to use tools."
        return Finding(_MODEL, "problem", f"{text} {_ANOTHER_MODEL}")
    spent = f"{services.clock.monotonic() - started:.1f} s, {_spent(result)}"
    if code not in result.text:
        text = f"{subject} called the tool, but did not repeat its result ({spent})."
        return Finding(_MODEL, "warning", f"{text} It may be too weak for real work.")
    return Finding(_MODEL, "ok", f"{subject} called a tool and read its result ({spent}).")


def _failure(result: TurnResult) -> str | None:
    """Return why the exchange failed and what to do about it, or None if it did not fail."""
    if result.error:
        cause = result.error.message.rstrip(".") + "."
        if result.error.kind in ("fatal", "unreachable"):  # these messages say what to do
            return cause
        if result.error.kind in ("transient", "wait"):
            return f"{cause} Try again later."
        return f"{cause} {_ANOTHER_MODEL}"
    if result.reason == Timeout.reason:
        return f"It did not finish within {_TIME_LIMIT:g} s. Check its server, and try again."
    return None


def _spent(result: TurnResult) -> str:
    tokens = format_amount("tokens", result.usage.total_tokens)
    return f"{tokens}, {format_amount('usd', result.cost_usd)}" if result.cost_usd else tokens


# Destinations


async def _try_destinations(services: Services, destinations: list[str]) -> list[Finding]:
    try:
        sender = Sender(services.settings.webhook_secret)
    except UsageError as error:
        return [Finding(_REPORT, "problem", f"{error} Correct webhook_secret.")]
    outbox, slots = Outbox(services), asyncio.Semaphore(_SENDS_AT_ONCE)

    async def send(destination: str) -> Finding:
        async with slots:
            error = await outbox.deliver(sender, destination, _test_report(services))
        if error is None:
            return Finding(_REPORT, "ok", f"{mask(destination)} accepted a test report.")
        cause = mask(str(error)).rstrip(".")
        if mask(destination) not in cause:
            cause = f"Cannot send to {mask(destination)}: {cause}"
        check = "its URL and token" if isinstance(error, Refused) else "that it is up, and its URL"
        return Finding(_REPORT, "problem", f"{cause}. Check {check}.")

    try:
        return await asyncio.gather(*map(send, destinations))
    finally:
        await sender.aclose()


def _test_report(services: Services) -> Report:
    return Report(
        id=new_id("report"),
        kind="notice",
        source="doctor",
        routine=None,
        tick=None,
        conversation="doctor",
        scope=None,
        outcome=None,
        text=_TEXT,
        created_at=to_datetime(services.clock.now()),
    )
