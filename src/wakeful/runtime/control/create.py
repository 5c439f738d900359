"""From a preset to a routine that can be stored: whatever would fail later is refused now."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from wakeful.agents.base import BaseAgent
from wakeful.agents.spec import AgentSpec
from wakeful.core.errors import ConflictError, UsageError
from wakeful.core.messages import Usage
from wakeful.core.settings import Settings
from wakeful.core.workspace import Workspace
from wakeful.models.base import ModelSpec, Price
from wakeful.routines.options import change_options, from_options, to_options
from wakeful.routines.presets import Preset
from wakeful.routines.prompts import condition
from wakeful.routines.resolve import FUNCTION_PREFIX, to_spec
from wakeful.routines.spec import Budget, Probe, RoutineSpec
from wakeful.routines.state import Routine
from wakeful.routines.turn_context import TurnContext, routine_needs
from wakeful.runtime.control import commands
from wakeful.runtime.registry import Function
from wakeful.runtime.services import Services, machine_zone
from wakeful.store import ledger, routines
from wakeful.store.query import Tx

Destination = str | Function

_TIMING = {"every", "fixed_rate", "cron", "pace", "at", "when", "tz", "active", "grace"}


class Prepared(NamedTuple):
    spec: RoutineSpec
    notes: list[str]


def pin(settings: Settings, model: str | None) -> ModelSpec:
    """The named model, or else the default one, with the user's price for it."""
    from wakeful.models.resolve import default_model, full_name, pin_model

    name = full_name(model or settings.model or default_model())
    price = settings.prices.get(name)
    return pin_model(name, price=Price(**price) if price else None)


def default_agent(services: Services, name: str | None = None) -> AgentSpec:
    """One of the runtime's agents; or, if it was given none, the command line's default agent."""
    settings = services.settings
    if services.registry.given or name:
        return AgentSpec(given=services.registry.given_name(name))
    judge = pin(settings, settings.judge_model) if settings.judge_model else None
    return AgentSpec(
        model=pin(settings, None),
        fallback=tuple(pin(settings, name) for name in settings.fallback),
        judge_model=judge,
        workspace=Workspace.here(),
    )


def name_destinations(
    services: Services, given: Sequence[Destination], owner: str
) -> tuple[str, ...]:
    """Destinations as they are stored. Each is checked, and each callable is kept."""
    names: list[str] = []
    for each in given:
        if callable(each):
            key = services.registry.function_name(each, owner, taken=names)
            services.registry.functions[key], each = each, FUNCTION_PREFIX + key
        names.append(each)
    _check_destinations(names)
    return tuple(names)


async def prepare(
    services: Services,
    preset: Preset,
    *,
    agent: AgentSpec | None = None,
    notify: Sequence[str] | None = None,
    origin: str | None = None,
    budgets: Mapping[str, Sequence[Budget]] | None = None,
) -> Prepared:
    """`agent` stands in for the runtime's own, and `notify` for its default destinations.

    `budgets` are wider ones, by account, that will be set together with the routine.
    """
    if agent is None:
        agent = AgentSpec() if preset.say else default_agent(services, preset.agent)
    if agent.workspace is None and _runs_commands(preset):
        agent = replace(agent, workspace=Workspace.here())

    def settle(owner: str) -> tuple[RoutineSpec, list[str], dict[str, Function]]:
        functions: dict[str, Function] = {}

        def name_function(function: Function) -> str:
            key = services.registry.function_name(function, owner, taken=functions)
            functions[key] = function
            return key

        spec, notes = to_spec(
            preset,
            now=services.clock.now(),
            zone=preset.tz or machine_zone(),
            agent=agent,
            directory=agent.workspace.path if agent.workspace else os.getcwd(),
            min_interval=services.settings.min_interval,
            default_notify=services.settings.notify if notify is None else notify,
            name_function=name_function,
        )
        return spec, notes, functions

    spec, notes, functions = settle(preset.name or "")
    if functions and not preset.name:  # callables are kept under the name, which is known only now
        spec, notes, functions = settle(spec.name)
    spec = replace(spec, watch=_named_file(spec) or spec.watch)
    services.registry.functions |= functions
    _check_destinations(spec.notify)
    # An application's routine can be edited from outside it, where its agent cannot be seen.
    if agent.given is None or agent.given in services.registry.given:
        async with services.registry.agent(spec.agent) as answering:
            notes += await _check_agent(services, spec, answering, budgets or {})
    if spec.prompt.startswith("/") and not spec.say:
        from wakeful.runtime.slash.ticks import check_in_tick

        await check_in_tick(services, TurnContext.of(spec), spec.prompt)
    if functions:
        services.registry.offer(routine_needs(spec))
    return Prepared(replace(spec, origin=origin), notes)


