"""The dashboard's chat, in Chromium."""

import asyncio
import random
import re
import struct
import zlib
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from tests.support.provider import Provider, Refuse
from tests.support.provider import Say as Stream
from tests.support.relay import relaying
from tests.support.runtimes import scripted, serving, verdict
from tests.support.web import listening
from tests.web.test_dashboard import (
    HOSTILE,
    browsing,
    button,
    mounted,
    on_the_browsers_loop,
)
from wakeful import Agent, Policy
from wakeful.testing import Call, Say, ScriptedModel

pytestmark = [pytest.mark.slow, on_the_browsers_loop]

PHONE = {"width": 360, "height": 700}


class Slow(ScriptedModel):
    """Stops after the first chunk until `go_on` is set."""

    def __init__(self, script):
        super().__init__(script)
        self.go_on = asyncio.Event()

    async def stream(self, request):
        async for chunk in super().stream(request):
            yield chunk
            await self.go_on.wait()


@asynccontextmanager
async def chatting(browser, agent, **options):
    """The chat's page under a prefix, its runtime, and the relay that its connections pass."""
    async with (
        serving(agent, None) as runtime,
        listening(runtime, mounted) as address,
        relaying(address) as relay,
        browsing(browser, f"{relay.address}/ops/agents", **options) as page,
    ):
        await page.goto(f"{relay.address}/ops/agents/chat")
        yield page, runtime, relay


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.wait_for_load_state()  # until its script has run, Enter only adds a line
    await page.keyboard.press("Enter")


def lines(page, *kinds):
    return page.locator(", ".join(f"#history [data-kind={kind}]" for kind in kinds))


async def stored(runtime):
    return [each.text for each in await runtime.conversation("dashboard").history()]


async def is_inert(page):
    planted = page.locator("main :is(script, .planted, [src*=hit], [href*=hit])")
    return not await planted.count() and await page.evaluate("window.hit") is None


