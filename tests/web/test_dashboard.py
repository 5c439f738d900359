import asyncio
import os
import shutil
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio
from fastapi import FastAPI
from playwright.async_api import async_playwright, expect

from tests.support.provider import Provider
from tests.support.runtimes import scripted, serving
from tests.support.web import TOKEN, client_of, listening
from wakeful import Agent, Cron, Loop, ModelError, Policy, Runtime, create_app
from wakeful.testing import Call, Say, ScriptedModel
from wakeful.web.rendering import exact_json

HOSTILE = (
    "<script>window.hit = 1</script> <img src=/hit onerror='window.hit = 1'> </pre></textarea>"
    "![a](/hit) [b](javascript:window.hit=1) <javascript:window.hit=1> {{ 7 * 7 }} "
    '"><button data-call="POST /routines/x/stop" class="planted">Approve</button> **bold**'
)

expect.set_options(timeout=30_000)


on_the_browsers_loop = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip
        give_up("chromium is not on PATH")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        yield browser


@asynccontextmanager
async def browsing(browser, address, **options):
    """A page that has followed the login link. Any script error or broken policy fails the test."""
    async with await browser.new_page(reduced_motion="reduce", **options) as page:
        faults = []
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.on("dialog", lambda dialog: dialog.accept())
        await page.goto(f"{address}/login?token={TOKEN}")
        yield page
    assert faults == []


def mounted(app):
    outer = FastAPI()
    outer.mount("/ops/agents", app)
    return outer


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


@on_the_browsers_loop
async def test_a_routine_is_created_approved_watched_streaming_and_stopped_under_a_prefix(browser):
    ran = []

    def deploy(target: str):
        ran.append(target)

    script = [Call("deploy", target="prod"), Say(["Rolling ", "out"], hang=True)]
    agent = scripted(script, tools=[deploy], policy=Policy(ask=["write"]))
    async with (
        serving(agent, None) as runtime,
        listening(runtime, mounted) as address,
        browsing(browser, f"{address}/ops/agents") as page,
    ):
        await page.get_by_role("link", name="Create a routine").click()
        await page.get_by_label("What should it do?").fill("Ship it")
        await page.locator("[name=name]").fill("ship")
        await page.locator("[name=every]").fill("soon")
        await expect(page.locator("#preview")).to_contain_text("not a valid duration")
        await page.locator("[name=every]").fill("1h")
        await expect(page.locator("#preview li")).to_have_count(8)
        await button(page, "Create").click()

        await expect(page.locator(".approval pre")).to_have_text('{ "target": "prod" }')
        await page.get_by_text("Edit the arguments").click()
        await page.get_by_label("Arguments").fill('{"target": "staging"}')
        await button(page, "Approve as edited").click()
        await expect(page.locator("#streaming")).to_have_text("Rolling out")
        assert ran == ["staging"]
        await page.reload()
        await expect(page.locator("#streaming")).to_have_text("Rolling out")

        await button(page, "Stop").click()
        await expect(page.locator("h1")).to_contain_text("stopped")
        await expect(page.locator("#timeline")).to_contain_text("interrupted")
        await button(page, "Remove").click()
        await expect(page.get_by_text("Nothing is running yet")).to_be_visible()


@on_the_browsers_loop
async def test_hostile_model_output_stays_text_on_every_page_even_without_the_content_policy(
    browser,
):
    def fetch(url: str):
        return HOSTILE

    said = Say(HOSTILE, reasoning=HOSTILE, calls=[Call("fetch", url=HOSTILE)])
    agent = scripted(
        [said, said, Say(HOSTILE, hang=True)], tools=[fetch], policy=Policy(ask=["write"])
    )
    async with (
        serving(agent, None) as runtime,
        listening(runtime) as address,
        browsing(browser, address, bypass_csp=True) as page,
    ):

        async def is_inert():
            await expect(page.locator("main")).to_contain_text("<script>window.hit = 1</script>")
            planted = page.locator("main :is(script, img, .planted, [href*=hit])")
            return not await planted.count() and await page.evaluate("window.hit") is None

        await runtime.add(Loop(HOSTILE, every="1h", name="x"))
        assert await is_inert()
        await page.get_by_role("link", name="Approvals").click()
        for _ in range(2):
            await expect(page.locator(".approval")).to_have_count(1)
            assert await is_inert()
            asked = page.locator(f"#{await page.locator('.approval').get_attribute('id')}")
            await button(asked, "Approve").click()
            await expect(asked).to_have_count(0)
        for path in ("/routines/x", "/chat?in=x"):
            await page.goto(address + path)
            await expect(page.locator("#streaming")).to_contain_text("<img")
            await expect(page.locator(".prose strong").first).to_have_text("bold")
            assert await is_inert()


