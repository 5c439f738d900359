"""The path of a tick, and of a person's turn. Drivers call `advance()`, and nothing else.

    1 claim -> 2 gates -> 3 begin -> 4 run the turn -> 5 evaluate -> 6 commit and release

Every write after the claim first checks the lease's epoch, and leaves the store in a state from
which any worker can go on. So a crash needs no code of its own here: the lease lapses, the next
claim finds an unfinished turn, and stage 3 resumes it from its last journal write. A turn that
must wait, for an approval or a provider, is parked at stage 6 and later resumed in the same way.
"""

from __future__ import annotations

import asyncio
from functools import partial

from wakeful.core.background import process_scope
from wakeful.core.errors import Failure, LeaseLostError, StoreError, UsageError, describe_error
from wakeful.core.interrupts import Interrupt
from wakeful.core.logs import log
from wakeful.routines import transitions
from wakeful.runtime.services import Services
from wakeful.runtime.tick import begin, changes, commit, expected, gates
from wakeful.runtime.tick.claim import Claimed, Declined, claim
from wakeful.runtime.tick.evaluate import evaluate, needs_repair
from wakeful.runtime.tick.lease import Lease, Leases
from wakeful.store import conversations

_LEFT_TO_OTHERS = 2.0


async def advance(services: Services, leases: Leases, conversation: str) -> float | None:
    """Do the conversation's next piece of work, if it is due, and return its next wake time.

    Cancelling the task hands the work back unfinished, which does not count as a crash.
    """
    try:
        # 1. Take the lease, and with it the next piece of work.
        claimed = await _claim(services, leases, conversation)
        leases.admission.claimed(conversation, won=isinstance(claimed, Claimed))
        if isinstance(claimed, Declined):
            await services.clock.sleep(_LEFT_TO_OTHERS)  # it is still due, and must not spin
            return services.clock.now()
        if not isinstance(claimed, Claimed):
            return claimed
        async with leases.hold(claimed.claim, claimed.conversation.revision) as lease:
            return await _work_or_release(lease, claimed)
    except LeaseLostError as error:
        log.warning("%s", error)
        return services.clock.now()


async def _work(lease: Lease, claimed: Claimed) -> float | None:
    """Run stages 2 to 6.

    Every path releases the lease, in the transaction that commits the result.
    """
    registry, context = lease.services.registry, claimed.context
    async with registry.agent(context.agent, context.for_tools, may_act=context.may_act) as agent:
        await changes.prepare(claimed.context, agent)
        if agent and agent.workspace:
            await agent.workspace.check_sandbox()
        if routine := claimed.due_routine:
            # 2. Pass the gates, which cost no tokens.
            tick = transitions.slot(routine, lease.services.clock.now())
            gate = await gates.check(lease, routine, tick, agent)
            if gate is None or gate.turns_away:
                return await lease.release(partial(commit.at_gate, routine, tick, gate))
            # 3. Store the tick, its turn and its prompt.
            new_tick = partial(begin.new_tick, lease, agent, routine, tick, gate)
            session = await lease.write(new_tick, expect=partial(expected.new_tick, routine, agent))
        else:
            # 3. Or else resume the unfinished turn, or begin one for a person's message.
            session = await lease.write(partial(begin.other_work, lease, agent, claimed))
        if session is None:  # it was paused, changed or cancelled since the claim
            return await lease.release()

        files = await changes.follow(lease.services, session.context, session.turn.id)
        async with process_scope():  # background processes last through the checks
            while True:
                # 4. Run the turn. It journals each step through the session.
                result = await session.run()
                # 5. Run a tick's checks, and ask its judge.
                evidence = await evaluate(session, result, await files.look() if files else None)
                if not needs_repair(session, evidence):
                    break
                session = await lease.write(partial(begin.repair, session, evidence))
        if files:
            await files.finish(evidence)

        # 6. Commit the outcome, the routine's next state and the reports; or park the turn.
        last = partial(commit.commit_or_park, session, evidence)
        return await lease.release(last, expect=partial(expected.commit, session.turn))


async def _work_or_release(lease: Lease, claimed: Claimed) -> float | None:
    """Run `_work`. If it is cut short, release the lease with a record of why."""
    try:
        return await _work(lease, claimed)
    except asyncio.CancelledError:  # the worker is stopping
        if not lease.releasing and not lease.scope.expired():
            await lease.release(partial(commit.hand_back, claimed))
        raise
    except Interrupt as interrupt:  # a person cancelled it at a gate
        return await lease.release(partial(commit.cancel, claimed, interrupt.reason))
    except (LeaseLostError, StoreError):
        raise  # nothing can be written, so the lease lapses and the turn is recovered
    except Exception as error:
        # A bad setting pauses the routine. Anything else is a bug, and fails this tick.
        if not (is_setting := isinstance(error, UsageError)):
            log.exception("Advancing %s failed.", claimed.conversation.id)
        failure = Failure("fatal" if is_setting else "error", describe_error(error))
        return await lease.release(partial(commit.fail, claimed, failure))


async def _claim(
    services: Services, leases: Leases, conversation: str
) -> Claimed | Declined | float | None:
    """Run the claim's transaction. If the task is cancelled meanwhile, give the lease back."""
    claiming = asyncio.ensure_future(
        services.store.write(
            lambda tx: claim(services, tx, conversation),
            only=conversations.part(conversation),
            expect=partial(expected.claim, conversation),
            spare=True,  # so that what has begun is finished first
        )
    )
    try:
        return await asyncio.shield(claiming)
    except asyncio.CancelledError:
        if isinstance(claimed := await claiming, Claimed):
            async with leases.hold(claimed.claim, 0) as lease:
                await lease.release(partial(commit.hand_back, claimed))
        raise
