import asyncio
import random
import re
from contextlib import aclosing

import pytest
from markdown_it import MarkdownIt

from tests.support.chat_services import (
    DISCORD,
    MATTERMOST,
    PUSHOVER,
    SLACK,
    TEAMS,
    TELEGRAM,
    TOKEN,
    text_in,
)
from tests.support.runtimes import scripted, serving
from tests.support.sinks import HANG
from wakeful import At
from wakeful.core.errors import Refused
from wakeful.core.splitting import split, utf16_length
from wakeful.runtime.delivery import markup
from wakeful.runtime.delivery.destinations import Sender, may_take_files
from wakeful.runtime.internal import delivery

OK = (200, {}, b"ok")
LONG = "\n".join(f"- **w{n:04}** R&D <🙂> a_b *it*" for n in range(200))
WORDS = [f"w{n:04}" for n in range(200)]
PASTED_DISCORD = f"https://discord.com/api/webhooks/{'1' * 18}/{TOKEN}"


async def send(url, text, **more):
    async with aclosing(Sender(None)) as sender:
        await sender.send(
            url, {"id": "1", "kind": "result", "routine": "brief", "text": text} | more
        )


def words_in(requests):
    return re.findall(r"w\d{4}", " ".join(text_in(each) for each in requests if each.status == 200))


@pytest.mark.parametrize(
    ("url", "limit"),
    [(DISCORD, 2000), (TELEGRAM, 4096), (MATTERMOST, 4000), (PUSHOVER, 1024), (SLACK, 3000)],
    ids=["discord", "telegram", "mattermost", "pushover", "slack"],
)
async def test_6000_characters_arrive_whole_in_parts_that_fit(service, url, limit):
    text = "\n".join(f"- **{word}** R&D {'and so on ' * 3}🙂" for word in WORDS[:130])
    assert len(text) > 6000
    await send(url, text, how_to_ask="wakeful run -c brief")
    assert words_in(service.requests) == WORDS[:130]
    assert max(utf16_length(text_in(each)) for each in service.requests) <= limit


async def test_a_retry_and_a_resend_go_on_with_the_part_that_failed(service, clock):
    service.script.extend([OK, 503, OK, 400])
    async with serving(scripted(LONG), clock) as runtime:
        await runtime.add(At("1s", "Write.", notify=DISCORD))
        await clock.advance("5m")
        assert [each.status for each in service.requests] == [200, 503, 200, 400]
        await runtime.resend()
        await clock.advance("1m")
    assert words_in(service.requests) == WORDS


async def test_a_command_that_is_ending_lets_the_remaining_parts_go(service, clock, monkeypatch):
    monkeypatch.setattr(delivery, "_FLUSH_TIME", 0)
    async with serving(scripted(LONG), clock) as runtime:
        await runtime.add(At("now", "Write.", name="brief", notify=DISCORD))
        await asyncio.to_thread(service.wait_for, 1)
        assert await runtime.internal.delivery.flush("brief") == 0
    assert words_in(service.requests) == WORDS


async def test_another_worker_goes_on_with_the_part_that_was_cut_off(service, clock):
    service.script.extend([OK, OK, HANG])
    async with serving(scripted(LONG), clock) as runtime:
        await runtime.add(At("now", "Write.", notify=DISCORD))
        await asyncio.to_thread(service.wait_for, 3)
    async with serving(scripted(LONG), clock):
        await clock.advance("1m")
    assert words_in(service.requests) == WORDS