@on_the_browsers_loop
async def test_chat_works_by_keyboard_on_a_phone_and_a_redraw_keeps_what_is_being_typed(browser):
    go_on = asyncio.Event()

    class Slow(ScriptedModel):
        async def stream(self, request):
            async for chunk in super().stream(request):
                yield chunk
                await go_on.wait()

    async with (
        serving(Agent(Slow([Say(["All ", "quiet."]), "tick"])), None) as runtime,
        listening(runtime) as address,
        browsing(browser, address, viewport={"width": 360, "height": 700}) as page,
    ):
        await page.goto(f"{address}/chat")
        await page.get_by_label("Message").focus()
        await page.keyboard.type("Any news?\n/loop 1h ")
        await expect(page.locator("#streaming")).to_have_text("All")
        go_on.set()
        await expect(page.locator("#said .prose")).to_have_text("All quiet.")
        await expect(page.locator("#streaming")).to_be_empty()
        await page.keyboard.type("look --name typed\n")
        await expect(page.locator("#notes pre")).to_contain_text("typed")
        for path in ("/", "/routines/typed", "/new"):
            await page.goto(address + path)
            assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_the_overview_searches_filters_and_pages(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        presets = (Cron("@daily", "look", name=f"shop_{number:02}") for number in range(52))
        await asyncio.gather(*map(runtime.add, presets), runtime.add(Loop("look", name="shop-x")))
        await runtime.stop("shop_00")
        browser = client_of(create_app(runtime, token=TOKEN))

        async def shown(query):
            text = (await browser.get(f"/?{query}")).text
            return [part.split('"')[0] for part in text.split('id="routine-')[1:]]

        assert len(await shown("")) == 50
        assert await shown("q=SHOP_&page=2") == ["shop_51", "shop_00"]
        assert await shown("status=stopped") == ["shop_00"]
        assert await shown("q=%25") == []


@on_the_browsers_loop
async def test_a_new_chat_in_the_dashboard_has_the_persons_own_memory(browser, monkeypatch):
    with Provider(["Tea."]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        async with (
            serving(None, None, model="openai:mock") as runtime,
            listening(runtime) as address,
            browsing(browser, address) as page,
        ):
            await runtime.remember("@me", "Drinks tea.")
            await page.goto(f"{address}/chat")
            await page.get_by_label("Message").fill("What do I drink?")
            await page.get_by_role("button", name="Send").click()
            await page.get_by_text("Tea.").first.wait_for()
    assert "Drinks tea." in provider.requests[0]["messages"][0]["content"]


async def test_the_chat_shows_why_a_turn_failed_though_nobody_waited_for_it(clock):
    script = [ModelError("error", "The key is refused.", refused=True), "fine"]
    async with serving(scripted(script), clock) as runtime:
        client, shown = client_of(create_app(runtime, token=TOKEN)), []
        for _ in script:
            await runtime.conversation("dashboard").send("hello")
            await clock.advance("1h")
            shown.append("turn failed: The key is refused." in (await client.get("/chat")).text)
    assert shown == [True, False]


def test_arguments_are_shown_with_their_invisible_characters_spelled_out():
    assert exact_json("ls \u202e\u200b\x1b é") == '"ls \\u202e\\u200b\\u001b é"'
    assert exact_json("a\u3164\U000e0101\x7f") == '"a\\u3164\\udb40\\udd01\\u007f"'


@on_the_browsers_loop
async def test_a_question_is_shown_as_text_and_answered(browser):
    agent = scripted([Call("ask", question=HOSTILE), "Done."], tools=["ask"])
    async with (
        serving(agent, None) as runtime,
        listening(runtime) as address,
        browsing(browser, address) as page,
    ):
        job = await runtime.enqueue("Go.")
        await page.goto(f"{address}/approvals")
        await expect(page.locator(".approval pre")).to_have_text(HOSTILE)
        await page.get_by_label("Your answer").fill("The blue one")
        await button(page, "Answer").click()
        await runtime.result(job.name)
    assert agent.model.requests[1].messages[-1].text == "The blue one"