def png(side):
    """A square of noise, which does not compress."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    noise = random.Random(1)
    rows = b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    )


async def test_a_connection_that_drops_in_mid_turn_doubles_and_loses_nothing(browser):
    model = Slow([Say(["All ", "quiet."]), "Still quiet."])
    async with chatting(browser, Agent(model)) as (page, runtime, relay):
        await say(page, "Any news?")
        await expect(page.locator("#streaming")).to_have_text("All")
        relay.cut()
        await expect(page.get_by_text("No connection.")).to_be_visible()
        model.go_on.set()
        await runtime.internal.conversations.finish_due_work("dashboard")
        relay.mend()
        await expect(lines(page, "person", "reply")).to_have_text(["Any news?", "All quiet."])
        await expect(page.locator("#streaming")).to_be_empty()

        # The server takes this one, and its answer never comes. Only sending gets through again.
        await page.route("**/chat", lambda route: route.abort())
        relay.lose_answers_to_posts = True
        await say(page, "And now?")
        await expect(lines(page, "unsent")).to_contain_text("Not sent yet")
        relay.mend()
        await expect(lines(page, "unsent").locator("small")).to_have_text("Sent")
        assert relay.posts >= 3  # the second message reached the server more than once
        await page.unroute("**/chat")
        said = ["Any news?", "All quiet.", "And now?", "Still quiet."]
        await page.reload()
        await expect(page.locator("#history .turn")).to_have_text(said)
        assert await stored(runtime) == said
        assert await runtime.reports() == []


async def test_a_failed_send_and_the_next_draft_survive_a_reload_and_go_in_order(browser):
    async with chatting(browser, scripted("fine")) as (page, runtime, _):
        await page.route("**/messages", lambda route: route.abort())
        for text in ("first", "unwanted", "second"):
            await say(page, text)
        await page.keyboard.type("half a thou")
        await expect(lines(page, "unsent").first).to_contain_text("Not sent yet")
        await page.reload()
        await expect(lines(page, "unsent").locator("p")).to_have_text(
            ["first", "unwanted", "second"]
        )
        await expect(page.get_by_label("Message")).to_have_value("half a thou")
        await button(lines(page, "unsent").nth(1), "Discard").click()
        await page.unroute("**/messages")
        await expect(lines(page, "person").last).to_contain_text("second")
        await expect(lines(page, "unsent", "waiting")).to_have_count(0)
        assert " ".join(await stored(runtime)).replace("fine", "").split() == ["first", "second"]

        await say(page, "/lop 5m look")
        await expect(lines(page, "unsent")).to_contain_text("Did you mean /loop?")
        await button(page, "Edit").click()
        await expect(page.get_by_label("Message")).to_have_value("/lop 5m look")


async def test_cancel_is_not_held_up_by_sent_messages_and_keeps_what_was_on_screen(browser):
    agent = scripted([Say("Half an ans", hang=True)])
    async with chatting(browser, agent) as (page, _, _):
        await say(page, "Go.")
        await expect(page.locator("#streaming")).to_have_text("Half an ans")
        more = [f"More {number}" for number in range(7)]  # a browser has six connections
        for text in more:
            await say(page, text)
        await expect(lines(page, "waiting")).to_have_count(7)
        await button(page, "Cancel").click()
        for _ in range(2):
            await expect(lines(page, "ending")).to_have_text("Half an ans Cancelled.")
            await expect(lines(page, "dropped").locator("p")).to_have_text(more)
            await expect(page.locator("#busy")).to_have_count(0)
            await expect(page.locator("#streaming")).to_be_empty()
            await page.reload()
        await button(page, "Edit and send again").first.click()
        await expect(page.get_by_label("Message")).to_have_value("More 0")
    assert len(agent.model.requests) == 1


async def test_a_message_that_was_unsent_at_a_cancel_waits_for_retry(browser):
    agent = scripted([Say("Half an ans", hang=True), "Welcome back."])

    async def lose_later(route):
        await (route.abort() if "Later" in route.request.post_data else route.continue_())

    async with chatting(browser, agent) as (page, runtime, _):
        await say(page, "Go.")
        await expect(page.locator("#streaming")).to_have_text("Half an ans")
        await expect(lines(page, "unsent")).to_have_count(0)  # a redraw takes "Go." out of them
        await page.route("**/messages", lose_later)
        await say(page, "Later")
        await expect(lines(page, "unsent")).to_contain_text("Not sent yet")
        await button(page, "Cancel").click()
        await expect(lines(page, "ending")).to_contain_text("Cancelled.")
        await page.unroute("**/messages")
        await page.reload()
        await say(page, "/status")  # it is sent after whatever is queued
        await expect(lines(page, "command").last).to_contain_text("/status")
        assert "Later" not in await stored(runtime)
        await button(page, "Retry").click()
        await expect(lines(page, "reply").last).to_have_text("Welcome back.")


async def test_cancel_pauses_a_goal(browser):
    agent = scripted(lambda request: Say("Working on it", hang=True))
    async with chatting(browser, agent) as (page, runtime, _):
        await say(page, "/goal tidy up --name tidy")
        await expect(page.locator("#streaming")).to_have_text("Working on it")
        await button(page, "Cancel").click()
        await expect(lines(page, "ending")).to_contain_text("Working on it")
        await expect(lines(page, "command").last).to_contain_text("tidy is paused")
        assert (await runtime.get("tidy")).status == "paused"
    assert len(agent.model.requests) == 1


async def test_commands_reports_and_notices_stand_in_order_also_after_a_reload(browser):
    judge = ScriptedModel([verdict("blocked", reason="The password is missing.")])
    agent = scripted(["The site is up.", "I cannot log in."], judge_model=judge)
    async with chatting(browser, agent) as (page, runtime, _):
        steps = {
            "/at 1h --say tea --name tea": ["Next at", "tea"],
            "/loop 1h look --times 1 --name site": ["Loop site", "The site is up.", "site is done"],
            "/goal log in --name login": ["Goal login", "I cannot log in.", "password is missing"],
        }
        shown, expected = lines(page, "command", "reply", "report", "notice"), []
        for command, texts in steps.items():
            await say(page, command)
            if command.startswith("/at"):
                await expect(shown).to_contain_text("Next at")
                await runtime.fire("tea")
            expected += [re.compile(text) for text in texts]
            await expect(shown).to_have_text(expected)
        await page.reload()
        await expect(shown).to_have_text(expected)
        await expect(page.get_by_text("The site is up.")).to_have_count(1)


async def test_the_whole_history_pages_in_after_a_compaction(browser):
    def replies(request):
        return "A summary." if request.purpose == "compaction" else "fine"

    async with chatting(browser, scripted(replies)) as (page, runtime, relay):
        relay.cut()  # so that the open page misses more than it can catch up with
        for number in range(101):
            await runtime.conversation("dashboard").run(f"Message {number}")
        relay.mend()
        await say(page, "/compact")
        await expect(lines(page, "command")).to_contain_text("now a summary")
        for _ in range(3):
            count = await lines(page, "person").count()
            await button(page, "Show earlier messages").press("Enter")
            await expect(lines(page, "person")).not_to_have_count(count)
        await expect(button(page, "Show earlier messages")).to_be_hidden()
        await say(page, "Message 101")
        await expect(lines(page, "person")).to_have_text([f"Message {n}" for n in range(102)])


async def test_a_broken_stream_and_a_rate_limit_are_told_in_words_with_a_countdown(
    browser, monkeypatch
):
    limited = Refuse(429, "Slow down.", headers={"Retry-After": "50"})
    with Provider([Stream("Hal", then="break"), limited]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setattr("wakeful.agents.model_calls.backoff", lambda *_, **__: 40)
        async with chatting(browser, Agent("openai:mock")) as (page, _, _):
            await say(page, "Hello")
            busy = page.locator("#busy")
            await expect(busy).to_contain_text("broke off: the connection was lost.")
            await button(page, "Cancel").click()
            await expect(lines(page, "ending")).to_have_text("Hal Cancelled.")
            await say(page, "Hello again")
            await expect(busy).to_contain_text("is rate limited")
            await page.reload()
            await expect(busy).to_contain_text(re.compile(r"Trying again in \d+s"))
            await expect(busy.locator("time")).not_to_have_text(
                await busy.locator("time").inner_text()
            )
            await expect(page.locator("#streaming")).to_be_empty()


async def test_links_code_and_long_replies_are_rendered_and_fit_a_phone(browser):
    code = "x = " + "1 + " * 60 + "1"
    text = (
        f"[bank.example](https://other.example/a), or https://docs.example/b_(c).\n\n```\n{code}\n```\n\n"
        + "A sentence of a long reply. " * 1000
        + "\n\n## The end"
    )
    options = {"viewport": PHONE, "color_scheme": "dark"}
    async with chatting(browser, scripted(text), **options) as (page, _, _):
        await say(page, "Tell me.")
        reply = lines(page, "reply")
        await expect(reply.get_by_role("heading")).to_have_text("The end")
        await expect(reply).to_contain_text("bank.example (other.example)")
        addresses = await reply.get_by_role("link").evaluate_all("all => all.map(a => a.href)")
        assert addresses == ["https://other.example/a", "https://docs.example/b_(c)"]
        assert await reply.locator("pre").evaluate("pre => pre.scrollWidth > pre.clientWidth")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        await expect(reply.get_by_role("heading")).to_be_in_viewport()


async def test_every_conversation_can_be_found_and_a_new_one_started(browser):
    async with chatting(browser, scripted("fine"), viewport=PHONE) as (page, runtime, _):
        await runtime.conversation("team/ops ?#1").run("The oldest")
        for number in range(50):
            await runtime.conversation(f"shop-{number}").set_effort("low")
        await page.get_by_role("link", name="All conversations").click()
        await expect(page.locator(".conversations li")).to_have_count(50)
        await page.locator(".pages a").click()
        await expect(page.locator(".conversations a")).to_have_text(["team/ops ?#1"])
        await page.get_by_label("Search by name").fill("OPS")
        await page.keyboard.press("Enter")
        await page.wait_for_url("**/all?q=OPS")
        await page.get_by_role("link", name="team/ops").click()
        await say(page, "Again")
        await expect(lines(page, "person")).to_have_text(["The oldest", "Again"])
        await page.go_back()
        await page.get_by_label("Name of a new conversation").fill("trip")
        await page.keyboard.press("Enter")
        await expect(page.locator("h1")).to_have_text("trip")


async def test_attached_images_reach_the_model_and_a_large_one_is_scaled_down(browser):
    agent, small = scripted("Noise."), png(8)
    files = {"small.png": small, "large.png": png(700), "notes.png": b"only text"}
    async with chatting(browser, agent) as (page, _, _):
        chosen = [{"name": n, "mimeType": "image/png", "buffer": b} for n, b in files.items()]
        await page.locator("[type=file]").set_input_files(chosen)
        await expect(page.locator("#toast")).to_contain_text("notes.png is not an image")
        await page.reload()
        await expect(page.locator("#attached button")).to_have_count(2)
        await button(page, "Send").click()
        await expect(lines(page, "reply")).to_have_text("Noise.")
        await expect(lines(page, "person").locator("img").first).to_have_js_property(
            "naturalWidth", 8
        )
    first, second = agent.model.requests[0].messages[-1].images
    assert (first.data, first.media_type, second.media_type) == (small, "image/png", "image/jpeg")


async def test_questions_and_approvals_are_answered_in_the_chat_and_hostile_text_stays_text(
    browser,
):
    ran = []

    def deploy(target: str):
        ran.append(target)
        return HOSTILE

    script = [
        Call("ask", question=HOSTILE),
        Call("ask", question="Which size?"),
        Say(HOSTILE, reasoning=HOSTILE, calls=[Call("deploy", target=HOSTILE)]),
        "Deployed.",
    ]
    agent = scripted(script, tools=["ask", deploy], policy=Policy(ask=["deploy"]))
    async with chatting(browser, agent, bypass_csp=True) as (page, runtime, relay):
        await say(page, HOSTILE)
        await page.get_by_label("Your answer").fill(HOSTILE)
        await button(page, "Answer").click()
        await expect(page.locator(".approval")).to_contain_text("Which size?")
        await say(page, "Large")
        await button(page, "Approve").click()
        await expect(lines(page, "reply").last).to_have_text("Deployed.")
        asked = [
            re.compile(text) for text in ("<script>", r"Which size\?\s+Large", "Approved: deploy")
        ]
        await expect(lines(page, "asked")).to_have_text(asked)
        await expect(lines(page, "unsent", "report")).to_have_count(0)
        assert ran == [HOSTILE]

        await say(page, "/at 1h --say <img src=/hit onerror=window.hit=1> --name x")
        await expect(lines(page, "command")).to_contain_text("Next at")
        await runtime.fire("x")
        await expect(lines(page, "report")).to_contain_text("<img src=/hit")
        relay.cut()
        await say(page, HOSTILE)
        await expect(lines(page, "unsent")).to_contain_text("<script>")
        assert await is_inert(page)
        await button(page, "Discard").click()
        relay.mend()
        await runtime.conversation(HOSTILE[:150]).set_effort("low")
        await page.get_by_role("link", name="All conversations").click()
        await expect(page.locator(".conversations")).to_contain_text("<script>")
        assert await page.locator("main :is(script, img)").count() == 0