@pytest.mark.parametrize(
    ("url", "ending"), [(DISCORD, "The whole text is attached."), (SLACK, "wakeful reports brief")]
)
async def test_a_report_takes_at_most_ten_messages_and_says_where_the_rest_is(service, url, ending):
    await send(url, "A line of it.\n" * 20_000 + "The end.")
    texts = [text_in(each) for each in service.requests if each.body.startswith(b"{")]
    assert len(texts) <= 10
    assert texts[-1].endswith(ending)
    assert (b"The end." in service.requests[-1].body) == (url == DISCORD)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (DISCORD, "## News\n\n- **Up** *now*: [docs](<https://a.io/x_y>) `a<b`"),
        (MATTERMOST, "## News\n\n- **Up** *now*: [docs](https://a.io/x_y) `a<b`"),
        (SLACK, "*News*\n\n• *Up* _now_: <https://a.io/x_y|docs> `a&lt;b`"),
        (TEAMS, "**News**\n\n- **Up** _now_: [docs](https://a.io/x_y) a\\<b"),
        (
            TELEGRAM,
            '- <b>Up</b> <i>now</i>: <a href="https://a.io/x_y">docs</a> <code>a&lt;b</code>',
        ),
        (PUSHOVER, '<b>Up</b> <i>now</i>: <a href="https://a.io/x_y">docs</a> a&lt;b'),
        ("ntfy://ntfy.example.com/topic", "News\n\n• Up now: docs (https://a.io/x_y) a<b"),
    ],
    ids=["discord", "mattermost", "slack", "teams", "telegram", "pushover", "ntfy"],
)
async def test_markdown_is_written_as_the_service_expects(service, url, expected):
    await send(url, "## News\n* **Up** *now*: [docs](https://a.io/x_y) `a<b`")
    assert text_in(service.requests[0]).endswith(expected)


@pytest.mark.parametrize("kind", ["result", "notice", "approval"])
@pytest.mark.parametrize(
    "url",
    [DISCORD, f"{DISCORD}?format=markdown", MATTERMOST, SLACK, TEAMS, TELEGRAM, PUSHOVER],
    ids=["discord", "embeds", "mattermost", "slack", "teams", "telegram", "pushover"],
)
async def test_no_mention_in_the_text_notifies_anybody(service, url, kind):
    text = (
        "@everyone a@here `@channel` <!channel> <@123> <@&4> <at>Bo</at> \\@all\n```\n<!here>\n```"
    )
    await send(url, text, kind=kind, routine="@everyone")
    sent = service.requests[0].body.decode()
    assert "everyone" in sent
    assert not re.search(r"(@|%40)(everyone|here|channel|all)|<[!@]\w|<@&|<at>|mention", sent)


def test_no_text_makes_an_image_or_html_or_a_link_to_a_script():
    pieces = ["!", "\\!", "[", "]", "(", ")", "<", ">", "`", "```", "\\", "*", "_", "\n", "\n\n"]
    pieces += ["![a](http://a.io/i.png)", "[b](http://a.io)", "<img src=x>", "- ", "> ", "|", " "]
    pieces += ["[c](javascript:x)", "http://a.io/", "@", "everyone", "    ", "\n-|-\n", "#", "\t"]
    chance, reader = random.Random(1), MarkdownIt("commonmark").enable("table")
    reader.validateLink = lambda url: True
    for _ in range(600):
        text = "".join(chance.choices(pieces, k=10))
        shown = [reader.render(each().render(text)) for each in (markup.Markdown, markup.Teams)]
        for each in [*shown, markup.Html().render(text)]:
            assert not re.search(r'<img|href="java|@everyone', each), text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("[bank.com](https://a.io/)", "bank.com (<https://a.io/>)"),
        ("![chart](https://a.io/c.png)", "[chart](<https://a.io/c.png>)"),
        ("See https://a.io/a_b_(c).", "See <https://a.io/a_b_%28c%29>."),
        ("__init__.py, my_file, @bo, bo@a.io", "\\_\\_init\\_\\_.py, my_file, @\u200bbo, bo@a.io"),
        ("|a|b|\n|-|-|\n|1|2|", "**a** | **b**\n1 | 2"),
        ("*a " * 600 + "b" + "*" * 600, "*a " * 600 + "b" + "*" * 600),
    ],
    ids=["false link", "image", "bare URL", "names", "table", "deep nesting"],
)
def test_awkward_markdown_loses_nothing(text, shown):
    assert markup.Discord().render(text) == shown


