import asyncio
import socket
from contextlib import nullcontext

import pytest
import uvicorn
from starlette.responses import PlainTextResponse

from tests.support.mcp_helpers import call, eventually, tools_of
from tests.support.mcp_sdk_server import build
from wakeful.core.errors import WakefulError
from wakeful.tools.base import ToolContext, ToolError


class Site:
    """The SDK's server on a loopback port, behind a gateway that can be told to fail."""

    def __init__(self, generation):
        self.generation = generation
        self.seen = asyncio.Queue()
        self.status = None
        self.port = 0
        self.forgets_session = False

    async def start(self):
        server = build(self.seen)
        self._app = server.sse_app() if self.generation == "sse" else server.streamable_http_app()
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        path, kind = ("sse", "sse") if self.generation == "sse" else ("mcp", "http")
        self.entry = {"type": kind, "url": f"http://127.0.0.1:{self.port}/{path}"}
        self._server = uvicorn.Server(uvicorn.Config(self, log_config=None, ws="none"))
        self._server.capture_signals = nullcontext
        self._task = asyncio.create_task(self._server.serve([listener]))
        await eventually(lambda: self._server.started)

    async def stop(self):
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()
        self._server.should_exit = True
        await self._task

    async def __call__(self, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        status = self.status if scope["type"] == "http" else None
        if self.generation == "2025" and headers.get(b"mcp-method") == b"server/discover":
            status = 400
        app = PlainTextResponse("says the gateway", status) if status else self._app
        if self.forgets_session and scope.get("method") == "POST":
            self.forgets_session = False
            app = PlainTextResponse("No valid session ID provided", 400)
        await app(scope, receive, send)


@pytest.fixture(params=["2025", "2026"])
async def site(request):
    site = Site(request.param)
    await site.start()
    yield site
    await site.stop()


async def test_calls_carry_the_headers_and_report_progress(site, connect, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken\n")
    toolset = connect(site.entry | {"headers": {"Authorization": "Bearer ${TOKEN}"}})
    seen = []
    context = ToolContext(_on_progress=lambda *step: seen.append(step))

    about = (await call(toolset, "about")).text

    assert about.startswith(site.generation)
    assert about.endswith(" Bearer t0ken")
    assert (await call(toolset, "add", context, a=1, b=2)).text == "3"
    assert seen == [("carrying", 0.5)]
    assert (await call(toolset, "add", a="one")).is_error
    assert toolset.instructions() == "Add with care."


@pytest.mark.parametrize("site", ["sse"], indirect=True)
@pytest.mark.parametrize("typed", [{"type": "sse"}, {}], ids=["typed", "with no type"])
async def test_the_oldest_http_transport_works(site, connect, typed):
    toolset = connect({"url": site.entry["url"], **typed})
    assert (await call(toolset, "add", a=1, b=2)).text == "3"


@pytest.mark.parametrize("site", ["2026"], indirect=True)
async def test_a_wrong_path_says_that_both_transports_were_tried(site, connect):
    with pytest.raises(WakefulError, match=r"HTTP 404 Not Found.*Over SSE: HTTP 404") as caught:
        await connect({"url": site.entry["url"] + "/wrong?api_key=hunter2hunter2"}).tools()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("site", ["2026"], indirect=True)
async def test_changes_are_still_heard_after_the_server_restarts(site, connect):
    toolset = connect(site.entry)
    await toolset.tools()
    await site.stop()
    await site.start()

    await call(toolset, "grow")

    async with asyncio.timeout(30):
        while "grown" not in await tools_of(toolset):
            await asyncio.sleep(0.01)


async def test_cancelling_a_call_stops_it_on_the_server(site, connect):
    calling = asyncio.create_task(call(connect(site.entry), "hang"))
    assert await site.seen.get() == "began"
    calling.cancel()
    assert await site.seen.get() == "cancelled"


async def test_a_restart_between_calls_goes_unnoticed(site, connect):
    add = (await tools_of(connect(site.entry)))["add"]
    await site.stop()
    await site.start()
    assert (await add.call({"a": 1, "b": 2}, ToolContext())).text == "3"


@pytest.mark.parametrize("site", ["2025"], indirect=True)
async def test_a_session_forgotten_with_a_400_is_begun_again(site, connect):
    add = (await tools_of(connect(site.entry)))["add"]
    site.forgets_session = True
    assert (await add.call({"a": 1, "b": 2}, ToolContext())).text == "3"
    assert not site.forgets_session


async def test_a_call_cut_off_has_an_unknown_outcome_and_one_never_sent_has_none(site, connect):
    toolset = connect(site.entry)
    calling = asyncio.create_task(call(toolset, "hang"))
    await site.seen.get()
    await site.stop()

    with pytest.raises(ToolError, match="outcome is unknown"):
        await calling
    with pytest.raises(WakefulError, match=r"could not start: ConnectError.*127\.0\.0\.1"):
        await toolset.tools()


@pytest.mark.parametrize(
    ("status", "message"),
    [(504, r"outcome is unknown.*HTTP 504"), (401, "refused the call: HTTP 401")],
)
async def test_a_gateways_error_fails_that_call_alone(site, connect, status, message):
    toolset = connect(site.entry)
    other = asyncio.create_task(call(toolset, "hang"))
    await site.seen.get()

    site.status = status
    with pytest.raises(ToolError, match=message):
        await call(toolset, "add", a=1, b=2)
    site.status = None

    assert (await call(toolset, "add", a=1, b=2)).text == "3"
    assert not other.done()
    other.cancel()


@pytest.mark.parametrize("site", ["2026"], indirect=True)
async def test_a_refused_token_is_explained_and_never_shown(site, connect):
    site.status = 401
    with pytest.raises(WakefulError, match="'s' could not start: HTTP 401 Unauthorized") as caught:
        await connect({"url": site.entry["url"] + "?api_key=hunter2hunter2"}).tools()
    assert "hunter2" not in str(caught.value)
    with pytest.raises(WakefulError, match="header 'Key' holds a character"):
        await connect(site.entry | {"headers": {"Key": "hunter2\nhunter2"}}).tools()
