"""Makes Hugging Face's client choose proxies as the rest of Wakeful does."""

from __future__ import annotations

import httpx2
from huggingface_hub import set_client_factory
from huggingface_hub.utils._http import hf_request_event_hook

from wakeful.core.proxies import Proxy, httpx_options, proxy_for


def use_proxy_rule() -> None:
    """Replace the hub's client in this process, which is the local model's server."""
    set_client_factory(
        lambda: httpx2.Client(
            transport=_Transport(),
            event_hooks={"request": [hf_request_event_hook]},  # enforces HF_HUB_OFFLINE
            follow_redirects=True,
            timeout=None,
        )
    )


class _Transport(httpx2.BaseTransport):
    """Chooses the proxy for each request, since the hub redirects downloads to other hosts."""

    def __init__(self) -> None:
        self._by_proxy: dict[Proxy | None, httpx2.HTTPTransport] = {}

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = proxy_for(str(request.url))
        if proxy not in self._by_proxy:
            self._by_proxy[proxy] = httpx2.HTTPTransport(**httpx_options(proxy))
        return self._by_proxy[proxy].handle_request(request)

    def close(self) -> None:
        for transport in self._by_proxy.values():
            transport.close()
