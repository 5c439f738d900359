import pytest
import requests
from apprise import NotifyBase
from yarl import URL

from tests.support.proxies import set_proxies
from tests.support.sinks import WebhookSink, unused_port


@pytest.fixture
def service(monkeypatch):
    """A sink that gets each request of Apprise's, whatever its host. No request leaves loopback."""
    closed = f"http://127.0.0.1:{unused_port()}"
    set_proxies(monkeypatch, HTTP_PROXY=closed, HTTPS_PROXY=closed, NO_PROXY="127.0.0.1")
    send = requests.adapters.HTTPAdapter.send
    with WebhookSink(status=(200, {}, b"ok")) as sink:

        def to_sink(adapter, request, **options):
            url = URL(request.url)
            request.headers["x-host"] = url.host
            request.url = f"http://127.0.0.1:{sink.port}{url.raw_path_qs}"
            return send(adapter, request, **options | {"proxies": {}})

        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", to_sink)
        monkeypatch.setattr(NotifyBase, "throttle", lambda *_, **__: None)
        yield sink
