"""What may turn a tick away before it costs anything, cheapest first."""

from __future__ import annotations

import asyncio
import os
from typing import NamedTuple

from wakeful.core.clock import PendingIO
from wakeful.core.errors import Failure, UsageError
from wakeful.core.files import read_text
from wakeful.routines import transitions
from wakeful.routines.outcomes import explain
from wakeful.routines.prompts import describe_change
from wakeful.routines.replies import checklist_is_empty
from wakeful.routines.spec import ProbeResult, RoutineSpec
from wakeful.routines.state import Change, Routine, Tick
from wakeful.routines.times import local_time
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.services import Services
from wakeful.runtime.tick.probes import run_probe
from wakeful.runtime.transactions import limits
from wakeful.store import routines
from wakeful.store.query import Tx
from wakeful.tools.base import ToolContext

_LONGEST_CHECKLIST = 1_000_000


class GateResult(NamedTuple):
    """What the gates that look at the world saw."""

    skip: str | None = None  # the reason
    failure: Failure | None = None
    checklist: str | None = None
    watched: str | None = None
    change: str | None = None


def limit_gate(tx: Tx, routine: Routine, tick: Tick, account: str | None) -> Change | None:
    """Turn the tick away while a budget is spent, or the provider has asked for a pause."""
    context = TurnContext.of(routine.spec, tick.number)
    balances = limits.balances(tx, context)
    if routine.spec.say:  # it calls no model, so only a count of ticks can bind it
        balances = [each for each in balances if each.budget.unit == "ticks"]
    if spent := limits.spent_budget(tx, context, balances):
        cause = limits.note_spent(tx, context, spent)
        return transitions.budget_gate(routine, tick, spent, cause, tx.now)
    if account and tick.fired and not routine.state.payloads:
        limits.lift_hold(tx, account)  # a person may have bought more, and a refusal is free
    if account and (until := limits.held_until(tx, account)):
        detail = f"The provider takes no calls until {local_time(until, context.tz)}."
        return transitions.skip(routine, tick, "quota", tx.now, detail=detail, until=until)
    return None


def process_lives(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # signal 0 only asks
    except PermissionError:
        return True
    except (ProcessLookupError, OverflowError):
        return False
    return True


async def look(
    services: Services, spec: RoutineSpec, tick: Tick, tool_context: ToolContext
) -> GateResult:
    """The checklist, the precheck and the watch. A fired tick obeys only the first."""
    checklist = None
    if spec.checklist:
        try:
            checklist = await _read_checklist(spec.checklist)
        except UsageError as error:
            return GateResult(failure=Failure("error", str(error)))
        if checklist_is_empty(checklist):
            return GateResult(skip="empty_checklist")

    if spec.precheck and not tick.fired:
        result = await run_probe(services, spec, spec.precheck, tool_context)
        if result.status == 1:
            return GateResult(skip="precheck")
        if not result.passed:
            return _broken("precheck", result)

    if not spec.watch:
        return GateResult(checklist=checklist)
    result = await run_probe(services, spec, spec.watch, tool_context, as_text=True)
    raised = spec.watch.kind == "function" and not result.passed
    if result.cannot_run or result.status is None or raised:
        return _broken("watch", result)
    seen = result.output if result.passed else f"{result.output}\n[exit status {result.status}]"
    baseline = await services.store.read(lambda tx: routines.baseline(tx, spec.name))
    if seen == baseline and not tick.fired:
        return GateResult(skip="unchanged")
    change = describe_change(None if seen == baseline else baseline, seen)
    return GateResult(checklist=checklist, watched=seen, change=change)


async def _read_checklist(path: str) -> str:
    with PendingIO():
        return await asyncio.to_thread(read_text, path, what="checklist", limit=_LONGEST_CHECKLIST)


def _broken(name: str, result: ProbeResult) -> GateResult:
    if result.cannot_run:
        return GateResult(
            failure=Failure("fatal", explain(f"The {name} cannot run", result.output))
        )
    status = "" if result.status is None else f" with status {result.status}"
    return GateResult(
        failure=Failure("error", explain(f"The {name} failed{status}", result.output))
    )
