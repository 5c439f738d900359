"""Every other provider, through the direct API of Pydantic AI."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Awaitable
from contextlib import AsyncExitStack, aclosing
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from wakeful.core.clock import PendingIO
from wakeful.core.errors import ModelError, describe_error
from wakeful.models import failures
from wakeful.models.base import Chunk, Price, Request
from wakeful.models.connections import PerLoop
from wakeful.models.offered_tools import OfferedTools
from wakeful.models.prices import ListedModel
from wakeful.models.profiles import profile_named
from wakeful.models.vendors import COMPATIBLE, Endpoint

if TYPE_CHECKING:
    from pydantic_ai.models import Model as Inner

T = TypeVar("T")


class PydanticAiModel(ListedModel):
    def __init__(
        self, name: str, *, price: Price | None = None, read_timeout: float | None = None
    ) -> None:
        _, provider, model = name.split(":", 2)
        window = COMPATIBLE.context_window
        super().__init__(provider, model, price=price, context_window=None, default_window=window)
        self.name, self.account = name, f"pydantic-ai:{provider}"
        self._endpoint = Endpoint(name, f"{provider}:{model}", base_url="")
        self._read_timeout = read_timeout or COMPATIBLE.read_timeout
        self._inner: PerLoop[Inner] = PerLoop()

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        try:
            async with aclosing(self._stream(request)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except ModelError as error:
            for key in _possible_keys():
                failures.hide_key(error, key)
            raise

    async def _stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        from pydantic_ai.direct import model_request_stream

        from wakeful.models import pydantic_ai_parts as parts

        reader = parts.Reader(self.name)
        tools = OfferedTools(self.name, profile_named(self.name), request.tools)
        request = replace(request, tools=tools.schemas)
        try:
            inner = await self._wait(self._inner.get(self._connect))
            attempt = model_request_stream(
                inner,
                parts.history(self.name, request),
                model_settings=parts.settings(request),
                model_request_parameters=parts.parameters(request, inner.profile),
                instrument=False,  # the turn's own events make the spans
            )
            async with AsyncExitStack() as stack:
                response = await self._wait(stack.enter_async_context(attempt))
                events = aiter(response)
                while event := await self._wait(anext(events, None)):
                    for chunk in reader.feed(event):
                        yield tools.with_real_names(chunk)
            final = response.get()
        except ModelError:
            raise
        except Exception as error:  # each provider's SDK has errors of its own
            raise self._explain(error) from error
        if final.finish_reason == "error":
            raise failures.broken_stream(self._endpoint, "it finished with an error")
        for chunk in reader.close(final):
            yield tools.with_real_names(chunk)

    async def aclose(self) -> None:
        with PendingIO():
            await self._inner.aclose()

    def _connect(self) -> Inner:
        from pydantic_ai.models import infer_model

        try:
            inner = infer_model(self._endpoint.model)
        except Exception as error:  # an unknown provider, or no key or package for it
            cause = failures.one_line(describe_error(error))
            raise ModelError("fatal", f"Cannot use {self.name}: {cause}", refused=True) from error
        client = getattr(inner, "client", None)
        if client is not None and hasattr(client, "max_retries"):
            client.max_retries = 0  # the turn retries, so that each attempt is logged and priced
        return inner

    async def _wait(self, step: Awaitable[T]) -> T:
        with PendingIO():
            async with asyncio.timeout(self._read_timeout):
                return await step

    def _explain(self, error: Exception) -> ModelError:
        from pydantic_ai import exceptions

        endpoint, cause = self._endpoint, describe_error(error)
        if isinstance(error, TimeoutError):
            return failures.silent_stream(endpoint, self._read_timeout)
        if isinstance(error, exceptions.ModelContextWindowExceededError):
            return failures.provider_error(endpoint, f"prompt is too long: {cause}", refused=True)
        if isinstance(error, exceptions.ModelHTTPError):
            return failures.provider_error(
                endpoint,
                error.body,
                refused=not error.in_stream,
                status=error.status_code,
                headers=error.headers,
                now=time.time(),
            )
        if isinstance(error, exceptions.ModelConnectionError) and error.phase == "connect":
            return failures.unreachable(endpoint, cause)
        if isinstance(error, exceptions.UserError | exceptions.ContentFilterError):
            return ModelError("error", f"{self.name} cannot answer: {failures.one_line(cause)}")
        if isinstance(error, exceptions.ModelAPIError) and error.body:
            return failures.provider_error(endpoint, error.body, refused=False)
        return failures.broken_stream(endpoint, cause)


def _possible_keys() -> list[str]:
    """Return the keys in the environment, longest first, since one may be a part of another.

    Pydantic AI reads a provider's key from a variable, and does not say from which.
    """
    names = (name for name in os.environ if name.endswith(("KEY", "TOKEN", "TOKEN_BEDROCK")))
    return sorted((os.environ[name].strip() for name in names), key=len, reverse=True)
