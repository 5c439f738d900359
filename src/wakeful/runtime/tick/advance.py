"""The path of a tick. Drivers call `advance()`, and all that happens to a conversation is here.

    claim -> choose the work -> gates -> the turn -> checks and judge -> commit and release

Every write after the claim is fenced by the lease's epoch, and leaves the store in a state from
which any worker can go on. So a crash needs no handling of its own: the next claim finds an
unfinished turn, and takes it up from its last journalled step.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from wakeful.agents.base import BaseAgent, TurnResult
from wakeful.core.errors import (
    Failure,
    LeaseLostError,
    StoreError,
    UsageError,
    describe_error,
)
from wakeful.core.messages import UserMessage
from wakeful.routines import transitions
from wakeful.routines.prompts import repair_prompt
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Evidence, Routine, Tick
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime import trouble
from wakeful.runtime.services import Services, log
from wakeful.runtime.tick import begin as begin_module
from wakeful.runtime.tick import gates
from wakeful.runtime.tick.claim import Claimed, Declined, claim
from wakeful.runtime.tick.evaluate import examine
from wakeful.runtime.tick.gates import GateResult
from wakeful.runtime.tick.lease import Cancelled, Lease, Leases
from wakeful.runtime.tick.session import Session, account_of, tool_context_of
from wakeful.runtime.transactions import commit, records
from wakeful.store import conversations, inbox, ledger, routines, turns
from wakeful.store.ledger import Charge
from wakeful.store.query import Tx
from wakeful.store.turns import OpenTurn

Commit = Callable[[Tx], object] | None  # what is written as the lease is released

_LEFT_TO_OTHERS = 2.0


async def advance(services: Services, leases: Leases, conversation: str) -> float | None:
    """Do the conversation's next piece of work, if it is due. Gives the next wake time.

    Cancelling the task hands the work back, unfinished and at no cost to its attempts.
    """
    try:
        claimed = await _claim(services, leases, conversation)
        if isinstance(claimed, Declined):
            await services.clock.sleep(_LEFT_TO_OTHERS)  # it is still due, and must not spin
            return services.clock.now()
        if not isinstance(claimed, Claimed):
            return claimed
        async with leases.hold(claimed.claim, claimed.conversation.revision) as lease:
            return await _under_lease(lease, claimed)
    except LeaseLostError as error:
        log.warning("%s", error)
        return services.clock.now()


async def _claim(
    services: Services, leases: Leases, conversation: str
) -> Claimed | Declined | float | None:
    claiming = asyncio.ensure_future(
        services.store.write(lambda tx: claim(services, tx, conversation))
    )
    try:
        return await asyncio.shield(claiming)
    except asyncio.CancelledError:
        if isinstance(claimed := await claiming, Claimed):  # the claim went through all the same
            async with leases.hold(claimed.claim, 0) as lease:
                await lease.release(partial(_hand_back, claimed))
        raise


async def _under_lease(lease: Lease, claimed: Claimed) -> float | None:
    try:
        return await lease.release(await _work(lease, claimed))
    except asyncio.CancelledError:
        if not lease.releasing and not lease.scope.expired():
            await lease.release(partial(_hand_back, claimed))
        raise
    except Cancelled as cancelled:
        return await lease.release(partial(_cancel, claimed, cancelled.reason))
    except (LeaseLostError, StoreError):
        raise  # nothing can be written. The lease lapses, and the turn is recovered.
    except Exception as error:
        # A bad setting will not mend itself. Anything else is a fault, and must not be silent.
        if not (is_setting := isinstance(error, UsageError)):
            log.exception("Advancing %s failed.", claimed.conversation.id)
        failure = Failure("fatal" if is_setting else "error", describe_error(error))
        return await lease.release(partial(_fail, claimed, failure))


async def _work(lease: Lease, claimed: Claimed) -> Commit:
    work, routine = claimed.work, claimed.work.routine
    turn = work.unfinished.turn if work.unfinished else None
    if routine:
        context = TurnContext.of(routine.spec, turn.tick if turn else routine.state.number + 1)
    else:
        sender = turn or work.item
        context = begin_module.person_context(
            claimed.conversation, sender.agent if sender else None
        )

    async with lease.services.registry.agent(context.agent) as agent:
        if routine and not turn:
            session = await _start_tick(lease, context, agent, routine)
        else:
            session = await lease.write(partial(_take_up, lease, context, agent, claimed))
        if not isinstance(session, Session):
            return session
        return await (_tick(session, routine.spec) if routine else _persons_turn(session))


def _take_up(
    lease: Lease, context: TurnContext, agent: BaseAgent | None, claimed: Claimed, tx: Tx
) -> Session | None:
    """Resume the unfinished turn, or start one for what a person sent."""
    work = claimed.work
    # Since the claim, a person may have ended the turn or dropped the item.
    if reason := _cancel_reason(tx, context.conversation):
        _cancel(claimed, reason, tx)
        return None
    if unfinished := turns.unfinished(tx, context.conversation):
        routine = routines.get(tx, work.routine.spec.name) if work.routine else None
        opened = begin_module.reopen(tx, unfinished, routine)
    elif work.item and inbox.turn_of(tx, work.item.key) is None:
        opened = begin_module.open_item(tx, context.conversation, work.item)
    else:
        return None
    return Session.load(tx, lease, context, agent, opened)


async def _start_tick(
    lease: Lease, context: TurnContext, agent: BaseAgent | None, routine: Routine
) -> Session | Commit:
    """Go through the gates. Gives the open turn, or else the commit that says why there is none."""
    spec, tick = routine.spec, transitions.slot(routine, lease.services.clock.now())
    account = None if spec.say else account_of(agent, context)

    def admit(tx: Tx) -> Routine | None:
        current = _still_due(tx, routine, tick)
        if current and (change := gates.limit_gate(tx, current, tick, account)):
            records.commit(tx, current, change)
            return None
        return current

    gate = GateResult()
    if spec.checklist or spec.precheck or spec.watch:
        if await lease.write(admit) is None:
            return None
        async with lease.cancellable():
            gate = await gates.look(lease.services, spec, tick, tool_context_of(context))

    def turn_away(tx: Tx) -> None:
        if current := _still_due(tx, routine, tick):
            _end_at_gate(tx, current, tick, gate)

    def begin(tx: Tx) -> Session | None:
        # Asked again, since others may have used the last of a shared budget meanwhile.
        if current := admit(tx):
            opened = begin_module.open_tick(tx, current, tick, gate, agent)
            return Session.load(tx, lease, context, agent, opened)
        return None

    return turn_away if gate.skip or gate.failure else await lease.write(begin)


def _still_due(tx: Tx, routine: Routine, tick: Tick) -> Routine | None:
    """The routine as it is now, unless it was paused, stopped or changed since the claim."""
    current = routines.get(tx, routine.spec.name)
    if current is None or current.spec != routine.spec or current.due_at is None:
        return None
    same_slot = current.state.fired_at if tick.fired else current.slot_at == routine.slot_at
    return current if same_slot and current.state.number == routine.state.number else None


def _end_at_gate(tx: Tx, routine: Routine, tick: Tick, gate: GateResult) -> None:
    if gate.failure:
        opened = begin_module.open_tick(tx, routine, tick, gate, None)
        commit.close(tx, opened.turn, Evidence(result=commit.failed(gate.failure), at_gate=True))
    elif gate.skip:
        records.commit(tx, routine, transitions.nothing_to_do(routine, tick, gate.skip, tx.now))


async def _persons_turn(session: Session) -> Commit:
    return partial(_conclude, session, Evidence(result=await session.run()))


async def _tick(session: Session, spec: RoutineSpec) -> Commit:
    while True:
        if unjudged := session.turn.unjudged:
            result = unjudged.result
        else:
            result = _with_first_try(await _answer(session, spec), session.turn.unchecked)
        if result.held or trouble.may_pass(result.error):
            return partial(_conclude, session, Evidence(result=result))
        try:
            async with session.lease.cancellable():
                found = await examine(session, spec, result)
        except Cancelled:  # the turn's work is done and paid for, so it is kept
            found = Evidence(result=replace(result, outcome="cancelled", reason="cancelled"))
        if not _deserves_repair(session, spec, found):
            return partial(_conclude, session, found)
        session = await session.lease.write(partial(_ask_for_repair, session, spec, found))


async def _answer(session: Session, spec: RoutineSpec) -> TurnResult:
    if spec.say:
        return TurnResult(outcome="completed", text=spec.prompt)
    # Only the routine's own prompt can be a command: a backlog item may be anybody's text.
    if spec.prompt.startswith("/") and session.turn.task is None:
        from wakeful.runtime.slash.ticks import run_in_tick

        if (
            reply := await run_in_tick(session.lease.services, session.context, spec.prompt)
        ) is not None:
            return TurnResult(outcome="completed", text=reply)
    return await session.run()


def _with_first_try(result: TurnResult, first: TurnResult | None) -> TurnResult:
    """A repair that gets nowhere must not pass for a tick that did nothing."""
    if first is None:
        return result
    counts = ("steps", "calls", "failed_calls")
    return replace(result, **{n: getattr(result, n) + getattr(first, n) for n in counts})


def _deserves_repair(session: Session, spec: RoutineSpec, found: Evidence) -> bool:
    """An agent gets one chance after a failed check. A goal's chance is its next turn."""
    check = found.check
    if check is None or check.passed or check.cannot_run or found.result.outcome != "completed":
        return False
    return spec.kind != "goal" and found.result.steps > 0 and session.turn.unchecked is None


