"""Models reached through OpenAI's SDK, whoever serves them."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from wakeful.core.errors import ModelError
from wakeful.core.proxies import httpx_options
from wakeful.models.base import Chunk, Request
from wakeful.models.chat_request import ChatBuilder
from wakeful.models.chat_stream import ChatDecoder
from wakeful.models.profiles import profile_of
from wakeful.models.remote import RemoteModel, header_names
from wakeful.models.responses_request import ResponsesBuilder
from wakeful.models.responses_stream import ResponsesDecoder
from wakeful.models.vendors import same_host

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI

_CAP_SHARE = 1 / 8  # an eighth of the window is still free when compaction is due


class _OpenAiModel(RemoteModel):
    sdk = "openai"

    def _client(self, key: str, timeout: httpx2.Timeout) -> AsyncOpenAI:
        import httpx2
        from openai import AsyncOpenAI, omit

        # The SDK adds headers from OpenAI's variables, which must not reach another vendor.
        withheld: dict[str, Any] = {}
        if "OPENAI_API_KEY" not in self._endpoint.vendor.key_variables:
            names = header_names("OPENAI_CUSTOM_HEADERS")
            withheld = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], omit)
            withheld["Authorization"] = f"Bearer {key}"
        # aiohttp refuses a login in the URL beside a key, so the login takes the key's place.
        url = httpx2.URL(self._endpoint.base_url)
        login = (url.username, url.password) if url.userinfo else None
        return AsyncOpenAI(
            api_key=key,
            base_url=url.copy_with(username="", password="", query=None),
            default_query=dict(url.params),
            timeout=timeout,
            max_retries=0,
            default_headers=withheld,
            http_client=self._http_client(auth=login, **httpx_options(self._proxy())),
        )

    def _http_client(self, **options: Any) -> httpx2.AsyncClient:
        from openai import DefaultAioHttpClient, DefaultAsyncHttpxClient

        proxy = self._proxy()
        # aiohttp takes less CPU for each chunk, but has no SOCKS.
        client = DefaultAsyncHttpxClient if proxy and proxy.is_socks else DefaultAioHttpClient
        return client(**options)

    def _connection_errors(self) -> tuple[type[Exception], ...]:
        import aiohttp
        import httpx2

        # Not httpx2.ConnectTimeout: the aiohttp transport also raises it for a dropped connection.
        return (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            httpx2.ConnectError,
            httpx2.ProxyError,
        )


class ChatModel(_OpenAiModel):
    """Chat Completions. For a server of your own: `ChatModel(Endpoint(name, model, url))`."""

    builder = ChatBuilder
    decoder = ChatDecoder

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        if request.max_output is None and (cap := self._endpoint.vendor.max_output):
            # OpenRouter refuses a request whose prompt and cap together exceed the window.
            cap = min(cap, int(self.context_window * _CAP_SHARE), self.max_output or cap)
            request = replace(request, max_output=cap)
        return super().stream(request)

    def _explain(self, error: Exception) -> ModelError:
        explained = super()._explain(error)
        if profile_of(self._endpoint).needs_responses and "v1/responses" in str(explained):
            return _advised(explained, f"Use openai-responses:{self._endpoint.model}.")
        return explained


class ResponsesModel(_OpenAiModel):
    builder = ResponsesBuilder
    decoder = ResponsesDecoder

    def _explain(self, error: Exception) -> ModelError:
        explained, endpoint = super()._explain(error), self._endpoint
        no_route = getattr(error, "status_code", None) in (404, 405)
        if no_route and not same_host(endpoint.base_url, endpoint.vendor.base_url):
            advice = f"If this server has only Chat Completions, use openai-chat:{endpoint.model}."
            return _advised(explained, advice)
        return explained


def _advised(error: ModelError, advice: str) -> ModelError:
    error.failure = replace(error.failure, message=f"{error.failure.message} {advice}")
    error.args = (error.failure.message,)
    return error
