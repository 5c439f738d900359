"""A local model is Chat Completions, at an address that is known once its server has started."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from wakeful.models.base import Chunk, Model, ModelSpec, Price, Request
from wakeful.models.chat_request import ChatBuilder
from wakeful.models.local.names import parse_source
from wakeful.models.local.server import serving
from wakeful.models.local.status import Ready
from wakeful.models.openai import ChatModel
from wakeful.models.vendors import Endpoint

if TYPE_CHECKING:
    import httpx2

# A small CPU takes many minutes to read a full window, and sends nothing meanwhile.
_SILENCE = 1200.0
# SmolLM2 sometimes repeats itself without end.
_SMOLLM2_MAX_OUTPUT = 1024


class LocalModel(Model):
    def __init__(self, spec: ModelSpec, read_timeout: float | None) -> None:
        source = parse_source(spec.name)
        self.name = self.account = spec.name
        self.context_window = source.context_window
        self.max_output = _SMOLLM2_MAX_OUTPUT if source.is_smollm2 else None
        self.price = spec.price or Price(0, 0)
        self._read_timeout = read_timeout or _SILENCE
        self._chat = _SmolChatModel if source.is_smollm2 else _DirectChatModel
        self._connected: tuple[Ready, Model] | None = None

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        chat = await self._connect()
        async with aclosing(chat.stream(request)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def aclose(self) -> None:
        """Close the connection. The server keeps running, since it is shared and caches prompts."""
        if self._connected:
            await self._connected[1].aclose()

    async def _connect(self) -> Model:
        server = await serving(self.name)
        before = self._connected
        if before and before[0] is server:
            return before[1]
        self.context_window = server.context_window
        chat = self._chat(
            Endpoint(self.name, "local", server.base_url),
            key=server.key,
            max_output=self.max_output,
            read_timeout=self._read_timeout,
        )
        self._connected = (server, chat)
        if before:
            await before[1].aclose()
        return chat


class _DirectChatModel(ChatModel):
    """A model on llama.cpp's server, on this machine."""

    def _proxy(self) -> None:
        """Ignore HTTP_PROXY, which would carry the prompts off this machine."""

    def _http_client(self, **options: Any) -> httpx2.AsyncClient:
        """Return a client that reuses no connection, since the server hangs up after a stream.

        The SDK's aiohttp transport ignores this limit, and a request's `Connection: close` too.
        """
        import httpx2
        from openai import DefaultAsyncHttpxClient

        return DefaultAsyncHttpxClient(limits=httpx2.Limits(max_keepalive_connections=0), **options)


class _OneCallAtATime(ChatBuilder):
    def _fields(self, request: Request) -> dict[str, Any]:
        return super()._fields(request) | {"parallel_tool_calls": False}


class _SmolChatModel(_DirectChatModel):
    """A model that is allowed one tool call a step.

    Otherwise SmolLM2 adds a call with a made-up argument, and repeats it.
    """

    builder = _OneCallAtATime