def _ask_for_repair(session: Session, spec: RoutineSpec, found: Evidence, tx: Tx) -> Session:
    assert session.agent and found.check
    _charge_outside(tx, session, found.result)
    turn = replace(turns.get(tx, session.turn.id) or session.turn, unchecked=found.result)
    brief, last_reply = f"Task: {turn.task or spec.prompt}", None
    if session.agent.outside:  # it remembers nothing, not even its checklist or what it watches
        brief, last_reply = session.history[0].text, found.result.text
    prompt = repair_prompt(spec, brief=brief, output=found.check.output, last_reply=last_reply)
    turns.save(tx, turn)
    turns.set_checkpoint(tx, turn.id, None, progress=True)
    turns.append(tx, turn.conversation, turn.id, [UserMessage(prompt)])
    return Session.load(tx, session.lease, session.context, session.agent, OpenTurn(turn, None, 0))


def _conclude(session: Session, found: Evidence, tx: Tx) -> None:
    """Park the turn if it can go on later, and otherwise commit it."""
    result, turn = found.result, turns.get(tx, session.turn.id)
    if turn is None:  # its routine was moved and then removed
        return None
    cancel = _cancel_reason(tx, turn.conversation)
    if cancel and result.outcome != "completed":
        found.result = replace(result, outcome="cancelled", reason=cancel, error=None, held=())
    elif result.held:
        return commit.await_approval(
            tx, turn, result, session.lease.services.settings.approval_expiry
        )
    elif _may_resume(session, found, cancel) and commit.try_later(
        session.lease.services, tx, turn, found, session.account
    ):
        return None
    if unpriced := _charge_outside(tx, session, result):
        found.result = replace(result, outcome="failed", reason="fatal_error", error=unpriced)
    if session.agent and session.agent.outside:
        turns.leave_out(tx, turn.id)  # it is never shown its history
    return commit.close(tx, turn, found)


