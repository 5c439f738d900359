"""Any async function as an agent."""

from __future__ import annotations

import asyncio
import errno
import inspect
import math
import socket
from collections.abc import Awaitable, Callable

from msgspec import Struct

from wakeful.agents.external.base import OutsideAgent, OutsideTurn
from wakeful.core.errors import Failure, UsageError, describe_error
from wakeful.core.logs import log
from wakeful.core.messages import Usage
from wakeful.models.base import Model
from wakeful.tools.base import ToolContext

# By name, since httpx, requests, aiohttp and the model SDKs share no base class with the built-in.
_UNREACHABLE = {
    "ConnectionError",
    "ConnectError",
    "ConnectTimeout",
    "ClientConnectorError",
    "APIConnectionError",
}
_NO_ROUTE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)


class Response(Struct, frozen=True):
    """What a function may return in place of text, so that budgets count what it spent."""

    text: str
    usage: Usage | None = None
    cost_usd: float | None = None

    def __post_init__(self) -> None:
        usage, cost = self.usage, self.cost_usd
        if not isinstance(self.text, str):
            raise UsageError(f"A Response's text must be a str, not {type(self.text).__name__}.")
        if usage is not None and not (
            isinstance(usage, Usage)
            and all(type(n) is int and n >= 0 for n in (usage.input_tokens, usage.output_tokens))
        ):
            raise UsageError("A Response's usage must be a wakeful.Usage with whole token counts.")
        if cost is not None and not (isinstance(cost, int | float) and 0 <= cost < math.inf):
            raise UsageError(f"A Response's cost_usd must be a float, 0 or more, not {cost!r}.")


AgentFunction = Callable[..., Awaitable[str | Response]]


class FunctionAgent(OutsideAgent):
    """`async def (prompt: str) -> str | Response`, which may also take a ToolContext."""

    def __init__(
        self,
        function: AgentFunction,
        judge_model: Model | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        super().__init__(judge_model, timeout)
        self.function = function
        self._call = _caller(function)

    async def answer(self, prompt: str, turn: OutsideTurn) -> None:
        try:
            pending = self._call(prompt, turn.setup.context)
            if not inspect.isawaitable(pending):
                return turn.fail(Failure("fatal", "The agent's function must be an `async def`."))
            response = await pending
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return turn.fail(Failure("error", "The agent awaited something that was cancelled."))
        except (Exception, SystemExit) as error:  # sys.exit() would end every other routine too
            log.debug("The agent's function raised.", exc_info=True)
            unreachable = _is_unreachable(error)
            return turn.fail(
                Failure("unreachable" if unreachable else "error", describe_error(error))
            )
        if isinstance(response, str):
            return turn.say(response)
        if isinstance(response, Response):
            turn.record(usage=response.usage or Usage(), cost_usd=response.cost_usd)
            return turn.say(response.text)
        kind = type(response).__name__
        return turn.fail(Failure("error", f"The agent returned {kind}, not a str or a Response."))


def _caller(function: AgentFunction) -> Callable[[str, ToolContext], Awaitable[str | Response]]:
    """Return a wrapper that passes the prompt and context as the function's signature asks."""
    try:
        signature = inspect.signature(function)
        # Matched as text, since the annotation may be a string that cannot be resolved here.
        wanted = [n for n, p in signature.parameters.items() if "ToolContext" in str(p.annotation)]
        if wanted and wanted[0] == next(iter(signature.parameters)):
            signature.bind("context", "prompt")
            return lambda prompt, context: function(context, prompt)
        signature.bind("prompt", **dict.fromkeys(wanted))
    except (TypeError, ValueError) as error:
        shape = "`async def (prompt: str) -> str`, which may also take a ToolContext"
        raise UsageError(f"An agent's function must be {shape}: {error}.") from None
    return lambda prompt, context: function(prompt, **dict.fromkeys(wanted, context))


def _is_unreachable(error: BaseException | None) -> bool:
    """Return whether the error, or a cause that a framework wrapped, is a failure to connect."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        if (
            any(kind.__name__ in _UNREACHABLE for kind in type(error).__mro__)
            or isinstance(error, socket.gaierror)
            or (isinstance(error, OSError) and error.errno in _NO_ROUTE)
        ):
            return True
        seen.append(error)
        error = error.__cause__
    return False