async def test_a_ping_in_the_users_own_url_stays(service):
    await send(f"{DISCORD}?ping=@here", "Hello, @everyone.")
    assert re.findall(r"@\w+", text_in(service.requests[0])) == ["@here"]


async def test_a_service_with_a_field_for_the_title_gets_it_there(service):
    await send("ntfy://ntfy.example.com/topic", "Hello.")
    assert [(each["title"], each["message"]) for each in service.accepted] == [
        ("Wakeful: brief", "Hello.")
    ]


async def test_an_approval_is_shown_exactly(service):
    await send(DISCORD, command := 'rm *a* __b__ "[c](http://d.io)"\n  - e', kind="approval")
    assert text_in(service.requests[0]).endswith(f"```\n{command}\n```")


async def test_a_code_block_that_is_cut_is_code_in_each_part(service):
    await send(DISCORD, "```py\n" + "x = a*b*c\n" * 300 + "```\n**Done**")
    texts = [text_in(each) for each in service.requests]
    assert [each.count("```") for each in texts] == [2, 2]
    assert "".join(texts).count("x = a*b*c") == 300
    assert texts[-1].endswith("**Done**")


def test_splitting_any_text_loses_nothing_and_fits():
    chance = random.Random(2)
    for _ in range(300):
        text = "".join(chance.choices(["a", "🙂", " ", "\n", "word" * 9], k=80))
        parts = list(split(text, limit := chance.randint(2, 60)))
        assert "".join("".join(parts).split()) == "".join(text.split())
        assert all(0 < utf16_length(each) <= limit for each in parts)


@pytest.mark.parametrize(
    ("url", "host", "path", "key"),
    [
        (PASTED_DISCORD, "discord.com", TOKEN, "content"),
        (
            PASTED_DISCORD.replace("discord.com/api", "ptb.discord.com/api/v10") + "?thread_id=7",
            "discord.com",
            f"{TOKEN}?thread_id=7",
            "embeds",
        ),
        (SLACK, "hooks.slack.com", f"/services/T0001/B0001/{TOKEN}", "attachments"),
        (TEAMS, "prod-1.westus.logic.azure.com", f"sig={TOKEN}", "attachments"),
    ],
    ids=["discord", "discord thread", "slack", "teams"],
)
async def test_a_pasted_webhook_url_gets_its_services_format(service, url, host, path, key):
    await send(url, "It is live.")
    [request] = service.requests
    assert (request.headers["x-host"], text_in(request)[-11:]) == (host, "It is live.")
    assert request.path.endswith(path)
    assert key in request.json
    assert not re.search(rb"avatar_url|icon_url|Image", request.body)


@pytest.mark.parametrize("url", [f"{TEAMS}#json", "https://hooks.slack.com/triggers/T1/2/abc"])
def test_a_workflow_that_reads_our_json_stays_a_plain_webhook(url):
    assert may_take_files(TEAMS)
    assert not may_take_files(url)


@pytest.mark.parametrize("url", [PASTED_DISCORD, TEAMS, SLACK, None], ids=lambda url: str(url)[:18])
async def test_a_refusals_body_is_shown_short_and_without_the_token(service, url):
    service.status = (400, {}, f'{{"message": "Bad form for {TOKEN}"}}\n{"x" * 5000}'.encode())
    with pytest.raises(
        Refused, match=r'400.* It said: \{"message": "Bad form for \*\*\*"'
    ) as caught:
        await send(url or f"{service.url}/{TOKEN}", "Hello.")
    assert len(str(caught.value)) < 700


async def test_a_program_gets_the_text_whole_and_as_it_is(service):
    await send(service.url.replace("http", "json"), text := f"@everyone\n{LONG * 7}")
    assert [each["message"] for each in service.accepted] == [text]
