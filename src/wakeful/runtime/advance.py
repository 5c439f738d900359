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
from wakeful.routines.state import Findings, Routine, Tick
from wakeful.routines.terms import Terms
from wakeful.runtime import closing, gates, opening, records, trouble
from wakeful.runtime.claiming import Claimed, Declined, claim
from wakeful.runtime.examining import examine
from wakeful.runtime.gates import Looked
from wakeful.runtime.host import Host, log
from wakeful.runtime.lease import Cancelled, Lease, Leases
from wakeful.runtime.turning import Running, account_of, context_of
from wakeful.store import conversations, inbox, ledger, routines, turns
from wakeful.store.ledger import Charge
from wakeful.store.query import Tx
from wakeful.store.turns import OpenTurn

Commit = Callable[[Tx], object] | None  # what is written as the lease is released

_LEFT_TO_OTHERS = 2.0


async def advance(host: Host, leases: Leases, conversation: str) -> float | None:
    """Do the conversation's next piece of work, if it is due. Gives the next wake time.

    Cancelling the task hands the work back, unfinished and at no cost to its attempts.
    """
    try:
        claimed = await _claim(host, leases, conversation)
        if isinstance(claimed, Declined):
            await host.clock.sleep(_LEFT_TO_OTHERS)  # it is still due, and must not spin
            return host.clock.now()
        if not isinstance(claimed, Claimed):
            return claimed
        async with leases.hold(claimed.claim, claimed.conversation.revision) as lease:
            return await _under_lease(lease, claimed)
    except LeaseLostError as error:
        log.warning("%s", error)
        return host.clock.now()


async def _claim(
    host: Host, leases: Leases, conversation: str
) -> Claimed | Declined | float | None:
    claiming = asyncio.ensure_future(host.store.write(lambda tx: claim(host, tx, conversation)))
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
        terms = Terms.of(routine.spec, turn.tick if turn else routine.state.number + 1)
    else:
        sender = turn or work.item
        terms = opening.person_terms(claimed.conversation, sender.agent if sender else None)

    async with lease.host.catalog.agent(terms.agent) as agent:
        if routine and not turn:
            running = await _start_tick(lease, terms, agent, routine)
        else:
            running = await lease.write(partial(_take_up, lease, terms, agent, claimed))
        if not isinstance(running, Running):
            return running
        return await (_tick(running, routine.spec) if routine else _persons_turn(running))


def _take_up(
    lease: Lease, terms: Terms, agent: BaseAgent | None, claimed: Claimed, tx: Tx
) -> Running | None:
    """Resume the unfinished turn, or start one for what a person sent."""
    work = claimed.work
    # Since the claim, a person may have ended the turn or dropped the item.
    if reason := _cancel_reason(tx, terms.conversation):
        _cancel(claimed, reason, tx)
        return None
    if unfinished := turns.unfinished(tx, terms.conversation):
        routine = routines.get(tx, work.routine.spec.name) if work.routine else None
        opened = opening.reopen(tx, unfinished, routine)
    elif work.item and inbox.turn_of(tx, work.item.key) is None:
        opened = opening.open_item(tx, terms.conversation, work.item)
    else:
        return None
    return Running.load(tx, lease, terms, agent, opened)


async def _start_tick(
    lease: Lease, terms: Terms, agent: BaseAgent | None, routine: Routine
) -> Running | Commit:
    """Go through the gates. Gives the open turn, or else the commit that says why there is none."""
    spec, tick = routine.spec, transitions.slot(routine, lease.host.clock.now())
    account = None if spec.say else account_of(agent, terms)

    def admit(tx: Tx) -> Routine | None:
        current = _still_due(tx, routine, tick)
        if current and (change := gates.limit_gate(tx, current, tick, account)):
            records.commit(tx, current, change)
            return None
        return current

    looked = Looked()
    if spec.checklist or spec.precheck or spec.watch:
        if await lease.write(admit) is None:
            return None
        async with lease.cancellable():
            looked = await gates.look(lease.host, spec, tick, context_of(terms))

    def turn_away(tx: Tx) -> None:
        if current := _still_due(tx, routine, tick):
            _end_at_gate(tx, current, tick, looked)

    def begin(tx: Tx) -> Running | None:
        # Asked again, since others may have used the last of a shared budget meanwhile.
        if current := admit(tx):
            opened = opening.open_tick(tx, current, tick, looked, agent)
            return Running.load(tx, lease, terms, agent, opened)
        return None

    return turn_away if looked.skip or looked.failure else await lease.write(begin)


def _still_due(tx: Tx, routine: Routine, tick: Tick) -> Routine | None:
    """The routine as it is now, unless it was paused, stopped or changed since the claim."""
    current = routines.get(tx, routine.spec.name)
    if current is None or current.spec != routine.spec or current.due_at is None:
        return None
    same_slot = current.state.fired_at if tick.fired else current.slot_at == routine.slot_at
    return current if same_slot and current.state.number == routine.state.number else None


def _end_at_gate(tx: Tx, routine: Routine, tick: Tick, looked: Looked) -> None:
    if looked.failure:
        opened = opening.open_tick(tx, routine, tick, looked, None)
        closing.close(
            tx, opened.turn, Findings(result=closing.failed(looked.failure), at_gate=True)
        )
    elif looked.skip:
        records.commit(tx, routine, transitions.nothing_to_do(routine, tick, looked.skip, tx.now))


async def _persons_turn(running: Running) -> Commit:
    return partial(_conclude, running, Findings(result=await running.run()))