async def edit(
    services: Services,
    name: str,
    changes: Mapping[str, Any],
    change_agent: Callable[[AgentSpec], AgentSpec] = lambda agent: agent,
) -> tuple[Routine, list[str]]:
    """Change some options of a stored routine, and give it with the notes for its user."""
    old = (await services.store.read(lambda tx: commands.intact(tx, name))).spec
    if old.kind == "follow_up" or old.replica:
        raise ConflictError(f"{name} takes its settings from what made it, and cannot be edited.")
    if changes.get("name", name) != name:
        raise UsageError("A routine cannot be renamed. Create one under the new name.")
    options = change_options(to_options(old), changes)
    if old.kind == "cron" and "cron" not in options:
        raise UsageError(f"{name} is a cron job. Give it another `cron`, or create a loop instead.")
    preset = from_options(old.kind, options)
    agent = change_agent(replace(old.agent, guarded=()))
    if preset.agent != agent.given:
        agent = default_agent(services, preset.agent)
    spec, notes = await prepare(services, preset, agent=agent, origin=old.origin)
    if not _TIMING & changes.keys():  # this shell's minimum interval may not be the creator's
        spec, notes = replace(spec, schedule=old.schedule), []

    def write(tx: Tx) -> Routine:
        if routines.require(tx, name).spec != old:
            raise ConflictError(f"{name} was changed by someone else meanwhile. Try again.")
        return commands.put(tx, spec, exactly=True)[0]

    return await services.store.write(write), notes


def _runs_commands(preset: Preset) -> bool:
    probes = (preset.precheck, preset.watch, preset.check, preset.until_cmd)
    return any(isinstance(probe, str) for probe in probes)


def _named_file(spec: RoutineSpec) -> Probe | None:
    """A watch that is just the path of a file, which no shell could run, means that file."""
    watch, workspace = spec.watch, spec.agent.workspace
    if watch is None or watch.kind != "command" or workspace is None:
        return None
    path = os.path.normpath(os.path.join(workspace.path, os.path.expanduser(watch.target)))
    is_program = os.access(path, os.X_OK) or shutil.which(watch.target, path=workspace.search_path)
    return Probe("file", path) if os.path.isfile(path) and not is_program else None


def _check_destinations(destinations: Sequence[str]) -> None:
    from wakeful.runtime.delivery.destinations import check_destination
    from wakeful.runtime.delivery.outbox import FRONTEND_PREFIX

    for each in destinations:
        if not each.startswith((FUNCTION_PREFIX, FRONTEND_PREFIX)):
            check_destination(each)


async def _check_agent(
    services: Services,
    spec: RoutineSpec,
    agent: BaseAgent | None,
    coming: Mapping[str, Sequence[Budget]],
) -> list[str]:
    if agent is None and not spec.say:
        raise UsageError("Nothing would answer: name a model, a program, or a text to say.")
    judge = agent and (agent.judge_model or agent.model)
    proven_by_command = spec.kind == "goal" and spec.until_cmd
    if condition(spec) and not proven_by_command and not judge:
        raise UsageError(
            "A condition in words needs a model to judge it, and there is none. "
            "Name a judge model, or give a command that proves it (--until-cmd)."
        )
    if agent is None or spec.say:
        return []
    stored = await services.store.read(lambda tx: ledger.binding(tx, TurnContext.of(spec)))
    budgets = [budget for account, budget in stored if account not in coming]
    budgets += [budget for limits in coming.values() for budget in limits]
    if any(budget.unit == "usd" for budget in budgets):
        for model in agent.models:
            if model.cost(Usage(1, 1)) is None:
                how = "the `prices` setting," if model in agent.fallback else "--price INPUT,OUTPUT"
                raise UsageError(
                    f"A cost budget applies, but the price of {model.name} is unknown. "
                    f"Give its price ({how} in dollars per million tokens), or use a token budget."
                )
    if agent.outside and any(budget.unit != "ticks" for budget in budgets):
        return ["An outside agent is charged only what it reports, after each tick."]
    return []
