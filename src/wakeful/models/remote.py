"""One attempt at a model behind HTTP: build the body, post it, decode what streams back."""

from __future__ import annotations

import asyncio
import os
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from hashlib import blake2b
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

from msgspec.structs import replace

from wakeful.core.clock import PendingIO
from wakeful.core.errors import ModelError, describe_error
from wakeful.core.logs import log
from wakeful.core.proxies import Proxy, proxy_for, through
from wakeful.core.threads import in_thread
from wakeful.models import failures
from wakeful.models.base import Chunk, Price, Reply, Request, TextChunk
from wakeful.models.connections import PerLoop
from wakeful.models.decoding import Decoder
from wakeful.models.prices import ListedModel
from wakeful.models.requests import Builder, KeptBuilders
from wakeful.models.sse import EventSplitter
from wakeful.models.vendors import Endpoint

if TYPE_CHECKING:
    import httpx2

_CONNECT_TIMEOUT = 15.0
_KEPT_ALIVE = 5  # a stream of nothing but keep-alives may last this many read timeouts
_DRAIN_TIMEOUT = 0.25
_LONGEST_RESPONSE = 256 * 2**20
_NO_KEY = "none"  # the SDKs insist on one, and a server that needs none ignores it

_imported: set[str] = set()


class RemoteModel(ListedModel):
    """A model served over HTTP. Without `key`, it reads the vendor's variable when it connects."""

    sdk: ClassVar[str]
    builder: ClassVar[type[Builder]]
    decoder: ClassVar[type[Decoder]]

    def __init__(
        self,
        endpoint: Endpoint,
        *,
        key: str | None = None,
        context_window: int | None = None,
        max_output: int | None = None,
        price: Price | None = None,
        read_timeout: float | None = None,
    ) -> None:
        vendor = endpoint.vendor
        super().__init__(
            vendor.catalogue,
            endpoint.model,
            price=price,
            context_window=context_window,
            default_window=vendor.context_window,
        )
        self.name = endpoint.name
        self.account = urlsplit(endpoint.base_url).netloc.rpartition("@")[2]
        if key or not vendor.key_variables:
            # Limits belong to a key. The account's name is stored, so it holds only a digest.
            login = f"{key} {endpoint.base_url}".encode()
            self.account += f"#{blake2b(login, digest_size=8).hexdigest()}"
        self.identity = (type(self), endpoint, key, context_window, max_output, price, read_timeout)
        self.max_output = max_output or vendor.max_output
        self._endpoint = endpoint
        self._given_key, self.has_own_key = key, bool(key)
        self._read_timeout = read_timeout or vendor.read_timeout
        self._clients: PerLoop[Any] = PerLoop()
        self._builders = KeptBuilders()

    @abstractmethod
    def _client(self, key: str, timeout: httpx2.Timeout) -> Any:
        """Return a client of the official SDK, with its retries off."""

    @abstractmethod
    def _connection_errors(self) -> tuple[type[Exception], ...]:
        """Return what the transport raises when no connection could be made."""

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        if request.max_output is None and self.max_output:
            request = replace(request, max_output=self.max_output)
        # The first message identifies the turn. The builder holds it, so its id is not reused.
        turn = id(request.messages[0]) if request.messages else 0
        builder = self._builders.take(turn) or self.builder(self._endpoint)
        decoder = self.decoder(self._endpoint)
        try:
            response = await self._post(builder.path, builder.build(request))
            patience = _KEPT_ALIVE * self._read_timeout
            deadline = time.monotonic() + patience
            async with aclosing(self._events(response, decoder)) as batches:
                async for events in batches:
                    spoke = False
                    for data in events:
                        for chunk in decoder.feed(data):
                            spoke = True
                            yield chunk if type(chunk) is TextChunk else builder.received(chunk)
                        if decoder.done:
                            break
                    if spoke or decoder.done:
                        deadline = time.monotonic() + patience
                    elif time.monotonic() > deadline:
                        raise failures.silent_stream(self._endpoint, patience)
            last = [builder.received(chunk) for chunk in decoder.close()]
        except ModelError as error:
            failures.hide_key(error, self._key())
            if self._given_price:
                error.billed_usd = None
            raise
        if isinstance(last[-1], Reply) and self._given_price:  # the user's price counts instead
            last[-1] = replace(last[-1], billed_usd=None)
        if isinstance(last[-1], Reply) and last[-1].message.calls:  # another step will follow
            self._builders.keep(turn, builder)
        for chunk in last:
            yield chunk

    async def aclose(self) -> None:
        with PendingIO():
            await self._clients.aclose()

    def _proxy(self) -> Proxy | None:
        return proxy_for(self._endpoint.base_url)

    def _key(self) -> str:
        variable = self._endpoint.vendor.key_variable()
        return self._given_key or os.environ.get(variable or "", "").strip()

    def _connect(self) -> Any:
        key, variable = self._key(), self._endpoint.vendor.key_variable()
        if not key and self._endpoint.missing_key():
            message = f"{self.name} needs a key: set {variable}."
            raise ModelError("fatal", message, refused=True, cause="key")
        if not (key.isascii() and key.isprintable()):
            message = f"{variable} holds characters that no key has. Copy the key again."
            raise ModelError("fatal", message, refused=True, cause="key")
        import httpx2

        return self._client(
            key or _NO_KEY, httpx2.Timeout(self._read_timeout, connect=_CONNECT_TIMEOUT)
        )

    async def _post(self, path: str, body: bytes) -> httpx2.Response:
        with PendingIO():
            if self.sdk not in _imported:
                # The import takes a second or more, which must not block the event loop.
                await in_thread(lambda: import_module(self.sdk))
                _imported.add(self.sdk)
            try:
                client = await self._clients.get(self._connect)
            except ModelError:
                raise
            except Exception as error:  # a bad proxy setting or certificate file
                cause = failures.one_line(describe_error(error))
                message = f"Could not set up a client for {self.name}: {cause}"
                raise ModelError("fatal", message, refused=True) from error
            import httpx2

            url = str(client.base_url).rstrip("/") + path  # the SDK parses twice to join them
            try:
                async with asyncio.timeout(self._read_timeout):
                    response: httpx2.Response = await client.post(
                        url, cast_to=httpx2.Response, content=body, stream=True
                    )
            except Exception as error:
                raise self._explain(error) from error
        return response

    async def _events(
        self, response: httpx2.Response, decoder: Decoder
    ) -> AsyncGenerator[list[bytes], None]:
        """Yield the events of each read from the socket, and always close the response."""
        splitter, reads = EventSplitter(), response.aiter_bytes()
        opening, size = b"", 0
        try:
            while not decoder.done and (received := await self._read(reads)):
                opening += received[: 4096 - len(opening)]
                size += len(received)
                if size > _LONGEST_RESPONSE:
                    limit = f"{_LONGEST_RESPONSE // 2**20} MB"
                    message = (
                        f"The response of {self.name} did not end within the limit of {limit}."
                    )
                    raise ModelError("error", message)
                yield splitter.feed(received)
            if decoder.done:
                await self._drain(reads)
            elif size and b"data:" not in opening and not opening.startswith(b":"):
                text = opening.decode(errors="replace")  # an error under status 200, or a web page
                raise failures.provider_error(self._endpoint, text, refused=False)
            else:
                yield splitter.close()
        finally:
            with PendingIO():
                await response.aclose()

    async def _read(self, reads: AsyncIterator[bytes]) -> bytes:
        try:
            with PendingIO():
                return await anext(reads, b"")
        except Exception as error:
            raise self._explain(error) from error

    async def _drain(self, reads: AsyncIterator[bytes]) -> None:
        """Read the response to its end, so that the connection can be used again."""
        try:
            async with asyncio.timeout(_DRAIN_TIMEOUT):
                while await self._read(reads):
                    pass
        except (TimeoutError, ModelError):
            log.debug("%s did not end its stream cleanly", self.name)

    def _explain(self, error: Exception) -> ModelError:
        """Return the `ModelError` for a failure of the SDK or of the transport under it."""
        import httpx2

        endpoint, causes = self._endpoint, list(failures.causes(error))
        response = getattr(error, "response", None)
        if isinstance(response, httpx2.Response) and not response.is_success:
            return failures.provider_error(
                endpoint,
                response.text,
                refused=True,
                status=response.status_code,
                headers=response.headers,
                now=time.time(),
            )
        for cause in causes:
            if isinstance(cause, self._connection_errors()):
                route = through(endpoint.base_url) if self._proxy() else ""
                return failures.unreachable(endpoint, describe_error(causes[-1]) + route)
        if any(isinstance(cause, TimeoutError | httpx2.ReadTimeout) for cause in causes):
            return failures.silent_stream(endpoint, self._read_timeout)
        if any(isinstance(cause, httpx2.TransportError) for cause in causes):
            log.debug("The response of %s broke off: %r", endpoint.name, causes[-1])
            return failures.broken_stream(endpoint, "the connection was lost.")
        return failures.broken_stream(endpoint, describe_error(causes[-1]))


def header_names(variable: str) -> list[str]:
    """Return the names of the headers that an SDK would add from this variable."""
    lines = os.environ.get(variable, "").splitlines()
    return [line.partition(":")[0].strip() for line in lines if ":" in line]