async def _tick(running: Running, spec: RoutineSpec) -> Commit:
    while True:
        if unjudged := running.turn.unjudged:
            result = unjudged.result
        else:
            result = _with_first_try(await _answer(running, spec), running.turn.unchecked)
        if result.held or trouble.may_pass(result.error):
            return partial(_conclude, running, Findings(result=result))
        try:
            async with running.lease.cancellable():
                found = await examine(running, spec, result)
        except Cancelled:  # the turn's work is done and paid for, so it is kept
            found = Findings(result=replace(result, outcome="cancelled", reason="cancelled"))
        if not _deserves_repair(running, spec, found):
            return partial(_conclude, running, found)
        running = await running.lease.write(partial(_ask_for_repair, running, spec, found))


async def _answer(running: Running, spec: RoutineSpec) -> TurnResult:
    if spec.say:
        return TurnResult(outcome="completed", text=spec.prompt)
    # Only the routine's own prompt can be a command: a backlog item may be anybody's text.
    if spec.prompt.startswith("/") and running.turn.task is None:
        from wakeful.runtime.slash.ticks import run_in_tick

        if (reply := await run_in_tick(running.lease.host, running.terms, spec.prompt)) is not None:
            return TurnResult(outcome="completed", text=reply)
    return await running.run()


def _with_first_try(result: TurnResult, first: TurnResult | None) -> TurnResult:
    """A repair that gets nowhere must not pass for a tick that did nothing."""
    if first is None:
        return result
    counts = ("steps", "calls", "failed_calls")
    return replace(result, **{n: getattr(result, n) + getattr(first, n) for n in counts})


def _deserves_repair(running: Running, spec: RoutineSpec, found: Findings) -> bool:
    """An agent gets one chance after a failed check. A goal's chance is its next turn."""
    check = found.check
    if check is None or check.passed or check.cannot_run or found.result.outcome != "completed":
        return False
    return spec.kind != "goal" and found.result.steps > 0 and running.turn.unchecked is None


def _ask_for_repair(running: Running, spec: RoutineSpec, found: Findings, tx: Tx) -> Running:
    assert running.agent and found.check
    _charge_outside(tx, running, found.result)
    turn = replace(turns.get(tx, running.turn.id) or running.turn, unchecked=found.result)
    brief, last_reply = f"Task: {turn.task or spec.prompt}", None
    if running.agent.outside:  # it remembers nothing, not even its checklist or what it watches
        brief, last_reply = running.history[0].text, found.result.text
    prompt = repair_prompt(spec, brief=brief, output=found.check.output, last_reply=last_reply)
    turns.save(tx, turn)
    turns.set_checkpoint(tx, turn.id, None, progress=True)
    turns.append(tx, turn.conversation, turn.id, [UserMessage(prompt)])
    return Running.load(tx, running.lease, running.terms, running.agent, OpenTurn(turn, None, 0))


def _conclude(running: Running, found: Findings, tx: Tx) -> None:
    """Park the turn if it can go on later, and otherwise commit it."""
    result, turn = found.result, turns.get(tx, running.turn.id)
    if turn is None:  # its routine was moved and then removed
        return None
    cancel = _cancel_reason(tx, turn.conversation)
    if cancel and result.outcome != "completed":
        found.result = replace(result, outcome="cancelled", reason=cancel, error=None, held=())
    elif result.held:
        return closing.await_approval(tx, turn, result, running.lease.host.settings.approval_expiry)
    elif _may_resume(running, found, cancel) and closing.try_later(
        running.lease.host, tx, turn, found, running.account
    ):
        return None
    if unpriced := _charge_outside(tx, running, result):
        found.result = replace(result, outcome="failed", reason="fatal_error", error=unpriced)
    if running.agent and running.agent.outside:
        turns.leave_out(tx, turn.id)  # it is never shown its history
    return closing.close(tx, turn, found)


def _may_resume(running: Running, found: Findings, cancel: str | None) -> bool:
    """An outside agent starts from the top, so it runs again only if it could not begin."""
    error = found.result.error
    if error and running.agent and running.agent.outside:
        return error.kind in ("wait", "unreachable")
    return not cancel


def _charge_outside(tx: Tx, running: Running, result: TurnResult) -> Failure | None:
    """An outside agent cannot be metered, so it is charged what it says, afterwards."""
    if not (running.agent and running.agent.outside):
        return None
    usage, cost = result.usage, result.cost_usd
    charge = Charge("settled", cost, usage.input_tokens, usage.output_tokens)
    ledger.add(tx, running.terms, running.turn.id, charge)
    if cost is None and usage.total_tokens and any(b.unit == "usd" for b in running.budgets):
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
        closing.interrupt(tx, unfinished.turn, reason)


def _fail(claimed: Claimed, failure: Failure, tx: Tx) -> None:
    """Whatever was claimed ends as a failure that people can see, and is not simply due again."""
    work, name = claimed.work, claimed.conversation.id
    unfinished = turns.unfinished(tx, name)
    if unfinished is None and work.item and inbox.turn_of(tx, work.item.key) is None:
        unfinished = opening.open_item(tx, name, work.item)
    if unfinished:
        closing.close(tx, unfinished.turn, Findings(result=closing.failed(failure)))
    elif work.routine:
        tick = transitions.slot(work.routine, tx.now)
        if current := _still_due(tx, work.routine, tick):
            _end_at_gate(tx, current, tick, Looked(failure=failure))
