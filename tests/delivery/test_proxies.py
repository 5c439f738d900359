"""Every kind of request follows the same proxy variables. Everything here is on loopback."""

import asyncio
import logging
from contextlib import aclosing

import pytest

from tests.support.provider import Provider
from tests.support.proxies import HttpProxy, SocksProxy, set_proxies
from tests.support.runtimes import scripted
from tests.support.sinks import WebhookSink, unused_port
from tests.support.telegram import TOKEN
from wakeful import Agent, Runtime, UsageError
from wakeful.core.errors import NotSent, WakefulError
from wakeful.core.proxies import proxy_for
from wakeful.core.tasks import end_tasks
from wakeful.gateway.telegram import run_telegram
from wakeful.runtime.delivery.destinations import Sender
from wakeful.tools.fetch import fetch, get_text

# Each client sends a request to a host and port, and returns its error's message, if any.


def model(vendor):
    async def ask(address, monkeypatch):
        monkeypatch.setenv(f"{vendor.upper()}_BASE_URL", f"http://{address}")
        monkeypatch.setenv(f"{vendor.upper()}_API_KEY", "test")
        return (await Agent(f"{vendor}:m", retries=0).run("Hi")).error.message

    return ask


def report(scheme):
    async def send(address, _):
        async with aclosing(Sender(None)) as sender:
            await sender.send(f"{scheme}://{address}/hook", {"id": "1", "text": "tea"})

    return send


def mcp(kind):
    async def connect(address, _):
        servers = {"mcpServers": {"x": {"type": kind, "url": f"http://{address}/mcp"}}}
        async with aclosing(Agent(scripted("").model, mcp=servers).config.toolsets[0]) as toolset:
            await toolset.tools()

    return connect


async def watch(address, _):
    await get_text(f"http://{address}/", timeout=30)


async def page(address, _):
    await fetch(f"http://{address}/", [address])


async def telegram(address, monkeypatch):
    logged = asyncio.Queue()
    monkeypatch.setattr(
        logging.getLogger("wakeful"), "error", lambda text, *args: logged.put_nowait(text % args)
    )
    settings = {"telegram_token": TOKEN, "telegram_api_url": f"http://{address}"}
    async with Runtime(scripted(""), **settings) as runtime:
        listener = asyncio.create_task(run_telegram(runtime))
        try:
            return await asyncio.wait_for(logged.get(), 30)
        finally:
            await end_tasks(listener)


CLIENTS = {
    "openai": model("openai"),
    "anthropic": model("anthropic"),
    "webhook": report("http"),
    "apprise": report("json"),
    "mcp": mcp("http"),
    "mcp over sse": mcp("sse"),
    "watch and ping": watch,
    "fetch": page,
    "telegram": telegram,
}


@pytest.fixture(params=CLIENTS)
def send(request, monkeypatch):
    """Sends with these variables. Returns the server's address if it was reached, and the error."""

    async def send(**variables):
        set_proxies(monkeypatch, **variables)
        with WebhookSink(status=404) as sink:
            address = f"127.0.0.1:{sink.port}"
            try:
                message = await CLIENTS[request.param](address, monkeypatch)
            except WakefulError as error:
                message = str(error)
        return {address} if sink.requests else set(), message

    return send


@pytest.mark.parametrize(
    ("kind", "variable"), [(HttpProxy, "HTTP_PROXY"), (SocksProxy, "ALL_PROXY")]
)
async def test_requests_go_through_the_proxy_with_its_login(send, kind, variable):
    with kind(login=("me", "p@ss")) as proxy:
        reached, message = await send(**{variable: proxy.url})
    assert reached and set(proxy.targets) == reached, message


async def test_no_proxy_exempts_a_range(send):
    with HttpProxy() as proxy:
        reached, message = await send(HTTP_PROXY=proxy.url, NO_PROXY="example.test, 127.0.0.0/8")
    assert reached and not proxy.targets, message


async def test_an_unusable_variable_is_named_and_nothing_goes_around_it(send):
    reached, message = await send(ALL_PROXY="socks://me:hunter2@127.0.0.1:9/")
    assert not reached
    assert "ALL_PROXY" in message and "socks5h" in message and "hunter2" not in message


async def test_an_unusable_all_proxy_does_not_matter_beside_the_schemes_own(send):
    with HttpProxy() as proxy:  # as GNOME sets them
        reached, message = await send(http_proxy=proxy.url, ALL_PROXY="socks://127.0.0.1:9/")
    assert reached and set(proxy.targets) == reached, message


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
async def test_a_proxy_that_is_down_is_named_and_waited_for(scheme, monkeypatch):
    set_proxies(monkeypatch, ALL_PROXY=f"{scheme}://me:hunter2@127.0.0.1:{unused_port()}")
    address, messages = f"127.0.0.1:{unused_port()}", []
    for vendor in ("openai", "anthropic"):
        messages.append(await model(vendor)(address, monkeypatch))
        assert messages[-1].startswith("Could not reach")
    with pytest.raises(NotSent) as raised:
        await report("http")(address, monkeypatch)
    for message in (*messages, str(raised.value)):
        assert "the proxy in ALL_PROXY" in message and "hunter2" not in message


async def test_a_model_streams_through_socks(monkeypatch):
    with SocksProxy() as proxy, Provider(["Hello."]) as provider:
        set_proxies(monkeypatch, ALL_PROXY=proxy.url)
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        assert (await Agent("openai:mock").run("Hi")).text == "Hello."
    assert len(proxy.targets) == 1


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("proxy.test:3128", "http://proxy.test:3128"),
        (" HTTP://proxy.test:3128/ ", "http://proxy.test:3128"),
        ("socks5://proxy.test", "socks5://proxy.test:1080"),
    ],
)
def test_a_proxy_is_read_as_people_type_it(value, url, monkeypatch):
    set_proxies(monkeypatch, HTTPS_PROXY=value)
    assert (proxy_for("https://a.test").url, proxy_for("http://a.test")) == (url, None)


@pytest.mark.parametrize("value", ["http://", "http://h:port", "http://me:a/b@h:1", "socks4://h:1"])
def test_a_malformed_proxy_names_its_variable(value, monkeypatch):
    set_proxies(monkeypatch, https_proxy=value)
    with pytest.raises(UsageError, match=r"^https_proxy "):
        proxy_for("https://a.test")
