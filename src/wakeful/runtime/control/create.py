"""Creating and editing routines from options. Whatever would fail later is refused here."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from wakeful.agents.base import BaseAgent
from wakeful.agents.build import unmarked_tools_note
from wakeful.agents.configure import configure_agent, describing
from wakeful.agents.per_scope import PerScope
from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import machine_zone
from wakeful.core.codec import encode, new_id
from wakeful.core.errors import ConflictError, UsageError
from wakeful.core.messages import Usage
from wakeful.core.options import Function, Surroundings, absolute, as_list
from wakeful.core.workspace import Workspace
from wakeful.routines import transitions, values
from wakeful.routines.conditions import for_judge
from wakeful.routines.presets import ROUTINE_OPTIONS, check_options
from wakeful.routines.resolve import (
    TIMING,
    Options,
    change_options,
    check_schedule,
    pin_options,
    raise_to_minimum,
    resolve,
    split_options,
)
from wakeful.routines.spec import CALLABLE_PREFIX, Budget, RoutineSpec
from wakeful.routines.splitting import swallowed_schedule
from wakeful.routines.state import Routine
from wakeful.routines.traits import TRAITS
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.control import commands, sources, worktrees
from wakeful.runtime.control.confinement import check_confinement
from wakeful.runtime.delivery.destinations import check_destination, is_local
from wakeful.runtime.registry import callable_key
from wakeful.runtime.services import Services
from wakeful.runtime.views import Draft, Edited, Stored
from wakeful.store import ledger, routines
from wakeful.store.query import Tx

_PROBES = [n for n, each in ROUTINE_OPTIONS.items() if each.type in (values.PROBE, values.WATCH)]


async def draft(
    services: Services,
    kind: str,
    given: Mapping[str, Any],
    *,
    agent: AgentSpec | None = None,
    notify: Sequence[str] | None = None,
    origin: str | None = None,
    folder: str = "",
    min_interval: float | None = None,
    budgets: Mapping[str, Sequence[Budget]] | None = None,
    declared: Collection[str] = (),
) -> Draft:
    """Check the options of a routine and its agent, and return what would be stored.

    Args:
        agent: What the agent options change. By default, the runtime's own agent.
        notify: The destinations, if the options name none. By default, the runtime's.
        folder: Where the relative paths of agent options start. By default, the current folder.
        budgets: Wider budgets, by account, that will be set together with the routine.
        declared: The names of the routines that will be stored together with it.
    """
    own, of_agent = split_options(given)
    own = check_options(kind, own)
    if "source" in own:
        stored = await services.store.read(lambda tx: routines.options(tx, own.get("name", "")))
        own["source"] = sources.pin_process(own["source"], (stored or {}).get("source"))
    own.setdefault("notify", services.settings.notify if notify is None else notify)
    agent = _agent_for(services, kind, own, of_agent, agent and agent.unlinked(), folder)

    now, keys = services.clock.now(), _CallableKeys(own)
    if any(map(callable, _values(own))):
        name = pin_options(kind, own, _surroundings(agent, now), agent=agent)["name"]
        keys.stored = await services.store.read(lambda tx: routines.options(tx, name) or {})
    options = pin_options(kind, own, _surroundings(agent, now), agent=agent, name_callable=keys.key)
    least = services.settings.min_interval if min_interval is None else min_interval
    notes = raise_to_minimum(kind, options, least, now)
    if agent.given:
        options["agent"] = agent.given
    if "watch" in options:
        watches = [_file_if_meant(each, agent.workspace) for each in as_list(options["watch"])]
        options["watch"] = values.WATCH.pin(watches, _surroundings(agent, now))

    spec = replace(resolve(kind, options, agent), origin=origin)
    notes += check_schedule(spec.schedule) + await _check_prompt(services, spec, own)
    if spec.schedule.source:
        await services.store.read(lambda tx: sources.check_exists(tx, spec, declared))
    check_destinations(spec.notify)
    notes += await check_confinement(services, agent)
    # An application's routine can be edited from outside it, where its agent cannot be seen.
    if agent.given is None or agent.given in services.registry.given:
        async with services.registry.agent(spec.agent) as answering:
            notes += await _check_agent(services, spec, answering, budgets or {})
    if spec.prompt.startswith("/") and not spec.say:
        await services.run_slash_command(services, TurnContext.of(spec), spec.prompt, None)
    spec, of_workspace = await worktrees.plan(services, spec)
    return Draft(spec, options, notes + of_workspace, keys.callables)


async def store(services: Services, drafted: Draft, *, restart: bool = False) -> Stored:
    """Store a draft. `restart` also reactivates a routine of that name that is paused or over."""
    await worktrees.create(services, drafted.spec)
    if restart:
        await worktrees.start_afresh(services, drafted.spec.name)
    stored = await services.store.write(lambda tx: commands.create(tx, drafted, restart=restart))
    _register(services, drafted)
    return stored


async def edit(
    services: Services,
    name: str,
    changes: Mapping[str, Any],
    *,
    folder: str = "",
    dry_run: bool = False,
) -> Edited:
    """Change some options of a stored routine. Relative paths start from `folder`, if given."""
    found, stored = await services.store.read(
        lambda tx: (commands.intact(tx, name), routines.options(tx, name))
    )
    old = found.spec
    if stored is None:
        raise ConflictError(f"{name} takes its settings from what made it, and cannot be edited.")
    if changes.get("name", name) != name:
        raise UsageError("A routine cannot be renamed. Create one under the new name.")

    own, of_agent = split_options(changes)
    if folder:
        own = {key: _with_absolute_path(key, value, folder) for key, value in own.items()}
    options = change_options(old.kind, stored, own)
    agent = replace(old.agent, guarded=())
    if options.get("agent") != agent.given:
        agent = AgentSpec(workspace=agent.workspace)
    drafted = await draft(
        services,
        old.kind,
        options | of_agent,
        agent=agent,
        origin=old.origin,
        # This shell's minimum interval may not be the creator's.
        min_interval=None if TIMING & own.keys() else 0,
    )

    def write(tx: Tx) -> Routine:
        if routines.require(tx, name).spec != old:
            raise ConflictError(f"{name} was changed by someone else meanwhile. Try again.")
        return commands.put(tx, drafted.spec, drafted.options, exactly=True).routine

    if dry_run:
        state = transitions.change(found, drafted.spec, services.clock.now(), restart=False)
        routine = Routine(drafted.spec, state)
    else:
        await worktrees.create(services, drafted.spec)
        routine = await services.store.write(write)
        _register(services, drafted)
    before = stored | old.agent.to_options()
    after = drafted.options | drafted.spec.agent.to_options()
    if routine.spec.scope:
        after["scope"] = routine.spec.scope
    return Edited(routine, before, after, drafted.notes)


async def enqueue(
    services: Services, prompt: str, when: Any, key: str | None, deliver: bool, options: Options
) -> Routine:
    """Store a job, which is named after its idempotency key, or return the one that has it."""
    # A key belongs to its scope, so one customer's key cannot fetch another's job.
    unique = encode([options.get("scope"), new_id("key") if key is None else key])
    name = f"job-{blake2b(unique.encode(), digest_size=8).hexdigest()}"
    given = {"name": name, **options, "prompt": prompt, "when": when}
    drafted = await draft(services, "job", given if deliver else given | {"notify": ()})

    def write(tx: Tx) -> Routine:
        existing = routines.get(tx, drafted.spec.name)
        if existing and existing.spec.scope not in (None, drafted.spec.scope) and "name" in options:
            raise ConflictError(f"The name {drafted.spec.name} belongs to another scope.")
        return existing or commands.create(tx, drafted).routine

    job = await services.store.write(write)
    _register(services, drafted)
    return job


def default_agent(services: Services, name: str | None = None) -> AgentSpec:
    """Return one of the runtime's agents; or, if it has none, the command line's default agent."""
    if services.registry.names or name:
        return AgentSpec(given=services.registry.given_name(name))
    return configure_agent(AgentSpec(), {}, services.settings)


def name_destinations(
    services: Services, given: Sequence[str | Function], owner: str
) -> tuple[str, ...]:
    """Check a runtime's or a conversation's destinations, and return their stored form."""
    names: list[str] = []
    for each in given:
        if callable(each):
            key = callable_key(each, f"{owner}#{len(names)}")
            services.registry.register({key: each})
            each = CALLABLE_PREFIX + key
        names.append(each)
    check_destinations(names)
    return tuple(names)


def check_destinations(destinations: Sequence[str]) -> None:
    for each in destinations:
        if not is_local(each):
            check_destination(each)


def refuse_code(given: Mapping[str, Any], source: str) -> None:
    """Refuse a probe or destination that names a callable, for a `source` that has no code."""
    for name in (*_PROBES, "notify"):
        for value in as_list(given.get(name)):
            if isinstance(value, str) and value.strip().startswith(CALLABLE_PREFIX):
                raise UsageError(
                    f"Bad `{name}`: `{CALLABLE_PREFIX}` names an application's code, "
                    f"which no {source} can."
                )


@dataclass
class _CallableKeys:
    """Gives each callable of one routine a key of its own, made of the routine and the option."""

    given: Options
    stored: Options = field(default_factory=dict)
    callables: dict[str, Function] = field(default_factory=dict)

    def key(self, routine: str, option: str, function: Function) -> str:
        index = as_list(self.given[option]).index(function)
        key = callable_key(function, f"{routine}#{option}{index or ''}")
        # 0.1.0 numbered a routine's callables, and unsent reports and baselines use those keys.
        numbered = re.escape(CALLABLE_PREFIX + callable_key(function, f"{routine}#")) + r"\d+"
        for old in as_list(self.stored.get(option, ())):
            released = old.removeprefix(CALLABLE_PREFIX)
            is_taken = released in self.callables or old in _values(self.given)
            if re.fullmatch(numbered, old) and not is_taken:
                key = released
                break
        self.callables[key] = function
        return key


def _values(options: Options) -> list[Any]:
    return [each for value in options.values() for each in as_list(value)]


def _register(services: Services, drafted: Draft) -> None:
    """Keep a draft's callables. Only once it is stored, since they displace a namesake's."""
    services.registry.register(drafted.callables, drafted.spec.callable_probes)


def _surroundings(agent: AgentSpec, now: float) -> Surroundings:
    folder = agent.workspace.path if agent.workspace else os.getcwd()
    return Surroundings(folder=folder, now=now, zone=machine_zone())


def _agent_for(
    services: Services,
    kind: str,
    own: Options,
    changes: Options,
    base: AgentSpec | None,
    folder: str,
) -> AgentSpec:
    must_answer, named = "say" not in own, own.get("agent")
    describes_its_own = base is not None and describing(changes) and not named
    base = base or AgentSpec()
    has_given = named or services.registry.names
    if must_answer and has_given and not base.answers and not describes_its_own:
        base = replace(base, given=services.registry.given_name(named))
    if (given := services.registry.given.get(base.given or "")) and given.workspace:
        base = replace(base, workspace=given.workspace)  # its probes run where its tools do
    is_unproven_goal = TRAITS[kind].pursues_goal and "until_cmd" not in own
    judged = is_unproven_goal or bool(own.get("until") or own.get("criteria"))
    agent = configure_agent(
        base, changes, services.settings, folder=folder, must_answer=must_answer, judged=judged
    )
    written = [each for name in _PROBES for each in as_list(own.get(name)) if isinstance(each, str)]
    if agent.workspace is None and any(not each.startswith(CALLABLE_PREFIX) for each in written):
        agent = replace(agent, workspace=Workspace.here())
    return agent


def _with_absolute_path(name: str, value: Any, folder: str) -> Any:
    if name not in ("checklist", "watch") or not all(isinstance(v, str) for v in as_list(value)):
        return value
    ROUTINE_OPTIONS[name].check(value)
    return ROUTINE_OPTIONS[name].type.pin(value, Surroundings(folder=folder))


def _file_if_meant(watch: str, workspace: Workspace | None) -> str:
    """Return the watch, as `file:PATH` if it is just the path of a file that no shell could run."""
    if workspace is None or values.WATCH.resolve(watch).kind != "command":
        return watch
    path = absolute(watch, workspace.path)
    is_program = os.access(path, os.X_OK) or shutil.which(watch, path=workspace.search_path)
    return f"file:{path}" if os.path.isfile(path) and not is_program else watch


async def _check_prompt(services: Services, spec: RoutineSpec, options: Options) -> list[str]:
    """Refuse a prompt that seems to hold the schedule. One that is stored already gets a note."""
    if not (complaint := swallowed_schedule(spec.kind, options)):
        return []
    old = await services.store.read(lambda tx: routines.get(tx, spec.name))
    if old is None or old.spec.prompt != spec.prompt:
        raise UsageError(complaint)
    return [complaint]


async def _check_agent(
    services: Services,
    spec: RoutineSpec,
    agent: BaseAgent | None,
    coming: Mapping[str, Sequence[Budget]],
) -> list[str]:
    if agent is None and not spec.say:
        raise UsageError("Nothing would answer: name a model, a program, or a text to say.")
    if isinstance(agent, PerScope):  # its agents exist only once turns start
        return []
    judge = agent and (agent.judge_model or agent.model)
    if for_judge(spec) and not judge:
        raise UsageError(
            "A condition in words needs a model to judge it, and there is none. "
            "Name a judge model, or give only a command that proves it (--until-cmd)."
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
    return [note] if not spec.allow_actions and (note := unmarked_tools_note(agent)) else []
