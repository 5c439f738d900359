"""Stage 2: the gates, which may turn a tick away before it costs anything. The cheapest is first.

1. A routine that waits for a process, while that lives.    In the claim: `skip_by_time`
2. A slot that is past its grace, or outside active hours.
3. A budget that is spent.                                  In a write: `admit`
4. A provider's quota that is used up.
5. A checklist that lists nothing.                          Outside any transaction: `check`
6. A precheck that exits 1.
7. Watches that show nothing new.

Gates 3 and 4 are passed again in the write that begins the tick, since the probes take time. A
fired tick skips gates 1, 2 and 6, and runs whatever its watch shows. So does a tick for
events, but in a routine with no clock it passes gate 2, and each event passes the precheck.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from wakeful.agents.base import BaseAgent
from wakeful.core.errors import Failure, UsageError
from wakeful.core.files import read_text
from wakeful.core.threads import in_thread
from wakeful.core.workspace import Workspace
from wakeful.routines import transitions
from wakeful.routines.outcomes import explain
from wakeful.routines.replies import checklist_is_empty
from wakeful.routines.spec import ProbeResult, RoutineSpec
from wakeful.routines.state import Change, Routine, Tick
from wakeful.routines.times import local_time
from wakeful.routines.turn_context import TurnContext
from wakeful.routines.watches import Watched
from wakeful.runtime.tick import events, watching
from wakeful.runtime.tick.events import Chosen
from wakeful.runtime.tick.lease import Lease
from wakeful.runtime.tick.probes import run_probe
from wakeful.runtime.tick.session import account_of
from wakeful.runtime.transactions import limits, records
from wakeful.store import quotas, routines
from wakeful.store.query import Tx
from wakeful.tools.base import ToolContext

_LONGEST_CHECKLIST = 1_000_000


class GateResult(NamedTuple):
    """What the checklist, the precheck and the watch found."""

    skip: str | None = None  # the reason
    failure: Failure | None = None
    checklist: str | None = None
    watched: Watched | None = None
    change: str | None = None
    chosen: Chosen = Chosen()

    @property
    def turns_away(self) -> bool:
        return bool(self.skip or self.failure)


def skip_by_time(tx: Tx, routine: Routine) -> bool:
    """Apply gates 1 and 2, and return whether the tick was turned away, which is then recorded."""
    if events.look_at_process(tx, routine):
        return True
    if change := transitions.time_gate(routine, transitions.slot(routine, tx.now)):
        records.commit(tx, routine, change)
    return change is not None


def admit(tx: Tx, routine: Routine, tick: Tick, agent: BaseAgent | None) -> Routine | None:
    """Apply gates 3 and 4. Returns the routine as it is now, or None if the tick must not begin."""
    current = still_due(tx, routine, tick)
    account = None if routine.spec.say else account_of(agent, routine.spec.name)
    if current and (change := _limits(tx, current, tick, account)):
        records.commit(tx, current, change)
        return None
    return current


async def check(
    lease: Lease, routine: Routine, tick: Tick, agent: BaseAgent | None
) -> GateResult | None:
    """Apply gates 5 to 7. Returns None if `admit` has turned the tick away before them."""
    spec = routine.spec
    if not (spec.checklist or spec.precheck or spec.watch or routine.state.waiting):
        return GateResult()
    if await lease.write(lambda tx: admit(tx, routine, tick, agent)) is None:
        return None
    async with lease.cancellable():
        chosen = await events.choose(lease.services, routine, tick)
        if chosen.broken:
            return _broken("precheck", chosen.broken)._replace(chosen=chosen)
        is_for_events = spec.schedule.mode == "event"
        if is_for_events and not (chosen.taken or tick.fired):
            return GateResult(skip="precheck", chosen=chosen)
        is_asked_for = tick.fired or is_for_events or bool(chosen.taken)
        context = TurnContext.of(spec, tick.number).for_tools
        found = await _probe(lease, spec, is_asked_for, context)
        return found._replace(chosen=chosen._replace(taken=()) if found.turns_away else chosen)


async def read_checklist(path: str, workspace: Workspace | None) -> str:
    if workspace:
        workspace.refuse_link_outside(path)
    return await in_thread(partial(read_text, path, what="checklist", limit=_LONGEST_CHECKLIST))


def still_due(tx: Tx, routine: Routine, tick: Tick) -> Routine | None:
    """Return the routine as it is now, unless it was paused, stopped or changed since the claim."""
    current = routines.get(tx, routine.spec.name)
    if current is None or current.spec != routine.spec or current.due_at is None:
        return None
    same_slot = current.state.fired_at if tick.fired else current.slot_at == routine.slot_at
    return current if same_slot and current.state.number == routine.state.number else None


def _limits(tx: Tx, routine: Routine, tick: Tick, account: str | None) -> Change | None:
    """Turn the tick away while a budget is spent, or the provider has asked for a pause."""
    context = TurnContext.of(routine.spec, tick.number)
    balances = limits.balances(tx, context)
    if routine.spec.say:  # it calls no model, so only a count of ticks can bind it
        balances = [each for each in balances if each.budget.unit == "ticks"]
    if spent := limits.spent_budget(tx, context, balances):
        cause = limits.note_spent(tx, context, spent)
        return transitions.budget_gate(routine, tick, spent, cause, tx.now)
    if account and tick.fired and not routine.state.waiting:
        quotas.unblock(tx, account)  # a person may have bought more, and a refusal is free
    if account and (until := quotas.blocked_until(tx, account)):
        detail = f"The provider takes no calls until {local_time(until, context.tz)}."
        return transitions.skip(routine, tick, "quota", tx.now, detail=detail, until=until)
    return None


async def _probe(
    lease: Lease, spec: RoutineSpec, is_asked_for: bool, tool_context: ToolContext
) -> GateResult:
    """Run the checklist, the precheck and the watch. A tick `is_asked_for` obeys only the first."""
    checklist = None
    if spec.checklist:
        try:
            checklist = await read_checklist(spec.checklist, spec.agent.workspace)
        except UsageError as error:
            return GateResult(failure=Failure("error", str(error)))
        if checklist_is_empty(checklist):
            return GateResult(skip="empty_checklist")

    if spec.precheck and not is_asked_for:
        result = await run_probe(lease.services, spec, spec.precheck, tool_context)
        if result.status == 1:
            return GateResult(skip="precheck")
        if not result.passed:
            return _broken("precheck", result)

    if not spec.watch:
        return GateResult(checklist=checklist)
    found = await watching.look(lease, spec, tool_context, is_asked_for=is_asked_for)
    if isinstance(found, ProbeResult):
        return _broken("watch", found)
    if found is None:
        return GateResult(skip="unchanged")
    return GateResult(checklist=checklist, watched=found.watched, change=found.prompt)


def _broken(name: str, result: ProbeResult) -> GateResult:
    if result.cannot_run:
        return GateResult(
            failure=Failure("fatal", explain(f"The {name} cannot run", result.output))
        )
    status = "" if result.status is None else f" with status {result.status}"
    return GateResult(
        failure=Failure("error", explain(f"The {name} failed{status}", result.output))
    )
