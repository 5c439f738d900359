"""A model whose every attempt is paid for: reserved before it starts, and settled when it ends."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from wakeful.core.errors import BudgetReservedError, BudgetSpentError, ModelError
from wakeful.core.messages import Usage
from wakeful.models.base import Chunk, Model, Price, Reply, Request
from wakeful.models.tokens import estimate_request, estimate_tokens, upper_estimate
from wakeful.routines.budgets import Balance, grant
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.tick.lease import Lease
from wakeful.runtime.transactions import limits
from wakeful.store import ledger
from wakeful.store.ledger import Charge
from wakeful.store.query import Tx

# Reserving a model's whole output limit would make calls queue for money that they never use.
# A longer reply is continued.
_DEFAULT_CAP = 8192


class MeteredModel(Model):
    def __init__(
        self,
        model: Model,
        lease: Lease,
        context: TurnContext,
        turn: str,
        *,
        is_bound: Callable[[], bool],
        may_park: Callable[[], bool],
    ) -> None:
        """Wrap a model.

        `is_bound` says whether a budget in dollars or tokens applies at present. `may_park` is
        asked once for each attempt, and says whether the turn is parked rather than wait here.
        """
        self.name, self.account = model.name, model.account
        self._model, self._lease, self._context, self._turn = model, lease, context, turn
        self._is_bound, self._may_park = is_bound, may_park

    def cost(self, usage: Usage) -> float | None:
        return self._model.cost(usage)

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        reservation, may_park = None, self._may_park()
        if self._is_bound():
            self._lease.may_have_reserved = True
            reservation, cap = await self._reserve(request, may_park)
            request = replace(request, max_output=cap)
        charge = None  # unless the provider says, a reservation is charged in full
        try:
            async with aclosing(self._model.stream(request)) as chunks:
                async for chunk in chunks:
                    if type(chunk) is Reply:
                        charge = self._charge_for(chunk, request)
                    yield chunk
        except ModelError as error:
            if error.usage:
                charge = self._charge(error.usage, error.billed_usd)
            elif error.refused:
                charge = Charge()
            raise
        finally:
            self._lease.defer(lambda tx: self._record(tx, reservation, charge))

    def _record(self, tx: Tx, reservation: int | None, charge: Charge | None) -> None:
        if reservation is not None:
            ledger.settle(tx, self._context.conversation, reservation, charge)
        elif charge and charge != Charge():
            ledger.add(tx, self._context, self._turn, charge)

    def _charge_for(self, reply: Reply, request: Request) -> Charge | None:
        if reply.usage:
            return self._charge(reply.usage, reply.billed_usd)
        if self._is_bound():
            return None
        guess = Usage(estimate_request(request), estimate_tokens(reply.message))
        return self._charge(guess)._replace(status="estimated")

    def _charge(self, usage: Usage, billed_usd: float | None = None) -> Charge:
        usd = self.cost(usage) if billed_usd is None else billed_usd
        return Charge("settled", usd, usage.input_tokens, usage.output_tokens)

    async def _reserve(self, request: Request, may_park: bool) -> tuple[int, int]:
        """Reserve a call, waiting while others' reservations are in the way.

        Returns its id and output cap. With `may_park`, raises `BudgetReservedError` instead of
        waiting. So a turn that has begun, and waits here, gets the next room that there is.
        """
        size = upper_estimate(request)
        wanted = request.max_output or _DEFAULT_CAP
        if wanted == self._model.max_output or request.max_output is None:
            wanted = min(self._model.max_output or _DEFAULT_CAP, _DEFAULT_CAP)
        price = self._price_at(size)

        def reserve(tx: Tx) -> tuple[int, int] | str | None:
            ask = partial(grant, input_tokens=size, max_output=wanted, price=price)
            if (granted := ask(limits.balances(tx, self._context))) is None:
                ledger.charge_lapsed(tx)  # a dead worker may hold what this call waits for
                granted = ask(limits.balances(tx, self._context))
            if isinstance(granted, Balance):
                return limits.note_spent(tx, self._context, granted)
            if granted is None:
                return None
            charge = Charge("reserved", granted.usd if price else None, size, granted.max_output)
            return ledger.reserve(tx, self._context, self._turn, charge), granted.max_output

        def expect(tx: Tx) -> None:
            tx.expect(ledger.binding, self._context)

        services = self._lease.services
        with services.store.listen(ledger.TOPIC) as settled:
            while (answer := await self._lease.write(reserve, expect=expect)) is None:
                if may_park:
                    raise BudgetReservedError(
                        "Calls under way have reserved what its budget has left."
                    )
                await services.clock.wait(settled, services.clock.now() + services.settings.lease)
        if isinstance(answer, str):
            raise BudgetSpentError(answer)
        return answer

    def _price_at(self, size: int) -> Price | None:
        """Return the rates for a request of this size, since long ones can be dearer."""
        size = max(size, 1)
        plain, cached, answered = (
            self.cost(usage)
            for usage in (Usage(size), Usage(size, cache_write_tokens=size), Usage(size, 1000))
        )
        if plain is None or cached is None or answered is None:
            return None
        return Price(max(plain, cached) / size * 1e6, (answered - plain) * 1e3)
