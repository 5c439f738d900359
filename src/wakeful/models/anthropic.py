"""Models reached through Anthropic's SDK."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wakeful.core.proxies import httpx_options
from wakeful.models.messages_request import MessagesBuilder
from wakeful.models.messages_stream import MessagesDecoder
from wakeful.models.remote import RemoteModel, header_names

if TYPE_CHECKING:
    import httpx2
    from anthropic import AsyncAnthropic


class MessagesModel(RemoteModel):
    sdk = "anthropic"
    builder = MessagesBuilder
    decoder = MessagesDecoder

    def _client(self, key: str, timeout: httpx2.Timeout) -> AsyncAnthropic:
        import httpx2
        from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient, omit

        url = httpx2.URL(self._endpoint.base_url)
        bearer = self._endpoint.vendor.key_variable() == "ANTHROPIC_AUTH_TOKEN"
        # The SDK adds headers from a variable, which must not go with a key that was given in code.
        withheld: dict[str, Any] = {}
        if not self._endpoint.vendor.key_variables:
            withheld = dict.fromkeys(header_names("ANTHROPIC_CUSTOM_HEADERS"), omit)
            withheld["X-Api-Key"] = key
        return AsyncAnthropic(
            api_key=None if bearer else key,
            auth_token=key if bearer else None,
            base_url=url.copy_with(query=None),
            default_query=dict(url.params),
            timeout=timeout,
            max_retries=0,
            default_headers=withheld,
            http_client=DefaultAsyncHttpxClient(**httpx_options(self._proxy())),
            open_telemetry=False,  # the turn's own events make the spans
        )

    def _connection_errors(self) -> tuple[type[Exception], ...]:
        import httpx2

        return (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
