import asyncio
import json
import re
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
from fastapi import FastAPI
from playwright.async_api import expect

from tests.support.provider import Provider
from tests.support.repositories import make_shop
from tests.support.runtimes import scripted, serving, verdict
from tests.support.sinks import WebhookSink
from tests.support.web import TOKEN, client_of, listening
from wakeful import (
    Agent,
    Cron,
    Goal,
    Loop,
    ModelError,
    Policy,
    Price,
    Runtime,
    Workspace,
    create_app,
)
from wakeful.testing import Call, Say, ScriptedModel
from wakeful.web.rendering import exact_json

pytestmark = pytest.mark.slow

HOSTILE = (
    "<script>window.hit = 1</script> <img src=/hit onerror='window.hit = 1'> </pre></textarea>"
    "![a](/hit) [b](javascript:window.hit=1) <javascript:window.hit=1> {{ 7 * 7 }} "
    '"><button data-call="POST /routines/x/stop" class="planted">Approve</button> **bold**'
)

expect.set_options(timeout=30_000)


on_the_browsers_loop = pytest.mark.asyncio(loop_scope="module")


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
        await expect(page.locator("#preview li")).to_have_count(5)
        await button(page, "Create").click()

        await expect(page.locator(".approval pre")).to_have_text("prod")
        await page.get_by_text("Edit the arguments").click()
        await expect(page.locator(".approval pre")).to_be_hidden()
        await page.get_by_label("Arguments").fill('{"targte": "staging"}')
        await button(page, "Approve").click()
        await expect(page.locator("#toast")).to_contain_text("Did you mean")
        assert (len(await runtime.approvals()), ran) == (1, [])
        await page.get_by_label("Arguments").fill('{"target": "staging"}')
        await button(page, "Approve").click()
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
async def test_a_button_cannot_be_pressed_before_a_slow_script_has_come(browser):
    async def slowly(route):
        await asyncio.sleep(0.5)
        await route.continue_()

    async with (
        Runtime(scripted("ok")) as runtime,
        listening(runtime) as address,
        browsing(browser, address) as page,
    ):
        await runtime.add(Cron("@yearly", "Wish me well", name="wish"))
        await page.route("**/app.js", slowly)
        await page.goto(f"{address}/routines/wish", wait_until="commit")
        await button(page, "Pause").click()
        await expect(button(page, "Resume")).to_be_visible()


