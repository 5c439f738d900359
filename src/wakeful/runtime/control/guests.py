"""What a guest may do. A guest calls through MCP or a chat app, and is not the owner.

A frontend is `mcp`, or a chat such as `telegram:42`. It is the origin of all that its guest makes,
which decides what they see and steer, and also the scope, which keeps their memory apart from
everyone else's whatever names they choose.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from wakeful.agents.spec import AgentSpec
from wakeful.core.clock import machine_zone
from wakeful.core.durations import format_duration
from wakeful.core.errors import ConflictError, NotFoundError, UsageError, suggest
from wakeful.core.settings import Settings
from wakeful.routines.budgets import parse_budget
from wakeful.routines.presets import POSITIONAL_NAMES, ROUTINE_OPTIONS
from wakeful.routines.resolve import shortest_gap
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Routine
from wakeful.routines.traits import KINDS
from wakeful.runtime.control import commands, create
from wakeful.runtime.services import Services
from wakeful.runtime.views import Draft, Stored
from wakeful.store import conversations, guests, ledger, routines
from wakeful.store.query import Tx

BUDGET = "guests"
DEFAULT_TOKENS = "500k/day"

OPTIONS = tuple(name for name, option in ROUTINE_OPTIONS.items() if "guest" in option.frontends)


async def draft(
    services: Services,
    kind: str,
    options: Mapping[str, Any],
    *,
    frontend: str,
    conversation: str | None,
    notify: Sequence[str] | None,
    agent: AgentSpec | None = None,
) -> Draft:
    """Check a guest's routine.

    Only `kind` and `options` come from the guest; the frontend gives the rest.

    Reports go to `notify` and to the destinations that the options name; with neither, to the
    default ones.
    """
    if kind not in KINDS:
        raise UsageError(f"The kind of routine is one of {', '.join(KINDS)}.")
    chosen = {key: value for key, value in options.items() if value is not None}
    _check_options(chosen)
    named = _destinations(services.settings, chosen.pop("notify", ()))
    fixed = {"conversation": conversation, "scope": frontend, "shared_budget": BUDGET}
    drafted = await create.draft(
        services,
        kind,
        chosen | fixed,
        agent=agent,
        notify=[*(notify or ()), *named] if named else notify,
        origin=frontend,
    )
    _check_pace(services, drafted.spec)
    return drafted


def store(tx: Tx, settings: Settings, drafted: Draft) -> Stored:
    """Store a guest's draft, if its name is free and there is room."""
    spec = drafted.spec
    old = routines.get(tx, spec.name)
    if _is_taken(tx, spec, old):
        raise ConflictError(f"The name {spec.name} is taken. Choose another.")
    if old is None or old.state.status not in routines.LIVE:
        _check_room(tx, settings)
    ensure_budget(tx)
    return commands.create(tx, drafted, restart=True)


def ensure_budget(tx: Tx) -> None:
    """Set the default budget for guests, unless the owner has set one."""
    if (account := f"shared:{BUDGET}") not in ledger.all_budgets(tx):
        ledger.set_budgets(tx, account, (parse_budget("tokens", DEFAULT_TOKENS, machine_zone()),))


def conversation_settings(frontend: str, notify: Sequence[str]) -> dict[str, Any]:
    """Return the settings of a guest's own turns, which their follow-ups inherit."""
    return {"origin": frontend, "shared_budget": BUDGET, "notify": tuple(notify)}


def own_routines(tx: Tx, frontend: str, *, live: bool = False) -> list[Routine]:
    return routines.find(tx, scope=frontend, origin=frontend, live=live)


def require_own(tx: Tx, frontend: str, name: str) -> Routine:
    """Return the guest's routine. Another's routine raises the same error as a missing one."""
    found = routines.get(tx, name) if name.isprintable() else None
    if found and found.spec.origin == frontend:
        return found
    hint = suggest(name[:100], (each.spec.name for each in own_routines(tx, frontend)))
    raise NotFoundError(f"There is no routine named {name[:100]!r}.{hint}")


def _check_options(options: Mapping[str, Any]) -> None:
    for key in options:
        if POSITIONAL_NAMES.get(key, key) not in OPTIONS:
            word = str(key)[:60]
            raise UsageError(
                f"`{word}` cannot be set from here. You choose the prompt, the schedule, when to "
                f"stop, and among the owner's destinations.{suggest(word, OPTIONS)}"
            )
    if str(options.get("source", "")).startswith("pid:"):
        raise UsageError("Only the owner can wait for a process.")
    if ":" in str(options.get("name", "")):  # a chat's conversation is named like that
        raise UsageError("Bad `name`: it cannot hold a colon.")


def _destinations(settings: Settings, names: object) -> list[str]:
    known = settings.destinations
    several = names if isinstance(names, list | tuple) else [names]
    if not all(isinstance(name, str) and name in known for name in several):
        choice = f"Choose among: {', '.join(known)}." if known else "None has been set up."
        raise UsageError(f"`notify` takes names of destinations that the owner set up. {choice}")
    return [known[str(name)] for name in several]


def _check_pace(services: Services, spec: RoutineSpec) -> None:
    """Refuse a guest's schedule that is under the minimum interval."""
    schedule, least = spec.schedule, services.settings.min_interval
    if schedule.cron and shortest_gap(schedule.cron, schedule.tz, services.clock.now()) < least:
        raise UsageError(f"That fires more often than the minimum of {format_duration(least)}.")


def _check_room(tx: Tx, settings: Settings) -> None:
    if guests.count_live(tx) >= settings.max_guest_routines:
        raise ConflictError(
            f"MCP and chat callers may have {settings.max_guest_routines} routines between them, "
            "and that many are active or paused. Stop one first."
        )


def _is_taken(tx: Tx, spec: RoutineSpec, old: Routine | None) -> bool:
    if old and (old.spec.origin != spec.origin or old.spec.is_follow_up):
        return True
    is_named_after = spec.conversation == spec.name
    is_there_already = old is not None and old.spec.conversation == spec.conversation
    return is_named_after and not is_there_already and bool(conversations.get(tx, spec.name))