def _may_resume(session: Session, found: Evidence, cancel: str | None) -> bool:
    """An outside agent starts from the top, so it runs again only if it could not begin."""
    error = found.result.error
    if error and session.agent and session.agent.outside:
        return error.kind in ("wait", "unreachable")
    return not cancel


def _charge_outside(tx: Tx, session: Session, result: TurnResult) -> Failure | None:
    """An outside agent cannot be metered, so it is charged what it says, afterwards."""
    if not (session.agent and session.agent.outside):
        return None
    usage, cost = result.usage, result.cost_usd
    charge = Charge("settled", cost, usage.input_tokens, usage.output_tokens)
    ledger.add(tx, session.context, session.turn.id, charge)
    if cost is None and usage.total_tokens and any(b.unit == "usd" for b in session.budgets):
        cause = "A cost budget applies, but the agent reports no cost. Use a token budget."
        return Failure("fatal", cause)
    return None


def _cancel_reason(tx: Tx, conversation: str) -> str | None:
    found = conversations.get(tx, conversation)
    return found.cancel if found else None


def _hand_back(claimed: Claimed, tx: Tx) -> None:
    if reason := _cancel_reason(tx, claimed.conversation.id):
        _cancel(claimed, reason, tx)


def _cancel(claimed: Claimed, reason: str, tx: Tx) -> None:
    if unfinished := turns.unfinished(tx, claimed.conversation.id):
        commit.interrupt(tx, unfinished.turn, reason)


def _fail(claimed: Claimed, failure: Failure, tx: Tx) -> None:
    """Whatever was claimed ends as a failure that people can see, and is not simply due again."""
    work, name = claimed.work, claimed.conversation.id
    unfinished = turns.unfinished(tx, name)
    if unfinished is None and work.item and inbox.turn_of(tx, work.item.key) is None:
        unfinished = begin_module.open_item(tx, name, work.item)
    if unfinished:
        commit.close(tx, unfinished.turn, Evidence(result=commit.failed(failure)))
    elif work.routine:
        tick = transitions.slot(work.routine, tx.now)
        if current := _still_due(tx, work.routine, tick):
            _end_at_gate(tx, current, tick, GateResult(failure=failure))