@on_the_browsers_loop
async def test_the_page_of_a_routine_that_is_removed_elsewhere_gives_way_to_the_list(browser):
    async with (
        serving(scripted("ok"), None) as runtime,
        listening(runtime) as address,
        browsing(browser, address) as page,
    ):
        await runtime.add(Cron("@yearly", "Wish me well", name="wish"))
        await page.goto(f"{address}/routines/wish")
        await runtime.remove("wish")
        await expect(page).to_have_url(f"{address}/routines")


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
        await expect(page.locator("[data-kind=command] .note")).to_contain_text("typed")
        for path in ("/", "/routines", "/routines/typed", "/new", "/spend", "/memory"):
            await page.goto(address + path)
            assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_the_overview_searches_filters_and_pages(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        presets = (Cron("@daily", "look", name=f"shop_{number:02}") for number in range(52))
        await asyncio.gather(*map(runtime.add, presets), runtime.add(Loop("look", name="shop-x")))
        await runtime.stop("shop_00")
        browser = client_of(create_app(runtime, token=TOKEN))

        async def shown(query):
            text = (await browser.get(f"/routines?{query}")).text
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
            shown.append((await client.get("/chat")).text.count("The key is refused."))
    assert shown == [1, 1]


async def test_no_page_links_to_a_removed_routine_though_its_reports_stay(clock):
    async with serving(scripted("fine"), clock) as runtime:
        await runtime.add(Cron("@yearly", say="It is full.", name="disk", conversation="dashboard"))
        await clock.run(runtime.fire("disk", wait=True))
        await runtime.remove("disk")
        client = client_of(create_app(runtime, token=TOKEN))
        for path in ("/", "/chat", "/spend"):
            page = (await client.get(path)).text
            assert page.count("(removed)") == 1 and "/routines/disk" not in page, path


async def test_the_first_page_says_how_to_start_a_missing_worker(clock):
    async with Runtime(clock=clock) as runtime:
        await runtime.add(Cron("@yearly", say="Hello.", name="wish"))
        page = await client_of(create_app(runtime, token=TOKEN)).get("/")
    assert "Run <code>wakeful worker</code>" in page.text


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
        await expect(page.locator(".report p")).to_have_text(HOSTILE)
        await expect(page.locator(".question")).to_have_text(HOSTILE)
        await page.get_by_label("Your answer").fill("The blue one")
        await button(page, "Answer").click()
        await runtime.result(job.name)
    assert agent.model.requests[1].messages[-1].text == "The blue one"


async def eventually(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.05)


async def options_of(runtime, name):
    return (await runtime.internal.routines.details(name)).options


@on_the_browsers_loop
async def test_an_edit_keeps_the_other_settings_and_replacing_asks_first(browser):
    hook = "http://ada:hunter2@127.0.0.1:9/hook"
    kept = {"cost_budget": "2/day", "notify": [hook], "tz": "Europe/Oslo"}
    async with (
        Runtime(scripted("fine", price=Price(1, 1))) as runtime,
        listening(runtime) as address,
        browsing(browser, address) as page,
    ):
        await runtime.add(Cron("0 7 * * Mon-Fri", "Write my brief", name="brief", **kept))
        before = await options_of(runtime, "brief")
        await page.goto(f"{address}/routines/brief")
        await page.get_by_role("link", name="Edit").click()
        await page.get_by_label("What should it do?").fill("Write a short brief")
        assert "hunter2" not in await page.content()
        await button(page, "Save").click()
        await expect(page.locator("dialog dd")).to_have_text(["Write my briefWrite a short brief"])
        assert await options_of(runtime, "brief") == before
        await button(page, "Save changes").click()
        await page.wait_for_url("**/routines/brief")
        edited = await options_of(runtime, "brief")
        assert edited == before | {"prompt": "Write a short brief"}

        await page.goto(f"{address}/new")
        await page.get_by_label("What should it do?").fill("Something else")
        await page.locator("[name=name]").fill("brief")
        await page.keyboard.press("Enter")
        for lost in ("2/day", "Europe/Oslo", "127.0.0.1:9/hook"):
            await expect(page.locator("dialog del", has_text=lost)).to_be_visible()
        await page.keyboard.press("Enter")
        await expect(page.locator("dialog")).to_be_hidden()
        assert await options_of(runtime, "brief") == edited
        await button(page, "Create").click()
        await button(page, "Replace").click()
        await page.wait_for_url("**/routines/brief")
        assert (await runtime.get("brief")).kind == "loop"


@on_the_browsers_loop
async def test_among_300_routines_those_in_trouble_come_first_with_buttons_that_mend_them(browser):
    troubles = {"[fails]": ModelError("error", "It broke.", refused=True)}
    troubles["[key]"] = ModelError("fatal", "The key is refused.")

    def answer(request):
        return next((e for mark, e in troubles.items() if mark in request.messages[-1].text), "Ok.")

    with WebhookSink(400) as sink:
        async with (
            serving(scripted(answer), None) as runtime,
            listening(runtime) as address,
            browsing(browser, address) as page,
        ):
            healthy = (Cron("@yearly", say="Hello.", name=f"a{number}") for number in range(297))
            await asyncio.gather(*map(runtime.add, healthy))
            await runtime.add(Loop("[fails]", every="1h", name="z-failing"))
            await runtime.add(Loop("[key]", every="1h", name="z-key"))
            await runtime.add(Loop("look", every="1h", name="z-letters", notify=sink.url))
            await eventually(runtime.dead_letters)
            await page.goto(f"{address}/routines")
            states = page.locator(".routines > li:nth-child(-n+5) .state")
            await expect(states).to_have_text(["failing", "paused", "undelivered", "active"])

            await page.goto(address)
            needs = page.locator("#needs .state")
            await expect(needs).to_have_text(["Paused", "Failing", "Undelivered"])
            await expect(page.locator("#needs")).to_contain_text("The key is refused.")
            assert not re.search(r"wakeful \w|\b[a-z]+_[a-z]+\b", await page.inner_text("main"))
            troubles.clear()
            for label in ("Resume", "Run now", "Send all again"):
                await button(page, label).click()
                await expect(button(page, label)).to_have_count(0)
            await expect(page.get_by_text("Nothing needs you.")).to_be_visible()
            await asyncio.to_thread(sink.wait_for, 2)
            assert sink.accepted[0]["routine"] == "z-letters"


@on_the_browsers_loop
async def test_an_unmet_ending_comes_first_until_it_is_marked_as_read(browser, postgres):
    async with (
        serving(scripted("Still rolling out."), None, db=postgres.new_schema()) as runtime,
        listening(runtime) as address,
        browsing(browser, address) as page,
    ):
        await runtime.add(Cron("@yearly", say="Hello.", name="brief"))
        await runtime.add(Loop("look", until_cmd="false", times=1, name="deploy"))
        await runtime.result("deploy")
        states = page.locator(".routines > li .state")
        await page.goto(f"{address}/routines")
        await expect(states).to_have_text(["not met", "active"])

        await page.goto(address)
        await expect(page.locator("#needs")).to_contain_text("The condition was not met.")
        await button(page, "Mark its reports as read").click()
        await expect(page.get_by_text("Nothing needs you.")).to_be_visible()
        await page.goto(f"{address}/routines")
        await expect(states).to_have_text(["active", "not met"])


@on_the_browsers_loop
async def test_the_form_tells_the_whole_truth_and_loses_nothing_that_was_typed(browser):
    async with (
        Runtime(model="openai:gpt-4o") as runtime,
        listening(runtime) as address,
        browsing(browser, address) as page,
    ):
        await page.goto(f"{address}/new")
        prompt, preview = page.get_by_label("What should it do?"), page.locator("#preview")
        await prompt.fill("Look around")
        await expect(page.locator("#help-times")).to_contain_text("pauses a loop after 100")
        await expect(preview).to_contain_text("pauses after 100 ticks")
        await expect(preview).to_contain_text("it is paused (tick cap reached)")

        await page.get_by_text("Quiet if all is well").click()
        await page.locator(".group b", has_text="Tools").click()
        await page.locator("[name=allow]").fill("shell(ls*)")
        await expect(preview).to_contain_text("only reads, so “Allow” has no effect")

        await page.get_by_text("On an event").click()
        await page.get_by_label("Source").fill("webhook")
        await expect(preview).to_contain_text("trigger ·")
        await page.context.clear_cookies()
        await page.locator("[name=name]").fill("triage")
        await page.get_by_label("Token", exact=True).fill(TOKEN)
        await page.keyboard.press("Enter")
        await expect(prompt).to_have_value("Look around")

        await button(page, "Create").click()
        await expect(page.get_by_text(f"{address}/hooks/triage")).to_be_visible()
        await page.go_back()
        await expect(page.get_by_label("Source")).to_have_value("webhook")
        await expect(page.get_by_label("Source")).to_be_visible()
        await expect(page.locator("[name=every]")).to_be_hidden()


@on_the_browsers_loop
async def test_links_from_another_site_and_deep_links_end_logged_in_at_their_page(browser):
    async with (
        Runtime() as runtime,
        listening(runtime) as address,
        await browser.new_page() as page,
    ):

        async def follow_from_elsewhere(path):
            await page.goto(address.replace("127.0.0.1", "localhost") + "/login")
            await page.set_content(f'<a href="{address}{path}">Open</a>')
            await page.get_by_role("link").click()

        deep, search = "/routines?q=disk+full&status=paused", page.locator("#figures")
        await follow_from_elsewhere(deep)
        await page.get_by_label("Token").fill(TOKEN)
        await page.keyboard.press("Enter")
        await expect(search).to_be_visible()
        assert page.url == address + deep

        await page.goto("about:blank")  # a live page reloads itself when its session ends
        await page.context.clear_cookies()
        await follow_from_elsewhere(f"/login?token={TOKEN}")
        await expect(page.get_by_text("Nothing is running yet")).to_be_visible()
        await follow_from_elsewhere(deep)
        await expect(search).to_be_visible()
        assert page.url == address + deep


@on_the_browsers_loop
async def test_a_write_is_approved_as_a_diff_and_hostile_text_in_it_or_a_report_stays_inert(
    browser, tmp_path
):
    script = [
        Call("write_file", path="notes", content=f"{HOSTILE}\n\u202e\n"),
        f"## Done\n{HOSTILE}",
    ]
    agent = scripted(
        script,
        tools=["write_file"],
        policy=Policy(ask=["write"]),
        workspace=Workspace(make_shop(tmp_path / "shop"), worktree=True),
    )
    async with (
        serving(agent, None) as runtime,
        listening(runtime) as address,
        browsing(browser, address, bypass_csp=True) as page,
    ):

        async def is_inert():
            planted = page.locator("main :is(script, img, .planted, [href*=hit])")
            return not await planted.count() and await page.evaluate("window.hit") is None

        await runtime.add(Loop("Take notes", times=1, name="x"))
        await expect(page.locator(".approval .added")).to_have_text([f"+{HOSTILE}", "+\\u202e"])
        assert await is_inert()
        await page.get_by_text("Edit the arguments").click()
        await page.get_by_label("Arguments").fill('{"path": "other", "content": "x"}')
        await page.get_by_text("Edit the arguments").click()  # the diff is on screen again
        await button(page, "Approve").click()
        await expect(page.locator(".report h2")).to_have_text("Done")
        await expect(page.locator("#reports")).to_contain_text("<script>window.hit = 1</script>")
        assert await is_inert()
        assert "wakeful diff" not in await page.inner_text("main")
        assert "git -C" not in await page.inner_text("main")
        await page.get_by_text("How to merge").click()
        await expect(page.get_by_text(re.compile("git -C .*shop merge wakeful/x"))).to_be_visible()
        await page.get_by_role("link", name="Review the changes").click()
        await expect(page.locator(".diff .added")).to_have_text([f"+{HOSTILE}", "+\\u202e"])
        assert await is_inert()
        assert (await runtime.diff("x")).files == {"notes": "added"}


@on_the_browsers_loop
async def test_an_approval_of_a_routine_shows_its_times_in_words_and_checks_an_edit(browser):
    asked = {"kind": "cron", "cron": "0 7 * * Mon-Fri", "prompt": "Brief me", "tz": "Europe/Oslo"}
    agent = scripted([Call("create_routine", **asked), "Done."], tools=["create_routine"])
    async with (
        serving(agent, None) as runtime,
        listening(runtime) as address,
        browsing(browser, address) as page,
    ):
        await runtime.conversation("me").run("Brief me on weekdays")
        await expect(page.locator(".call dd div")).to_have_text([re.compile("07:00 CES?T")] * 3)
        shown = await page.inner_text(".approval")
        assert "wants to set up a cron job" in shown and "0 7 * *" not in shown
        await page.get_by_text("Edit the arguments").click()
        await page.get_by_label("Arguments").fill(json.dumps(asked | {"cron": "61 * * * *"}))
        await button(page, "Approve").click()
        await expect(page.locator("#toast")).to_contain_text("minute")
        assert len(await runtime.approvals()) == 1


@on_the_browsers_loop
async def test_a_routines_page_has_its_verdict_and_sub_agents_and_all_pages_use_words(browser):
    helper = scripted("Found it.").as_tool("research", "Looks things up.")
    script = [Call("research", task="Find the cause"), "## Fixed\nIt **works**."]
    agent = scripted(script, tools=[helper], judge_model=ScriptedModel([verdict("done")]))
    async with (
        serving(agent, None) as runtime,
        listening(runtime) as address,
        browsing(browser, address) as page,
    ):
        await runtime.add(Cron("0 7 * * Mon-Fri", "## Brief\nWrite it", name="brief"))
        await runtime.pause("brief")
        await runtime.add(Goal("Fix the build", name="fix"))
        await page.goto(f"{address}/routines/fix")
        await expect(page.locator("#condition .state")).to_have_text("met")
        await expect(page.locator("#condition")).to_contain_text('The judge says: "judged done"')
        await expect(page.locator("#reports strong")).to_have_text("works")
        await page.get_by_role("link", name="research").click()
        await expect(page.locator(".prose")).to_have_text("Found it.")
        of_routines = ("/routines", "/routines/fix", "/routines/fix/ticks/1", "/routines/brief")
        # The chat and the form are left out, since they give examples of what can be typed.
        others = ("/", "/approvals", "/memory", "/spend", "/undelivered")
        for path in (*of_routines, *others):
            assert (await page.goto(address + path)).ok
            text = await page.inner_text("main")
            assert not re.search(r"wakeful \w|\b[a-z]+_[a-z]+\b|\* \*|##|--\w", text), text


@on_the_browsers_loop
async def test_reports_are_searched_read_and_replied_to_and_budgets_and_memory_are_set(
    browser, monkeypatch
):
    at_noon = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"  # so that no day ends during the test
    monkeypatch.setattr("wakeful.runtime.diagnostics.spend.machine_zone", lambda: at_noon)
    async with (
        serving(scripted("Noted."), None) as runtime,
        listening(runtime) as address,
        browsing(browser, address, viewport={"width": 360, "height": 700}) as page,
    ):
        for name in ("disk", "mail"):
            await runtime.add(Cron("@yearly", say=f"The {name} is fine.", name=name))
            await runtime.fire(name, wait=True)
        texts = page.locator(".report .prose")
        await expect(texts).to_have_text(["The mail is fine.", "The disk is fine."])
        await button(page, "Mark as read").first.click()
        await expect(page.locator(".unread .prose")).to_have_text(["The disk is fine."])
        await page.keyboard.type("/DISK\n")
        await expect(texts).to_have_text(["The disk is fine."])
        await button(page, "Reply").click()
        await page.wait_for_url("**/chat?in=disk")
        assert (await runtime.status()).unread == 0

        await page.goto(f"{address}/spend")
        await page.get_by_label("Ticks").fill("48/day, 1000/month")
        await page.get_by_label("Time zone").fill(at_noon)
        await button(page, "Set the budget").click()
        await expect(page.locator("#budget-global")).to_contain_text("2 of 48 ticks/day")
        await expect(page.locator("#top li a")).to_have_text(["disk", "mail"])
        await page.get_by_text("Change", exact=True).click()
        await button(page, "Remove").click()
        await expect(page.locator("#budget-global")).to_have_count(0)

        await page.goto(f"{address}/memory")
        await page.get_by_text("Add an entry").click()
        await page.get_by_label("Entry", exact=True).fill("Drinks tea & coffee.")
        await button(page, "Remember").click()
        await page.locator(".entry summary").click()
        assert await runtime.memory("@me") == {"memory": ["Drinks tea & coffee."]}
        await button(page, "Forget").click()
        await expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()
