"""Choosing a tick's events, and looking whether the process that a routine waits for has exited."""

from __future__ import annotations

from dataclasses import replace as replace_field
from typing import NamedTuple

from wakeful.core.pids import is_running
from wakeful.routines import transitions
from wakeful.routines.spec import ProbeResult
from wakeful.routines.state import Routine, Tick
from wakeful.routines.triggers import MOST_PER_TICK, Payload, fits, read_source
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.services import Services
from wakeful.runtime.tick.probes import run_probe
from wakeful.runtime.transactions import triggers
from wakeful.store import payloads, routines
from wakeful.store.query import Tx


class Chosen(NamedTuple):
    taken: tuple[Payload, ...] = ()
    declined: tuple[Payload, ...] = ()  # by the precheck
    broken: ProbeResult | None = None  # the precheck said neither yes nor no to the one taken


async def choose(services: Services, routine: Routine, tick: Tick) -> Chosen:
    """Return the oldest events that fit in a tick. The precheck is run once for each."""
    spec, state = routine.spec, routine.state
    if not state.waiting or (state.fired_at and not tick.fired):
        return Chosen()
    limit = min(state.waiting, MOST_PER_TICK)
    waiting = await services.store.read(lambda tx: payloads.oldest(tx, spec.name, limit))
    context = TurnContext.of(spec, tick.number).for_tools
    taken: list[Payload] = []
    declined: list[Payload] = []
    for each in waiting:
        if not fits(taken, each):
            break
        if spec.precheck and not each.is_checked:
            about = replace_field(context, payload=each.text)
            result = await run_probe(services, spec, spec.precheck, about)
            if result.status == 1:
                declined.append(each)
                continue
            if not result.passed and taken:
                break
            if not result.passed:
                return Chosen((each,), tuple(declined), result)
        taken.append(each)
    return Chosen(tuple(taken), tuple(declined))


def look_at_process(tx: Tx, routine: Routine) -> bool:
    """Look at the process that the routine waits for. Returns whether there is no tick yet.

    While it runs, the routine sleeps a little longer. A source's exit becomes an event.
    """
    spec, state = routine.spec, routine.state
    if state.fired_at is not None:
        return False
    if state.wait_pid and is_running(state.wait_pid):
        still = transitions.wait(state, tx.now, seconds=None, pid=state.wait_pid)
        routines.save_state(tx, Routine(spec, still))
        return True
    if not spec.schedule.awaits_process or state.waiting:
        return False
    source = read_source(spec.schedule.source or "")
    if is_running(source.pid, source.started):
        still = transitions.wait(state, tx.now, seconds=None, pid=None)
        routines.save_state(tx, Routine(spec, still))
    else:
        exited = Routine(spec, transitions.source_exited(routine))
        triggers.accept(tx, exited, f"The process {source.pid} on {source.host} has exited.")
    return True
