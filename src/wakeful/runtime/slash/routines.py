"""The slash commands that look at and steer a conversation's routines, and no others."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from wakeful.core.durations import format_duration, to_seconds
from wakeful.core.errors import NotFoundError, UsageError, suggest
from wakeful.core.text import clip
from wakeful.routines.presets import check_option
from wakeful.routines.state import Routine
from wakeful.routines.traits import TRAITS
from wakeful.runtime.control import commands
from wakeful.runtime.services import Services, Write
from wakeful.runtime.slash.syntax import KINDS, SINGLE, Command, Order, help_text, read_order
from wakeful.runtime.views import routine_info, status_line
from wakeful.store import routines
from wakeful.store.query import Tx

_STEPS: dict[str, tuple[Callable[[Tx, str], Routine], str]] = {
    "pause": (commands.pause, "Paused"),
    "resume": (commands.resume, "Resumed"),
    "stop": (commands.stop, "Stopped"),
}
_MAX_CRITERIA = 50


async def order_of(services: Services, conversation: str, command: Command) -> Order:
    here = await services.store.read(lambda tx: routines.find(tx, conversation=conversation))
    return read_order(command, {each.spec.name for each in here})


async def carry_out(
    services: Services, conversation: str, name: str, order: Order, write: Write
) -> str:
    """Carry out any order but `create` of the command with that name, and return the reply."""
    if order.verb == "help":
        return help_text(name)
    if order.verb == "status":
        return await services.store.read(lambda tx: _list(tx, conversation, name))
    if order.verb in _STEPS:
        return await write(lambda tx: _steer(tx, conversation, name, order))
    change = _add_criterion if order.verb == "also" else _wait
    return await write(lambda tx: change(tx, _chosen(tx, conversation, name, "")[0], order))


def find(tx: Tx, conversation: str, name: str, *, live: bool = True) -> list[Routine]:
    """Return the routines that the command with that name is about, oldest first."""
    found = routines.find(tx, conversation=conversation, kind=KINDS[name], live=live)
    return sorted(found, key=lambda each: each.state.started_at)


def _list(tx: Tx, conversation: str, name: str) -> str:
    shown = find(tx, conversation, name)
    if not shown and name in SINGLE:  # how the last one ended is worth knowing
        shown = find(tx, conversation, name, live=False)[-1:]
    lines = []
    for info in map(routine_info, shown):
        kind = f"{info.kind} " if KINDS[name] is None else ""
        lines += [kind + status_line(info, tx.now), f"  {clip(' '.join(info.prompt.split()), 200)}"]
        lines += [f"  {info.detail}"] if info.detail else []
    return "\n".join(lines) or _none(name)


def _none(name: str) -> str:
    noun = TRAITS[kind].noun if (kind := KINDS[name]) else "routine"
    return f"This conversation has no {noun} that is active or paused."


def _chosen(tx: Tx, conversation: str, name: str, wanted: str) -> Sequence[Routine]:
    if not (live := find(tx, conversation, name)):
        raise NotFoundError(_none(name))
    names = [each.spec.name for each in live]
    if wanted in names:
        return [live[names.index(wanted)]]
    if wanted == "all":
        return live
    if wanted:
        hint = suggest(wanted[:100], names) or f" /{name} lists them."
        raise NotFoundError(f"This conversation has no {wanted[:100]!r} to steer.{hint}")
    if len(live) > 1 and name not in SINGLE:
        raise UsageError(f"Say which, or all: {', '.join(names)}.")
    return live[-1:]


def _steer(tx: Tx, conversation: str, name: str, order: Order) -> str:
    step, done = _STEPS[order.verb]
    chosen = _chosen(tx, conversation, name, order.text)
    if order.duration is not None:
        until = commands.time_after(tx, order.duration)
        paused = [commands.pause(tx, each.spec.name, until=until) for each in chosen]
        return "\n".join(f"Paused {each.spec.name}. {each.state.detail}" for each in paused)
    return f"{done} {', '.join(step(tx, each.spec.name).spec.name for each in chosen)}."


def _add_criterion(tx: Tx, goal: Routine, order: Order) -> str:
    if not order.text:
        raise UsageError("Say what else must hold: /goal also the docs are updated.")
    check_option("criteria", order.text)
    spec = commands.intact(tx, goal.spec.name).spec
    if spec.agent.is_program and not spec.agent.judge_model:
        raise UsageError(
            "A criterion needs a model to judge it, and this goal has none. "
            f"Name one first: wakeful edit {spec.name} --judge-model MODEL"
        )
    criteria = tuple(dict.fromkeys((*spec.criteria, order.text)))
    if len(criteria) > _MAX_CRITERIA:
        raise UsageError(f"A goal takes at most {_MAX_CRITERIA} extra criteria.")
    options = (routines.options(tx, spec.name) or {}) | {"criteria": list(criteria)}
    commands.put(tx, replace(spec, criteria=criteria), options)
    lines = [f"{spec.name} must also meet:", *(f"- {each}" for each in criteria)]
    return "\n".join(lines)


def _wait(tx: Tx, goal: Routine, order: Order) -> str:
    name = goal.spec.name
    if order.verb == "wait":
        seconds = to_seconds(order.text)
        commands.wait(tx, name, seconds=seconds, pid=None)
        return f"{name} waits for {format_duration(seconds)}."
    if not (pid := int(order.text)):
        raise UsageError("The id of a process is above 0.")
    commands.wait(tx, name, seconds=None, pid=pid)
    return f"{name} waits until process {pid} exits."
