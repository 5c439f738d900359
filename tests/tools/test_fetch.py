"""Only this file's own loopback servers are ever connected to."""

import asyncio
import gzip
import socket
import ssl
import subprocess
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support.proxies import HttpProxy, SocksProxy, set_proxies
from wakeful import Agent, Policy
from wakeful.core.workspace import Workspace
from wakeful.testing import Call, ScriptedModel
from wakeful.tools.base import ToolContext, ToolError
from wakeful.tools.builtin import builtin_tools
from wakeful.tools.fetch import fetch, get_text, is_public

PAGE = "<title>Hi</title><script>x()</script><p>a\n &amp; <a href='/b'>b</a><pre>c\n  d</pre>"


async def answer(request):
    match request.path:
        case "/go":
            return web.Response(status=302, headers={"Location": request.query.get("to", "/go")})
        case "/page":
            return web.Response(text=PAGE, content_type="text/html")
        case "/host":
            return web.Response(text=request.host)
        case "/huge":
            body = gzip.compress(b"x" * 5_000_000, 1)
            return web.Response(body=body, headers={"Content-Encoding": "gzip"})
        case "/never":
            await asyncio.Event().wait()
        case "/down":
            return web.Response(status=503, text="back soon")
    return web.Response(text="hello")


@pytest.fixture
async def serve(monkeypatch):
    """Starts a server, and gives its host and port with the list of paths that it was asked for."""
    set_proxies(monkeypatch)
    async with AsyncExitStack() as stack:

        async def start(tls=None):
            asked = []

            async def handle(request):
                asked.append(request.path)
                return await answer(request)

            server = RawTestServer(handle)
            await server.start_server(ssl=tls)
            stack.push_async_callback(server.close)
            return f"127.0.0.1:{server.port}", asked

        yield start


def test_only_public_addresses_count_as_public():
    public = ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"]
    others = ["127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1"]
    others += ["0.0.0.0", "224.0.0.1", "192.0.0.100", "::", "::1", "fe80::1%lo", "fd00::1"]
    others += ["fec0::1", "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::"]
    assert [each for each in public + others if is_public(each)] == public


@pytest.mark.parametrize("rule", ["all", "fetch", "fetch(*)", "fetch(http://*)", "shell(127.*)"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_loopback_is_refused_unless_a_rule_names_it(serve, home, host, rule):
    address, asked = await serve()
    address = address.replace("127.0.0.1", host)

    async def get(rule):
        tool = builtin_tools(Workspace("."), home=home, rules=[rule])[-1]
        return await tool.call({"url": f"http://{address}/"}, ToolContext())

    with pytest.raises(ToolError, match=rf"private or local.*'fetch\({address}\)'"):
        await get(rule)
    assert not asked
    assert (await get(f"fetch({host})")).text == "hello"


async def test_a_redirect_is_guarded_like_the_first_request(serve):
    (named, _), (other, asked) = await serve(), await serve()
    assert await fetch(f"http://{named}/go?to=/", [named]) == "hello"
    with pytest.raises(ToolError, match="private or local"):
        await fetch(f"http://{named}/go?to=http://{other}/", [named])
    elsewhere = f"http://{other.replace('127.0.0.1', 'localhost')}/"
    assert (await fetch(f"http://{named}/go?to={elsewhere}", [named])).endswith(elsewhere)
    assert not asked


async def test_a_redirect_does_not_lead_past_a_rule_that_denies(serve, home):
    address, asked = await serve()
    allow, deny = f"fetch({address})", f"fetch({address}/page)"
    tool = builtin_tools(Workspace("."), home=home, rules=[allow])[-1]
    model = ScriptedModel([Call("fetch", url=f"http://{address}/go?to=/page"), "Done."])

    await Agent(model, tools=[tool], policy=Policy([allow], deny=[deny])).run("Go.")

    assert model.requests[1].messages[-1].text.endswith(f"fetch http://{address}/page")
    assert len(asked) == 1


async def test_a_page_arrives_as_text_with_its_links(serve):
    address, _ = await serve()
    text = await fetch(f"http://{address}/page", [address])
    assert text == f"Hi\na & [b](http://{address}/b)\n\nc\n  d"


async def test_a_huge_body_is_cut_off_after_unpacking(serve):
    address, _ = await serve()
    text = await fetch(f"http://{address}/huge", [address])
    assert text == "x" * 1_000_000 + "\n[Cut off after 1 MB.]"


@pytest.mark.parametrize(
    ("path", "timeout", "cause"),
    [
        ("/down", 30, "HTTP 503.*\nback soon"),
        ("/go", 30, "redirects more than"),
        ("/go?to=file:///nothing", 30, "not a URL"),
        ("/never?token=abc", 0.1, r"token=\*\*\* did not answer in time"),
    ],
)
async def test_failures_name_their_cause(serve, path, timeout, cause):
    address, _ = await serve()
    with pytest.raises(ToolError, match=cause):
        await fetch(f"http://{address}{path}", [address], timeout=timeout)


async def test_the_users_own_url_needs_no_rule_and_keeps_its_status(serve):
    address, _ = await serve()
    assert await get_text(f"http://{address}/go?to=/down", timeout=30) == (503, "back soon")


# Through a proxy


@pytest.fixture(params=[HttpProxy, SocksProxy])
def proxy(request, serve, monkeypatch):
    with request.param(login=("me", "p@ss")) as proxy:
        set_proxies(monkeypatch, ALL_PROXY=proxy.url)
        yield proxy


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, with a trusted certificate for the name localhost and no address."""
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
    trusting = ssl.create_default_context(cafile=certificate)
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_proxy_is_no_way_around_the_guard(serve, proxy, host):
    address, asked = await serve()
    address = address.replace("127.0.0.1", host)
    with pytest.raises(ToolError, match="private or local"):
        await fetch(f"http://{address}/", [])
    assert (asked, proxy.targets) == ([], [])

    assert await fetch(f"http://{address}/", [address]) == "hello"
    assert proxy.targets == [address]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_is_given_the_address_that_was_checked(
    serve, proxy, tls, scheme, monkeypatch
):
    monkeypatch.setattr("wakeful.tools.fetch.is_public", lambda address: address == "127.0.0.1")
    address, _ = await serve(tls if scheme == "https" else None)
    by_name = address.replace("127.0.0.1", "localhost")
    assert await fetch(f"{scheme}://{by_name}/host", []) == by_name
    assert proxy.targets == [address]


async def test_a_certificate_is_checked_through_a_proxy(serve, proxy, tls):
    address, asked = await serve(tls)
    with pytest.raises(ToolError, match="certificate"):
        await fetch(f"https://{address}/", [address])
    assert (asked, proxy.targets) == ([], [address])


async def test_a_name_that_only_the_proxy_can_look_up_needs_a_rule(serve, proxy, monkeypatch):
    look_up = socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        if host != "127.0.0.1":
            raise socket.gaierror
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    address = (await serve())[0].replace("127.0.0.1", "wiki.test")
    with pytest.raises(ToolError, match=rf"cannot be looked up here.*'fetch\({address}\)'"):
        await fetch(f"http://{address}/", [])
    assert await fetch(f"http://{address}/", [address]) == "hello"
    assert proxy.targets == [address]


async def test_each_redirect_of_a_watch_chooses_its_own_proxy(serve, proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
    address, _ = await serve()
    by_name = address.replace("127.0.0.1", "localhost")
    assert await get_text(f"http://{address}/go?to=http://{by_name}/", timeout=30) == (200, "hello")
    assert proxy.targets == [by_name]
