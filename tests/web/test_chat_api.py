"""What the chat's routes store and show, without a browser."""

import re
from base64 import b64encode

import pytest

from tests.support.runtimes import scripted, serving
from tests.support.web import TOKEN, client_of
from wakeful import Image, Runtime, create_app
from wakeful.testing import Call, Say
from wakeful.web.markdown import markdown

MESSAGES = "/api/v1/conversations/dashboard/messages"
GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00;"


def kinds(page):
    return re.findall(r'data-kind="(\w+)"', page.text)


async def test_a_command_sent_twice_under_a_key_is_run_and_shown_once(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        client = client_of(create_app(runtime, token=TOKEN))
        for _ in range(2):
            await client.post(
                MESSAGES, json={"text": "/at 1h --say tea", "key": "k", "deliver": False}
            )
        refused = await client.post(MESSAGES, json={"text": "/status now", "deliver": False})
        page = await client.get("/chat")
        assert kinds(page) == ["command", "command"] and len(await runtime.list()) == 1
        assert "Next at" in page.text and refused.json()["error"] in page.text


async def test_compact_is_answered_while_the_turn_before_it_still_runs(clock):
    async with serving(scripted([Say("Hm", hang=True)]), clock) as runtime:
        client = client_of(create_app(runtime, token=TOKEN))
        await client.post(MESSAGES, json={"text": "Think.", "deliver": False})
        await clock.advance("1s")
        answer = await client.post(MESSAGES, json={"text": "/compact", "deliver": False})
        assert "It has started" in answer.json()["reply"]
        await clock.advance("1s")
        assert "Running…" in (await client.get("/chat")).text
        await client.post(MESSAGES, json={"text": "/cancel", "deliver": False})
        await clock.advance("1m")
        assert "Nothing was compacted" in (await client.get("/chat")).text


async def test_a_message_that_no_worker_will_take_says_so(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        client = client_of(create_app(runtime, token=TOKEN))
        await client.post(MESSAGES, json={"text": "Hello?", "deliver": False})
        page = await client.get("/chat")
        assert kinds(page) == ["waiting"] and "No worker is running" in page.text


async def test_cancel_between_two_turns_of_a_goal_pauses_it(clock):
    async with Runtime(scripted("fine"), clock=clock) as runtime:
        client = client_of(create_app(runtime, token=TOKEN))
        for text in ("/goal tidy up --name tidy", "/cancel"):
            await client.post(MESSAGES, json={"text": text})
        assert (await runtime.get("tidy")).status == "paused"


async def test_only_real_images_are_taken_or_served_and_only_in_their_conversation(clock):
    async with serving(scripted("fine"), clock) as runtime:
        client = client_of(create_app(runtime, token=TOKEN))
        for text, data, cause in (
            ("Look", b"<svg/>", "Image 1 is not"),
            ("/help", GIF, "no images"),
        ):
            body = {"text": text, "images": [b64encode(data).decode()]}
            assert cause in (await client.post(MESSAGES, json=body)).json()["error"]
        images = [Image(GIF, "text/html"), Image(b"<svg/>", "image/svg+xml")]
        await clock.run(runtime.conversation("dashboard").run("Look", images=images))
        gif, svg = re.findall(r'<img src="(/chat/[^"]+)"', (await client.get("/chat")).text)
        assert (await client.get(gif)).headers["content-type"] == "image/gif"
        assert (await client.get(svg)).status_code == 400
        assert (await client.get(gif.replace("dashboard", "other"))).status_code == 404


async def test_pages_of_rows_with_one_time_miss_nothing_and_keep_each_result_with_its_call(clock):
    def look():
        return "seen"

    agent = scripted([Call("look"), "fine"] * 16 + ["fine"], tools=[look])
    async with serving(agent, clock) as runtime:
        client, conversation = (
            client_of(create_app(runtime, token=TOKEN)),
            runtime.conversation("c"),
        )
        for _ in range(17):
            await clock.run(conversation.run("Look."))
        newer = await client.get("/chat?in=c")
        before = re.search(r'data-before="([\d.]+)"', newer.text)[1]
        older = await client.get(f"/chat?in=c&before={before}")
        assert kinds(older) + kinds(newer) == ["person", "reply", "reply"] * 16 + [
            "person",
            "reply",
        ]
        assert "no result yet" not in older.text and "data-before" not in older.text
        assert (await client.get("/chat?before=1.2")).status_code == 400


@pytest.mark.parametrize(
    ("text", "addresses"),
    [
        ("See https://a.example/x?y=1&z=2.", ["https://a.example/x?y=1&amp;z=2"]),
        ("(https://a.example/x)", ["https://a.example/x"]),
        ("[https://a.example](https://b.example)", ["https://b.example"]),
        ('https://a.example/"onclick="x', ["https://a.example/"]),
        ("`https://a.example` [a](/logout) [b](//a.example) [c](data:text/html,x) http://[", []),
    ],
)
def test_only_web_addresses_become_links(text, addresses):
    assert re.findall(r'href="([^"]*)"', markdown(text)) == addresses
