"""Models reached through OpenAI's SDK, whoever serves them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from wakeful.core.proxies import httpx_options
from wakeful.models.chat_request import ChatBuilder
from wakeful.models.chat_stream import ChatDecoder
from wakeful.models.remote import RemoteModel
from wakeful.models.responses_request import ResponsesBuilder
from wakeful.models.responses_stream import ResponsesDecoder

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI


class _OpenAiModel(RemoteModel):
    sdk = "openai"

    def _client(self, key: str, timeout: httpx2.Timeout) -> AsyncOpenAI:
        import httpx2
        from openai import AsyncOpenAI, DefaultAioHttpClient, DefaultAsyncHttpxClient, omit

        # The SDK adds headers from OpenAI's variables, which are no other vendor's business.
        withheld: dict[str, Any] = {}
        if "OPENAI_API_KEY" not in self._endpoint.vendor.key_variables:
            custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
            names = [line.partition(":")[0].strip() for line in custom if ":" in line]
            withheld = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], omit)
            withheld["Authorization"] = f"Bearer {key}"
        # aiohttp refuses a login in the URL beside a key, so the login takes the key's place.
        url = httpx2.URL(self._endpoint.base_url)
        login = (url.username, url.password) if url.userinfo else None
        proxy = self._proxy()
        # aiohttp takes less CPU for each chunk, but has no SOCKS.
        client = DefaultAsyncHttpxClient if proxy and proxy.is_socks else DefaultAioHttpClient
        return AsyncOpenAI(
            api_key=key,
            base_url=url.copy_with(username="", password="", query=None),
            default_query=dict(url.params),
            timeout=timeout,
            max_retries=0,
            default_headers=withheld,
            http_client=client(auth=login, **httpx_options(proxy)),
        )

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


class ResponsesModel(_OpenAiModel):
    builder = ResponsesBuilder
    decoder = ResponsesDecoder
