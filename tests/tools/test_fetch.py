"""Only this file's own loopback servers are ever connected to."""

import asyncio
import gzip
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from wakeful import Agent, Policy
from wakeful.core.workplace import Workplace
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
        case "/huge":
            body = gzip.compress(b"x" * 5_000_000, 1)
            return web.Response(body=body, headers={"Content-Encoding": "gzip"})
        case "/never":
            await asyncio.Event().wait()
        case "/down":
            return web.Response(status=503, text="back soon")
    return web.Response(text="hello")


@pytest.fixture
async def serve():
    """Starts a server, and gives its host and port with the list of paths that it was asked for."""
    async with AsyncExitStack() as stack:

        async def start():
            asked = []

            async def handle(request):
                asked.append(request.path)
                return await answer(request)

            server = await stack.enter_async_context(RawTestServer(handle))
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
        tool = builtin_tools(Workplace("."), home=home, rules=[rule])[-1]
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
    tool = builtin_tools(Workplace("."), home=home, rules=[allow])[-1]
    model = ScriptedModel([Call("fetch", url=f"http://{address}/go?to=/page"), "Done."])

    await Agent(model, tools=[tool], policy=Policy([allow], deny=[deny])).run("Go.")

    assert model.requests[1].messages[-1].text.endswith(f"fetch http://{address}/page")
    assert len(asked) == 1


async def test_a_page_arrives_as_text_with_its_links(serve):
    address, _ = await serve()
    text = await fetch(f"http://{address}/page", [address])
    assert text == f"Hi\na & b (http://{address}/b)\nc\n  d"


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
