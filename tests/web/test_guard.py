import re
import stat
import time

import pytest
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from tests.support.runtimes import scripted
from tests.support.web import BEARER, TOKEN, client_of
from wakeful import Loop, Runtime, UsageError, create_app
from wakeful.web.token import Token

HTML = {"accept": "text/html"}


@pytest.fixture
async def runtime(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        await runtime.add(Loop("look", every="5m", name="private-name"))
        yield runtime


@pytest.fixture
def app(runtime):
    return create_app(runtime, token=TOKEN, hosts=["Agents.example"])


@pytest.fixture
def stranger(app):
    return client_of(app, headers={})


def every_route(app):
    for route in iter_route_contexts(app.routes):
        if route.path == "/static":
            yield "GET", "/static/app.js"
        for method in route.methods or ():
            yield method, re.sub(r"\{.*?\}", "private-name", route.path)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        HTML,
        {"authorization": "Bearer wrong"},
        {"authorization": "Bearer"},
        {"authorization": f"Basic {TOKEN}"},
        {"authorization": "Bearer \xe9".encode("latin-1")},
        {"cookie": f"{Token(TOKEN).cookie_name}={Token('other').session(2**35)}"},
        {"cookie": f"{Token(TOKEN).cookie_name}={Token(TOKEN).session(int(time.time()) - 1)}"},
    ],
)
async def test_every_route_but_health_and_login_refuses_without_the_token(app, stranger, headers):
    routes = list(every_route(app))
    answered = set()
    for method, path in routes:
        if (await stranger.request(method, path, headers=headers)).status_code != 401:
            answered.add(path)
    assert {("GET", "/metrics"), ("POST", "/api/v1/apply"), ("GET", "/openapi.json")} < set(routes)
    assert answered == {"/healthz", "/login", "/login/private-name"}


async def test_the_token_is_exchanged_for_a_strict_cookie_that_does_not_hold_it(stranger):
    assert (await stranger.get("/login", params={"token": "wrong"})).status_code == 401
    response = await stranger.get("/login", params={"token": TOKEN})
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert "private-name" in (await stranger.get(response.headers["location"])).text
    await stranger.post("/logout", headers={"origin": "http://localhost"})
    assert (await stranger.get("/")).status_code == 401


@pytest.mark.parametrize(
    ("then", "goes_to"),
    [
        ("/approvals", "/approvals"),
        ("/?q=disk+full", "/?q=disk+full"),
        ("//other.example", "/"),
        ("/\\other.example", "/"),
    ],
)
async def test_logging_in_leads_back_to_the_page_but_never_to_another_site(stranger, then, goes_to):
    response = await stranger.post("/login", data={"token": TOKEN, "then": then})
    assert response.headers["location"] == goes_to


@pytest.mark.parametrize("origin", [None, "null", "http://localhost:9", "http://other.example"])
async def test_the_cookie_changes_nothing_from_another_origin(runtime, stranger, origin):
    await stranger.get("/login", params={"token": TOKEN})
    path = "/api/v1/routines/private-name/stop"
    response = await stranger.post(path, headers={"origin": origin} if origin else {})
    assert (response.status_code, (await runtime.get("private-name")).status) == (403, "active")
    assert (await stranger.post(path, headers={"origin": "http://localhost"})).status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("127.0.0.1:8420", 200),
        ("[::1]:8420", 200),
        ("agents.example", 200),
        ("other.example", 400),
        ("localhost.other.example", 400),
        ("localhost/healthz?", 400),
    ],
)
async def test_only_known_hosts_are_answered_even_with_the_token(app, host, status):
    response = await client_of(app).get("/api/v1/routines", headers={"host": host})
    assert response.status_code == status


async def test_a_body_over_a_megabyte_is_refused_whether_or_not_it_says_its_length(app):
    sent = 0

    async def chunks():
        nonlocal sent
        for sent in range(100):  # noqa: B007
            yield b" " * 2**16

    for content in (b" " * (2**20 + 1), chunks()):
        response = await client_of(app).post("/api/v1/routines", content=content)
        assert (response.status_code, "1 MB" in response.json()["error"]) == (413, True)
    assert sent < 20


@pytest.mark.parametrize(
    "path",
    [
        *("/", "/routines", "/routines/private-name", "/routines/private-name/edit", "/new"),
        *("/chat", "/approvals", "/spend", "/memory", "/undelivered", "/docs", "/login", "/no"),
    ],
)
async def test_pages_forbid_and_hold_no_inline_code_and_nothing_from_elsewhere(app, path):
    response = await client_of(app).get(path, headers=HTML)
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert "<html" in response.text
    assert not re.search(r"<style|<script(?![^>]* src=)|<[^>]* (style|on\w+)=", response.text)
    assert not re.search(r'(src|href)="(https?:)?//', response.text)


async def test_a_token_is_made_once_for_its_owner_alone(home):
    first, second = (create_app(Runtime()).state.site.token.text for _ in range(2))
    assert first == second == (home / "token").read_text().strip()
    assert len(first) > 40 and stat.S_IMODE((home / "token").stat().st_mode) == 0o600
    (home / "token").chmod(0o644)
    with pytest.raises(UsageError, match="chmod 600"):
        create_app(Runtime())


def test_a_blank_token_is_refused_rather_than_leaving_the_door_open():
    with pytest.raises(UsageError, match="token"):
        create_app(Runtime(), token="")


@pytest.mark.parametrize("name", ["*", "https://agents.example", "agents.example:443"])
def test_a_host_that_could_never_match_is_refused(name):
    with pytest.raises(UsageError, match="not a host's name"):
        create_app(Runtime(), token=TOKEN, hosts=[name])


async def test_mounted_under_a_prefix_it_guards_only_itself_and_links_within_it(runtime, app):
    await runtime.add(Loop("look", every="5m", name="second"))
    outer = FastAPI()
    outer.get("/hello")(lambda: "hi")
    outer.mount("/ops/agents", app)
    client = client_of(outer, headers={})
    assert (await client.get("/hello")).json() == "hi"
    assert (await client.get("/ops/agents/api/v1/routines")).status_code == 401
    listed = await client.get("/ops/agents/api/v1/routines?limit=1", headers=BEARER)
    assert listed.links["next"]["url"].startswith("http://localhost/ops/agents/api/v1/routines?")
    hook = await client.get("/ops/agents/api/v1/routines/second/webhook", headers=BEARER)
    assert hook.json()["url"] == "http://localhost/ops/agents/hooks/second"
    document = await client.get("/ops/agents/openapi.json", headers=BEARER)
    assert document.json()["servers"] == [{"url": "/ops/agents"}]
